"""Who may use the proxy: client keys, other machines and web pages."""

import base64
import hashlib
import hmac
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from ...providers.core.errors import ApiError
from ..config.patterns import ip_address
from ..exchange.setup import Setup
from ..incoming import Incoming
from .client_keys import ClientKey

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "proxy-authorization")
_PROXY_CHALLENGE = {"proxy-authenticate": 'Basic realm="dragoman"'}


def keys_in(value: str) -> list[str]:
    """A proxy's address may carry the key as its user or as its password."""
    scheme, _, rest = value.strip().rpartition(" ")
    if scheme.strip().lower() != "basic":
        return [rest]
    try:
        user, _, password = base64.b64decode(rest).decode().partition(":")
    except ValueError:
        return [rest]
    return [password, user, unquote(password), rest]


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    keys: list[str] = []
    for name in KEY_HEADERS:
        if name in headers:
            keys += keys_in(headers[name])
    return keys


def find_key(setup: Setup, presented: Iterable[str]) -> ClientKey | None:
    """Keys are looked up by digest, so that the time taken tells nothing of a key or its length."""
    for key in presented:
        found = setup.keys_by_digest.get(hashlib.sha256(key.encode(errors="replace")).digest())
        if found:
            return found
    return None


def _require_private_key(key: str, incoming: Incoming) -> None:
    presented = [*presented_keys(incoming.headers), *incoming.tunnel_keys]
    if any(hmac.compare_digest(each.encode(errors="replace"), key.encode()) for each in presented):
        return
    message = "This proxy serves only the app that `dragoman run` started. Its key is in HTTPS_PROXY and DRAGOMAN_KEY."
    if incoming.direct:
        raise ApiError(401, message, code="invalid_api_key")
    raise ApiError(407, message, code="invalid_api_key", headers=_PROXY_CHALLENGE)


def authenticate(setup: Setup, incoming: Incoming, as_proxy: bool) -> ClientKey | None:
    if incoming.trusted:
        return None
    if setup.source.private_key:
        _require_private_key(setup.source.private_key, incoming)
    if not setup.client_keys:
        if setup.loopback_only and not incoming.from_loopback:
            raise ApiError(403, "Dragoman serves other machines only if mitm.conf has client_keys or allow_anonymous.")
        return None
    found = find_key(setup, [*presented_keys(incoming.headers), *incoming.tunnel_keys])
    if found:
        return found
    if as_proxy:
        message = "This proxy needs one of its client_keys. Put it in the proxy's address: http://x:KEY@HOST:PORT"
        raise ApiError(407, message, code="invalid_api_key", headers=_PROXY_CHALLENGE)
    message = "This proxy needs one of its client_keys, given as the API key."
    raise ApiError(401, message, code="invalid_api_key", headers={"www-authenticate": "Bearer"})


def require_own_name(setup: Setup, incoming: Incoming) -> None:
    """A web page can point its own name at 127.0.0.1. It cannot do that with an IP address, nor without a key."""
    host = incoming.origin.host
    if setup.loopback_only and host != "127.0.0.1" and not (setup.allows_host(host) or ip_address(host)):
        message = f"The proxy was called as {host[:100]!r}. If that is its name, add it to allowed_hosts in mitm.conf."
        raise ApiError(403, message, code="host_not_allowed")


def require_allowed_destination(setup: Setup, incoming: Incoming) -> None:
    """For a host that is not intercepted. It might be a provider or the store, behind the back of routes and limits."""
    origin = incoming.origin
    if not setup.allows_other_host(origin.host, origin.port):
        message = f"This proxy does not connect to {origin.host[:100]}:{origin.port}, as other_hosts does not have it."
        raise ApiError(403, message, code="host_not_allowed")


def client_key_headers(setup: Setup, headers: Mapping[str, str]) -> list[str]:
    """Those that hold a key to this proxy, which must go no further."""
    return [name for name in KEY_HEADERS if name in headers and find_key(setup, keys_in(headers[name]))]


def _is_allowed(setup: Setup, origin: str) -> bool:
    return bool(setup.allows_origin(origin.lower())) and origin.isascii() and origin.isprintable()


def require_allowed_origin(setup: Setup, incoming: Incoming) -> None:
    origin = incoming.headers.get("origin")
    if origin is not None and not _is_allowed(setup, origin):
        message = f"A web page at {origin[:100]!r} may not use this proxy, unless allowed_origins in mitm.conf has it."
        raise ApiError(403, message, code="origin_not_allowed")


def cors_headers(setup: Setup, incoming: Incoming) -> dict[str, str]:
    origin = incoming.headers.get("origin")
    if origin is None or not _is_allowed(setup, origin):
        return {}
    headers = {"access-control-allow-origin": origin, "access-control-expose-headers": "*", "vary": "origin"}
    if incoming.method == "OPTIONS":
        asked = incoming.headers.get("access-control-request-headers", "")
        headers["access-control-allow-headers"] = asked if asked.isascii() and asked.isprintable() else ""
        headers["access-control-allow-methods"] = "GET, POST, DELETE"
    return headers


def require_model(key: ClientKey | None, model: object) -> None:
    if key is None or key.models is None:
        return
    if not (isinstance(model, str) and key.allows(model)):
        message = f"This client key may not use the model {str(model)[:100]!r}."
        raise ApiError(403, message, param="model", code="model_not_allowed")
