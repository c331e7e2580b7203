"""The stock front: an exchange inside an ordinary mitmproxy flow, so that other addons and the views see it."""

from collections import deque

from mitmproxy import http
from mitmproxy.proxy import events, layer, mode_specs
from mitmproxy.proxy.context import Context

from ....providers.steps import Origin, Respond
from ...config.patterns import ip_address, is_loopback, parse_address
from ...exchange.access import client_key_headers, presented_keys
from ...exchange.exchange import Exchange
from ...exchange.incoming import Incoming
from ...exchange.passing import PassOn
from ...exchange.report import Report
from ...observe.secrets import MASK
from ...observe.view import METADATA_KEY
from .. import internals
from ..driver import Driver
from ..engine import from_loopback
from ..internals import Commands, socket_of, wake
from .flows import edit_headers, masked_request, plain_headers, response_for, rewrite_request
from .forwarding import ForwardingStream, is_small
from .tunnels import open_tunnel


class FlowFront(ForwardingStream):
    def __init__(self, context: Context, stream_id: int) -> None:
        super().__init__(context, stream_id)
        self.speaks_h2 = context.client.alpn == b"h2"
        self.tunnel_keys: tuple[str, ...] = ()  # if it is a CONNECT
        self._own_address: tuple[str, int] | None = None  # if the request is for the proxy itself
        self._client_keys: dict[str, str] = {}  # by header; no other addon and no view sees them
        self._as_it_came: http.Request | None = None
        self._exchange: Exchange | None = None
        self._report: Report | None = None
        self._driver: Driver | None = None
        self._outbox = deque[internals.HttpEvent | PassOn]()
        self._unsent = 0
        self._woken = self._has_head = self._body_pending = False

    def on_event(self, event: events.Event) -> Commands:
        if type(event) is events.Wakeup:
            self._woken = False
            yield from self.give_up_on_reader() if self.is_overdue and self.passed else self._deliver()
        else:
            yield from super().on_event(event)
        if self.server_state == self.state_errored or (self._has_head and not self.flow.live):
            self._let_go()

    def _incoming(self) -> Incoming:
        request, client = self.flow.request, self.context.client
        host = request.host.lower().rstrip(".")
        tunnels = [each for each in self.context.layers[:-1] if isinstance(each, FlowFront)]
        is_reversed = isinstance(client.proxy_mode, mode_specs.ReverseMode)
        redirected = self.mode is internals.HTTPMode.transparent and not (tunnels or is_reversed)
        if redirected and ip_address(host) and (named := client.sni or request.host_header):
            host = _host_in(named)
        origin = Origin(request.scheme == "https", host, request.port)
        direct = self._own_address == (request.host, request.port)
        incoming = Incoming(
            request.method,
            origin,
            request.path,
            plain_headers(request.headers) | self._client_keys,
            direct,
            is_reversed,
        )
        incoming.from_loopback, incoming.trusted = from_loopback(client), self.flow.is_replay == "request"
        incoming.tunnel_keys = tuple(key for tunnel in tunnels for key in tunnel.tunnel_keys)
        return incoming

    def state_wait_for_request_headers(self, event: internals.RequestHeaders) -> Commands:
        request, (own_host, own_port, *_) = event.request, self.context.client.sockname
        unaddressed = self.mode is not internals.HTTPMode.transparent and not request.host
        if self.engine.gateway.watched:
            headers = plain_headers(request.headers)
            self._client_keys = {name: headers[name] for name in client_key_headers(self.engine.gateway.setup, headers)}
            edit_headers(request.headers, dict.fromkeys(self._client_keys, MASK))
        yield from super().state_wait_for_request_headers(event)
        self._has_head = True
        if self.client_state != self.state_consume_request_body or self.flow.response:
            return
        self.engine.unfinished.add(self)
        # With HTTP_PROXY set too, a request for the base URL names the proxy's own address.
        names_us = request.port == own_port and (request.host == own_host or is_loopback(request.host))
        if unaddressed or (names_us and isinstance(self.context.client.proxy_mode, mode_specs.RegularMode)):
            self._own_address = request.host, request.port
        incoming = self._incoming()
        exchange = self._exchange = Exchange(self.engine.gateway, incoming)
        is_held = self.engine.gateway.keeps_bodies and not request.stream and is_small(incoming.headers)
        if exchange.refusal or not (exchange.needs_body or event.end_stream or is_held):
            self._woken = True  # the body's first bytes may be next, so a pass-on cannot wait for its turn
            self._start(exchange, None)
            self._woken = False
            yield from self._deliver()

    def start_request_stream(self) -> Commands:
        """Put off until the exchange has decided: a request to translate must never leave as it is."""
        self.client_state = self.state_consume_request_body
        yield from ()

    def check_body_size(self, request: bool) -> layer.CommandGenerator[bool]:
        if not request:
            return self.passed is not None and (yield from super().check_body_size(request))
        if (exchange := self._exchange) and not self._driver:
            exchange.check_size(len(self.request_body_buf))
            if exchange.refusal:
                self._start(exchange, None)
        return False

    def make_server_connection(self) -> layer.CommandGenerator[bool]:
        """The stock stream calls this with the whole request, if no other addon has answered it."""
        if self.passed:
            return (yield from self.connect())
        # Made anew, since other addons may have changed the request.
        self._start(Exchange(self.engine.gateway, self._incoming()), self.flow.request.raw_content or b"")
        return False

    def _start(self, exchange: Exchange, body: bytes | None) -> None:
        """`body` is None if it is still on its way."""
        self._exchange, self._report, self._as_it_came = None, exchange.report, self.flow.request
        if exchange.ours:
            self._hide_keys()
        self.request_body_buf.clear()
        self.client_state = self.state_errored if body is None else self.state_done
        self._driver = Driver(self.engine.runner, self, exchange.run(body or b""), exchange.setup.config)
        self._body_pending = body is None
        self._driver.start()

    def _pass_on(self, passed: PassOn) -> Commands:
        request, self._driver, self.passed, self._report = self._as_it_came, None, passed, passed.report
        assert request
        self._as_it_came = None
        passed.sent(None if self._body_pending else request.raw_content or b"")
        rewrite_request(request, passed)
        if self._body_pending:
            self.flow.request, request.stream = request, request.stream or True
            yield from super().start_request_stream()
        else:
            yield from self.send_whole(request)
        self._hide_keys()

    def _deliver(self) -> Commands:
        """Feed the reply through the stock states, as if a server had sent it."""
        while self._outbox and self.server_state != self.state_errored:
            event = self._outbox.popleft()
            if isinstance(event, PassOn):
                yield from self._pass_on(event)
            elif not self.flow.error or not (yield from self.check_killed(True)):
                self.client_state = self.state_done
                self._unsent -= len(event.data) if isinstance(event, internals.ResponseData) else 0
                yield from self.server_state(event)

    def send_response(self, already_streamed: bool = False) -> Commands:
        self._hide_keys()
        self.end_passing()
        self._attach_record()
        yield from super().send_response(already_streamed)

    def handle_protocol_error(
        self, event: internals.RequestProtocolError | internals.ResponseProtocolError
    ) -> Commands:
        if request := self.stale_request(event):
            yield from self.send_whole(request)
            return self._hide_keys()
        if not self.passed and self.client_state == self.state_done:
            self.client_state = self.state_consume_request_body  # or the stock code would tell a server of it
        if self._driver:
            self._driver.cancel()
        self._hide_keys()
        self.end_passing(event.message, by_client=isinstance(event, internals.RequestProtocolError))
        self._attach_record()
        yield from super().handle_protocol_error(event)

    def state_done(self, _: events.Event) -> Commands:
        """The rest of a refused request's body is read and dropped."""
        yield from ()

    def handle_connect_regular(self) -> Commands:
        if not self._refuses_tunnel() and not self.flow.response:
            self.child_layer, self.flow.response = yield from open_tunnel(self.context)
        yield from self.handle_connect_finish()

    def handle_connect_upstream(self) -> Commands:
        yield from self.handle_connect_finish() if self._refuses_tunnel() else super().handle_connect_upstream()

    def _refuses_tunnel(self) -> bool:
        incoming = self._incoming()
        self.tunnel_keys = tuple(presented_keys(incoming.headers))
        edit_headers(self.flow.request.headers, {"proxy-authorization": None})
        if refusal := Exchange(self.engine.gateway, incoming).tunnel_refusal():
            self.flow.response = response_for(refusal, self.flow.request)
            self.flow.response.data.content = refusal.body
        return refusal is not None

    def _hide_keys(self) -> None:
        unstarted = self._exchange.report if self._exchange and self._exchange.ours else None
        if self.engine.gateway.watched and (report := self._report or unstarted):
            self.flow.request = masked_request(self.flow.request, report.masker)

    def _attach_record(self) -> None:
        report, self._report, response = self._report, None, self.flow.response
        if report and self.engine.gateway.watched and (record := report.record()):
            self.flow.metadata[METADATA_KEY] = record
            if response and response.raw_content is None and "content-encoding" not in response.headers:
                response.data.content = record.get("reply", {}).get("body", "").encode()

    def _let_go(self) -> None:
        """mitmproxy may hold a finished stream for as long as its connection lives."""
        if self._driver:
            self._driver.cancel()
        self.end_passing()
        self._driver = self._exchange = self._report = self._as_it_came = None
        self._outbox.clear()
        if not self.engine.gateway.watched:
            for message in filter(None, (self.flow.request, self.flow.response)):
                message.data.content = None
        if not self.child_layer:
            self.parent.streams.pop(self.stream_id, None)

    def respond(self, step: Respond) -> None:
        response: http.Response = response_for(step, self.flow.request)
        self._outbox.append(internals.ResponseHeaders(self.stream_id, response))
        if step.body and self.flow.request.method != "HEAD":
            self.write(step.body)

    def write(self, data: bytes) -> None:
        self._unsent += len(data)
        self._outbox.append(internals.ResponseData(self.stream_id, data))

    def flush(self) -> None:
        if self._outbox and not self._woken:
            self._woken = True
            wake(self.handler, self)

    def finish(self, passed: PassOn | None) -> None:
        self._outbox.append(passed or internals.ResponseEndOfMessage(self.stream_id))
        self.flush()

    def abort(self) -> None:
        if socket := socket_of(self.handler):
            socket.abort()

    def backlog(self) -> int:
        return self._unsent + super().backlog()

    def keep_alive(self) -> bool:
        self.handler.timeout_watchdog.register_activity()
        return self.context.client.timestamp_end is None or self.flow.is_replay is not None


def _host_in(authority: str) -> str:
    try:
        return parse_address(authority).host
    except ValueError:
        return ""
