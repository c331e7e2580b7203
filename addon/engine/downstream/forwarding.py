"""mitmproxy's own stream, mended for requests that are forwarded untranslated."""

import asyncio
import logging
import os
import time
from typing import Any

from mitmproxy import connection, http
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context

from ....providers.core.errors import ApiError, bad_gateway
from ....providers.core.steps import Head
from ...config.patterns import is_loopback
from ...exchange.forwarding import Forward
from ...exchange.sockets import must_see_calls
from .. import internals
from ..engine import Engine
from ..internals import Commands, read_gate_of, wake
from ..memory_budget import out_of_files
from ..read_gate import ReadGate
from ..upstream.pool import crossed_with_close
from ..upstream.transport import SHORTAGES
from .flows import edit_headers, plain_headers
from .waiting import refusal_before, refusal_once_connected

logger = logging.getLogger("dragoman")

SMALL_BODY = 1024 * 1024  # up to this, a body of known length is held for other addons and the views


def is_small(headers: dict[str, str]) -> bool:
    length = headers.get("content-length", "")
    return length.isdecimal() and len(length) < 10 and int(length) <= SMALL_BODY


def connect_error(message: str) -> ApiError:
    """mitmproxy tells why it could not connect only in words."""
    if any(os.strerror(number) in message for number in SHORTAGES):
        return out_of_files()
    return bad_gateway(message, "upstream_unreachable")


