"""Callers' connections: how many are served, which are idle, and by when their next request must have arrived."""

import asyncio
import sys
import time
from collections.abc import Callable
from typing import Any

from mitmproxy.proxy import server

from ...providers.core.steps import Signal
from ..config.patterns import is_loopback
from ..exchange.exchange import Exchange
from ..exchange.gateway import Gateway
from .internals import read_gate_of, set_read_size, socket_of
from .memory_budget import MemoryBudget, Reservation
from .unread import UnreadReply

_OTHER_FILES = 24  # logs, records, imports and the store
_MIN_IDLE_SECONDS = 1  # a connection that was just used or opened is likely to have a request on its way
_BYTES_FOR_READS = 32 * 1024 * 1024  # shared out among the connections, since all may send at the same moment
_MIN_READ_SIZE = 8 * 1024
_MAX_READ_SIZE = 256 * 1024
_FRONT = "front"  # uploads and pipelining can be one party at the read gate, since each pauses again on every read


def _connections_that_files_allow() -> int:
    """Each needs a second file for its provider, and a quarter as many again may be waiting."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return sys.maxsize
    return max((files - _OTHER_FILES) * 4 // 9, 1)


class Client:
    """One connection. Without a slot, it is beyond `max_connections`, and its requests wait for one."""

    def __init__(self, handler: server.ConnectionHandler, idle: "dict[Client, float]", memory: MemoryBudget) -> None:
        self.handler = handler
        self.socket = socket_of(handler)
        self.address = handler.client.peername[0].partition("%")[0]
        self.is_loopback = is_loopback(self.address)
        self.tunnel_keys: tuple[str, ...] = ()  # presented with its CONNECT
        self.handed_over: Exchange | None = None  # by the fast front, with its request's bytes, to the flow front
        self.usual_read_size = _MAX_READ_SIZE
        self.has_slot = True
        self.slot_signals = set[Signal]()  # of the requests that wait for it
        self._idle = idle
        self._buffers = Reservation(memory)
        self._deadline: asyncio.TimerHandle | None = None

    def became_idle(self) -> None:
        self._idle[self] = time.monotonic()

    def became_busy(self) -> None:
        self._idle.pop(self, None)
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def set_deadline(self, seconds: float, on_expiry: Callable[[], None]) -> None:
        """It holds until the connection becomes busy."""
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, on_expiry)

    def count_buffered(self, size: int) -> None:
        """For what it holds beside a request's body: a large head, or later requests."""
        self._buffers.release()
        self._buffers.add(size)

    def close(self) -> None:
        io: Any = self.handler.transports.get(self.handler.client)
        if io and io.handler:
            io.handler.cancel("closed by Dragoman")

    def read_up_to(self, size: int) -> None:
        if self.socket:
            set_read_size(self.socket, size)

    def has_unread_bytes(self) -> bool:
        """Whether the caller is waiting for the proxy, and not the other way round."""
        if sys.platform == "win32" or not self.socket or self.socket.is_closing():
            return False
        import fcntl
        import termios

        return any(fcntl.ioctl(self.socket.get_extra_info("socket").fileno(), termios.FIONREAD, bytes(4)))

    def pause_reading(self) -> None:
        if gate := read_gate_of(self.handler):
            gate.pause(_FRONT)

    def resume_reading(self) -> None:
        if gate := read_gate_of(self.handler):
            gate.resume(_FRONT)


class Clients:
    def __init__(self, gateway: Gateway, memory: MemoryBudget) -> None:
        self._gateway = gateway
        self._memory = memory
        self.by_id: dict[str, Client] = {}
        self._waiting: dict[Client, None] = {}  # for a slot, oldest first
        self._idle: dict[Client, float] = {}  # since when, longest first
        self._retry: asyncio.TimerHandle | None = None

    def _limit(self) -> int:
        return min(self._gateway.setup.config.max_connections, _connections_that_files_allow())

    def may_accept(self, starting: int) -> bool:
        """If not, new connections are better left in the kernel's queue, where they take no file."""
        limit = self._limit()
        if len(self.by_id) + starting < limit + max(limit // 4, 4):
            return True
        self._close_idle(1)
        return False

    def uncounted(self, handler: server.ConnectionHandler) -> Client:
        """For a flow that mitmproxy replays, which has no socket."""
        return Client(handler, {}, self._memory)

    def add(self, handler: server.ConnectionHandler) -> Client:
        client = Client(handler, self._idle, self._memory)
        if len(self.by_id) - len(self._waiting) >= self._limit():
            client.has_slot = False
            self._waiting[client] = None
            self._make_room()
        self.by_id[handler.client.id] = client
        share = _BYTES_FOR_READS // len(self.by_id)
        client.usual_read_size = min(max(share, _MIN_READ_SIZE), _MAX_READ_SIZE)
        client.read_up_to(client.usual_read_size)
        return client

    def remove(self, client_id: str) -> None:
        client = self.by_id.pop(client_id, None)
        if client is None:
            return
        client.became_busy()  # which ends its timer and its idleness
        client.count_buffered(0)
        if client.handed_over and client.handed_over.forward:
            client.handed_over.forward.ended()
        self._waiting.pop(client, None)
        if self._waiting and len(self.by_id) - len(self._waiting) < self._limit():
            self._give_slot(next(iter(self._waiting)))
        socket = client.socket
        if socket and socket.get_write_buffer_size():  # asyncio would keep it open for as long as that is unread
            timeout = self._gateway.setup.config.reader_timeout
            UnreadReply(socket.get_write_buffer_size, socket.abort, self._memory, timeout).watch()

    def _give_slot(self, client: Client) -> None:
        del self._waiting[client]
        client.has_slot = True
        for signal in client.slot_signals:
            signal.set()

    def _make_room(self) -> None:
        if self._retry is None:
            self._retry = asyncio.get_running_loop().call_later(0.05, self._close_idle_for_waiting)

    def _close_idle_for_waiting(self) -> None:
        self._retry = None
        if self._waiting:
            self._close_idle(len(self._waiting))
            self._make_room()

    def _close_idle(self, count: int) -> None:
        idle_before = time.monotonic() - _MIN_IDLE_SECONDS
        chosen: list[Client] = []
        for client, since in self._idle.items():
            if since > idle_before or len(chosen) == count:
                break
            chosen.append(client)
        for client in chosen:
            del self._idle[client]
            client.close()
