"""The fast front: plain HTTP/1.1 requests to the base URL or to an intercepted host, without making flows.

It only frames, and relays the calls for models that no route takes. Whatever else comes (a tunnel, a chunked upload, a
malformed head, another request to forward) it hands to mitmproxy's HTTP layer with its bytes as they were, for the rest
of the connection. An exchange that it has begun goes with them, so that nothing is decided twice.
"""

from typing import Any, NamedTuple

from mitmproxy.net.http import url
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import ClientTLSLayer

from ....providers.core.errors import ApiError
from ....providers.core.steps import Origin, Respond
from ...exchange.exchange import Exchange
from ...exchange.forwarding import Forward
from ...incoming import Incoming
from ..driver import Driver
from ..engine import Engine, closing_error
from ..internals import Commands, HttpLayer, HTTPMode, divert_reads, is_reader_empty, restore_reads, wake
from ..memory_budget import BYTES_PER_CALL, Reservation
from ..relay import is_plain_model_call, relayed_reply
from .admission import Upload, admit, caller_identity, head_too_slow
from .connections import MAX_PIPELINED, SMALL_HEAD
from .heads import END_OF_HEAD, PLAIN_STARTS, parse_plain_head, response_head
from .wire import TlsWire, Wire

_LAST_CHUNK = b"0\r\n\r\n"


class _Request(NamedTuple):
    raw_head: bytes
    body_size: int
    incoming: Incoming
    exchange: Exchange


