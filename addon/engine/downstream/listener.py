"""Accepts connections on a socket that is already bound. asyncio's server would accept until no file is left."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable

from ..engine import Engine
from ..upstream.transport import SHORTAGES

logger = logging.getLogger("dragoman")

_PAUSE = 0.02  # seconds, while there is no room for another connection
_WARNING_INTERVAL = 60

type StreamHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Listener:
    """Has what mitmproxy uses of an `asyncio.Server`."""

    def __init__(self, listening: socket.socket, handle: StreamHandler) -> None:
        listening.setblocking(False)
        self.sockets = [listening]
        self._handle = handle
        self._connections = set[asyncio.Task[None]]()
        self._starting = 0  # accepted, but not yet known to the engine
        self._next_warning = 0.0
        self._accepting = asyncio.create_task(self._accept_forever(listening))

    def close(self) -> None:
        self._accepting.cancel()
        self._accepting.add_done_callback(lambda _: self.sockets[0].close())

    async def _accept_forever(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if not Engine.current.clients.may_accept(self._starting):
                await asyncio.sleep(_PAUSE)
                continue
            try:
                accepted, _ = await loop.sock_accept(listening)
            except OSError as error:
                if error.errno in SHORTAGES:
                    self._warn(error)
                await asyncio.sleep(_PAUSE)
                continue
            self._starting += 1
            task = asyncio.create_task(self._serve(accepted))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    async def _serve(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader()
        try:
            transport, protocol = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader), accepted
            )
        except OSError:
            accepted.close()
            return
        finally:
            self._starting -= 1
        if transport.get_extra_info("peername") is None:  # it has left already
            transport.abort()
            return
        await self._handle(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def _warn(self, error: OSError) -> None:
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_INTERVAL
            logger.warning("New connections have to wait: %s.", error.strerror)
