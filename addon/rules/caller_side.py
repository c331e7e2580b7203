"""Applies the rules to one caller's request, and keeps what they want done later."""

from typing import NamedTuple

import orjson

from ...providers.apis import find_endpoint
from ...providers.apis.base import ModelEndpoint
from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json
from ...providers.core.steps import Origin, Respond
from ..config.patterns import parse_address
from ..config.rule_schema import DirectReply
from ..incoming import Incoming
from ..observe.secrets import is_secret_name
from .captures import Captures, fill_json, fill_text, require_plain_path
from .edits import HeaderEdits, edit_body, edited, edited_target, header_edits
from .matching import match_head, match_model
from .rules import Rule

REFUSED_BY_RULE = "refused_by_rule"

_NOT_JSON = ("multipart/", "image/", "audio/", "video/", "application/octet-stream")
_NOT_CREDENTIALS = ("sec-websocket-key", "idempotency-key")


class MatchedRule(NamedTuple):
    rule: Rule
    captures: Captures


def rule_refusal(reply: DirectReply, captures: Captures) -> ApiError:
    message = fill_text(reply.message or "A rule of this proxy refuses the request.", captures)
    return ApiError(reply.status, message, code=REFUSED_BY_RULE)


def _direct_reply(reply: DirectReply, captures: Captures) -> Respond:
    if reply.body is None:
        if reply.status >= 400:
            raise rule_refusal(reply, captures)
        return Respond(reply.status, {}, b"")
    body = fill_json(reply.body, captures)
    if isinstance(body, str):
        headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff"}
        return Respond(reply.status, headers, body.encode())
    return Respond(reply.status, {"content-type": "application/json"}, orjson.dumps(body))


class Edge:
    """Changes `incoming` in place. A rule that refuses the request raises its error."""

    def __init__(self, rules: list[Rule], incoming: Incoming, host_is_foreign: bool) -> None:
        """A foreign host is one that the caller chose. It must not be sent the proxy's credentials."""
        self._rules = rules
        self._next_rule = 0
        self._incoming = incoming
        self._host_is_foreign = host_is_foreign
        self.applied: list[int] = []  # the rules' numbers
        self.request_headers: HeaderEdits = {}
        self.reply_headers: HeaderEdits = {}
        self._providers_reply_headers: HeaderEdits = {}  # for the latest attempt's provider
        self.changes = Changes()  # of the body's fields
        self.for_provider: list[MatchedRule] = []  # these have more to do once the provider is known
        self.answer: Respond | None = None  # a rule's direct reply
        self.moved = False  # to another host
        self.body_edited = False
        self.adds_credential = False

    @property
    def grants_access(self) -> bool:
        """Whether the request reaches something that its caller could not have reached by itself."""
        return self.moved or self.adds_credential

    def apply_to_head(self, caller: str | None) -> bool:
        """Apply rules up to the first that must see the body. Returns whether none is left."""
        while self._next_rule < len(self._rules) and not self.answer:
            rule = self._rules[self._next_rule]
            captures = self._match_head(rule, caller)
            if captures is not None:
                if self._needs_body(rule):
                    return False
                self._apply_if_model_matches(rule, captures, None)
            self._next_rule += 1
        return True

    def apply_rest(self, caller: str | None, body: Json | None) -> None:
        for rule in self._rules[self._next_rule :]:
            if self.answer:
                return
            captures = self._match_head(rule, caller)
            if captures is not None:
                self._apply_if_model_matches(rule, captures, body)

    def provider_chosen(self, rule_numbers: list[int], reply_headers: HeaderEdits) -> None:
        """With those of `for_provider` that match it."""
        self.applied += [number for number in rule_numbers if number not in self.applied]
        self._providers_reply_headers = reply_headers

    def edit_reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return edited(edited(headers, self.reply_headers), self._providers_reply_headers)

    def _needs_body(self, rule: Rule) -> bool:
        """An upload is not held back for a rule, unless a false content type could get a caller past that rule."""
        if not rule.reads_body:
            return False
        is_upload = self._incoming.headers.get("content-type", "").lower().startswith(_NOT_JSON)
        return not is_upload or bool(rule.reply or rule.upstream)

    def _match_head(self, rule: Rule, caller: str | None) -> Captures | None:
        names_host = rule.host or rule.request.host or self.moved
        if rule.adds_credential and self._host_is_foreign and not names_host:
            return None
        return match_head(rule, self._incoming, caller)

    def _model_for(self, rule: Rule, body: Json | None) -> object:
        """A rule that guards a model or its call goes by the name that is routed, which may stand in the path."""
        incoming = self._incoming
        if rule.model and (rule.reply or rule.upstream):
            match = find_endpoint(incoming.path, incoming.headers, incoming.direct)
            if isinstance(match.endpoint, ModelEndpoint):
                return match.endpoint.model_name(match.path, body) or None
        return body and body.get("model")

    def _apply_if_model_matches(self, rule: Rule, captures: Captures, body: Json | None) -> None:
        from_model = match_model(rule, self._model_for(rule, body))
        if from_model is None:
            return
        captures = captures | from_model
        if rule.providers is not None or rule.upstream:
            self.for_provider.append(MatchedRule(rule, captures))
        if rule.providers is not None:
            return
        self.applied.append(rule.number)
        self.reply_headers |= header_edits(rule.response, captures)
        if rule.reply:
            self.answer = _direct_reply(rule.reply, captures)
        else:
            self._edit_request(rule, captures, body)

    def _edit_request(self, rule: Rule, captures: Captures, body: Json | None) -> None:
        incoming = self._incoming
        changes = rule.request
        self.adds_credential |= rule.adds_credential
        if changes.host:
            if rule.path and not changes.path:
                require_plain_path(incoming.path)  # or `..` could lead out of what the rule matched
            self._move(changes.host, changes.keep_credentials)
        incoming.target = edited_target(incoming.target, changes, captures)
        self.request_headers |= header_edits(changes, captures)
        incoming.headers = edited(incoming.headers, self.request_headers)
        if body is not None:
            for field, reason in edit_body(body, changes, captures, rule.number):
                self.body_edited = True
                if reason:
                    self.changes.inform(field, reason)

    def _move(self, address: str, keeps_credentials: bool) -> None:
        incoming = self._incoming
        scheme, host, port = parse_address(address)
        if scheme:
            tls = scheme == "https"
        elif incoming.direct:
            tls = port in (None, 443)
        else:
            tls = incoming.origin.tls
        if not keeps_credentials and (incoming.direct or host != incoming.origin.host):
            for name in incoming.headers:
                if is_secret_name(name) and name not in _NOT_CREDENTIALS:
                    self.request_headers.setdefault(name, None)  # one that a rule has set stays
        incoming.origin = Origin(tls, host, port or (443 if tls else 80))
        incoming.direct = False
        self.moved = True
