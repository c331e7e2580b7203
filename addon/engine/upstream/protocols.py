"""HTTP/1.1 and HTTP/2 towards a provider, one call at a time. They do no I/O."""

import time
from typing import Protocol

import httptools
from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context

from ....providers.core.steps import Call, Head
from .. import internals
from .proxies import UpstreamProxy
from .reply_buffer import RelayedCall

MAX_REPLY_HEAD = 256 * 1024
BETWEEN_COOKIES = "\n"  # in a relayed reply's head; a comma, which joins other repeated headers, may be inside one
_GOAWAY = 7  # a frame's type
_FRAME_HEADER_SIZE = 9
_MAX_STREAMS = 1000  # mitmproxy remembers each stream's id for as long as its connection lives


class Listener(Protocol):
    def send(self, data: bytes) -> None: ...
    def on_head(self, head: Head) -> None: ...
    def on_data(self, data: bytes) -> None: ...
    def on_end(self, reusable: bool) -> None: ...
    def close(self, error: str | None = None) -> None: ...


def _with_length(call: Call) -> dict[str, str]:
    if call.method == "GET":
        return call.headers
    return call.headers | {"content-length": str(len(call.body))}


class Http1:
    """On httptools, which reads a token's chunk several times faster than h11, and knows 103 and trailers."""

    def __init__(self, listener: Listener, plain_proxy: UpstreamProxy | None) -> None:
        self._listener = listener
        self._proxy = plain_proxy
        self._pieces: list[bytes] = []  # of the body, from one read
        self.on_body = self._pieces.append  # the parser then runs no Python for each chunk
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._keeps_repeats = False  # of a header
        self._in_body = False
        self._framing = 0  # bytes of headers and chunk sizes since the last piece of a body
        self.was_heard = False  # the server has reacted to the latest request

    def request(self, call: Call, start: bytes) -> None:
        self.was_heard = False
        self._keeps_repeats = type(call) is RelayedCall
        headers = {"host": call.origin.authority} | _with_length(call)
        if self._proxy and self._proxy.authorization:
            headers["proxy-authorization"] = self._proxy.authorization
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{call.method} {call.url if self._proxy else call.path} HTTP/1.1\r\n{lines}\r\n"
        self._listener.send(head.encode(errors="surrogateescape") + start)

    def upload(self, piece: bytes) -> None:
        self._listener.send(piece)

    def end_request(self) -> None:
        pass

    def feed(self, data: bytes) -> None:
        self.was_heard = True
        self._framing += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._deliver()
            self._listener.close(f"its reply is not HTTP ({error}); check http:// or https:// and the port")
        self._deliver()
        if self._framing > MAX_REPLY_HEAD:
            self._listener.close("its reply's headers have no end")

    @property
    def ends_at_close(self) -> bool:
        return self._in_body and "content-length" not in self._headers and "transfer-encoding" not in self._headers

    def on_message_begin(self) -> None:
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_body:
            return
        key = name.decode("latin-1").lower()
        text = value.decode(errors="replace").strip()
        if self._keeps_repeats and key in self._headers:
            text = self._headers[key] + (BETWEEN_COOKIES if key == "set-cookie" else ", ") + text
        self._headers[key] = text

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self._in_body = True
            self._framing = 0
            self._listener.on_head(Head(status, self._headers))

    def _deliver(self) -> None:
        if self._pieces:
            data = b"".join(self._pieces)
            self._pieces.clear()
            self._framing = 0
            self._listener.on_data(data)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._deliver()
            self._in_body = False
            self._framing = 0
            self._listener.on_end(self._parser.should_keep_alive())


class Http2:
    """On mitmproxy's own layer. Each call has a fresh id."""

    ends_at_close = False

    def __init__(self, listener: Listener, context: Context) -> None:
        self._listener = listener
        self._server = context.server
        self._layer = internals.Http2Client(context.fork())
        self._id = 0  # mitmproxy's number for the latest call; on the wire it is stream 2 * id - 1
        self._is_open = False
        self._is_last_call = False
        self.was_heard = False  # the server has reacted to the latest request, and not by refusing it
        self._unread = bytearray()
        self._handle(events.Start())

    def _handle(self, event: events.Event) -> None:
        for command in list(self._layer.handle_event(event)):
            if isinstance(command, commands.SendData):
                self._listener.send(command.data)
            elif isinstance(command, commands.CloseConnection):
                self._listener.close()
            elif isinstance(command, internals.ReceiveHttp):
                self._received(command.event)

    def _received(self, event: internals.HttpEvent) -> None:
        if not self._is_open or event.stream_id != self._id:
            return
        if isinstance(event, internals.ResponseData):
            self._listener.on_data(event.data)
        elif isinstance(event, internals.ResponseHeaders):
            self.was_heard = True
            fields = event.response.headers.fields
            headers = {name.decode("latin-1").lower(): value.decode(errors="replace") for name, value in fields}
            self._listener.on_head(Head(event.response.status_code, headers))
        elif isinstance(event, internals.ResponseEndOfMessage):
            self._is_open = False
            self._listener.on_end(self._id < _MAX_STREAMS and not self._is_last_call)
        elif isinstance(event, internals.ResponseProtocolError):
            if "stream reset" in event.message and "REFUSED_STREAM" not in event.message:
                self.was_heard = True
            self._listener.close(event.message.replace(" by client", ""))  # mitmproxy calls every peer so

    def request(self, call: Call, start: bytes) -> None:
        self._id += 1
        self._is_open = True
        self.was_heard = False
        origin = call.origin
        headers = dict(_with_length(call))
        authority = headers.pop("host", origin.authority).encode()
        fields = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers.items()]
        line = (call.method.encode(), b"https", authority, call.path.encode(), b"HTTP/2.0")
        request = http.Request(origin.host, origin.port, *line, http.Headers(fields), None, None, time.time(), None)
        self._handle(internals.RequestHeaders(self._id, request, end_stream=not start))
        if start:
            self.upload(start)

    def upload(self, piece: bytes) -> None:
        self._handle(internals.RequestData(self._id, piece))

    def end_request(self) -> None:
        self._handle(internals.RequestEndOfMessage(self._id))

    def _is_graceful_goaway(self, frame: bytearray) -> bool:
        """One without an error that lets our call finish. h2 would refuse all that follows it."""
        if frame[3] != _GOAWAY:
            return False
        last_stream = int.from_bytes(frame[9:13])
        error_code = int.from_bytes(frame[13:17])
        return last_stream >= 2 * self._id - 1 and error_code == 0

    def feed(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        frames: list[bytearray] = []
        while len(unread) >= (size := _FRAME_HEADER_SIZE + int.from_bytes(unread[:3])):
            frame = unread[:size]
            del unread[:size]
            if self._is_open and self._is_graceful_goaway(frame):
                self._is_last_call = True
            else:
                frames.append(frame)
        if frames:
            self._handle(events.DataReceived(self._server, b"".join(frames)))
