"""`dragoman run`: an unmodified app, behind a proxy of its own."""

import asyncio
import contextlib
import json
import logging
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from functools import partial
from pathlib import Path

import certifi

from ..config.patterns import parse_address, parse_listen
from ..config.setup import Setup
from ..config.watcher import ConfigWatcher
from .proxy import Launch, listening_hosts, running_proxy
from .serve import on_signal
from .sockets import bind, url_of

logger = logging.getLogger("dragoman")

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_FORWARDED = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")


def base_url_hosts() -> dict[str, str]:
    """By variable, the hosts that OpenAI's SDKs would call in place of their own."""
    given = {name: os.environ.get(name, "") for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")}
    return {
        name: found[1] for name, url in given.items() if (found := re.match(r"https?://(?:[^/@]*@)?([^/?#]+)", url))
    }


def _warn_of_missed_hosts(setup: Setup) -> None:
    for name, authority in base_url_hosts().items():
        with contextlib.suppress(ValueError):
            _, host, port = parse_address(authority)
            if not setup.intercepts(host, port or 443):
                logger.warning("%s names %s, which is not in `intercept`: its calls are not translated.", name, host)


def _bundle(ours: Path) -> bytes:
    """Every root that the app trusted before, and the proxy's."""
    usual = ssl.get_default_verify_paths()
    named = [os.environ.get(name) for name in _CA_VARIABLES] + [usual.openssl_cafile, usual.cafile, certifi.where()]
    files = dict.fromkeys(Path(name).resolve() for name in named if name and os.path.isfile(name))
    return b"\n".join(path.read_bytes() for path in [ours, *files])


def _no_proxy(setup: Setup) -> str:
    """What went round a proxy before still does, unless it covers a host to intercept."""
    before = urllib.request.getproxies_environment().get("no", "").split(",")
    hosts = [pattern.replace("*", "x").rsplit(":", 1)[0] for pattern in setup.config.intercept]

    def covers_one(entry: str) -> bool:
        name = entry.lower().lstrip("*.").rsplit(":", 1)[0]
        return not name or setup.intercepts(name, 443) or any(f".{host}".endswith(f".{name}") for host in hosts)

    entries = dict.fromkeys(entry.strip() for entry in [*before, "localhost", "127.0.0.1"])
    return ",".join(entry for entry in entries if not covers_one(entry))


def app_environment(setup: Setup, listener: socket.socket, bundle: Path) -> dict[str, str]:
    environment, (host, port) = dict(os.environ), listener.getsockname()[:2]
    proxies = {"https_proxy": url_of(listener), "http_proxy": url_of(listener), "no_proxy": _no_proxy(setup)}
    environment |= proxies | {name.upper(): value for name, value in proxies.items()}
    environment |= dict.fromkeys(_CA_VARIABLES, str(bundle))
    preload = json.dumps(str(Path(__file__).with_name("preload.cjs")), ensure_ascii=False)
    environment["NODE_OPTIONS"] = f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}".strip()
    environment["DRAGOMAN_NODE"] = json.dumps({"host": host, "port": port, "intercept": setup.config.intercept})
    environment.setdefault("NODE_USE_ENV_PROXY", "1")
    environment["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY") or "dragoman-placeholder"
    return environment


def _in_foreground() -> bool:
    with contextlib.suppress(OSError, AttributeError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _forward(app: subprocess.Popen[bytes], name: str) -> None:
    if not (name in ("SIGINT", "SIGQUIT") and _in_foreground()):  # a terminal has sent it to the app as well
        app.send_signal(getattr(signal, name))


async def _run(watcher: ConfigWatcher, sockets: list[socket.socket], launch: Launch, command: list[str]) -> int:
    async with running_proxy(watcher, sockets, launch) as proxy:
        _warn_of_missed_hosts(watcher.setup)
        if proxy.web_url:
            logger.info("The flows are at %s", proxy.web_url)
        with tempfile.TemporaryDirectory(prefix="dragoman-") as folder:
            bundle = Path(folder, "roots.pem")
            bundle.write_bytes(_bundle(proxy.certificate))
            try:
                # Files that it was given stay open for it; ours are not inheritable.
                app = subprocess.Popen(command, env=app_environment(watcher.setup, sockets[0], bundle), close_fds=False)
            except OSError as error:
                print(f"dragoman run: {command[0]}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            for name in filter(partial(hasattr, signal), _FORWARDED):
                on_signal(getattr(signal, name), partial(_forward, app, name))
            status = await asyncio.to_thread(app.wait)
        proxy.hurry = True
        await proxy.drain()
    return status


def run(setup: Setup, launch: Launch, command: list[str]) -> int:
    host, port = parse_listen(setup.config.listen)
    setup.require_guarded(hosts := listening_hosts(setup, host))
    status = asyncio.run(_run(ConfigWatcher(setup, hosts), bind(host, port)[0], launch, command))
    if status < 0:  # a signal ended it, and whoever started us should see the same
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
