"""HTTP/1.1 and HTTP/2 towards a provider, one call at a time. They do no I/O."""

import time
from typing import Protocol

import httptools
from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context

from ....providers.steps import Call, Head
from .. import internals
from .proxies import UpstreamProxy

_LONGEST_HEAD = 256 * 1024
_GOAWAY = 7
_MOST_STREAMS = 1000  # mitmproxy remembers each stream's id for as long as its connection lives


class Listener(Protocol):
    def send(self, data: bytes) -> None: ...
    def on_head(self, head: Head) -> None: ...
    def on_data(self, data: bytes) -> None: ...
    def on_end(self, reusable: bool) -> None: ...
    def close(self, error: str | None = None) -> None: ...


def _with_length(call: Call) -> dict[str, str]:
    return call.headers if call.method == "GET" else call.headers | {"content-length": str(len(call.body))}


class Http1:
    """On httptools, which reads a token's chunk several times faster than h11, and knows 103 and trailers."""

    def __init__(self, listener: Listener, plain_proxy: UpstreamProxy | None) -> None:
        self._listener, self._proxy = listener, plain_proxy
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._in_body = False
        self._framing = 0  # bytes since the last of the body

    def request(self, call: Call, start: bytes) -> None:
        headers = {"host": call.origin.authority} | _with_length(call)
        if self._proxy and self._proxy.authorization:
            headers["proxy-authorization"] = self._proxy.authorization
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{call.method} {call.url if self._proxy else call.path} HTTP/1.1\r\n{lines}\r\n"
        self._listener.send(head.encode(errors="surrogateescape") + start)

    def upload(self, piece: bytes) -> None:
        self._listener.send(piece)

    def uploaded(self) -> None:
        pass

    def feed(self, data: bytes) -> None:
        self._framing += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._listener.close(f"its reply is not HTTP ({error}); check http:// or https:// and the port")
        if self._framing > _LONGEST_HEAD:
            self._listener.close("its reply's headers have no end")

    @property
    def ends_at_close(self) -> bool:
        return self._in_body and "content-length" not in self._headers and "transfer-encoding" not in self._headers

    def on_message_begin(self) -> None:
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:
            self._headers[name.decode("latin-1").lower()] = value.decode(errors="replace").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._in_body, self._framing = True, 0
            self._listener.on_head(Head(status, self._headers))

    def on_body(self, data: bytes) -> None:
        self._framing = 0
        self._listener.on_data(data)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body, self._framing = False, 0
            self._listener.on_end(self._parser.should_keep_alive())


class Http2:
    """On mitmproxy's own layer. Each call has a fresh id."""

    ends_at_close = False

    def __init__(self, listener: Listener, context: Context) -> None:
        self._listener, self._server = listener, context.server
        self._layer = internals.Http2Client(context.fork())
        self._id, self._open, self._is_last = 0, False, False
        self._unread = bytearray()
        self._handle(events.Start())

    def _handle(self, event: events.Event) -> None:
        for command in list(self._layer.handle_event(event)):
            if isinstance(command, commands.SendData):
                self._listener.send(command.data)
            elif isinstance(command, commands.CloseConnection):
                self._listener.close()
            elif isinstance(command, internals.ReceiveHttp) and self._open and command.event.stream_id == self._id:
                self._received(command.event)

    def _received(self, event: internals.HttpEvent) -> None:
        if isinstance(event, internals.ResponseData):
            self._listener.on_data(event.data)
        elif isinstance(event, internals.ResponseHeaders):
            fields = event.response.headers.fields
            headers = {name.decode("latin-1").lower(): value.decode(errors="replace") for name, value in fields}
            self._listener.on_head(Head(event.response.status_code, headers))
        elif isinstance(event, internals.ResponseEndOfMessage):
            self._open = False
            self._listener.on_end(self._id < _MOST_STREAMS and not self._is_last)
        elif isinstance(event, internals.ResponseProtocolError):
            self._listener.close(event.message.replace(" by client", ""))

    def request(self, call: Call, start: bytes) -> None:
        self._id, self._open = self._id + 1, True
        origin, headers = call.origin, _with_length(call).copy()
        authority = headers.pop("host", origin.authority).encode()
        fields = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers.items()]
        line = (call.method.encode(), b"https", authority, call.path.encode(), b"HTTP/2.0")
        request = http.Request(origin.host, origin.port, *line, http.Headers(fields), None, None, time.time(), None)
        self._handle(internals.RequestHeaders(self._id, request, end_stream=not start))
        if start:
            self.upload(start)

    def upload(self, piece: bytes) -> None:
        self._handle(internals.RequestData(self._id, piece))

    def uploaded(self) -> None:
        self._handle(internals.RequestEndOfMessage(self._id))

    def _is_farewell(self, frame: bytearray) -> bool:
        """A GOAWAY without an error that lets our call finish. h2 would refuse all that follows it."""
        return frame[3] == _GOAWAY and int.from_bytes(frame[9:13]) >= 2 * self._id - 1 and not any(frame[13:17])

    def feed(self, data: bytes) -> None:
        unread, frames = self._unread, list[bytearray]()
        unread += data
        while len(unread) >= (size := 9 + int.from_bytes(unread[:3])):
            frame, unread[:size] = unread[:size], b""
            if self._open and self._is_farewell(frame):
                self._is_last = True
            else:
                frames.append(frame)
        if frames:
            self._handle(events.DataReceived(self._server, b"".join(frames)))
