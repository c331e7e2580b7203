"""One request's whole life, as one generator. Both fronts drive it, and it makes every decision."""

import logging
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from ...providers.apis import Match, find_api
from ...providers.apis.api import Api
from ...providers.apis.base import Asked, ModelEndpoint, ResourceEndpoint
from ...providers.apis.sockets import SocketSession
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json
from ...providers.core.reply import Reply
from ...providers.core.steps import HangUp, Offload, Respond, Step, Steps, compute
from ...providers.wire.forms import dump_form, is_form
from ...providers.wire.request_json import RequestJson
from ..access.authentication import presented_keys, require_model
from ..access.client_keys import ClientKey
from ..access.limits import Allowance
from ..compression import is_encoded
from ..filters.chain import Candidates, candidates
from ..incoming import Incoming, head_too_large, read_body, too_large
from ..observe import metrics
from ..observe.trace import FORWARDED
from ..routing.catalog import MAX_MODEL_NAME_LENGTH
from ..rules.caller_side import Edge
from ..rules.edits import HeaderEdits
from . import sockets, unserved
from .forwarding import Forward
from .gateway import Gateway
from .report import Report
from .service import ModelRequest, Service
from .spending import Spending

logger = logging.getLogger("dragoman")

type ExchangeSteps = Generator[Step, Any, Forward | None]

_JSON = {"content-type": "application/json"}
_OWN_PAGES = ("/healthz", "/health", "/metrics")
_MAX_LENGTH_DIGITS = 30
_NOT_LOOKED_FOR = Match(Api())


