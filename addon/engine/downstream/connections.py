"""mitmproxy's HTTP connections, with limits on size and time, errors in JSON, and 1xx replies skipped."""

import re
from typing import Any, Literal

import h11
from h2.stream import StreamState
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import ClientTLSLayer

from ....providers.core.errors import ApiError
from ...incoming import head_too_large
from .. import internals
from ..engine import Engine, closing_error, error_body
from ..internals import Commands, EventLayer, ReceiveBuffer, wake
from ..memory_budget import out_of_memory
from ..upstream.protocols import MAX_REPLY_HEAD
from .admission import head_too_slow
from .flows import closes_connection
from .heads import END_OF_HEAD
from .wire import TlsWire

SMALL_HEAD = 8 * 1024  # a larger one is counted against the memory budget
MAX_PIPELINED = 64 * 1024  # bytes of later requests, beyond which a caller is not read until it has its reply

_INFORMATIONAL = re.compile(rb"HTTP/1\.[01] 1(?!01)\d\d")
_MAX_MESSAGE_LENGTH = 2000
_COPIES_OF_A_HEAD = 4

type _Phase = Literal["idle", "reading a head", "busy", "dropping a body", "closing"]


def _masked_error(status: int, message: str) -> ApiError:
    return ApiError(status, Engine.current.gateway.setup.masker.text(message[:_MAX_MESSAGE_LENGTH]))


def make_error_response(status_code: int, message: str = "") -> bytes:
    return closing_error(_masked_error(status_code, message))


class ChunkedReader(internals.ChunkedReader):
    """Drops HTTP/1.1 trailers, at which mitmproxy raises."""

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


class Http1Server(EventLayer, internals.Http1Server):
    state: Any

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._engine = Engine.current
        self._client = self._engine.client(context.client)
        self._phase: _Phase | None = None
        self._is_paused = False
        self._head_size = 0
        self._counted = 0

    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        waiting = bytes(self.buf)
        line_breaks = len(waiting) - len(waiting.lstrip(b"\r\n"))  # some clients end a body with one
        if line_breaks:
            self.buf.maybe_extract_at_most(line_breaks)
        end = END_OF_HEAD.search(waiting, line_breaks)
        self._head_size = end.end() if end else 0
        yield from super().read_headers(event)

    def on_event(self, event: events.Event) -> Commands:
        if self._phase == "closing":
            if isinstance(event, events.ConnectionClosed):
                yield commands.CloseConnection(self.conn)
            return
        if isinstance(event, events.Wakeup):
            if self._phase == "reading a head":
                yield from self._close(closing_error(head_too_slow(self._engine.config)))
            return
        if isinstance(event, internals.ResponseHeaders):
            self._enter("busy")  # a reply may begin and end within the event that brings its request
        if not isinstance(event, internals.ResponseTrailers):
            yield from super().on_event(event)
        yield from self._apply_limits()

    def _apply_limits(self) -> Commands:
        config = self._engine.config
        self._limit_pipelining()
        self._count_buffered()
        if self.state == self.read_headers:
            if len(self.buf) > config.max_header_size:
                yield from self._close(closing_error(head_too_large(config)))
            elif self._counted and self._engine.memory.is_exhausted:
                yield from self._close(closing_error(out_of_memory()))
            else:
                self._enter("reading a head" if self.buf else "idle")
        elif self.state != self.read_body:
            self._enter("busy")
        elif len(self.buf) > config.max_header_size:  # a chunk's size or the trailers have no end
            yield commands.CloseConnection(self.conn)
        elif not (self.response_done and self.response):
            self._enter("busy")
        elif closes_connection(self.response):
            yield from self._close(b"")
        else:
            self._enter("dropping a body")

    def _count_buffered(self) -> None:
        size = len(self.buf) + (self._head_size if self.request else 0)
        counted = size * _COPIES_OF_A_HEAD if size > SMALL_HEAD and self.state != self.passthrough else 0
        if counted != self._counted:
            self._counted = counted
            self._client.count_buffered(counted)

    def _limit_pipelining(self) -> None:
        if self.state == self.wait and len(self.buf) > MAX_PIPELINED:
            self._is_paused = True
            self._client.pause_reading()
        elif self._is_paused:
            self._is_paused = False
            self._client.resume_reading()

    def _enter(self, phase: _Phase) -> None:
        """Only a change counts, since a tunnel's inner connection shares the client with its outer one."""
        if phase == self._phase:
            return
        client = self._client
        config = self._engine.config
        if self._phase is not None or phase == "busy":  # a new connection keeps the deadline that it began with
            client.became_busy()
        self._phase = phase
        if phase != "busy":
            client.became_idle()
        if phase == "reading a head":
            client.set_deadline(config.header_timeout, lambda: wake(client.handler, self))
        elif phase in ("dropping a body", "closing"):
            client.set_deadline(config.body_timeout, client.close)

    def _close(self, last_words: bytes) -> Commands:
        """Only our half at first, and what still comes is dropped: a full close could destroy the reply on its way."""
        self._enter("closing")
        self.buf = ReceiveBuffer()
        self._client.count_buffered(0)
        if last_words:
            yield commands.SendData(self.conn, last_words)
        yield commands.CloseTcpConnection(self.conn, half_close=True)


