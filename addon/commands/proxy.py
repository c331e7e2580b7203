"""One proxy process: mitmproxy with only the built-in addons that are needed, and Dragoman."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mitmproxy import exceptions, master, options
from mitmproxy.addons import core, default_addons, next_layer, proxyserver, tlsconfig
from mitmproxy.proxy.mode_specs import ProxyMode

from ...providers.core.settings import listed
from ...providers.core.steps import Steps
from ..config.document import ConfigError
from ..config.options import option_specs
from ..engine.internals import remove_legacy_log_handler
from ..engine.patches import listen_on
from ..exchange.gateway import Gateway
from ..exchange.reload import ConfigWatcher
from ..exchange.setup import Setup
from ..hooks import Wiring
from ..observe.log import StandardError
from ..observe.log_output import LogOutput
from ..observe.record_file import RecordFile
from ..observe.records import read_records
from ..observe.replay import Replay
from ..observe.tally import Tally
from .authority import make_ca
from .memory import tune_memory


@dataclass(slots=True)
class Launch:
    """What the command line asks of a proxy, beyond its configuration."""

    record: Path | None = None
    replay: Path | None = None
    web: bool = False
    log: LogOutput = field(default_factory=LogOutput)
    tally: Tally | None = None

    def open_records(self) -> RecordFile | None:
        try:
            return self.record and RecordFile(self.record)
        except OSError as error:
            raise ConfigError(f"--record: {self.record} cannot be written: {error.strerror}") from None

    def load_replay(self) -> Replay | None:
        try:
            replay = self.replay and Replay(read_records(self.replay, lambda why: print(why, file=sys.stderr)))
        except OSError as error:
            raise ConfigError(f"--replay: {self.replay} cannot be read: {error.strerror}") from None
        if replay is not None and not replay:
            raise ConfigError(f"--replay: {self.replay} holds no answer of a provider; make one with --record")
        return replay


def listening_hosts(setup: Setup, host: str) -> list[str]:
    """Each of mitmproxy's modes may have an address of its own."""
    return [ProxyMode.parse(mode).listen_host(host) for mode in listed(setup.config.mitmproxy.get("mode") or "regular")]


class _Startup(logging.Handler):
    """mitmproxy logs what keeps it from starting, and goes on."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.failed = False
        self.name = "startup"
        self.ready = asyncio.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.failed = True

    def running(self) -> None:
        self.ready.set()


def _master(setup: Setup, web: bool) -> tuple[Any, bool]:
    """mitmproxy, and whether anything in it wants flows."""
    if web:
        from mitmproxy.tools.web.master import WebMaster

        mitm: Any = WebMaster(options.Options(), with_termlog=False)
        mitm.options.update(web_open_browser=sys.stdout.isatty())
        return mitm, True
    mitm = master.Master(options.Options())
    mitm.addons.add(core.Core(), proxyserver.Proxyserver(), next_layer.NextLayer(), tlsconfig.TlsConfig())
    if all(name in mitm.options for name in setup.config.mitmproxy):
        mitm.options.update(websocket=False)  # so its bytes are relayed as they are
        return mitm, False
    remove_legacy_log_handler(mitm)
    mitm = master.Master(options.Options())
    mitm.addons.add(*default_addons())
    return mitm, True


def _configure(mitm: Any, setup: Setup, sockets: list[socket.socket]) -> None:
    usual: dict[str, Any] = {"server": "false"}
    if sockets:
        host, port = sockets[0].getsockname()[:2]
        usual = {"listen_host": host, "listen_port": str(port)}
    if "block_global" in mitm.options:
        usual["block_global"] = "false"  # client_keys decide
    if os.path.isfile(roots := os.environ.get("SSL_CERT_FILE", "")):
        usual["ssl_verify_upstream_trusted_ca"] = roots
    try:
        mitm.options.set(*option_specs(usual | setup.config.mitmproxy), defer=True)
    except exceptions.OptionsError as error:
        raise ConfigError(f"{setup.source.path}: mitmproxy: {error}") from None


class Proxy:
    def __init__(self, wiring: Wiring, watcher: ConfigWatcher, gateway: Gateway, mitm: Any) -> None:
        self._wiring = wiring
        self.gateway = gateway
        self.reload = watcher.reload
        self.certificate = Path(mitm.options.confdir).expanduser() / "mitmproxy-ca-cert.pem"
        self.web_url: str | None = getattr(mitm, "web_url", None)
        self.hurry = False  # end a drain without waiting

    async def run[T](self, steps: Steps[T]) -> T:
        assert self._wiring.engine
        return await self._wiring.engine.runner.run(steps, self.gateway.setup.config)

    async def drain(self) -> None:
        """Refuse new calls, and wait for running ones. Any that are left end with an error, not in silence."""
        self.gateway.draining = True
        engine = self._wiring.engine
        deadline = time.monotonic() + self.gateway.setup.config.drain_timeout
        while engine and engine.busy and not self.hurry and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if engine and engine.runner.has_callers:
            engine.runner.interrupt("The proxy shut down before the reply was complete.")
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def running_proxy(
    watcher: ConfigWatcher, sockets: list[socket.socket], launch: Launch, prepare: Callable[[Proxy], None] | None = None
) -> AsyncGenerator[Proxy]:
    """`prepare` is called before the first request is answered. Without `sockets`, nothing listens."""
    setup = watcher.setup
    make_ca(setup)
    startup = _Startup()
    wiring = Wiring()
    records = launch.open_records()
    replay = launch.load_replay()
    log = StandardError(watcher.log_settings, output=launch.log)
    mitm, watched = _master(setup, launch.web)
    gateway = Gateway(setup, records, replay, watched=watched, tally=launch.tally)
    remove_legacy_log_handler(mitm)
    root = logging.getLogger()
    root.handlers += [log, startup]
    level = setup.config.log.level
    is_verbose = level == "debug" or (level == "info" and "scripts" in setup.config.mitmproxy)
    root.setLevel(logging.INFO if is_verbose else logging.WARNING)
    mitm.addons.chain.insert(0, mitm.addons.register(wiring))
    mitm.addons.add(startup)
    _configure(mitm, setup, sockets)
    listen_on(sockets)
    wiring.serve(gateway, watcher)
    proxy = Proxy(wiring, watcher, gateway, mitm)
    if prepare:
        prepare(proxy)
    serving = asyncio.create_task(mitm.run())
    try:
        await asyncio.wait([serving, asyncio.create_task(startup.ready.wait())], return_when=asyncio.FIRST_COMPLETED)
        root.removeHandler(startup)
        if serving.done() or startup.failed:
            cause = serving.exception() if serving.done() else None
            raise ConfigError(f"mitmproxy did not start: {cause or 'see the error above'}")
        tune_memory()
        yield proxy
    finally:
        mitm.shutdown()
        await asyncio.wait([serving])
        await wiring.exit()  # mitmproxy has not called it, if it never started
        root.handlers = [logging.NullHandler()]  # connections that the exit cuts have nothing to say
        log.finish()
