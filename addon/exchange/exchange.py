"""One request's whole life, as one generator. Both fronts drive it, and it makes every decision."""

import logging
from collections.abc import Generator
from functools import partial
from typing import Any

import orjson

from ...providers.apis import find_endpoint, usual_endpoint
from ...providers.apis.base import EndpointMatch, ModelEndpoint, ResourceEndpoint
from ...providers.core.errors import ApiError
from ...providers.core.estimates import estimate_usage
from ...providers.core.jsonio import Json
from ...providers.core.reply import Reply
from ...providers.core.steps import HangUp, Offload, Respond, Step, Steps, compute
from ...providers.wire.request_json import RequestJson
from ..access import authentication as access
from ..access.client_keys import ClientKey
from ..access.limits import Allowance
from ..compression import is_encoded
from ..incoming import Incoming, head_too_large, read_body, too_large
from ..observe import metrics
from ..observe.trace import PASSED_ON
from ..rules.caller_side import Edge
from ..rules.edits import HeaderEdits
from . import unserved
from .forwarding import PassOn
from .gateway import Gateway
from .report import Report
from .service import ModelRequest, Service

logger = logging.getLogger("dragoman")

type ExchangeSteps = Generator[Step, Any, PassOn | None]

_JSON = {"content-type": "application/json"}
_OWN_PAGES = ("/healthz", "/metrics")
_MAX_LENGTH_DIGITS = 30