class Exchange:
    """Made from a request's head. If `needs_body`, the front collects the body and tells `check_size` of its growth."""

    def __init__(self, gateway: Gateway, incoming: Incoming) -> None:
        setup = gateway.setup
        origin = incoming.origin
        self._gateway = gateway
        self.setup = setup
        self.incoming = incoming
        self._as_it_came = (incoming.method, origin.url + incoming.target, incoming.headers)  # rules change `incoming`
        self._before_rules = replace(incoming) if setup.filters else incoming
        self._encoding = incoming.headers.get("content-encoding", "")
        self._content_type = incoming.headers.get("content-type", "")
        self._has_form = False
        self.ours = incoming.direct or incoming.reversed or setup.intercepts(origin.host, origin.port)
        path = incoming.path
        self._own_page = path if path in _OWN_PAGES and incoming.direct else None
        port_is_foreign = not (incoming.direct or incoming.reversed or setup.names_port(origin.host, origin.port))
        host_is_foreign = (port_is_foreign or not self.ours) and not setup.access.loopback_only
        self.edge = Edge(setup.rules, incoming, host_is_foreign, port_is_foreign)
        self._presented_keys = presented_keys(incoming.headers, incoming.query)
        self.report = Report(gateway, list(self._presented_keys))
        self._key: ClientKey | None = None
        self._spending: Spending | None = None  # if the key has limits
        self._cors: dict[str, str] = {}
        self._is_preflight = False
        self._match = _NOT_LOOKED_FOR
        self._asked: Asked | None = None
        self.forward: Forward | None = None  # once `run` has decided so
        self.refusal: ApiError | None = None
        self.needs_body = False
        self.scripts_need_http = False  # the front says so, if the user's scripts would not see a socket's calls
        self.socket_session: SocketSession | None = None  # once `run` has accepted a WebSocket
        self.forwards_calls_unseen = False
        try:
            self._admit()
        except Exception as error:
            self._refuse(_as_api_error(error))

    def _refuse(self, error: ApiError) -> None:
        self.refusal = error
        self.needs_body = False

    def _admit(self) -> None:
        incoming = self.incoming
        setup = self.setup
        if incoming.head_size > setup.config.max_header_size:
            raise head_too_large(setup.config)
        wants_metrics = self._own_page == "/metrics"
        if self._own_page and not wants_metrics:
            return
        if incoming.direct:
            setup.access.require_own_name(incoming, wants_metrics)
        if self.ours and "origin" in incoming.headers:
            self._admit_web_page()
        if self._is_preflight:
            return
        if wants_metrics and setup.access.is_from_this_machine(incoming) and not setup.access.private_key:
            return
        self._identify_caller()
        if self._own_page:
            return
        if self._gateway.draining:
            headers = {"retry-after": "1", "connection": "close"}
            raise ApiError(503, "This proxy is shutting down; try again.", code="draining", headers=headers)
        if incoming.method == "CONNECT":
            if not self.ours:
                setup.access.require_allowed_destination(incoming.origin)
            return
        rules_are_done = not setup.rules or self.edge.apply_to_head(self.report.trace.caller)
        self._find_endpoint()
        self.needs_body = not rules_are_done or self._must_read_body()
        declared_size = incoming.headers.get("content-length", "")
        if self.needs_body and declared_size.isdecimal():
            self.check_size(int(declared_size[:_MAX_LENGTH_DIGITS]))

    def _admit_web_page(self) -> None:
        incoming = self.incoming
        if incoming.direct:
            self.setup.access.require_allowed_origin(incoming)
        self._cors = self.setup.access.cors_headers(incoming)
        self._is_preflight = incoming.method == "OPTIONS" and bool(self._cors)

    def _identify_caller(self) -> None:
        as_proxy = self.incoming.method == "CONNECT" or not self.ours
        key = self.setup.access.authenticate(self.incoming, self._presented_keys, as_proxy)
        if key is None:
            return
        self._key = key
        self.report.trace.caller = key.name
        if key.is_limited and self.setup.counters:
            self._spending = Spending(Allowance(key, self.setup.counters), self.incoming, self.report)

    def _must_read_body(self) -> bool:
        if self.edge.answer:
            return False
        if self._match.endpoint or (self._gateway.replay and self.ours):
            return True
        has_model_list = self._key is not None and self._key.models is not None
        counts_usage = self._spending is not None and self._spending.allowance.counts_usage
        return self.edge.grants_access and (has_model_list or (counts_usage and not self.incoming.is_upload))

    def _find_endpoint(self) -> None:
        """By the path as it is now: a rule may change it."""
        incoming = self.incoming
        if self.ours or self.edge.moved:
            self._match = incoming.endpoint()
        else:
            self._match = find_api(incoming.path, incoming.headers)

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
        is_challenge = self.setup.access.private_key and "proxy-authorization" not in self.incoming.headers
        if not is_challenge:  # git sends the key only when it is asked for it
            self.report.close()
        return step

    def run(self, body: bytes) -> ExchangeSteps:
        """Answers the caller, or returns the request for the front to forward."""
        return self.report.observed(self._guarded(body), *self._as_it_came, body)

    def _guarded(self, body: bytes) -> ExchangeSteps:
        reply = Reply(self._respond, self._keep_alive)
        try:
            if self.refusal:
                raise self.refusal
            if self._own_page:
                yield from self._serve_own_page()
            elif self._is_preflight:
                yield self._respond(200, {}, b"")
            else:
                self.forward = yield from self._serve(body, reply)
        except Exception as exception:
            self.refusal = None  # its traceback would keep this exchange in a cycle
            yield HangUp()
            error = _as_api_error(exception)
            self._settle_endpoint()
            self.report.failed(error)
            yield reply.end_with(error) or self._error_response(error)
        finally:
            if not (self.forward or self._own_page or self.socket_session):
                self.report.close()
        return self.forward

    def _settle_endpoint(self) -> None:
        """For a request that was refused before its endpoint was looked for."""
        if self._match is _NOT_LOOKED_FOR:
            self._find_endpoint()
        if self._match.endpoint:
            self.report.trace.endpoint = self._match.endpoint.name

    def _error_response(self, error: ApiError) -> Respond:
        status, body, headers = self._match.api.error_reply(error)
        return self._respond(status, {**_JSON, **error.headers, **headers}, orjson.dumps(body))

    def _respond(self, status: int, headers: dict[str, str], body: bytes | None) -> Respond:
        headers = headers | self.report.reply_headers(headers, body)
        if self._spending:
            headers = self._spending.allowance.in_place_of_providers(headers)
        headers = self._match.api.reply_headers(headers) | self._cors
        if self.edge.applied:
            headers = self.edge.edit_reply_headers(headers)
        step = Respond(status, headers, body)
        self.report.responded(step)
        return step

    def _keep_alive(self) -> bytes:
        assert self._asked
        return self._asked.endpoint.keep_alive(self._asked)

    def _serve_own_page(self) -> Steps[None]:
        if self._own_page == "/metrics":
            page = yield Offload(self._gateway.metrics.render, "metrics")
            yield Respond(200, {"content-type": metrics.CONTENT_TYPE}, page)
        elif self._gateway.draining:
            yield Respond(503, dict(_JSON), b'{"status":"draining"}')
        else:
            yield Respond(200, dict(_JSON), b'{"status":"ok"}')

    def _serve(self, raw: bytes, reply: Reply) -> ExchangeSteps:
        incoming = self.incoming
        edge = self.edge
        body, changed, parse_error = yield from self._parse(raw)
        self._apply_remaining_rules(raw, body)
        if edge.answer:
            yield self._respond(edge.answer.status, edge.answer.headers, edge.answer.body)
            return None
        for name, reason in changed.items():
            edge.changes.inform(name, reason)

        models = self._read_call(body)
        runs_model = isinstance(self._match.endpoint, ModelEndpoint) and incoming.method == "POST"
        if parse_error and edge.wanted_body and runs_model:
            raise parse_error  # its host might read it all the same, without the rule's doing
        if "upgrade" in incoming.headers and (accepting := self._accept_socket()):
            yield accepting
            return None
        self._check_access(models, runs_model)
        if self._match.endpoint and not edge.moved:
            if (yield from self._answer(body, len(raw), reply)):
                return None
            if runs_model and parse_error and (incoming.direct or self.setup.router.routes):
                # Its model is unknown, and a prompt that a route would have sent elsewhere must not go to this host.
                raise parse_error
        self._check_forwarding(models)
        return (yield from self._forward(raw, body))

    def _read_call(self, body: Json | None) -> list[object]:
        """Returns the models that the request names. Only one that no endpoint takes can name several."""
        incoming = self.incoming
        _, endpoint, path = self._match
        if not isinstance(endpoint, ModelEndpoint):
            return incoming.models_named(body)
        if self._has_form and not endpoint.takes_form:  # a rule has changed its path
            raise ApiError(400, "This endpoint takes JSON, not a form.")
        if incoming.method == "POST" and body is not None:
            self._asked = endpoint.read(path, incoming.query, incoming.headers, body)
            self.report.asked_for(self._asked)
        model = endpoint.model_name(path, body)
        return [model] if model else []

    def _filters(self) -> Candidates | None:
        filters = self.setup.filters
        return candidates(filters, [self.incoming, self._before_rules], self.report.trace.caller) if filters else None

    def _answer(self, body: Json | None, size: int, reply: Reply) -> Steps[bool]:
        """Returns whether the caller has its answer. If not, the request is another host's."""
        service = Service(
            self._gateway,
            self.setup,
            self.incoming,
            self.edge,
            self.report,
            reply,
            self._key,
            self._spending,
            self._filters(),
        )
        if self._asked and (target := service.find_target(self._asked)):
            if self._asked.stream:
                yield reply.await_provider()
            yield from service.run_model(ModelRequest(self._asked, size, self.edge.changes), target)
            return True
        _, endpoint, path = self._match
        return isinstance(endpoint, ResourceEndpoint) and (yield from service.look_up(endpoint, path.rest, body))

    def _accept_socket(self) -> Respond | None:
        """None if the request is to go on. The front makes an exchange of each message of an accepted socket."""
        incoming = self.incoming
        endpoint = self._match.endpoint
        if endpoint and endpoint.socket_session and sockets.wants_socket(incoming):
            if incoming.direct or sockets.must_see_calls(self._gateway, self.edge.moved):
                if self.scripts_need_http:
                    raise sockets.hidden_from_scripts()
                step = self._respond(101, sockets.accepting_headers(incoming), b"")
                self.socket_session = endpoint.socket_session()
                return step
            self.forwards_calls_unseen = True
        if self._spending and self.edge.grants_access:
            if sockets.wants_socket(incoming):
                raise sockets.uncountable()
            self.edge.request_headers["upgrade"] = None  # Java offers h2c, and does as well without
        return None

    def _apply_remaining_rules(self, raw: bytes, body: Json | None) -> None:
        edge = self.edge
        try:
            if self.setup.rules:
                edge.apply_rest(self.report.trace.caller, body)
        finally:  # a rule may refuse the request
            if edge.applied:
                self._find_endpoint()
            self.report.passed_edge(self._match.endpoint.name if self._match.endpoint else "other", edge.applied, raw)

    def _check_forwarding(self, models: list[object]) -> None:
        incoming = self.incoming
        if incoming.direct:
            raise unserved.unknown_url(incoming, self._match.endpoint)
        model = models[0] if models else None
        if isinstance(model, str) and len(model) <= MAX_MODEL_NAME_LENGTH:
            self.report.trace.asked = model
        if (self.ours or self.edge.moved) and (filters := self._filters()):
            unserved.require_unfiltered(self.setup, incoming, filters, models)
        if self.edge.moved:
            return
        if not self.ours:
            self.setup.access.require_allowed_destination(incoming.origin)
        elif self.setup.refuses_unrouted:
            unserved.require_harmless(self.setup, incoming, model)

    def _check_access(self, models: list[object], runs_model: bool) -> None:
        edge = self.edge
        if self.ours and edge.adds_credential:
            self.setup.access.require_allowed_origin(self.incoming)
        if self._key is None:
            return
        is_look_up = not (edge.moved or models) and isinstance(self._match.endpoint, ResourceEndpoint)
        if runs_model or (edge.grants_access and not is_look_up):
            for model in models or [None]:
                require_model(self._key, model)

    def _parse(self, raw: bytes) -> Steps[tuple[Json | None, dict[str, str], ApiError | None]]:
        """The body and its changed fields, or else a 400: what isn't JSON may suit the host that it was meant for."""
        if not self.needs_body:
            return None, {}, None
        endpoint = self._match.endpoint
        embeds = isinstance(endpoint, ModelEndpoint) and endpoint.operation == "embed"
        takes_form = endpoint is None or endpoint.takes_form
        form_type = self._content_type if takes_form and is_form(self._content_type) else ""
        self._has_form = bool(form_type)
        parse = partial(read_body, raw, self._encoding, self.setup.config, not embeds, form_type)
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

    def _forward(self, raw: bytes, body: Json | None) -> ExchangeSteps:
        incoming = self.incoming
        edge = self.edge
        reply_headers = edge.reply_headers | self._cors
        if self._spending and edge.grants_access:
            router = self.setup.router
            yield from self._spending.admit_forwarded(self._asked, body, len(raw), router, edge.adds_credential)
            reply_headers |= self._spending.allowance.headers
        if self._gateway.tally and not self.ours:
            self._gateway.tally.note_other_host(incoming.origin.host, incoming.origin.port)
        withheld = [*self.setup.access.key_headers(incoming.headers), "proxy-authorization"]
        headers: HeaderEdits = dict.fromkeys(withheld) | edge.request_headers
        incoming.target = self.setup.access.without_key(incoming.target)
        new_body = None
        if body is not None and edge.body_edited:
            if self._has_form:
                new_body, headers["content-type"] = yield from compute(len(raw), partial(dump_form, body))
            else:
                new_body = yield from compute(len(raw), partial(orjson.dumps, body))
            headers |= {"content-encoding": None, "transfer-encoding": None, "content-length": str(len(new_body))}
        trace = self.report.trace
        trace.provider = FORWARDED
        trace.model = trace.asked
        trace.attempts = 1
        if edge.body_edited:
            self.report.changes = edge.changes
        report = self.report if self.ours or edge.applied else None
        forward = Forward(incoming, self._match.api, edge.moved, headers, new_body, reply_headers, report)
        if self._gateway.replay and report:
            step = yield from forward.replayed(raw)
            yield self._respond(step.status, step.headers, step.body)
            return None
        return forward


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    logger.error("Dragoman failed on a request.", exc_info=error)
    return ApiError(500, f"Dragoman failed with {type(error).__name__}; its log has more.", code="internal_error")
