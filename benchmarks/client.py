"""An HTTP/1.1 client that only notes what arrived when, so that no parsing of bodies falls inside a timing."""

import asyncio
import re
import socket
import ssl
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import cast

import httptools
import orjson
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from .workloads import Json

_STREAM_TYPES = (b"text/event-stream", b"application/x-ndjson", b"application/vnd.amazon.eventstream")
_LAST_MESSAGE = re.compile(rb'"type":"(response\.(completed|failed|incomplete)|error)"')


@dataclass(frozen=True)
class Target:
    """Where to send requests, and in whose name."""

    port: int
    model: str
    path: str = "/v1/chat/completions"
    headers: dict[str, str] = field(default_factory=dict)
    tool: bool = False  # offer one with every request
    ca_file: Path | None = None  # speak TLS, and trust this
    tunnel: str | None = None  # use the port as a proxy to this HTTPS host
    signature: tuple[bytes, bytes] | None = None  # a header that every reply must have

    def encode(self, payload: Json | bytes, path: str = "") -> bytes:
        body = payload if isinstance(payload, bytes) else orjson.dumps(payload)
        headers = {
            "host": self.tunnel or f"127.0.0.1:{self.port}",
            "authorization": "Bearer unused",
            "content-type": "application/json",
            "content-length": len(body),
        } | self.headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {path or self.path} HTTP/1.1\r\n{lines}\r\n".encode() + body


@dataclass
class Reply:
    sent: float
    ended: float = 0
    status: int = 0
    streamed: bool = False
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    pieces: list[tuple[float, bytes]] = field(default_factory=list)

    def body(self) -> bytes:
        return b"".join(piece for _, piece in self.pieces)


@cache
def _trusting(ca_file: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._done: asyncio.Future[Reply] | None = None
        self._reply = Reply(0)
        self._hang_up_at = b""
        self._now = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, request: bytes, hang_up_at: bytes) -> asyncio.Future[Reply]:
        self._done = asyncio.get_running_loop().create_future()
        self._hang_up_at = hang_up_at
        self._reply = Reply(time.perf_counter())
        self.transport.write(memoryview(request))  # a view, so that what does not fit the socket is not copied
        return self._done

    def data_received(self, data: bytes) -> None:
        self._now = time.perf_counter()
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self.connection_lost(error)
            self.transport.abort()
        if self._hang_up_at and self._hang_up_at in self._reply.body():
            self._finish()
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(ConnectionError(f"the reply broke off: {exc or 'connection closed'}"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._reply.headers.append((name.lower(), value))
        if name.lower() == b"content-type":
            self._reply.streamed = value.startswith(_STREAM_TYPES)

    def on_headers_complete(self) -> None:
        self._reply.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._reply.pieces.append((self._now, body))

    def on_message_complete(self) -> None:
        self._finish()
        if not self._parser.should_keep_alive():
            self.transport.abort()  # what is left of a refused upload need not be sent

    def _finish(self) -> None:
        if self._done and not self._done.done():
            self._reply.ended = self._now
            self._done.set_result(self._reply)


class Client:
    """One kept-alive connection, opened again when it has been closed. A request is never sent twice."""

    def __init__(self, target: Target, timeout: float = 60) -> None:
        self.target = target
        self._timeout = timeout
        self._connection: _Connection | None = None
        self._socket: ClientConnection | None = None

    async def send(self, request: bytes, hang_up_at: bytes = b"", reads_after: float = 0) -> Reply:
        """Raises OSError: a TimeoutError if the whole reply takes longer than the client's timeout."""
        try:
            async with asyncio.timeout(self._timeout):
                if not self._connection or self._connection.transport.is_closing():
                    self._connection = await self._connect()
                if reads_after:
                    transport = self._connection.transport
                    transport.pause_reading()
                    asyncio.get_running_loop().call_later(reads_after, transport.resume_reading)
                return await self._connection.send(request, hang_up_at)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._socket:
            self._socket.transport.abort()
            self._socket = None
        if self._connection:
            self._connection.transport.abort()
            self._connection = None

    async def send_over_socket(self, request: Json) -> Reply:
        """One response on a WebSocket, which is kept for the next. Its messages come back as lines."""
        reply = Reply(time.perf_counter(), status=200, streamed=True)
        try:
            async with asyncio.timeout(self._timeout):
                if not self._socket or self._socket.close_code:
                    address = f"ws://127.0.0.1:{self.target.port}/v1/responses"
                    self._socket = await connect(address, proxy=None, ping_interval=None, compression=None)
                await self._socket.send(orjson.dumps({"type": "response.create"} | request), text=True)
                while not (reply.pieces and _LAST_MESSAGE.search(reply.pieces[-1][1])):
                    message = await self._socket.recv(decode=False)
                    reply.pieces.append((time.perf_counter(), message + b"\n"))
        except WebSocketException as error:
            raise ConnectionError(f"the socket broke: {error}") from None
        reply.ended = time.perf_counter()
        return reply

    async def _connect(self) -> _Connection:
        loop = asyncio.get_running_loop()
        address = ("127.0.0.1", self.target.port)
        trust = self.target.ca_file and _trusting(self.target.ca_file)
        host = self.target.tunnel
        if not host:
            return (await loop.create_connection(_Connection, *address, ssl=trust))[1]
        # asyncio turns Nagle's algorithm off only if the protocol is named.
        with socket.socket(proto=socket.IPPROTO_TCP) as sock:
            sock.setblocking(False)
            await loop.sock_connect(sock, address)
            await loop.sock_sendall(sock, f"CONNECT {host}:443 HTTP/1.1\r\nhost: {host}:443\r\n\r\n".encode())
            head = b""
            while b"\r\n\r\n" not in head and (more := await loop.sock_recv(sock, 4096)):
                head += more
            if not head.startswith(b"HTTP/1.1 200"):
                raise ConnectionError(f"CONNECT was answered with {head!r}")
            return (await loop.create_connection(_Connection, sock=sock.dup(), ssl=trust, server_hostname=host))[1]
