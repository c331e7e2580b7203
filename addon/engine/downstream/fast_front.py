"""The fast front: plain HTTP/1.1 requests to the base URL, read with httptools, without making flows.

It only frames. Whatever else comes (a tunnel, a chunked upload, a request to pass on) it hands to the stock layers
with its bytes as they were, for the rest of the connection.
"""

import re
from http import HTTPStatus
from typing import Any

import httptools
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

from ....providers.errors import ApiError
from ....providers.steps import Origin, Respond
from ...config.patterns import parse_address
from ...exchange.exchange import Exchange
from ...exchange.incoming import Incoming, head_too_large
from ...exchange.passing import PassOn
from ..driver import Driver
from ..engine import Engine, closing_error, from_loopback
from ..internals import HttpLayer, HTTPMode, divert_reads, is_reader_empty, restore_reads, socket_of, wake

_REASONS = {status.value: status.phrase for status in HTTPStatus}
_LENGTH = re.compile(r"0|[1-9][0-9]{0,17}")
_OURS = (b"POST /", b"GET /", b"DELETE /", b"OPTIONS /")


class _Head:
    """httptools is strict: it refuses a length beside a transfer-encoding, two lengths, and folded lines."""

    def __init__(self, raw: bytes) -> None:
        self.headers: dict[str, str] = {}
        self.keeps_alive = self.is_current = False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(raw)
        except httptools.HttpParserUpgrade:
            self.is_current = False
        finally:
            del self._parser
        self.method, self.target, _ = raw[: raw.index(b"\r")].decode(errors="surrogateescape").split(None, 2)

    def on_header(self, name: bytes, value: bytes) -> None:
        key, text = name.decode().lower(), value.decode(errors="surrogateescape").strip()
        self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    def on_headers_complete(self) -> None:
        self.keeps_alive, self.is_current = self._parser.should_keep_alive(), self._parser.get_http_version() == "1.1"


