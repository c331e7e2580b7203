"""One upstream connection: a socket under mitmproxy's own layers for TLS and for an outer proxy.

mitmproxy ties each upstream connection to one client's. Running its layers here lets all clients share them.
"""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, cast

from mitmproxy import connection, ctx
from mitmproxy.net import tls as net_tls
from mitmproxy.proxy import commands, events, layer, server_hooks, tunnel
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import tls

from ....providers.steps import Origin
from ..internals import EventLayer, HttpUpstreamProxy
from .proxies import UpstreamProxy

logger = logging.getLogger("dragoman")


@dataclass
class _Send(events.Event):
    data: bytes


class _Innermost(EventLayer):
    def __init__(self, context: Context, transport: "Transport") -> None:
        super().__init__(context)
        self._transport = transport

    def on_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.DataReceived):
            self._transport.received(event.data)
        elif isinstance(event, _Send):
            yield commands.SendData(self.context.server, event.data)
        elif isinstance(event, events.Start):
            error = yield commands.OpenConnection(self.context.server)
            self._transport.close(error) if error else self._transport.opened()
        else:
            self._transport.close()


def _trust_only(ca_file: str, hook: tls.TlsStartServerHook) -> None:
    assert hook.data.ssl_conn
    client_cert = os.path.expanduser(ctx.options.client_certs or "")
    if os.path.isdir(client_cert):
        client_cert = os.path.join(client_cert, f"{hook.data.conn.sni}.pem")
    context = net_tls.create_proxy_server_context(
        method=net_tls.Method.TLS_CLIENT_METHOD,
        min_version=net_tls.Version[ctx.options.tls_version_server_min],
        max_version=net_tls.Version[ctx.options.tls_version_server_max],
        cipher_list=None,
        ecdh_curve=None,
        verify=net_tls.Verify.VERIFY_PEER,
        ca_path=None,
        ca_pemfile=ca_file,
        client_cert=client_cert if os.path.isfile(client_cert) else None,
        legacy_server_connect=False,
    )
    hook.data.ssl_conn.set_context(context)


class Transport(asyncio.Protocol):
    """A subclass speaks HTTP: it has `opened`, `received` and `closed`, and calls `send`."""

    def __init__(self, origin: Origin, offers_h2: bool, proxy: UpstreamProxy | None) -> None:
        self.origin, self.proxy = origin, proxy
        self.transport: asyncio.Transport | None = None
        self.is_closed = False
        client = connection.Client(peername=("dragoman", 0), sockname=("dragoman", 0), timestamp_start=time.time())
        context = self.context = Context(client, ctx.options)
        context.server = connection.Server(address=(origin.host, origin.port), via=proxy and proxy.via)
        stack = HttpUpstreamProxy.make(context, origin.tls) if proxy else tunnel.LayerStack()
        if origin.tls:
            context.server.sni = origin.host
            context.server.alpn_offers = [b"h2", b"http/1.1"] if offers_h2 else [b"http/1.1"]
            stack /= tls.ServerTLSLayer(context)
        stack /= _Innermost(context, self)
        self._outermost, self._is_bare = stack[0], not (origin.tls or proxy)
        self._socket_server = context.server  # the outer proxy, if there is one
        self._events = deque[events.Event]()
        self._tasks = set[asyncio.Task[None]]()

    def opened(self) -> None: ...
    def received(self, data: bytes) -> None: ...
    def closed(self, error: str | None) -> None: ...

    def connect(self) -> None:
        self._handle(events.Start())

    def send(self, data: bytes) -> None:
        if not self._is_bare:
            self._handle(_Send(data))
        elif self.transport:
            self.transport.write(data)

    def close(self, error: str | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        for task in self._tasks:
            task.cancel()
        if transport := self.transport:
            self.transport = None
            transport.abort()
            self._socket_server.state, self._socket_server.timestamp_end = (
                connection.ConnectionState.CLOSED,
                time.time(),
            )
            self._spawn(self._hook(server_hooks.ServerDisconnectedHook))
        self.closed(error)

    def data_received(self, data: bytes) -> None:
        if self._is_bare:
            self.received(data)
        else:
            self._handle(events.DataReceived(self._socket_server, data))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.pause_reading()  # until the layers know that it is open

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(_reason(exc) if exc else None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(work)  # not eager, so that it never runs inside a layer
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A connection to %s failed inside Dragoman.", self.origin.url, exc_info=error)
            self.close(repr(error))

    def _handle(self, event: events.Event) -> None:
        """Layers are not re-entrant, so an event that one of them causes waits its turn."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events and not self.is_closed:
            for command in self._outermost.handle_event(self._events[0]):
                if isinstance(command, commands.SendData):
                    if self.transport:
                        self.transport.write(command.data)
                elif isinstance(command, commands.OpenConnection):
                    self._spawn(self._open(command))
                elif isinstance(command, commands.StartHook):
                    self._spawn(self._run_hook(command))
            self._events.popleft()

    async def _hook(self, kind: Callable[[server_hooks.ServerConnectionHookData], commands.StartHook]) -> None:
        data = server_hooks.ServerConnectionHookData(server=self._socket_server, client=self.context.client)
        await ctx.master.addons.handle_lifecycle(kind(data))

    async def _run_hook(self, hook: commands.StartHook) -> None:
        await ctx.master.addons.handle_lifecycle(hook)
        if isinstance(hook, tls.TlsStartServerHook) and self.origin.ca_file and hook.data.conn is self.context.server:
            _trust_only(self.origin.ca_file, hook)
        self._handle(events.HookCompleted(hook))

    async def _open(self, command: commands.OpenConnection) -> None:
        server = self._socket_server = command.connection
        await self._hook(server_hooks.ServerConnectHook)
        assert server.address
        if not server.error:
            try:
                server.timestamp_start = time.time()
                loop, (host, port) = asyncio.get_running_loop(), server.address[:2]
                await loop.create_connection(lambda: self, host, port, local_addr=cast(Any, server.sockname))
            except (OSError, UnicodeError) as error:
                server.error = _reason(error)
        if server.error or not (transport := self.transport):
            await self._hook(server_hooks.ServerConnectErrorHook)
            return self.close(server.error)
        server.state, server.timestamp_tcp_setup = connection.ConnectionState.OPEN, time.time()
        server.peername, server.sockname = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        await self._hook(server_hooks.ServerConnectedHook)
        transport.resume_reading()
        self._handle(events.OpenConnectionCompleted(command, None))


def _reason(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number and number > 0 else getattr(error, "strerror", None) or str(error)
