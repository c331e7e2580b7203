"""mitmproxy's HTTP connections, with limits on what they buffer, errors in JSON, and no stumbling over 103."""

import re
from typing import Any

import h11
from mitmproxy.proxy import commands, events

from ....providers.errors import ApiError
from ...exchange.incoming import head_too_large
from .. import internals
from ..engine import Engine, closing_error, error_body
from ..internals import Commands, EventLayer, ReceiveBuffer

_INFORMATIONAL = re.compile(rb"HTTP/1\.[01] 1(?!01)\d\d")
_LONGEST_REPLY_HEAD = 256 * 1024


def _error(status: int, message: str) -> ApiError:
    return ApiError(status, Engine.current.gateway.setup.masker.text(message[:2000]))


def make_error_response(status_code: int, message: str = "") -> bytes:
    return closing_error(_error(status_code, message))


class ChunkedReader(internals.ChunkedReader):
    """Drops HTTP/1.1 trailers, at which mitmproxy raises."""

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


class Http1Server(EventLayer, internals.Http1Server):
    state: Any
    _discards = False

    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        if (waiting := bytes(self.buf)).startswith((b"\r", b"\n")):  # some clients end a body with a line break
            self.buf.maybe_extract_at_most(len(waiting) - len(waiting.lstrip(b"\r\n")))
        yield from super().read_headers(event)

    def on_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.DataReceived) and self._discards:
            return
        if not isinstance(event, internals.ResponseTrailers):
            yield from super().on_event(event)
        config = Engine.current.gateway.setup.config
        if self.state == self.read_headers and len(self.buf) > config.max_header_size:
            self._discards, self.buf = True, ReceiveBuffer()
            yield commands.SendData(self.conn, closing_error(head_too_large(config)))
            yield commands.CloseTcpConnection(self.conn, half_close=True)
        elif len(self.buf) > config.max_header_size + (config.max_request_size if self.state == self.wait else 0):
            self._discards, self.buf = True, ReceiveBuffer()
            yield commands.CloseConnection(self.conn)


class Http1Client(internals.Http1Client):
    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        while _INFORMATIONAL.match(bytes(self.buf)[:12]) and self.buf.maybe_extract_lines():
            pass
        if len(self.buf) > _LONGEST_REPLY_HEAD and b"\r\n\r\n" not in bytes(self.buf):
            self.buf = ReceiveBuffer()
            yield commands.CloseConnection(self.conn)
        else:
            yield from super().read_headers(event)


class Http2Server(EventLayer, internals.Http2Server):
    def on_event(self, event: events.Event) -> Commands:
        if isinstance(event, internals.ResponseProtocolError) and self.is_open_for_us(event.stream_id):
            status = event.code.http_status_code()
            if status and not self.h2_conn.streams[event.stream_id].state_machine.headers_sent:
                headers = [(b":status", b"%d" % status), (b"content-type", b"application/json")]
                self.h2_conn.send_headers(event.stream_id, headers)
                self.h2_conn.send_data(event.stream_id, error_body(_error(status, event.message)), end_stream=True)
                yield commands.SendData(self.conn, self.h2_conn.data_to_send())
                return
        yield from super().on_event(event)