class FastFront(layer.Layer):
    """`intercepted` is the host that the connection was meant for. Without one, Dragoman is the base URL."""

    def __init__(self, context: Context, tls: ClientTLSLayer | None = None, intercepted: Origin | None = None) -> None:
        super().__init__(context)
        self._engine = Engine.current
        self._client = self._engine.client(context.client)
        socket = self._client.socket
        assert socket
        self._socket = socket
        self._protocol: Any = socket.get_protocol()
        self._wire = TlsWire(socket, tls) if tls else Wire(socket)
        self._intercepted = intercepted
        self._last_host: tuple[str, Origin] | None = None
        self._stock: layer.Layer | None = None

        self._buffer = bytearray()
        self._searched = 0  # how much of the buffer is known to hold no end of a head
        self._request: _Request | None = None
        self._upload: Upload | None = None
        self._body = b""  # kept in case the request is forwarded
        self._driver: Driver | None = None
        self._is_reading = False
        self._is_paused = False
        self._hands_over = False
        self._discards_input = False

        self._out: list[bytes] = []
        self._out_size = 0
        self._is_chunked = False
        self._closes_after_reply = False

    def handle_event(self, event: events.Event) -> Commands:
        if self._stock:
            yield from self._stock.handle_event(event)
            return
        restore_reads(self._protocol)
        if isinstance(event, events.ConnectionClosed) or self._wire.has_ended:
            self._caller_left()
            yield commands.CloseConnection(self.context.client)
            return
        if isinstance(event, events.DataReceived) and not self._discards_input:
            self._buffer += event.data
        self._read()
        if self._hands_over:
            yield from self._hand_over()

    def _hand_over(self) -> Commands:
        self.context.layers.remove(self)
        self._stock = HttpLayer(self.context, HTTPMode.transparent if self._intercepted else HTTPMode.regular)
        unread = bytes(self._buffer)
        self._buffer.clear()
        yield from self._stock.handle_event(events.Start())
        yield from self._stock.handle_event(events.DataReceived(self.context.client, unread))

    def _caller_left(self) -> None:
        if self._driver:
            self._driver.cancel()
        self._end_upload().release()
        self._driver = None
        self._request = None
        self._body = b""
        self._discards_input = True
        self._buffer.clear()

    def _read_directly(self) -> None:
        """Spares each read a task's wake-up and two locks. It may begin only when nothing is waiting in between."""
        if self._is_reading or self._buffer or self._socket.is_closing():
            return
        if is_reader_empty(self._client.handler):
            divert_reads(self._socket, self._received)

    def _received(self, data: bytes) -> None:
        if self._hands_over or self._discards_input or self._socket.get_write_buffer_size():
            restore_reads(self._protocol)  # mitmproxy reads no more until the caller has taken what it was sent
            self._protocol.data_received(data)
            return
        self._client.handler.timeout_watchdog.register_activity()
        self._buffer += self._wire.decode(data)
        self._read()
        if self._hands_over or self._wire.has_ended:
            wake(self._client.handler, self)

    def _read(self) -> None:
        self._is_reading = True
        while self._buffer and not (self._driver or self._hands_over):
            request = self._request or self._read_head()
            if request is None:
                break
            if len(self._buffer) < request.body_size:
                self._await_body(request)
                break
            with memoryview(self._buffer) as view:
                body = bytes(view[: request.body_size])
            del self._buffer[: request.body_size]
            self._start(request, body)
        self._is_reading = False
        if self._driver and len(self._buffer) > MAX_PIPELINED:
            self._is_paused = True
            self._client.count_buffered(len(self._buffer))
            self._client.pause_reading()

    def _read_head(self) -> _Request | None:
        """None if it is incomplete, or if the connection is to be handed over."""
        buffer = self._buffer
        config = self._engine.config
        if not buffer.startswith(PLAIN_STARTS):
            buffer[:] = buffer.lstrip(b"\r\n")  # some clients end a body with a line break
            if not buffer:
                return None
            if not any(start.startswith(buffer[: len(start)]) for start in PLAIN_STARTS):
                self._hands_over = True
                return None
        max_size = min(config.max_header_size, SMALL_HEAD)
        end = END_OF_HEAD.search(buffer, max(self._searched - 2, 0), max_size)
        if end is None:
            if not self._searched:
                self._client.set_deadline(config.header_timeout, self._head_timed_out)
            self._searched = len(buffer)
            self._hands_over = len(buffer) > max_size
            return None
        self._searched = 0
        self._client.became_busy()
        self._request = self._make_request(bytes(buffer[: end.end()]))
        if self._request:
            del buffer[: end.end()]
        else:
            self._hands_over = True
        return self._request

    def _make_request(self, raw_head: bytes) -> _Request | None:
        head = parse_plain_head(raw_head)
        origin = head and (self._intercepted or self._origin_named(head.headers.get("host", "")))
        if not (head and origin):
            return None
        incoming = Incoming(
            head.method,
            origin,
            head.target,
            head.headers,
            direct=self._intercepted is None,
            from_loopback=self._client.is_loopback,
            tunnel_keys=self._client.tunnel_keys,
        )
        exchange = Exchange(self._engine.gateway, incoming)
        if not exchange.needs_body and len(self._buffer) < len(raw_head) + head.body_size:
            self._client.handed_over = exchange
            return None  # mitmproxy will stream that body on, or read and drop it
        self._closes_after_reply = head.closes
        return _Request(raw_head, head.body_size, incoming, exchange)

    def _origin_named(self, host_header: str) -> Origin | None:
        if self._last_host is None or self._last_host[0] != host_header:
            try:
                host, port = url.parse_authority(host_header, check=True)
            except ValueError:
                return None
            tls = self.context.client.tls
            usual_port = 443 if tls else 80
            origin = Origin(tls, host.lower().rstrip("."), usual_port if port is None else port)
            self._last_host = (host_header, origin)
        return self._last_host[1]

    def _head_timed_out(self) -> None:
        if not self._hands_over:
            self._out.append(closing_error(head_too_slow(self._engine.config)))
            self._close()

    def _await_body(self, request: _Request) -> None:
        if self._upload is None:
            config = request.exchange.setup.config
            self._upload = Upload(self._client, self._engine.memory, config, request.body_size, self._refuse_upload)
            self._engine.unfinished.add(self)
        self._upload.received(len(self._buffer))

    def _end_upload(self) -> Reservation:
        upload = self._upload
        if upload is None:
            return Reservation(self._engine.memory)
        self._upload = None
        self._engine.unfinished.discard(self)
        return upload.end()

    def _refuse_upload(self, error: ApiError) -> None:
        assert self._request
        self._request.exchange.refusal = error
        self._discards_input = True
        self._buffer.clear()
        self._start(self._request, b"")

    def _start(self, request: _Request, body: bytes) -> None:
        exchange = request.exchange
        reservation = self._end_upload()
        self._body = body
        steps = admit(exchange, body, self._client, self._engine.memory, reservation)
        self._driver = Driver(self._engine.runner, self, steps, exchange.setup.config, reservation)
        self._driver.start()

    def _close(self) -> None:
        """Only our half at first, and what still comes is dropped: a full close could destroy the reply on its way."""
        self.flush()
        self._discards_input = True
        self._buffer.clear()
        self._client.became_idle()
        self._client.set_deadline(self._engine.config.body_timeout, self._client.close)
        if not self._socket.is_closing():
            try:
                self._socket.write_eof()
            except OSError:
                self._socket.abort()

    # The driver's `Caller`

    def identity(self) -> str:
        assert self._request
        return caller_identity(self._request.exchange.setup, self._request.incoming, self._client)

    def respond(self, step: Respond) -> None:
        self._is_chunked = step.body is None and "content-length" not in step.headers
        if "connection" in step.headers:
            self._closes_after_reply = True
        self._out.append(response_head(step, self._closes_after_reply))
        if step.body:
            self._out.append(step.body)

    def write(self, data: bytes) -> None:
        if data:  # an empty chunk would end the reply
            self._out.append(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        self._out_size += len(data)

    def flush(self) -> None:
        if self._out:
            data = b"".join(self._out)
            self._out.clear()
            self._out_size = 0
            if not self._socket.is_closing():
                self._wire.write(data)

    def finish(self, forward: Forward | None) -> None:
        if forward and is_plain_model_call(forward, self._engine.gateway):
            self._relay(forward)
            return
        if forward and self._request:
            self._buffer[:0] = self._request.raw_head + self._body
            self._client.handed_over = self._request.exchange
            self._hands_over = True
        self._driver = None
        self._request = None
        self._body = b""
        if self._is_paused:
            self._is_paused = False
            self._client.count_buffered(0)
            self._client.resume_reading()
        if not forward:
            self._end_reply()
        if self._buffer and not self._is_reading:
            wake(self._client.handler, self)

    def _relay(self, forward: Forward) -> None:
        engine = self._engine
        reservation = Reservation(engine.memory)
        reservation.add(BYTES_PER_CALL + len(self._body))
        steps = relayed_reply(forward, self._body, engine.destination_of(forward, self._client))
        self._driver = Driver(engine.runner, self, steps, engine.config, reservation)
        self._driver.start()

    def _end_reply(self) -> None:
        if self._is_chunked:
            self._out.append(_LAST_CHUNK)
        if self._closes_after_reply:
            self._close()
        else:
            self.flush()
            self._client.became_idle()
            self._read_directly()

    def break_off(self) -> None:
        self._is_chunked = False
        self._closes_after_reply = True
        self.finish(None)

    def abort(self) -> None:
        self._socket.abort()

    def backlog(self) -> int:
        return self._socket.get_write_buffer_size() + self._out_size

    def is_present(self) -> bool:
        self._client.handler.timeout_watchdog.register_activity()
        return not self._socket.is_closing()