class FastFront(layer.Layer):
    speaks_h2 = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._engine = Engine.current
        self._handler = self._engine.handler(context.client)
        transport = socket_of(self._handler)
        assert transport
        self._transport, self._from_loopback = transport, from_loopback(context.client)
        self._host, self._origin = "", Origin(False, "", 0)
        self._buffer = bytearray()  # holds a request's bytes until it is answered
        self._head_size = self._body_size = 0
        self._exchange: Exchange | None = None
        self._driver: Driver | None = None
        self._out: list[bytes] = []
        self._streams = self._closes = self._discards = self._steps_aside = self._reading = False
        self._stock: layer.Layer | None = None
        self._protocol: Any = transport.get_protocol()

    def handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if self._stock:
            yield from self._stock.handle_event(event)
            return
        self._read_through_mitmproxy()
        if isinstance(event, events.ConnectionClosed):
            if self._driver:
                self._driver.cancel()
            self._engine.unfinished.discard(self)
            self._driver = self._exchange = None
            yield commands.CloseConnection(self.context.client)
            return
        if isinstance(event, events.DataReceived) and not self._discards:
            self._buffer += event.data
        self._read()
        if self._steps_aside:
            self.context.layers.remove(self)
            self._stock, unread, self._buffer = HttpLayer(self.context, HTTPMode.regular), self._buffer, bytearray()
            yield from self._stock.handle_event(events.Start())
            yield from self._stock.handle_event(events.DataReceived(self.context.client, bytes(unread)))

    def _read_directly(self) -> None:
        """Spares each read a task's wake-up and two locks. It may begin only when nothing is waiting in between."""
        if not (self._reading or self._buffer or self._transport.is_closing()) and is_reader_empty(self._handler):
            divert_reads(self._transport, self._received)

    def _read_through_mitmproxy(self) -> None:
        restore_reads(self._protocol)

    def _received(self, data: bytes) -> None:
        if self._steps_aside or self._discards or self._transport.get_write_buffer_size():
            self._read_through_mitmproxy()  # which reads no more until the client has taken what it was sent
            return self._protocol.data_received(data)
        self._handler.timeout_watchdog.register_activity()
        self._buffer += data
        self._read()
        if self._steps_aside:
            wake(self._handler, self)

    def _read(self) -> None:
        self._reading = True
        while self._buffer and not (self._driver or self._steps_aside):
            if not (exchange := self._exchange or self._read_head()):
                break
            end = self._head_size + self._body_size
            if exchange.needs_body and len(self._buffer) < end:
                self._engine.unfinished.add(self)
                break
            body = bytes(memoryview(self._buffer)[self._head_size : end]) if exchange.needs_body else b""
            self._closes |= len(self._buffer) < end
            self._driver = Driver(self._engine.runner, self, exchange.run(body), exchange.setup.config)
            self._driver.start()
        self._reading = False
        if self._exchange and len(self._buffer) > self._body_size + 2 * self._exchange.setup.config.max_request_size:
            self.abort()

    def _read_head(self) -> Exchange | None:
        buffer, gateway = self._buffer, self._engine.gateway
        if not buffer.startswith(_OURS):
            buffer[:] = buffer.lstrip(b"\r\n")  # some clients end a body with a line break
        if not buffer.startswith(_OURS):
            self._steps_aside = not any(start.startswith(buffer) for start in _OURS)
            return None
        if not (size := buffer.find(b"\r\n\r\n") + 4) > 3:
            self._steps_aside = b"\n\n" in buffer
            if len(buffer) > gateway.setup.config.max_header_size:
                self._refuse(head_too_large(gateway.setup.config))
            return None
        try:
            head = _Head(bytes(buffer[:size]))
            if not _LENGTH.fullmatch(length := head.headers.get("content-length", "0")):
                raise ValueError("its content-length is not a plain number")
            if (host := head.headers.get("host", "")) != self._host or not host:
                address = parse_address(host)
                self._host, self._origin = host, Origin(False, address.host, address.port or 80)
        except (httptools.HttpParserError, ValueError) as error:
            return self._refuse(ApiError(400, f"The request is not valid HTTP/1.1: {error}."))
        if not (head.is_current and host) or "transfer-encoding" in head.headers or "expect" in head.headers:
            self._steps_aside = True
            return None
        self._head_size, self._body_size = size, int(length)
        self._closes = not head.keeps_alive
        incoming = Incoming(head.method, self._origin, head.target, head.headers, True, False, self._from_loopback)
        self._exchange = Exchange(gateway, incoming)
        return self._exchange

    def _refuse(self, error: ApiError) -> None:
        self._out.append(closing_error(error))
        self._close()

    def _close(self) -> None:
        """Only our half, and what still comes is thrown away: a full close could destroy the reply on its way."""
        self.flush()
        self._discards = True
        self._buffer.clear()
        if not self._transport.is_closing():
            self._transport.write_eof()

    def respond(self, step: Respond) -> None:
        headers, body = step.headers, step.body
        self._streams, self._closes = body is None, self._closes or "connection" in headers
        lines = [f"HTTP/1.1 {step.status} {_REASONS.get(step.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in headers.items() if name != "connection"]
        lines.append("transfer-encoding: chunked" if body is None else f"content-length: {len(body)}")
        lines.append("connection: close\r\n\r\n" if self._closes else "\r\n")
        self._out += ("\r\n".join(lines).encode(errors="replace"), body or b"")

    def write(self, data: bytes) -> None:
        self._out += (b"%x\r\n" % len(data), data, b"\r\n")

    def flush(self) -> None:
        if self._out:
            out, self._out = self._out, []
            if not self._transport.is_closing():
                self._transport.write(b"".join(out))

    def finish(self, passed: PassOn | None) -> None:
        self._engine.unfinished.discard(self)
        self._driver = self._exchange = None
        self._steps_aside = passed is not None
        if not passed:
            self._out += [b"0\r\n\r\n"] * self._streams
            del self._buffer[: self._head_size + self._body_size]
            self._close() if self._closes else self.flush()
            self._read_directly()
        if self._buffer and not self._reading:
            wake(self._handler, self)

    def abort(self) -> None:
        self._transport.abort()

    def backlog(self) -> int:
        return self._transport.get_write_buffer_size() + sum(map(len, self._out))

    def keep_alive(self) -> bool:
        self._handler.timeout_watchdog.register_activity()
        return not self._transport.is_closing()
