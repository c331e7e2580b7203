"""One upstream connection below HTTP: a socket, perhaps an outer proxy, and perhaps TLS.

mitmproxy ties each of its upstream connections to one client's. These are our own, so that all clients share them.
"""

import asyncio
import errno
import logging
import os
import socket
import ssl
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast

from mitmproxy import connection, ctx
from mitmproxy.proxy import commands, events, server_hooks, tunnel
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import ServerTLSLayer, TlsStartServerHook

from ....providers.core.steps import Origin
from ..internals import HttpUpstreamProxy
from . import tls
from .layers import Layers
from .proxies import UpstreamProxy

logger = logging.getLogger("dragoman")

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)  # this machine's, and no peer's doing

# One for all connections: each read is handled in full before the next begins.
_read_buffer = memoryview(bytearray(256 * 1024))

type _ServerHook = Callable[[server_hooks.ServerConnectionHookData], commands.StartHook]


class Transport(asyncio.BufferedProtocol):
    """A subclass speaks HTTP: it has `opened`, `received` and `closed`, and calls `send`."""

    def __init__(self, origin: Origin, offers_h2: bool, proxy: UpstreamProxy | None) -> None:
        self.origin = origin
        self.proxy = proxy
        self.transport: asyncio.Transport | None = None
        self.is_closed = False
        self.hit_shortage = False  # connecting failed for lack of files or memory here
        self.connect_seconds = 0.0  # about one round trip
        client = connection.Client(peername=("dragoman", 0), sockname=("dragoman", 0), timestamp_start=time.time())
        self.context = Context(client, ctx.options)
        server = connection.Server(address=(origin.host, origin.port), via=proxy and proxy.via)
        if origin.tls:
            server.tls = True
            server.sni = origin.host
            server.alpn_offers = [b"h2", b"http/1.1"] if offers_h2 else [b"http/1.1"]
        self.context.server = server
        self._socket_server = server  # becomes the outer proxy, if there is one
        self._has_own_tls = origin.tls and not tls.needs_mitmproxys_layer()
        self._tls: tls.TlsSession | None = None
        self._layers = self._make_layers()
        self._tasks = set[asyncio.Task[None]]()

    def _make_layers(self) -> Layers | None:
        uses_tls_layer = self.origin.tls and not self._has_own_tls
        if not (self.proxy or uses_tls_layer):
            return None
        stack = HttpUpstreamProxy.make(self.context, self.origin.tls) if self.proxy else tunnel.LayerStack()
        if uses_tls_layer:
            stack /= ServerTLSLayer(self.context)
        return Layers(stack, self.context, self, self._perform)

    def opened(self) -> None: ...
    def received(self, data: bytes) -> None: ...
    def closed(self, error: str | None) -> None: ...

    @property
    def stage(self) -> str:
        """What an unfinished connection is waiting for."""
        if not self.transport:
            return "the TCP connection"
        return "the outer proxy" if self.proxy and not self.context.server.connected else "the TLS handshake"

    def connect(self) -> None:
        if self._layers:
            self._layers.handle(events.Start())
        else:
            self._spawn(self._open(commands.OpenConnection(self.context.server)))

    def send(self, data: bytes) -> None:
        if self._tls:
            self._tls.encrypt(data)
            data = self._tls.output()
        self._send_below_tls(data)

    def _send_below_tls(self, data: bytes) -> None:
        if not data or not self.transport:
            return
        if self._layers:
            self._layers.send(data)
        else:
            self.transport.write(data)

    def has_undelivered_bytes(self) -> bool:
        """Whether the peer's machine has yet to acknowledge some of what was sent. Only Linux tells in full."""
        if not self.transport:
            return False
        if self.transport.get_write_buffer_size():
            return True
        if sys.platform != "linux":
            return False
        import fcntl
        import termios

        descriptor = self.transport.get_extra_info("socket").fileno()
        return descriptor >= 0 and any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))

    def close(self, error: str | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        for task in self._tasks:
            task.cancel()
        transport = self.transport
        if transport:
            transport.abort()  # the socket itself stays open until the loop's next turn
            self._socket_server.state = connection.ConnectionState.CLOSED
            self._socket_server.timestamp_end = time.time()
            self._spawn(self._server_hook(server_hooks.ServerDisconnectedHook))
        self.closed(error)
        self.transport = None
        self._tls = None
        self._layers = None

    # From the socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.pause_reading()  # until the hooks have run

    def get_buffer(self, sizehint: int) -> memoryview:
        return _read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._layers:
            self._layers.received(self._socket_server, bytes(_read_buffer[:nbytes]))
        else:
            self.on_layers_data(_read_buffer[:nbytes])

    def read_now(self, descriptor: int) -> None:
        """For a socket that is ready, and that the event loop does not read."""
        try:
            size = os.readv(descriptor, [_read_buffer])
        except BlockingIOError:
            return
        except OSError as error:
            self.connection_lost(error)
            return
        if size:
            self.buffer_updated(size)
        else:
            self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(_reason(exc) if exc else None)

    # From the layers, or straight from the socket if there are none

    def on_layers_open(self) -> None:
        if self._has_own_tls:
            self._spawn(self._start_tls())
        else:
            self.opened()

    def on_layers_data(self, data: bytes | memoryview) -> None:
        session = self._tls
        if session is None:
            self.received(bytes(data))
            return
        if not session.is_established:
            self._shake_hands(session, data)
            data = b""
        if session.is_established and not self.is_closed:
            plain = session.decrypt(data)
            if plain:
                self.received(plain)
        if session.has_ended:
            self.close(session.error)

    async def _start_tls(self) -> None:
        server = self.context.server
        try:
            context = await tls.client_context(self.origin.ca_file, tuple(each.decode() for each in server.alpn_offers))
            self._tls = tls.TlsSession(context, server.sni or self.origin.host)
        except (OSError, ValueError) as error:
            self._fail_to_connect(error, "TLS cannot be set up: ")
            return
        self._shake_hands(self._tls, b"")

    def _shake_hands(self, session: tls.TlsSession, data: bytes | memoryview) -> None:
        session.handshake(data)
        self._send_below_tls(session.output())
        if session.is_established:
            server = self.context.server
            server.alpn = (session.connection.selected_alpn_protocol() or "").encode()
            server.tls_version = cast(Any, session.connection.version())
            server.timestamp_tls_setup = time.time()
            self.opened()

    def _perform(self, command: commands.Command) -> None:
        if self.is_closed:
            return
        if isinstance(command, commands.SendData) and self.transport:
            self.transport.write(command.data)
        elif isinstance(command, commands.OpenConnection):
            self._spawn(self._open(command))
        elif isinstance(command, commands.StartHook):
            self._spawn(self._layer_hook(command))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(work)  # not eager, so that it never runs inside a layer
        self._tasks.add(task)
        task.add_done_callback(self._task_finished)

    def _task_finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            logger.error("A connection to %s failed inside Dragoman.", self.origin.url, exc_info=error)
            self.close(repr(error))

    async def _server_hook(self, kind: _ServerHook) -> None:
        data = server_hooks.ServerConnectionHookData(server=self._socket_server, client=self.context.client)
        await ctx.master.addons.handle_lifecycle(kind(data))

    async def _layer_hook(self, hook: commands.StartHook) -> None:
        await ctx.master.addons.handle_lifecycle(hook)
        if isinstance(hook, TlsStartServerHook) and self.origin.ca_file and hook.data.conn is self.context.server:
            tls.trust_only(self.origin.ca_file, hook)
        if self._layers:
            self._layers.handle(events.HookCompleted(hook))

    def _fail_to_connect(self, error: Exception, prefix: str = "") -> None:
        self.hit_shortage = _is_shortage(error)
        self.close(prefix + _reason(error))

    async def _open(self, command: commands.OpenConnection) -> None:
        server = command.connection
        self._socket_server = server
        await self._server_hook(server_hooks.ServerConnectHook)
        if not server.error:
            await self._open_socket(server)
        transport = self.transport
        if server.error or not transport:
            await self._server_hook(server_hooks.ServerConnectErrorHook)
            self.close(server.error)
            return
        server.state = connection.ConnectionState.OPEN
        server.timestamp_tcp_setup = time.time()
        server.peername = transport.get_extra_info("peername")
        server.sockname = transport.get_extra_info("sockname")
        await self._server_hook(server_hooks.ServerConnectedHook)
        transport.resume_reading()
        if self._layers:
            self._layers.handle(events.OpenConnectionCompleted(command, None))
        else:
            self.on_layers_open()

    async def _open_socket(self, server: connection.Server) -> None:
        assert server.address
        host, port = server.address[:2]
        server.timestamp_start = time.time()
        loop: Any = asyncio.get_running_loop()
        try:
            await loop.create_connection(lambda: self, host, port, local_addr=server.sockname, all_errors=True)
        except ExceptionGroup as group:  # one for each of the host's addresses
            errors = group.exceptions
        except (OSError, UnicodeError) as error:
            errors = (error,)
        else:
            self.connect_seconds = time.time() - server.timestamp_start
            return
        self.hit_shortage = any(map(_is_shortage, errors))
        server.error = "; ".join(dict.fromkeys(map(_reason, errors)))


def _is_shortage(error: Exception) -> bool:
    if isinstance(error, socket.gaierror):  # a resolver that can open no file says only that the name is unknown
        try:
            socket.socket().close()
        except OSError as cause:
            error = cause
    return isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and error.errno in SHORTAGES


def _reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return tls.describe(error)
    if isinstance(error, socket.gaierror):
        return f"its name cannot be resolved ({error.strerror})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return str(error)