class Http1Client(internals.Http1Client):
    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        while _INFORMATIONAL.match(bytes(self.buf)[:12]) and self.buf.maybe_extract_lines():
            pass
        if len(self.buf) > MAX_REPLY_HEAD and b"\r\n\r\n" not in bytes(self.buf):
            self.buf = ReceiveBuffer()
            yield commands.CloseConnection(self.conn)
        else:
            yield from super().read_headers(event)


class Http2Server(EventLayer, internals.Http2Server):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._client = Engine.current.client(context.client)
        self._latest_stream = 0
        self._has_open_streams = False
        self._held_frames: list[bytes] | None = None  # of a whole reply, which then takes one record and one write
        tls = [each for each in context.layers if isinstance(each, ClientTLSLayer)]
        socket = self._client.socket
        self._wire = TlsWire(socket, tls[0]) if socket and len(tls) == 1 else None

    def send_directly(self, stream_id: int, data: bytes) -> bool:
        """Only between the layers' turns. Returns False if the data must go through them."""
        wire = self._wire
        if not wire or wire.socket.is_closing() or not self.is_open_for_us(stream_id):
            return False
        self.h2_conn.send_data(stream_id, data)
        if frames := self.h2_conn.data_to_send():  # none while the caller's window is shut
            wire.write(frames)
        return True

    def on_event(self, event: events.Event) -> Commands:
        if isinstance(event, internals.ResponseProtocolError) and self._answer_in_json(event):
            yield commands.SendData(self.conn, self.h2_conn.data_to_send())
        else:
            yield from self._with_replies_joined(event)
        if type(event) is not internals.ResponseData:
            self._track_idleness()

    def _begins_whole_reply(self, event: events.Event) -> bool:
        """Once the request has ended, mitmproxy sends such a reply's head, body and end with nothing between them."""
        if type(event) is not internals.ResponseHeaders or event.response.stream or not event.response.raw_content:
            return False
        stream = self.h2_conn.streams.get(event.stream_id)
        return stream is not None and stream.state_machine.state is StreamState.HALF_CLOSED_REMOTE

    def _with_replies_joined(self, event: events.Event) -> Commands:
        if self._begins_whole_reply(event):
            self._held_frames = self._held_frames or []
        elif self._held_frames is None:
            yield from super().on_event(event)
            return
        for command in super().on_event(event):
            if type(command) is commands.SendData:
                self._held_frames.append(command.data)
            else:
                yield command
        if not isinstance(event, internals.ResponseHeaders | internals.ResponseData):
            frames = b"".join(self._held_frames)
            self._held_frames = None
            yield commands.SendData(self.conn, frames)

    def _answer_in_json(self, event: internals.ResponseProtocolError) -> bool:
        """Returns False if the error has no status, or comes too late for one."""
        status = event.code.http_status_code()
        stream_id = event.stream_id
        if not status or not self.is_open_for_us(stream_id):
            return False
        if self.h2_conn.streams[stream_id].state_machine.headers_sent:
            return False
        self.h2_conn.send_headers(stream_id, [(b":status", b"%d" % status), (b"content-type", b"application/json")])
        self.h2_conn.send_data(stream_id, error_body(_masked_error(status, event.message)), end_stream=True)
        return True

    def _track_idleness(self) -> None:
        """Only streams count: a ping neither meets the deadline for the first request nor ends idleness."""
        if self.conn.timestamp_end is not None:
            return
        latest_stream = self.h2_conn.highest_inbound_stream_id
        has_open_streams = self.h2_conn.open_inbound_streams > 0
        if latest_stream == self._latest_stream and has_open_streams == self._has_open_streams:
            return
        self._latest_stream = latest_stream
        self._has_open_streams = has_open_streams
        self._client.became_busy()
        if not has_open_streams:
            self._client.became_idle()
