"""One request's whole life, as one generator. Both fronts drive it, and it makes every decision."""

import logging
from collections.abc import Generator
from functools import partial
from typing import Any

import orjson

from ...providers.endpoints import ENDPOINTS, find_endpoint
from ...providers.endpoints.base import EndpointMatch, ModelEndpoint, ResourceEndpoint
from ...providers.errors import ApiError
from ...providers.jsonio import Json
from ...providers.reply import Reply
from ...providers.steps import HangUp, Offload, Respond, Step, Steps, compute
from ..compression import is_encoded
from ..config.setup import ClientKey
from ..observe import metrics
from . import access
from .edge import Edge, HeaderEdits, edited
from .gateway import Gateway
from .incoming import Incoming, head_too_large, parse_body, too_large
from .passing import PassOn
from .report import Report
from .service import Service

logger = logging.getLogger("dragoman")

type ExchangeSteps = Generator[Step, Any, PassOn | None]

_JSON = {"content-type": "application/json"}


class Exchange:
    """Made from a request's head. If `needs_body`, the front collects the body and tells `check_size` of its growth."""

    def __init__(self, gateway: Gateway, incoming: Incoming) -> None:
        self._gateway, self.setup, self._incoming = gateway, gateway.setup, incoming
        self._asked = incoming.method, incoming.origin.url + incoming.target, incoming.headers
        self._encoding = incoming.headers.get("content-encoding", "")
        self.ours = (
            incoming.direct or incoming.reversed or self.setup.intercepts(incoming.origin.host, incoming.origin.port)
        )
        self._own_page = incoming.path if incoming.direct and incoming.path in ("/healthz", "/metrics") else None
        self.edge = Edge(self.setup.rules, incoming, host_is_foreign=not (self.ours or self.setup.loopback_only))
        self.report = Report(gateway, access.presented_keys(incoming.headers))
        self._key: ClientKey | None = None
        self._cors: dict[str, str] = {}
        self._match: EndpointMatch | None = None
        self.refusal: ApiError | None = None
        self.needs_body = False
        try:
            self._admit()
        except Exception as error:
            self.refusal, self.needs_body = _as_api_error(error), False

    def _admit(self) -> None:
        incoming, setup = self._incoming, self.setup
        head_size = len(incoming.target) + sum(map(len, incoming.headers)) + sum(map(len, incoming.headers.values()))
        if head_size > setup.config.max_header_size:
            raise head_too_large(setup.config)
        if self._own_page == "/healthz":
            return
        if incoming.direct:
            access.require_own_name(setup, incoming)
            access.require_allowed_origin(setup, incoming)
        self._cors = access.cors_headers(setup, incoming) if self.ours else {}
        if self._is_preflight() or (self._own_page and incoming.from_loopback):
            return
        self._key = access.authenticate(setup, incoming, as_proxy=incoming.method == "CONNECT" or not self.ours)
        self.report.trace.caller = self._key.name if self._key else None
        if self._own_page:
            return
        if self._gateway.draining:
            headers = {"retry-after": "1", "connection": "close"}
            raise ApiError(503, "This proxy is shutting down; try again.", code="draining", headers=headers)
        if incoming.method == "CONNECT":
            return
        settled = self.edge.advance()
        must_check_model = self.edge.grants_access and self._key and self._key.models is not None
        is_replayed = self._gateway.replay and self.ours
        self.needs_body = not settled or bool(must_check_model or self._find_endpoint() or is_replayed)
        if self.needs_body and (declared := incoming.headers.get("content-length", "")).isdecimal():
            self.check_size(int(declared[:30]))

    def _find_endpoint(self) -> EndpointMatch | None:
        """By the path as it is now: a rule may change it."""
        incoming = self._incoming
        if not (self.ours or self.edge.moved):
            return None
        return find_endpoint(incoming.path, incoming.headers, incoming.direct)

    def _is_preflight(self) -> bool:
        return self._incoming.method == "OPTIONS" and bool(self._cors)

    def check_size(self, size: int) -> None:
        if size > self.setup.config.max_request_size:
            self.refusal, self.needs_body = too_large(self.setup.config), False

    def tunnel_refusal(self) -> Respond | None:
        """In place of `run`, for a CONNECT."""
        if (error := self.refusal) is None:
            return None
        self.report.failed(error)
        step = self._error_response(error)
        self.report.close()
        return step

    def run(self, body: bytes) -> ExchangeSteps:
        """Answers the caller, or returns the request for the front to pass on."""
        return self.report.observed(self._guarded(body), *self._asked, body)

    def _guarded(self, body: bytes) -> ExchangeSteps:
        reply = Reply(self._respond)
        passed: PassOn | None = None
        try:
            if self.refusal:
                raise self.refusal
            passed = yield from self._serve(body, reply)
        except Exception as exception:
            self.refusal = None
            yield HangUp()
            error = _as_api_error(exception)
            self.report.failed(error)
            yield reply.end_with(error) or self._error_response(error)
        finally:
            self.report.attempts_ended()
            if not passed and not self._own_page:
                self.report.close()
        return passed

    def _error_response(self, error: ApiError) -> Respond:
        self._match = self._match or self._find_endpoint()
        body = self._match.endpoint.error_body(error) if self._match else error.body()
        status = self._match.endpoint.error_status(error) if self._match else error.status
        return self._respond(status, _JSON | error.headers, orjson.dumps(body))

    def _respond(self, status: int, headers: dict[str, str], body: bytes | None) -> Respond:
        headers = headers | self.report.reply_headers(headers, body)
        if self._match:
            headers = self._match.endpoint.reply_headers(headers)
        step = Respond(status, edited(headers | self._cors, self.edge.reply), body)
        self.report.responded(step)
        return step

    def _serve(self, raw: bytes, reply: Reply) -> ExchangeSteps:
        incoming, edge = self._incoming, self.edge
        if self._own_page == "/healthz":
            status, word = (503, "draining") if self._gateway.draining else (200, "ok")
            return (yield Respond(status, dict(_JSON), orjson.dumps({"status": word})))
        if self._own_page:
            page = yield Offload(self._gateway.metrics.render)
            return (yield Respond(200, {"content-type": metrics.CONTENT_TYPE}, page))
        if self._is_preflight():
            return (yield self._respond(200, {}, b""))
        body, fault = (yield from self._parsed(raw)) if self.needs_body else (None, None)
        edge.finish(body)
        match = self._match = self._find_endpoint()
        endpoint = match.endpoint if match else None
        self.report.passed_edge(endpoint.name if endpoint else "other", edge.applied, raw)
        model = endpoint.model_name(match, body) if match and isinstance(endpoint, ModelEndpoint) else None
        runs_model = isinstance(endpoint, ModelEndpoint) and incoming.method == "POST"
        if self.ours and edge.adds_credential:
            access.require_allowed_origin(self.setup, incoming)
        if runs_model or (edge.grants_access and (edge.moved or not endpoint)):
            access.require_model(self._key, model or (body and body.get("model")))
        if match and not edge.moved:
            if self._must_refuse_websocket(match):
                message = "Dragoman routes this endpoint over HTTP, not over a WebSocket. Send the request as a POST."
                raise ApiError(426, message, code="websocket_not_supported")
            service = Service(self._gateway, self.setup, incoming, edge, self.report, reply, self._key)
            is_answered = False
            if isinstance(endpoint, ResourceEndpoint):
                is_answered = yield from service.look_up(endpoint, match.rest)
            elif isinstance(endpoint, ModelEndpoint) and runs_model and body is not None:
                is_answered = yield from service.run_model(endpoint, model, body, len(raw))
            if is_answered:
                return None
            # Its model is unknown, and a prompt that a route would have sent elsewhere must not go to this host.
            if runs_model and fault and (incoming.direct or self.setup.router.routes):
                raise fault
        if incoming.direct:
            raise _unknown_url(incoming, match)
        if self.ours and not edge.moved and self.setup.config.unrouted == "refuse":
            raise _unrouted(incoming, model)
        return (yield from self._pass_on(raw, body))

    def _must_refuse_websocket(self, match: EndpointMatch) -> bool:
        """A socket names its model only in its frames, so it would carry a prompt past the routes."""
        headers = self._incoming.headers
        if "websocket" not in headers.get("upgrade", "").lower() or not getattr(match.endpoint, "has_websocket", False):
            return False
        router = self.setup.router
        if self._incoming.direct or router.routes_every_name:
            return True
        # Codex takes the refusal as a cue to use HTTP. Other clients may not, so their sockets pass.
        is_codex = any(headers.get(name, "").lower().startswith("codex") for name in ("originator", "user-agent"))
        return is_codex and bool(router.routes or self._gateway.records or self._gateway.replay)

    def _parsed(self, raw: bytes) -> Steps[tuple[Json | None, ApiError | None]]:
        """A body that isn't JSON may still be right for the host that it was meant for."""
        parse = partial(parse_body, raw, self._encoding, self.setup.config)
        try:
            return (yield Offload(parse)) if is_encoded(self._encoding) else (yield from compute(len(raw), parse)), None
        except ApiError as fault:
            if fault.status != 400:
                raise
            return None, fault.with_traceback(None)

    def _pass_on(self, raw: bytes, body: Json | None) -> ExchangeSteps:
        edge, trace = self.edge, self.report.trace
        if self._gateway.tally and not self.ours:
            self._gateway.tally.note_other_host(self._incoming.origin.host, self._incoming.origin.port)
        withheld = [*access.client_key_headers(self.setup, self._incoming.headers), "proxy-authorization"]
        headers: HeaderEdits = dict.fromkeys(withheld) | edge.headers
        new_body = (yield from compute(len(raw), lambda: orjson.dumps(body))) if edge.body_edited else None
        if new_body is not None:
            headers |= {"content-encoding": None, "transfer-encoding": None, "content-length": str(len(new_body))}
        trace.provider, trace.model, trace.attempts, trace.changed = "(passed on)", trace.asked, 1, edge.changed
        report = self.report if self.ours or edge.applied else None
        passed = PassOn(self._incoming, edge.moved, headers, new_body, edge.reply | self._cors, report)
        if self._gateway.replay and report:
            step = yield from passed.replayed(raw)
            return (yield self._respond(step.status, step.headers, step.body))
        return passed


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    logger.error("Dragoman failed on a request.", exc_info=error)
    return ApiError(500, f"Dragoman failed with {type(error).__name__}; its log has more.", code="internal_error")


def _unrouted(incoming: Incoming, model: object) -> ApiError:
    what = f"the model {model[:200]!r}" if isinstance(model, str) else f"{incoming.method} {incoming.path[:200]!r}"
    message = f"No route takes {what}, and `unrouted: refuse` keeps it from going on to {incoming.origin.authority}."
    return ApiError(403, message, code="unrouted")


def _unknown_url(incoming: Incoming, match: EndpointMatch | None) -> ApiError:
    if match:
        allowed = "POST" if isinstance(match.endpoint, ModelEndpoint) else "GET"
        return ApiError(405, f"This endpoint takes {allowed}.", code="method_not_allowed", headers={"allow": allowed})
    *others, last = dict.fromkeys(endpoint.name for endpoint in ENDPOINTS)
    message = f"Dragoman has no {incoming.path[:200]!r}. It serves {', '.join(others)} and {last}, under /v1."
    return ApiError(404, message, code="unknown_url")
