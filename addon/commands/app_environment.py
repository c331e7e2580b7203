"""The variables that send an app's connections through the proxy of `dragoman run`, and make it trust that."""

import contextlib
import ipaddress
import json
import os
import re
import socket
import ssl
import urllib.request
from pathlib import Path

import certifi

from ..config.patterns import ip_address
from ..exchange.setup import Setup
from .sockets import url_of

_CA_VARIABLES = (
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)
_HOST_AND_PORT = re.compile(r"(.*?)(?::(\d+))?")


def ca_bundle(proxys_certificate: Path) -> bytes:
    """Every root that the app trusted before, and the proxy's."""
    usual = ssl.get_default_verify_paths()
    names = [os.environ.get(variable) for variable in _CA_VARIABLES]
    names += [usual.openssl_cafile, usual.cafile, certifi.where()]
    files = dict.fromkeys(Path(name).resolve() for name in names if name and os.path.isfile(name))
    return b"\n".join(path.read_bytes() for path in [proxys_certificate, *files])


def _split_port(address: str) -> tuple[str, str | None]:
    found = _HOST_AND_PORT.fullmatch(address)
    return (found[1], found[2]) if found else (address, None)


def _may_cover(entry: str, pattern: str) -> bool:
    """`entry` is from NO_PROXY, where a name stands for all that end in it, and a network for its addresses."""
    host, port = _split_port(pattern)
    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(entry, strict=False)
        address = ip_address(host)
        return host == "*" or (address is not None and address in network)
    domain, entrys_port = _split_port(entry.lower().split("://")[-1].lstrip("*.").rstrip("./"))
    if port and entrys_port and port != entrys_port:
        return False
    _, has_wildcard, ending = host.rpartition("*")
    return ending.endswith(domain) or (bool(has_wildcard) and f".{domain}".endswith(ending))


def _no_proxy(setup: Setup) -> str:
    """What went round a proxy before still does, unless it covers a host to intercept."""
    before = urllib.request.getproxies_environment().get("no", "").replace(",", " ").split()
    return ",".join(entry for entry in before if not any(_may_cover(entry, host) for host in setup.config.intercept))


def _node_variables(setup: Setup, listener: socket.socket) -> dict[str, str]:
    host, port = listener.getsockname()[:2]
    preload = json.dumps(str(Path(__file__).with_name("preload.cjs")), ensure_ascii=False)
    proxy = {"host": host, "port": port, "key": setup.access.private_key, "intercept": setup.config.intercept}
    return {
        "NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}".strip(),
        "NODE_USE_ENV_PROXY": os.environ.get("NODE_USE_ENV_PROXY", "1"),
        "DRAGOMAN_NODE": json.dumps(proxy),
    }


def proxy_variables(setup: Setup, listener: socket.socket, bundle: Path) -> dict[str, str]:
    key = setup.access.private_key or ""
    url = url_of(listener).replace("://", f"://dragoman:{key}@")
    variables = {"https_proxy": url, "http_proxy": url, "no_proxy": _no_proxy(setup)}
    variables |= {name.upper(): value for name, value in variables.items()}
    variables |= dict.fromkeys(_CA_VARIABLES, str(bundle))
    return variables | _node_variables(setup, listener) | {"DRAGOMAN_KEY": key}
