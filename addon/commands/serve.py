"""`dragoman serve`."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable

from ..config.document import ConfigError
from ..config.patterns import parse_listen
from ..exchange.reload import ConfigWatcher
from ..exchange.setup import Setup
from .proxy import Launch, Proxy, listening_hosts, running_proxy
from .sockets import allow_many_files, bind, close_all, url_of
from .workers import supervise

logger = logging.getLogger("dragoman")


def on_signal(number: int, handle: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(number, handle)
    except NotImplementedError:  # Windows
        signal.signal(number, lambda _number, _frame: loop.call_soon_threadsafe(handle))


def announce(proxy: Proxy, setup: Setup, url: str) -> None:
    source = setup.source.path or "the environment"
    logger.info("Listening on %s, configured from %s. Base URL: %s/v1", url, source, url)
    hosts = ", ".join(setup.config.intercept)
    if hosts:
        logger.info("As HTTPS_PROXY, it opens %s with the CA in %s", hosts, proxy.certificate)
    if proxy.web_url:
        logger.info("The flows are at %s", proxy.web_url)


async def _serve(watcher: ConfigWatcher, sockets: list[socket.socket], launch: Launch, worker: int | None) -> int:
    stopped = asyncio.Event()
    supervisor = os.getppid()

    def listen_for_signals(proxy: Proxy) -> None:
        def stop(at_once: bool) -> None:
            # A worker may get one signal twice: from its supervisor, and as one of the process group.
            is_repeated = stopped.is_set() and worker is None
            if at_once or is_repeated:
                proxy.hurry = True
            stopped.set()

        def reopen_and_reload() -> None:
            launch.log.reopen()
            if proxy.gateway.records:
                proxy.gateway.records.reopen()
            proxy.reload()

        on_signal(signal.SIGTERM, lambda: stop(False))
        on_signal(signal.SIGINT, lambda: stop(True))
        if hasattr(signal, "SIGHUP"):
            on_signal(signal.SIGHUP, reopen_and_reload)

    def stop_if_orphaned() -> None:
        if os.getppid() == supervisor:
            asyncio.get_running_loop().call_later(1, stop_if_orphaned)
        else:
            stopped.set()

    async with running_proxy(watcher, sockets, launch, listen_for_signals) as proxy:
        if worker is not None:
            stop_if_orphaned()
        if worker in (None, 0):
            announce(proxy, watcher.setup, url_of(sockets[0], tls=bool(watcher.setup.config.listener_tls)))
        await stopped.wait()
        logger.info("Draining: new calls are refused, and running ones may finish.")
        await proxy.drain()
    return 0


def serve(setup: Setup, launch: Launch, workers: int) -> int:
    host, port = parse_listen(setup.config.listen)
    hosts = listening_hosts(setup, host)
    setup.require_guarded(hosts)
    if host in ("127.0.0.1", "localhost", "0.0.0.0", "::"):
        setup.require_no_loop(port)
    if workers > 1 and (launch.web or len(hosts) > 1 or "@" in str(setup.config.mitmproxy.get("mode"))):
        raise ConfigError("--workers cannot be combined with --web, or with a mitmproxy mode that has its own address.")
    allow_many_files()
    watcher = ConfigWatcher(setup, hosts)
    sockets = bind(host, port, workers)
    if workers == 1:
        return asyncio.run(_serve(watcher, sockets[0], launch, None))

    def work(slot: int) -> int:
        close_all([each for others in sockets for each in others if each not in sockets[slot]])
        try:
            return asyncio.run(_serve(watcher, sockets[slot], launch, slot))
        finally:
            close_all(sockets[slot])  # exiting takes a while, and connections queued meanwhile would be reset

    # Once no replacement will come, a socket must close with its worker, or the kernel goes on filling its queue.
    return supervise(watcher, launch.log, workers, work, lambda: close_all([each for own in sockets for each in own]))
