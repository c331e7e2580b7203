"""The flow front: an exchange inside an ordinary mitmproxy flow, so that other addons and the views see it."""

from collections import deque
from dataclasses import replace

from mitmproxy import http
from mitmproxy.proxy import commands, events, layer, mode_specs
from mitmproxy.proxy.context import Context

from ....providers.core.errors import ApiError
from ....providers.core.steps import Origin, Respond
from ...access.authentication import presented_keys
from ...config.patterns import ip_address, is_loopback, parse_address
from ...exchange.exchange import Exchange
from ...exchange.forwarding import Forward
from ...exchange.report import Report
from ...incoming import Incoming
from ...observe.secrets import MASK
from ...viewer.mitmweb import METADATA_KEY
from .. import internals
from ..driver import Driver
from ..engine import error_body
from ..internals import Commands, wake
from ..memory_budget import Reservation
from ..scripts import script_failure, scripts_read
from .admission import Upload, admit, caller_identity, too_many_connections
from .connections import Http2Server
from .flows import (
    edit_headers,
    malformed_head,
    masked_request,
    plain_headers,
    response_for,
    rewrite_request,
    without_hooks,
)
from .forwarding import SMALL_BODY, ForwardingStream, is_small
from .tunnels import open_tunnel, refusing_response
from .waiting import on_thread, refusal_before
from .websockets import ServedSocket


