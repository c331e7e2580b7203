"""The addon itself: mitmproxy's hooks, and nothing but the wiring behind them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mitmproxy import addonmanager, connection, contentviews, ctx, exceptions, http, tcp, tls
from mitmproxy.proxy import layer
from mitmproxy.proxy.mode_specs import ProxyMode

from .config.document import ConfigError
from .config.options import option_specs
from .config.patterns import parse_listen
from .config.source import ConfigSource
from .engine.downstream import listener_tls
from .engine.downstream.forwarding import ForwardingStream
from .engine.downstream.tunnels import NeedMoreData, choose_layer
from .engine.downstream.waiting import Work
from .engine.engine import Engine
from .engine.patches import install
from .exchange.gateway import Gateway
from .exchange.reload import ConfigWatcher
from .exchange.report import finish_reports
from .exchange.setup import Setup
from .observe.record_file import RecordFile
from .observe.telemetry import configured_telemetry
from .viewer.mitmweb import DragomanContentview

logger = logging.getLogger("dragoman")

__all__ = ["Dragoman"]


def _addresses() -> list[tuple[str, int]]:
    options = ctx.options
    modes = [ProxyMode.parse(mode) for mode in options.mode]
    found = [(mode.listen_host(options.listen_host), mode.listen_port(options.listen_port)) for mode in modes]
    return [(host, port) for host, port in found if port is not None and options.server]


def _built_in(name: str) -> Any:
    addons: Any = ctx.master.addons
    return addons.get(name)


async def _listen_again() -> None:
    """mitmproxy has begun to listen by the time that it loads a script."""
    await _built_in("proxyserver").servers.update([])
    await _built_in("proxyserver").setup_servers()


class Wiring:
    """Serves a gateway. `dragoman serve` makes its own; `Dragoman` makes one from mitmproxy's options."""

    name = "dragoman"

    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.watcher: ConfigWatcher | None = None
        self._uninstall: Callable[[], None] | None = None

    def serve(self, gateway: Gateway, watcher: ConfigWatcher) -> None:
        self._stop()
        ctx.options.set("connection_strategy=lazy")  # or the original host would be contacted first
        if not getattr(_built_in("tlsconfig"), "certstore", None):
            _built_in("tlsconfig").running()  # so that the CA exists by the time /healthz answers
        self.engine = Engine(gateway, {port for _, port in _addresses()})
        self.watcher = watcher
        self._uninstall = install(self.engine)

        def adopt(setup: Setup) -> None:
            gateway.setup = setup
            logger.setLevel(setup.config.log.level.upper())
            if not gateway.offline:
                for problem in setup.problems():
                    logger.warning("%s", problem)

        adopt(gateway.setup)
        if gateway.setup.config.listener_tls:
            listener_tls.server_context(gateway.setup.config.listener_tls)  # there is then one to fall back on
        watcher.start(adopt)
        configured_telemetry()  # loads the SDK now, if it is wanted, and not in the first request
        if gateway.watched and "dragoman" not in contentviews.registry:
            contentviews.add(DragomanContentview)

    def done(self) -> Awaitable[None] | None:
        """mitmproxy awaits this when it exits, but not when it reloads a script."""
        if ctx.master.should_exit.is_set():
            return self.exit()
        self._stop()
        return None

    async def exit(self) -> None:
        """Calls that are cut off still get their log line and their record."""
        engine = self.engine
        if engine is None:
            return
        for stream in list(engine.unfinished):
            if isinstance(stream, ForwardingStream):
                stream.end_forwarding("The proxy shut down before the reply was complete.")
        for driver in list(engine.runner.drivers):
            if not driver.is_background:
                driver.cancel()
        await finish_reports()
        self._stop()

    def _stop(self) -> None:
        if self.engine and self.watcher and self._uninstall:
            self.watcher.stop()
            self._uninstall()
            if self.engine.gateway.records:
                self.engine.gateway.records.flush()
        self.engine = None

    def client_connected(self, client: connection.Client) -> None:
        if self.engine:
            self.engine.client_connected(client)

    def client_disconnected(self, client: connection.Client) -> None:
        if self.engine:
            self.engine.clients.remove(client.id)

    def next_layer(self, data: layer.NextLayer) -> None:
        if self.engine and not data.layer:
            try:
                data.layer = choose_layer(data.context, data.data_client())
            except NeedMoreData:
                raise exceptions.AddonHalt from None

    async def dragoman_work(self, work: Work) -> None:
        await work.run()

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        login = self.engine and self.engine.proxies.authorization(flow.server_conn.address)
        if login:
            flow.request.headers["Proxy-Authorization"] = login

    def tcp_start(self, flow: tcp.TCPFlow) -> None:
        if self.engine:
            self.engine.client(flow.client_conn).became_busy()  # it is not HTTP, so no request will come

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        if self.engine and not self.engine.gateway.watched:
            flow.messages.clear()  # nobody will look at a WebSocket's past

    def tls_start_client(self, data: tls.TlsData) -> None:
        files = self.engine and self.engine.config.listener_tls
        if files and data.context.server.address is None:
            data.ssl_conn = listener_tls.accept(files)

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if data.context.server.address is None:
            return  # it was for Dragoman's own port, and mitmproxy has logged why
        certificate = Path(ctx.options.confdir).expanduser() / "mitmproxy-ca-cert.pem"
        logger.warning(
            "An app broke off TLS for %s. If it does not trust the proxy's CA, start it with `dragoman run`, "
            "or point SSL_CERT_FILE (for Node, NODE_EXTRA_CA_CERTS) at %s",
            data.conn.sni or "an intercepted host",
            certificate,
        )