class Exchange:
    """Made from a request's head. If `needs_body`, the front collects the body and tells `check_size` of its growth."""

    def __init__(self, gateway: Gateway, incoming: Incoming) -> None:
        setup = gateway.setup
        origin = incoming.origin
        self._gateway = gateway
        self.setup = setup
        self._incoming = incoming
        self._as_it_came = (incoming.method, origin.url + incoming.target, incoming.headers)  # rules change `incoming`
        self._encoding = incoming.headers.get("content-encoding", "")
        self.ours = incoming.direct or incoming.reversed or setup.intercepts(origin.host, origin.port)
        path = incoming.path
        self._own_page = path if path in _OWN_PAGES and incoming.direct else None
        self.edge = Edge(setup.rules, incoming, host_is_foreign=not (self.ours or setup.loopback_only))
        self.report = Report(gateway, access.presented_keys(incoming.headers))
        self._key: ClientKey | None = None
        self._allowance: Allowance | None = None
        self._cors: dict[str, str] = {}
        self._is_preflight = False
        self._match: EndpointMatch | None = None
        self._model_endpoint: ModelEndpoint | None = None  # the match's endpoint, if it is of that kind
        self.refusal: ApiError | None = None
        self.needs_body = False
        try:
            self._admit()
        except Exception as error:
            self._refuse(_as_api_error(error))

    def _refuse(self, error: ApiError) -> None:
        self.refusal = error
        self.needs_body = False

    def _admit(self) -> None:
        incoming = self._incoming
        setup = self.setup
        if incoming.head_size > setup.config.max_header_size:
            raise head_too_large(setup.config)
        if self._own_page == "/healthz":
            return
        if incoming.direct:
            access.require_own_name(setup, incoming)
        if self.ours and "origin" in incoming.headers:
            self._admit_web_page()
        if self._is_preflight or (self._own_page and incoming.from_loopback and not setup.source.private_key):
            return
        self._identify_caller()
        if self._own_page:
            return
        if self._gateway.draining:
            headers = {"retry-after": "1", "connection": "close"}
            raise ApiError(503, "This proxy is shutting down; try again.", code="draining", headers=headers)
        if incoming.method == "CONNECT":
            if not self.ours:
                access.require_allowed_destination(setup, incoming)
            return
        rules_are_done = not setup.rules or self.edge.apply_to_head(self.report.trace.caller)
        self._find_endpoint()
        self.needs_body = not rules_are_done or self._must_read_body()
        declared_size = incoming.headers.get("content-length", "")
        if self.needs_body and declared_size.isdecimal():
            self.check_size(int(declared_size[:_MAX_LENGTH_DIGITS]))

    def _admit_web_page(self) -> None:
        incoming = self._incoming
        if incoming.direct:
            access.require_allowed_origin(self.setup, incoming)
        self._cors = access.cors_headers(self.setup, incoming)
        self._is_preflight = incoming.method == "OPTIONS" and bool(self._cors)

    def _identify_caller(self) -> None:
        as_proxy = self._incoming.method == "CONNECT" or not self.ours
        key = access.authenticate(self.setup, self._incoming, as_proxy)
        if key is None:
            return
        self._key = key
        self.report.trace.caller = key.name
        if key.limits and self.setup.counters:
            self._allowance = Allowance(key, self.setup.counters)

    def _must_read_body(self) -> bool:
        if self.edge.answer:
            return False
        if self._match or (self._gateway.replay and self.ours):
            return True
        has_model_list = self._key is not None and self._key.models is not None
        return has_model_list and self.edge.grants_access

    def _find_endpoint(self) -> None:
        """By the path as it is now: a rule may change it."""
        incoming = self._incoming
        if self.ours or self.edge.moved:
            self._match = find_endpoint(incoming.path, incoming.headers, incoming.direct)
        endpoint = self._match and self._match.endpoint
        self._model_endpoint = endpoint if isinstance(endpoint, ModelEndpoint) else None

    def check_size(self, size: int) -> None:
        if size > self.setup.config.max_request_size:
            self._refuse(too_large(self.setup.config))

    def tunnel_refusal(self) -> Respond | None:
        """In place of `run`, for a CONNECT."""
        if self.refusal is None:
            return None
        if self.report.recording:
            self.report.recording.request(*self._as_it_came, b"")
        self.report.failed(self.refusal)
        step = self._error_response(self.refusal)
        is_challenge = self.setup.source.private_key and "proxy-authorization" not in self._incoming.headers
        if not is_challenge:  # git sends the key only when it is asked for it
            self.report.close()
        return step

    def run(self, body: bytes) -> ExchangeSteps:
        """Answers the caller, or returns the request for the front to pass on."""
        return self.report.observed(self._guarded(body), *self._as_it_came, body)

    def _guarded(self, body: bytes) -> ExchangeSteps:
        reply = Reply(self._respond, self._keep_alive)
        passed: PassOn | None = None
        try:
            if self.refusal:
                raise self.refusal
            if self._own_page:
                yield from self._serve_own_page()
            elif self._is_preflight:
                yield self._respond(200, {}, b"")
            else:
                passed = yield from self._serve(body, reply)
        except Exception as exception:
            self.refusal = None  # its traceback would keep this exchange in a cycle
            yield HangUp()
            error = _as_api_error(exception)
            self._settle_endpoint()
            self.report.failed(error)
            yield reply.end_with(error) or self._error_response(error)
        finally:
            self.report.attempts_ended()
            if not passed and not self._own_page:
                self.report.close()
        return passed

    def _settle_endpoint(self) -> None:
        """For a request that was refused before its endpoint was looked for."""
        if self._match is None:
            self._find_endpoint()
        if self._match:
            self.report.trace.endpoint = self._match.endpoint.name

    def _error_response(self, error: ApiError) -> Respond:
        endpoint = self._match.endpoint if self._match else usual_endpoint(self._incoming.headers)
        body = orjson.dumps(endpoint.error_body(error))
        return self._respond(endpoint.error_status(error), _JSON | error.headers, body)

    def _respond(self, status: int, headers: dict[str, str], body: bytes | None) -> Respond:
        headers = headers | self.report.reply_headers(headers, body)
        if self._allowance:
            headers = self._allowance.in_place_of_providers(headers)
        if self._match:
            headers = self._match.endpoint.reply_headers(headers)
        headers |= self._cors
        if self.edge.applied:
            headers = self.edge.edit_reply_headers(headers)
        step = Respond(status, headers, body)
        self.report.responded(step)
        return step

    def _keep_alive(self) -> bytes:
        assert self._match
        return self._match.endpoint.keep_alive(self._incoming.headers)

    def _serve_own_page(self) -> Steps[None]:
        if self._own_page == "/metrics":
            page = yield Offload(self._gateway.metrics.render, "metrics")
            yield Respond(200, {"content-type": metrics.CONTENT_TYPE}, page)
        elif self._gateway.draining:
            yield Respond(503, dict(_JSON), b'{"status":"draining"}')
        else:
            yield Respond(200, dict(_JSON), b'{"status":"ok"}')

    def _serve(self, raw: bytes, reply: Reply) -> ExchangeSteps:
        incoming = self._incoming
        edge = self.edge
        body, changed, parse_error = yield from self._parse(raw)
        self._apply_remaining_rules(raw, body)
        if edge.answer:
            yield self._respond(edge.answer.status, edge.answer.headers, edge.answer.body)
            return None
        changed |= edge.changed

        match = self._match
        endpoint = self._model_endpoint
        model = endpoint.model_name(match, body) if match and endpoint else None
        runs_model = endpoint is not None and incoming.method == "POST"
        self._check_access(model or (body and body.get("model")), runs_model)
        if match and not edge.moved:
            if "upgrade" in incoming.headers:
                unserved.check_websocket(self._gateway, self.setup, incoming, match.endpoint)
            service = Service(self._gateway, self.setup, incoming, edge, self.report, reply, self._key, self._allowance)
            if endpoint and runs_model and body is not None:
                if (yield from service.run_model(ModelRequest(endpoint, model, body, len(raw), changed))):
                    return None
            elif isinstance(match.endpoint, ResourceEndpoint):
                if (yield from service.look_up(match.endpoint, match.rest)):
                    return None
            elif runs_model and parse_error and (incoming.direct or self.setup.router.routes):
                # Its model is unknown, and a prompt that a route would have sent elsewhere must not go to this host.
                raise parse_error
        self._check_passing(model)
        return (yield from self._pass_on(raw, body, changed if edge.body_edited else {}))

    def _apply_remaining_rules(self, raw: bytes, body: Json | None) -> None:
        edge = self.edge
        try:
            if self.setup.rules:
                edge.apply_rest(self.report.trace.caller, body)
        finally:  # a rule may refuse the request
            if edge.applied:
                self._find_endpoint()
            self.report.passed_edge(self._match.endpoint.name if self._match else "other", edge.applied, raw)

    def _check_passing(self, model: object) -> None:
        incoming = self._incoming
        if self.edge.moved:
            return
        if incoming.direct:
            raise unserved.unknown_url(incoming, self._match)
        if not self.ours:
            access.require_allowed_destination(self.setup, incoming)
        elif self.setup.refuses_unrouted:
            unserved.require_harmless(self.setup, incoming, model)

    def _check_access(self, model: object, runs_model: bool) -> None:
        edge = self.edge
        if self.ours and edge.adds_credential:
            access.require_allowed_origin(self.setup, self._incoming)
        if self._key is None:
            return
        is_look_up = not edge.moved and self._match and isinstance(self._match.endpoint, ResourceEndpoint)
        if runs_model or (edge.grants_access and not is_look_up):
            access.require_model(self._key, model)

    def _parse(self, raw: bytes) -> Steps[tuple[Json | None, dict[str, str], ApiError | None]]:
        """The body and its changed fields, or else a 400: what isn't JSON may suit the host that it was meant for."""
        if not self.needs_body:
            return None, {}, None
        embeds = self._model_endpoint is not None and self._model_endpoint.embeds
        parse = partial(read_body, raw, self._encoding, self.setup.config, not embeds)
        parsed: RequestJson
        try:
            if is_encoded(self._encoding):  # its real size is not known yet
                parsed = yield Offload(parse)
            else:
                parsed = yield from compute(len(raw), parse)
        except ApiError as error:
            if error.status != 400:
                raise
            return None, {}, error.with_traceback(None)
        return parsed.body, parsed.changed, None

    def _pass_on(self, raw: bytes, body: Json | None, changed: dict[str, str]) -> ExchangeSteps:
        incoming = self._incoming
        edge = self.edge
        reply_headers = edge.reply_headers | self._cors
        if edge.moved and self._model_endpoint and body is not None:
            self.report.routed(self._model_endpoint, body)
        if self._allowance and edge.grants_access:
            yield from self._allowance.admit(self.report)
            if self._allowance.counts_usage and self._model_endpoint:
                usage = yield from compute(len(raw), partial(estimate_usage, body, 0))
                self._allowance.estimated_input = usage.prompt
            reply_headers |= self._allowance.headers
        if self._gateway.tally and not self.ours:
            self._gateway.tally.note_other_host(incoming.origin.host, incoming.origin.port)
        withheld = [*access.client_key_headers(self.setup, incoming.headers), "proxy-authorization"]
        headers: HeaderEdits = dict.fromkeys(withheld) | edge.request_headers
        new_body = None
        if edge.body_edited:
            new_body = yield from compute(len(raw), lambda: orjson.dumps(body))
            headers |= {"content-encoding": None, "transfer-encoding": None, "content-length": str(len(new_body))}
        trace = self.report.trace
        trace.provider = PASSED_ON
        trace.model = trace.asked
        trace.attempts = 1
        trace.changed = changed
        report = self.report if self.ours or edge.applied else None
        passed = PassOn(incoming, edge.moved, headers, new_body, reply_headers, report)
        if self._gateway.replay and report:
            step = yield from passed.replayed(raw)
            yield self._respond(step.status, step.headers, step.body)
            return None
        return passed


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    logger.error("Dragoman failed on a request.", exc_info=error)
    return ApiError(500, f"Dragoman failed with {type(error).__name__}; its log has more.", code="internal_error")