class FlowFront(ForwardingStream):
    def __init__(self, context: Context, stream_id: int) -> None:
        super().__init__(context, stream_id)
        self._skipped_hooks = self.engine.needless_hooks
        if context.client.alpn != b"h2":  # mitmproxy's HTTP/1 layer cannot take a reply while it hands over the head
            self._skipped_hooks -= {"requestheaders", "http_connect"}
        self._own_address: tuple[str, int] | None = None  # if the request is for the proxy itself
        self._client_keys: dict[str, str] = {}  # by header; no other addon and no view sees them
        self._tunnel_keys: tuple[str, ...] = ()  # if it is a CONNECT
        self._unmasked_request: http.Request | None = None
        self._head: Incoming | None = None  # as the exchange was given it
        self._identity = ""
        self._exchange: Exchange | None = None  # until it starts
        self._upload: Upload | None = None
        self._report: Report | None = None
        self._driver: Driver | None = None
        self._outbox = deque[internals.HttpEvent | Forward]()
        self._outbox_size = 0
        self._is_wakeup_due = False
        self._has_head = False
        self._is_body_pending = False
        self._upgrading: Exchange | None = None  # if it may accept a WebSocket
        self._socket: ServedSocket | None = None

    def on_event(self, event: events.Event) -> Commands:
        return without_hooks(self._on_event(event), self._skipped_hooks)

    def _on_event(self, event: events.Event) -> Commands:
        if self._socket:
            yield from self._on_socket_event(self._socket, event)
        elif type(event) is not events.Wakeup:
            yield from super().on_event(event)
        else:
            self._is_wakeup_due = False
            if self.reader_is_overdue and self.forward:
                yield from self.give_up_on_reader()
            else:
                yield from self._deliver()
        if self.server_state == self.state_errored or (self._has_head and not self.flow.live):
            self._release()

    def _on_socket_event(self, socket: ServedSocket, event: events.Event) -> Commands:
        if isinstance(event, internals.RequestData):
            socket.received(event.data)
        elif isinstance(event, events.Wakeup):
            self._is_wakeup_due = False
            self._outbox_size = 0
            while self._outbox:
                frames = self._outbox.popleft()
                assert isinstance(frames, internals.ResponseData)
                yield internals.SendHttp(frames, self.context.client)
        else:
            socket.release()
            self.flow.live = False
            yield commands.CloseConnection(self.context.client)

    def flow_done(self) -> Commands:
        session = self._upgrading and self._upgrading.socket_session
        self._upgrading = None
        if not (session and self._head and self.flow.response and self.flow.response.status_code == 101):
            yield from super().flow_done()
            return
        self.flow.websocket = None  # its messages are not mitmproxy's
        self._socket = ServedSocket(self.client, self._head, session, self._send_frames, self.backlog)
        yield internals.SendHttp(internals.ResponseEndOfMessage(self.stream_id), self.context.client)

    def _send_frames(self, data: bytes) -> None:
        self.write(data)
        self.flush()

    def _read_head(self) -> Incoming:
        request = self.flow.request
        client = self.context.client
        host = request.host.lower().rstrip(".")
        is_tunnelled = any(isinstance(each, FlowFront) for each in self.context.layers[:-1])
        is_reversed = isinstance(client.proxy_mode, mode_specs.ReverseMode)
        is_redirected = self.mode is internals.HTTPMode.transparent and not (is_tunnelled or is_reversed)
        named = client.sni or request.host_header
        if is_redirected and named and ip_address(host):
            host = _host_in(named)
        return Incoming(
            request.method,
            Origin(request.scheme == "https", host, request.port),
            request.path,
            plain_headers(request.headers) | self._client_keys,
            direct=self._own_address == (request.host, request.port),
            reversed=is_reversed,
            from_loopback=self.client.is_loopback,
            tunnel_keys=self.client.tunnel_keys,
            trusted=self.flow.is_replay == "request",
        )

    def _new_exchange(self) -> Exchange:
        self._head = self._read_head()
        return Exchange(self.engine.gateway, replace(self._head))  # its rules change the copy

    def _names_own_address(self, request: http.Request) -> bool:
        """With HTTP_PROXY set too, a request for the base URL names the proxy itself."""
        client = self.context.client
        own_host, own_port = client.sockname[:2]
        if not isinstance(client.proxy_mode, mode_specs.RegularMode) or request.port != own_port:
            return False
        return request.host == own_host or is_loopback(request.host)

    def state_wait_for_request_headers(self, event: internals.RequestHeaders) -> Commands:
        request = event.request
        gateway = self.engine.gateway
        is_unaddressed = self.mode is not internals.HTTPMode.transparent and not request.host
        if gateway.watched:
            headers = plain_headers(request.headers)
            self._client_keys = {name: headers[name] for name in gateway.setup.access.key_headers(headers)}
            edit_headers(request.headers, dict.fromkeys(self._client_keys, MASK))
        yield from super().state_wait_for_request_headers(event)
        self._has_head = True
        if self.client_state != self.state_consume_request_body or self.flow.response:
            return
        self.engine.unfinished.add(self)
        if is_unaddressed or self._names_own_address(request):
            self._own_address = (request.host, request.port)
        exchange = self.client.handed_over or self._new_exchange()
        self.client.handed_over = None
        self._exchange = exchange
        if exchange.ours:
            exchange.refusal = malformed_head(request) or exchange.refusal
        headers = plain_headers(request.headers)
        is_held = gateway.keeps_bodies and not request.stream and is_small(headers)
        if gateway.watched:
            exchange.refusal = exchange.refusal or script_failure(self.flow)
            is_held = is_held or (not request.stream and scripts_read("request"))  # it must see the body first
        if exchange.refusal or not (exchange.needs_body or event.end_stream or is_held):
            self._is_wakeup_due = True  # the body's first bytes may be next, so forwarding cannot wait for its turn
            self._start(exchange, None)
            self._is_wakeup_due = False
            yield from self._deliver()
        elif not event.end_stream:
            length = headers.get("content-length", "")
            declared = int(length) if length.isdecimal() else 0
            self._upload = Upload(self.client, self.engine.memory, exchange.setup.config, declared, self._refuse_upload)

    def _end_upload(self) -> Reservation:
        upload = self._upload
        self._upload = None
        return upload.end() if upload else Reservation(self.engine.memory)

    def _refuse_upload(self, error: ApiError) -> None:
        is_arriving = self.client_state == self.state_consume_request_body  # if not, another addon's hook has it
        if self._exchange and is_arriving:
            self._exchange.refusal = error
            self._start(self._exchange, None)

    def start_request_stream(self) -> Commands:
        """Put off until the exchange has decided: a request to translate must never leave as it is."""
        self.client_state = self.state_consume_request_body
        yield from ()

    def check_body_size(self, request: bool) -> layer.CommandGenerator[bool]:
        if not request:
            return self.forward is not None and (yield from super().check_body_size(request))
        exchange = self._exchange
        if exchange:
            exchange.check_size(len(self.request_body_buf))
            if exchange.refusal:
                self._start(exchange, None)
            elif self._upload:
                self._upload.received(len(self.request_body_buf))
        return False

    def make_server_connection(self) -> layer.CommandGenerator[bool]:
        """The stock stream calls this with the whole request, if no other addon has answered it."""
        if self.forward:
            return (yield from self.connect())
        exchange = self._exchange
        if exchange is None or (self._head and self._head != self._read_head()):  # another addon has changed it
            exchange = self._new_exchange()
        if self.engine.gateway.watched:
            exchange.refusal = exchange.refusal or script_failure(self.flow)
        self._start(exchange, self.flow.request.raw_content or b"")
        return False

    def _start(self, exchange: Exchange, body: bytes | None) -> None:
        """`body` is None if it is still on its way."""
        self._identity = caller_identity(exchange.setup, exchange.incoming, self.client)
        self._exchange = None
        self._report = exchange.report
        self._unmasked_request = self.flow.request
        if exchange.ours:
            self._hide_keys()
        if "upgrade" in exchange.incoming.headers:
            self._upgrading = exchange
            exchange.scripts_need_http = self.engine.gateway.watched and scripts_read("request", "websocket_message")
        self.request_body_buf.clear()
        self._is_body_pending = body is None
        reservation = self._end_upload()
        self.client_state = self.state_errored if body is None else self.state_done
        if exchange.forward:
            reservation.release()
            self.finish(exchange.forward)
            return
        if body is None:
            if not (self.client.has_slot or exchange.refusal):
                exchange.refusal = too_many_connections()
            steps = exchange.run(b"")
        else:
            steps = admit(exchange, body, self.client, self.engine.memory, reservation)
        self._driver = Driver(self.engine.runner, self, steps, exchange.setup.config, reservation)
        self._driver.start()

    def _forward(self, forward: Forward) -> Commands:
        request = self._unmasked_request
        assert request
        self._unmasked_request = None
        self._driver = None
        self._report = forward.report
        self.forward = forward
        if self._upgrading and self._upgrading.forwards_calls_unseen:
            self._socket_moved = forward.moved
        forward.sent(None if self._is_body_pending else request.raw_content or b"")
        rewrite_request(request, forward)
        if self._is_body_pending:
            self.flow.request = request
            request.stream = request.stream or True
            yield from super().start_request_stream()
        else:
            yield from self.send_whole(request)
        self._hide_keys()

    def fail_to_connect(self, error: ApiError) -> Commands:
        if error.upstream:
            yield from super().fail_to_connect(error)
            return
        forward = self.forward
        self.forward = None
        if forward:
            forward.ended(error)
        self.respond(Respond(error.status, {"content-type": "application/json"} | error.headers, error_body(error)))
        self.finish(None)

    def _deliver(self) -> Commands:
        """Feed the reply through the stock states, as if a server had sent it."""
        while self._outbox and self.server_state != self.state_errored:
            event = self._outbox.popleft()
            if isinstance(event, Forward):
                yield from self._forward(event)
                continue
            if self.flow.error and (yield from self.check_killed(True)):
                continue
            if isinstance(event, internals.ResponseData):
                self._outbox_size -= len(event.data)
            self.client_state = self.state_done
            if isinstance(event, internals.ResponseProtocolError):
                yield from self.handle_protocol_error(event)
            else:
                yield from self.server_state(event)

    def send_response(self, already_streamed: bool = False) -> Commands:
        self._hide_keys()
        self.end_forwarding()
        yield from self._attach_record()
        yield from super().send_response(already_streamed)

    def handle_protocol_error(
        self, event: internals.RequestProtocolError | internals.ResponseProtocolError
    ) -> Commands:
        request = self.stale_request(event)
        if request:
            yield from self.send_whole(request)
            self._hide_keys()
            return
        if not self.forward and self.client_state == self.state_done:
            self.client_state = self.state_consume_request_body  # or the stock code would tell a server of it
        if self._driver:
            self._driver.cancel()
        self._hide_keys()
        self.end_forwarding(event.message, by_client=isinstance(event, internals.RequestProtocolError))
        yield from self._attach_record()
        yield from super().handle_protocol_error(event)

    def state_done(self, _: events.Event) -> Commands:
        """The rest of a refused request's body is read and dropped."""
        yield from ()

    def handle_connect_regular(self) -> Commands:
        if self._admit_tunnel() and not self.flow.response:
            opened = yield from open_tunnel(self.context)
            if isinstance(opened, http.Response):
                self.flow.response = opened
            else:
                self.child_layer = opened
        yield from self.handle_connect_finish()

    def handle_connect_finish(self) -> Commands:
        response = self.flow.response
        if response is None or response.status_code < 300:
            self.client.tunnel_keys += self._tunnel_keys
        yield from super().handle_connect_finish()

    def handle_connect_upstream(self) -> Commands:
        if self._admit_tunnel():
            destination = self.engine.destination(self.flow.request.host, self.flow.request.port, self.client)
            refusal = yield from refusal_before(destination)
            if refusal is None:
                yield from super().handle_connect_upstream()
                return
            self.flow.response = refusing_response(refusal)
        yield from self.handle_connect_finish()

    def _admit_tunnel(self) -> bool:
        """If it is refused, the flow has its response."""
        self._tunnel_keys = tuple(presented_keys(plain_headers(self.flow.request.headers) | self._client_keys))
        exchange = self._new_exchange()
        if self.engine.gateway.watched:
            exchange.refusal = exchange.refusal or script_failure(self.flow)
        refusal = exchange.tunnel_refusal()
        edit_headers(self.flow.request.headers, {"proxy-authorization": None})
        if refusal:
            self.flow.response = response_for(refusal, self.flow.request)
            self.flow.response.data.content = refusal.body
        return refusal is None

    def _hide_keys(self) -> None:
        report = self._report
        if report is None and self._exchange and self._exchange.ours:
            report = self._exchange.report
        if report and self.engine.gateway.watched:
            self.flow.request = masked_request(self.flow.request, report.masker)

    def _attach_record(self) -> Commands:
        report = self._report
        self._report = None
        if not (report and report.recording and self.engine.gateway.watched):
            return
        is_large = report.recording.size > SMALL_BODY // 2
        record = (yield from on_thread(report.record)).result if is_large else report.record()
        if not record:
            return
        self.flow.metadata[METADATA_KEY] = record
        response = self.flow.response
        if response and response.raw_content is None and "content-encoding" not in response.headers:
            response.data.content = record.get("reply", {}).get("body", "").encode()

    def _release(self) -> None:
        """Drop all references: mitmproxy may hold a finished stream for as long as its connection lives."""
        if self._driver:
            self._driver.cancel()
        self._end_upload().release()
        self.end_forwarding()
        self._driver = None
        self._exchange = None
        self._upgrading = None
        self._report = None
        self._unmasked_request = None
        for event in self._outbox:
            if isinstance(event, Forward):
                event.ended()
        self._outbox.clear()
        self._outbox_size = 0
        self.request_body_buf.clear()
        if not self.engine.gateway.watched:
            for message in filter(None, (self.flow.request, self.flow.response)):
                message.data.content = None
        if not self.child_layer:
            self.parent.streams.pop(self.stream_id, None)

    # The driver's `Caller`

    def identity(self) -> str:
        return self._identity

    def respond(self, step: Respond) -> None:
        response: http.Response = response_for(step, self.flow.request)
        self._outbox.append(internals.ResponseHeaders(self.stream_id, response))
        if step.body and self.flow.request.method != "HEAD":
            self.write(step.body)

    def write(self, data: bytes) -> None:
        self._outbox_size += len(data)
        self._outbox.append(internals.ResponseData(self.stream_id, data))

    def flush(self) -> None:
        if self._outbox and not self._is_wakeup_due and not self._send_past_layers():
            self._is_wakeup_due = True
            wake(self.handler, self)

    def _send_past_layers(self) -> bool:
        """A piece of an open stream needs none of them, if no addon watches. Returns whether that was all to send."""
        piece = self._outbox[0]
        is_open = self.server_state == self.state_stream_response_body and not self.engine.gateway.watched
        if not (is_open and len(self._outbox) == 1 and type(piece) is internals.ResponseData):
            return False
        front = self.parent.connections[self.context.client]
        if not (isinstance(front, Http2Server) and front.send_directly(self.stream_id, piece.data)):
            return False
        self._outbox.clear()
        self._outbox_size = 0
        return True

    def finish(self, forward: Forward | None) -> None:
        self._outbox.append(forward or internals.ResponseEndOfMessage(self.stream_id))
        self.flush()

    def break_off(self) -> None:
        code = internals.ErrorCode.GENERIC_SERVER_ERROR
        self._outbox.append(internals.ResponseProtocolError(self.stream_id, "The reply broke off.", code))
        self.flush()

    def abort(self) -> None:
        if self.client.socket:
            self.client.socket.abort()

    def backlog(self) -> int:
        return self._outbox_size + super().backlog()

    def is_present(self) -> bool:
        self.handler.timeout_watchdog.register_activity()
        return self.context.client.timestamp_end is None or self.flow.is_replay is not None


def _host_in(authority: str) -> str:
    try:
        return parse_address(authority).host
    except ValueError:
        return ""
