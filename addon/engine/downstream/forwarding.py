"""mitmproxy's own stream, mended for requests that are passed on untranslated."""

import asyncio
import time
from typing import Any

from mitmproxy import connection, http
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context

from ....providers.errors import bad_gateway
from ....providers.steps import Head
from ...exchange.passing import PassOn
from .. import internals
from ..engine import Engine
from ..internals import Commands, socket_of, wake
from .flows import edit_headers, plain_headers

SMALL_BODY = 1024 * 1024  # up to this, a body of known length is held for other addons and the views


def is_small(headers: dict[str, str]) -> bool:
    length = headers.get("content-length", "")
    return length.isdecimal() and len(length) < 10 and int(length) <= SMALL_BODY


class ForwardingStream(internals.EventLayer, internals.HttpStream):
    client_state: Any  # each is the method that takes that side's next event
    server_state: Any
    state_errored: Any

    def __init__(self, context: Context, stream_id: int) -> None:
        super().__init__(context, stream_id)
        self.engine = Engine.current
        self.handler = self.engine.handler(context.client)
        self.passed: PassOn | None = None
        self._held_back = self.is_overdue = False
        self._began = time.time()
        self._resendable: http.Request | None = None

    @property
    def parent(self) -> internals.HttpLayer:
        parent = self.context.layers[self.context.layers.index(self) - 1]
        assert isinstance(parent, internals.HttpLayer)
        return parent

    def backlog(self) -> int:
        socket, front = socket_of(self.handler), self.parent.connections[self.context.client]
        waiting = (
            front.h2_conn.stream_buffers.get(self.stream_id, ()) if isinstance(front, internals.Http2Server) else ()
        )
        return (socket.get_write_buffer_size() if socket else 0) + sum(len(piece.data) for piece in waiting)

    def _forget_dead_connections(self) -> None:
        """mitmproxy would remember a failure for as long as the client stays, and closed connections pile up."""
        transports: Any = self.handler.transports
        parent = self.parent
        in_use = {stream.context.server for stream in parent.streams.values()} | {*parent.waiting_for_establishment}

        def is_dead(peer: connection.Connection) -> bool:
            task = transports[peer].handler if peer in transports else None
            return isinstance(peer, connection.Server) and not peer.connected and (task is None or task.done())

        for peer in [peer for peer in parent.connections if peer not in in_use and is_dead(peer)]:
            transports.pop(peer, None)
            for each in self.context.layers:
                if isinstance(each, internals.HttpLayer):
                    each.connections.pop(peer, None)

    def connect(self) -> layer.CommandGenerator[bool]:
        self._forget_dead_connections()
        request, via = self.flow.request, self.flow.server_conn.via
        address, tls = (request.host, request.port), request.scheme == "https"
        if proxy := None if via else self.engine.proxies.find(tls, *address):
            via = proxy.via
            if not tls:  # most proxies refuse a tunnel to port 80
                request.authority = request.host_header or f"{request.host}:{request.port}"
                edit_headers(request.headers, {"proxy-authorization": proxy.authorization})
                address, tls, via = proxy.via[1], proxy.via[0] == "https", None
        server, error = yield internals.GetHttpConnection(address, tls, via, self.flow.server_conn.transport_protocol)
        if error:
            message = f"Cannot connect to {address[0]}:{address[1]}: {error}"
            yield from self.handle_protocol_error(
                internals.ResponseProtocolError(self.stream_id, message, internals.ErrorCode.CONNECT_FAILED)
            )
            return False
        self.context.server = self.flow.server_conn = server
        has_body = request.stream or request.raw_content
        if request.is_http2 and server.alpn != b"h2" and has_body and "content-length" not in request.headers:
            request.headers["transfer-encoding"] = "chunked"
        return True

    def state_wait_for_response_headers(self, event: internals.ResponseHeaders) -> Commands:
        if passed := self.passed:
            response, headers = event.response, plain_headers(event.response.headers)
            passed.saw(Head(response.status_code, headers))
            edit_headers(response.headers, passed.reply)
            is_events = "event" in headers.get("content-type", "")
            response.stream = is_events or not (self.engine.gateway.watched and is_small(headers))
        yield from super().state_wait_for_response_headers(event)

    def start_response_stream(self) -> Commands:
        request, response = self.flow.request, self.flow.response
        if response and response.is_http2 and request.is_http11 and expected_http_body_size(request, response) == -1:
            response.headers["transfer-encoding"] = "chunked"  # or the client could not tell an end from a break
        yield from super().start_response_stream()

    def _saw(self, event: events.Event) -> None:
        if self.passed and isinstance(event, internals.ResponseData):
            self.passed.saw(event.data)

    def state_consume_response_body(self, event: events.Event) -> Commands:
        self._saw(event)
        yield from super().state_consume_response_body(event)

    def state_stream_response_body(self, event: events.Event) -> Commands:
        self._saw(event)
        yield from super().state_stream_response_body(event)
        if self.passed and not self._held_back and self.flow.request.is_http2:
            self._hold_back(0, time.monotonic())

    def _hold_back(self, before: int, since: float) -> None:
        """An HTTP/2 client that stops reading would otherwise have the whole reply buffered for it."""
        config, backlog, now = self.engine.gateway.setup.config, self.backlog(), time.monotonic()
        since = now if backlog < before else since
        self.is_overdue = now - since > config.reader_timeout
        was_held = self._held_back
        self._held_back = backlog > config.max_buffer_size and self.flow.live and not self.is_overdue
        if was_held or self._held_back:
            # Behind an outer proxy, the socket is another connection of the same stack.
            stacks = self.parent.connections
            for peer in [peer for peer, stack in stacks.items() if stack is stacks.get(self.context.server)]:
                if socket := socket_of(self.handler, peer):
                    socket.pause_reading() if self._held_back else socket.resume_reading()
        if self._held_back:
            asyncio.get_running_loop().call_later(min(0.005 + now - since, 0.2), self._hold_back, backlog, since)
        elif self.is_overdue:
            wake(self.handler, self)

    def give_up_on_reader(self) -> Commands:
        self.is_overdue, message = False, "The caller read nothing for reader_timeout."
        cancel = internals.ErrorCode.CANCEL
        yield internals.SendHttp(internals.RequestProtocolError(self.stream_id, message, cancel), self.context.server)
        yield from self.handle_protocol_error(internals.ResponseProtocolError(self.stream_id, message, cancel))

    def send_whole(self, request: http.Request) -> Commands:
        """`request` may no longer be the flow's, whose keys get masked."""
        self.flow.request, request.stream = request, False
        if not (yield from self.connect()):
            return
        server, body, stream_id = self.context.server, request.raw_content, self.stream_id
        self._resendable = request if (server.timestamp_start or 0) < self._began else None
        self._began = 0  # so that it is not sent a third time
        trailers = request.trailers if server.alpn == b"h2" else None
        yield internals.SendHttp(internals.RequestHeaders(stream_id, request, not (body or trailers)), server)
        if body:
            yield internals.SendHttp(internals.RequestData(stream_id, body), server)
        if trailers:
            yield internals.SendHttp(internals.RequestTrailers(stream_id, trailers), server)
        yield internals.SendHttp(internals.RequestEndOfMessage(stream_id), server)

    def stale_request(self, event: events.Event) -> http.Request | None:
        """The request, if it is to be sent once more: a kept connection closed before any reply."""
        request, self._resendable = self._resendable, None
        is_stale = isinstance(event, internals.ResponseProtocolError) and not self.context.server.connected
        return request if is_stale and self.passed and not self.flow.response else None

    def end_passing(self, error: str | None = None, by_client: bool = False) -> None:
        passed, self.passed = self.passed, None
        self.engine.unfinished.discard(self)
        self._resendable = None
        if passed:
            passed.ended(bad_gateway(error) if error and not by_client else None)