class Dragoman(Wiring):
    """For mitmdump, mitmproxy and mitmweb."""

    def __init__(self) -> None:
        super().__init__()
        self._configuring = False
        self._rebinding: asyncio.Task[None] | None = None

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("dragoman_config", str, "", "Dragoman's configuration. The default is ./mitm.conf.")
        loader.add_option("dragoman_to", str, "", "Send every model to this PROVIDER/MODEL.")
        loader.add_option("dragoman_record", str, "", "Append each call's four messages to this file.")

    def configure(self, updated: set[str]) -> None:
        if self._configuring:
            return
        self._configuring = True
        try:
            if any(name.startswith("dragoman_") for name in updated):
                self._start()
            elif self.watcher and {"mode", "listen_host"} & set(updated):
                hosts = [host for host, _ in _addresses()]
                self.watcher.setup.require_guarded(hosts)
                self.watcher.hosts = hosts
        except (ConfigError, OSError) as error:
            if self.engine:
                raise exceptions.OptionsError(str(error)) from None
            logger.error("Dragoman cannot start: %s", error)  # mitmproxy exits on an error at start-up
        finally:
            self._configuring = False

    def _start(self) -> None:
        options: Any = ctx.options
        setup = Setup(ConfigSource(ConfigSource.find(options.dragoman_config), options.dragoman_to or None))
        config = setup.config
        host, port = parse_listen(config.listen)
        given = dict(config.mitmproxy)
        if "listen" in config.model_fields_set:
            given |= {"listen_host": host, "listen_port": str(port)}
        elif setup.access.loopback_only:
            given["listen_host"] = host
        unset = {name: value for name, value in given.items() if name not in options or not options.has_changed(name)}
        before = _addresses()
        options.set(*option_specs(unset), defer=True)
        hosts = [host for host, _ in _addresses()]
        setup.require_guarded(hosts)
        if _addresses() != before:
            self._rebinding = asyncio.create_task(_listen_again())
        records = RecordFile(Path(options.dragoman_record).expanduser()) if options.dragoman_record else None
        self.serve(Gateway(setup, records, watched=True), ConfigWatcher(setup, hosts))