class ForwardingStream(internals.EventLayer, internals.HttpStream):
    client_state: Any  # each is the method that takes that side's next event
    server_state: Any
    state_errored: Any

    def __init__(self, context: Context, stream_id: int) -> None:
        super().__init__(context, stream_id)
        self.engine = Engine.current
        self.client = self.engine.client(context.client)
        self.handler = self.client.handler
        self.forward: Forward | None = None
        self.reader_is_overdue = False
        self._is_host_paused = False
        self._began = time.time()
        self._resendable: http.Request | None = None  # if it went out on a kept connection
        self._sent_at = 0.0
        self._socket_moved: bool | None = None  # by a rule; None unless it is a WebSocket for calls to models

    @property
    def parent(self) -> internals.HttpLayer:
        parent = self.context.layers[self.context.layers.index(self) - 1]
        assert isinstance(parent, internals.HttpLayer)
        return parent

    def backlog(self) -> int:
        size = self.client.socket.get_write_buffer_size() if self.client.socket else 0
        front = self.parent.connections[self.context.client]
        if isinstance(front, internals.Http2Server):
            size += sum(len(piece.data) for piece in front.h2_conn.stream_buffers.get(self.stream_id, ()))
        return size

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
        request = self.flow.request
        address = (request.host, request.port)
        tls = request.scheme == "https"
        destination = self.forward and self.engine.destination_of(self.forward, self.client)
        if refusal := (yield from refusal_before(destination)):
            yield from self.fail_to_connect(refusal)
            return False
        via = self.flow.server_conn.via
        proxy = None if via else self.engine.proxies.find(tls, *address)
        if proxy:
            via = proxy.via
            if not tls:  # most proxies refuse a tunnel to port 80
                request.authority = request.host_header or f"{request.host}:{request.port}"
                edit_headers(request.headers, {"proxy-authorization": proxy.authorization})
                scheme, address = proxy.via
                tls = scheme == "https"
                via = None
        server, error = yield internals.GetHttpConnection(address, tls, via, self.flow.server_conn.transport_protocol)
        if error:
            yield from self.fail_to_connect(connect_error(f"Cannot connect to {address[0]}:{address[1]}: {error}"))
            return False
        if not (proxy or via) and (refusal := refusal_once_connected(destination, server)):
            yield from self.fail_to_connect(refusal)
            return False
        self.context.server = server
        self.flow.server_conn = server
        has_body = request.stream or request.raw_content
        if request.is_http2 and server.alpn != b"h2" and has_body and "content-length" not in request.headers:
            request.headers["transfer-encoding"] = "chunked"
        return True

    def fail_to_connect(self, error: ApiError) -> Commands:
        code = internals.ErrorCode.CONNECT_FAILED
        is_apps_own = self.engine.gateway.setup.access.private_key and is_loopback(self.flow.request.host)
        if is_apps_own:  # a 502 would pass for the answer of a server that has yet to start
            code = internals.ErrorCode.KILL
        yield from self.handle_protocol_error(internals.ResponseProtocolError(self.stream_id, error.message, code))

    def state_wait_for_response_headers(self, event: internals.ResponseHeaders) -> Commands:
        forward = self.forward
        if forward:
            response = event.response
            headers = plain_headers(response.headers)
            forward.saw(Head(response.status_code, headers))
            edit_headers(response.headers, forward.reply)
            is_events = "event" in headers.get("content-type", "")
            response.stream = is_events or not (self.engine.gateway.watched and is_small(headers))
        yield from super().state_wait_for_response_headers(event)

    def start_response_stream(self) -> Commands:
        request = self.flow.request
        response = self.flow.response
        if response and response.is_http2 and request.is_http11 and expected_http_body_size(request, response) == -1:
            response.headers["transfer-encoding"] = "chunked"  # or the client could not tell an end from a break
        yield from super().start_response_stream()

    def _saw(self, event: events.Event) -> None:
        if self.forward and isinstance(event, internals.ResponseData):
            self.forward.saw(event.data)

    def state_consume_response_body(self, event: events.Event) -> Commands:
        self._saw(event)
        yield from super().state_consume_response_body(event)

    def state_stream_response_body(self, event: events.Event) -> Commands:
        self._saw(event)
        yield from super().state_stream_response_body(event)
        if self.forward and not self._is_host_paused and self.flow.request.is_http2:
            self._hold_back(0, time.monotonic())

    def _hold_back(self, earlier_backlog: int, stalled_since: float) -> None:
        """An HTTP/2 client that stops reading would otherwise have the whole reply buffered for it."""
        config = self.engine.config
        backlog = self.backlog()
        now = time.monotonic()
        if backlog < earlier_backlog:
            stalled_since = now
        self.reader_is_overdue = now - stalled_since > config.reader_timeout
        pauses = backlog > config.max_buffer_size and self.flow.live and not self.reader_is_overdue
        if pauses:
            for gate in self._host_gates():
                gate.pause(self.stream_id)
            delay = min(0.005 + now - stalled_since, 0.2)
            asyncio.get_running_loop().call_later(delay, self._hold_back, backlog, stalled_since)
        elif self._is_host_paused:
            for gate in self._host_gates():
                gate.resume(self.stream_id)
        self._is_host_paused = pauses
        if self.reader_is_overdue:
            wake(self.handler, self)

    def _host_gates(self) -> list[ReadGate]:
        """Behind an outer proxy, the socket belongs to another connection of the same stack."""
        stacks = self.parent.connections
        peers = [peer for peer, stack in stacks.items() if stack is stacks.get(self.context.server)]
        return [gate for peer in peers if (gate := read_gate_of(self.handler, peer))]

    def give_up_on_reader(self) -> Commands:
        self.reader_is_overdue = False
        message = "The caller read nothing for reader_timeout."
        cancel = internals.ErrorCode.CANCEL
        yield internals.SendHttp(internals.RequestProtocolError(self.stream_id, message, cancel), self.context.server)
        yield from self.handle_protocol_error(internals.ResponseProtocolError(self.stream_id, message, cancel))

    def send_whole(self, request: http.Request) -> Commands:
        """`request` may no longer be the flow's, whose keys get masked."""
        self.flow.request = request
        request.stream = False
        if not (yield from self.connect()):
            return
        server = self.context.server
        body = request.raw_content
        stream_id = self.stream_id
        self._sent_at = time.monotonic()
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
        """The request, if it is to be sent once more: the host was already closing the kept connection."""
        request = self._resendable
        self._resendable = None
        server = self.context.server
        if not isinstance(event, internals.ResponseProtocolError) or server.connected or self.flow.response:
            return None
        round_trip = (server.timestamp_tcp_setup or 0) - (server.timestamp_start or 0)
        was_dead = crossed_with_close(time.monotonic() - self._sent_at, max(round_trip, 0))
        return request if was_dead and self.forward else None

    def end_forwarding(self, error: str | None = None, by_client: bool = False) -> None:
        forward = self.forward
        self.forward = None
        self._resendable = None
        self.engine.unfinished.discard(self)
        if forward:
            forward.ended(bad_gateway(error) if error and not by_client else None)

    def passthrough(self, event: events.Event) -> Commands:
        """Takes the bytes of an upgraded connection, before mitmproxy's layer for them does."""
        if isinstance(event, internals.RequestData) and self._is_outdated():
            logger.warning("A WebSocket to %s was closed, as mitm.conf now needs its calls.", self.flow.request.host)
            self.client.close()
        else:
            yield from super().passthrough(event)

    def _is_outdated(self) -> bool:
        """Whether it is a forwarded socket that, since a reload, Dragoman would answer itself."""
        return self._socket_moved is not None and must_see_calls(self.engine.gateway, self._socket_moved)
