"""Applies the rules to one caller's request, and keeps what they want done later."""

from typing import NamedTuple

import orjson

from ...providers.apis.base import ModelEndpoint
from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json
from ...providers.core.steps import Origin, Respond
from ..config.patterns import parse_address
from ..config.rule_schema import DirectReply
from ..incoming import Incoming
from .captures import Captures, fill_json, fill_text, require_plain_path
from .credentials import PROTOCOLS, Credential, credentials_in, protocols_without_keys
from .edits import HeaderEdits, edit_body, edited, edited_target, header_edits, without_parameters
from .matching import MATCHED_PATH, match_head, match_model
from .model_field import misnamed_model
from .paths import with_model
from .rules import Rule

REFUSED_BY_RULE = "refused_by_rule"


def is_same_host(first: Origin, second: Origin) -> bool:
    return (first.host.lower().rstrip("."), first.port) == (second.host.lower().rstrip("."), second.port)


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

    def __init__(self, rules: list[Rule], incoming: Incoming, host_is_foreign: bool, port_is_foreign: bool) -> None:
        """A foreign host or port is one that the caller chose. It must not be sent the proxy's credentials."""
        self._rules = rules
        self._next_rule = 0
        self._incoming = incoming
        self._host_is_foreign = host_is_foreign
        self._port_is_foreign = port_is_foreign
        self._credentials: dict[Credential, Origin | None] = {}  # that rules have set, each with the host it is for
        self.applied: list[int] = []  # the rules' numbers
        self.request_headers: HeaderEdits = {}
        self.reply_headers: HeaderEdits = {}
        self._providers_reply_headers: HeaderEdits = {}  # for the latest attempt's provider
        self.changes = Changes()  # of the body's fields
        self.for_provider: list[MatchedRule] = []  # these have more to do once the provider is known
        self.answer: Respond | None = None  # a rule's direct reply
        self.wanted_body = False  # a rule that looks into the body has matched the head
        self.body_edited = False
        self.adds_credential = False

    @property
    def moved(self) -> bool:
        return self._incoming.is_moved

    def headers_not_for(self, origin: Origin) -> list[str]:
        """The credentials that rules have set for another host."""
        return [name for place, name in self._set_for_others(origin) if place == "header"]

    def _set_for_others(self, origin: Origin) -> list[Credential]:
        return [each for each, own in self._credentials.items() if own and not is_same_host(own, origin)]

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
                if self._needs_body(rule, caller):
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
        error = misnamed_model(body) if body and (self.wanted_body or self.grants_access) else None
        if error and not self.answer and isinstance(self._incoming.endpoint_for_rules().endpoint, ModelEndpoint):
            raise error

    def provider_chosen(self, rule_numbers: list[int], reply_headers: HeaderEdits) -> None:
        """With those of `for_provider` that match it."""
        self.applied += [number for number in rule_numbers if number not in self.applied]
        self._providers_reply_headers = reply_headers

    def edit_reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return edited(edited(headers, self.reply_headers), self._providers_reply_headers)

    def _needs_body(self, rule: Rule, caller: str | None) -> bool:
        """An upload is not held back for a rule, unless a false content type could get a caller past that rule."""
        if not rule.reads_body:
            return False
        if rule.reply or rule.upstream or not self._incoming.is_upload:
            return True
        if isinstance(self._incoming.endpoint_for_rules().endpoint, ModelEndpoint):
            return True
        later = self._rules[self._next_rule :]
        return any(each.request.path and self._match_head(each, caller) is not None for each in later)

    def _match_head(self, rule: Rule, caller: str | None) -> Captures | None:
        if rule.credentials and not self._may_get_credential(rule):
            return None
        return match_head(rule, self._incoming, caller)

    def _may_get_credential(self, rule: Rule) -> bool:
        if rule.request.host or self.moved:
            return True
        if rule.host is None:
            return not self._host_is_foreign
        origin = self._incoming.origin
        return not self._port_is_foreign or rule.host(f"{origin.host.lower()}:{origin.port}") is not None

    def _models_for(self, rule: Rule, body: Json | None) -> list[object]:
        """The name that is routed, which may stand in the path."""
        if rule.model is None:
            return []
        _, endpoint, path = self._incoming.endpoint_for_rules()
        if not isinstance(endpoint, ModelEndpoint):
            return self._incoming.models_named(body)
        name = endpoint.model_name(path, body)
        at_provider = name.partition("/")[2] if rule.refuses_model and self._incoming.direct else ""
        return [each for each in (name, at_provider) if each]

    def _apply_if_model_matches(self, rule: Rule, captures: Captures, body: Json | None) -> None:
        self.wanted_body |= rule.reads_body
        from_model = match_model(rule, self._models_for(rule, body))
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
        if rule.path and not changes.path and (changes.host or rule.credentials):
            require_plain_path(incoming.path)  # or `..` could lead out of what the rule matched
        if changes.host:
            self._move(changes.host, changes.keep_credentials)
            if rule.path and not rule.path(incoming.path):  # the new host may know only the rule's spelling
                incoming.target = captures[MATCHED_PATH].in_path + incoming.target.removeprefix(incoming.path)
        if rule.credentials:
            self._note_credentials(rule)
        incoming.target = edited_target(incoming.target, changes, captures)
        self.request_headers |= header_edits(changes, captures)
        incoming.headers = edited(incoming.headers, self.request_headers)
        if body is not None:
            self._edit_body(rule, captures, body)

    def _edit_body(self, rule: Rule, captures: Captures, body: Json) -> None:
        had_model = "model" in body
        _, endpoint, path = self._incoming.endpoint_for_rules()
        for field, reason in edit_body(body, rule.request, captures, rule.number, endpoint):
            self.body_edited = True
            if reason:
                self.changes.inform(field, reason)
        old = path.model if "model" in rule.request.set_body else None
        if old is None:
            return
        new = str(body["model"] if had_model else body.pop("model"))
        target = with_model(self._incoming, old, new)
        if target is None:
            raise ApiError(400, f"Rule {rule.number} sets the model, and cannot replace the one in this path.")
        self._incoming.target = target
        if new != old:
            self.changes.inform("model", f"replaced by rule {rule.number}")

    def _note_credentials(self, rule: Rule) -> None:
        """A rule that names no host, or only the proxy's own, leaves the choice to later rules and to routes."""
        self.adds_credential = True
        names_host = (rule.host or rule.request.host) and not self._incoming.direct
        origin = self._incoming.origin if names_host else None
        self._credentials |= dict.fromkeys(rule.credentials, origin)

    def _move(self, address: str, keeps_credentials: bool) -> None:
        incoming = self._incoming
        scheme, host, port = parse_address(address)
        if scheme:
            tls = scheme == "https"
        elif incoming.direct:
            tls = port in (None, 443)
        else:
            tls = incoming.origin.tls
        origin = Origin(tls, host, port or (443 if tls else 80))
        withheld = self._set_for_others(origin)
        if not keeps_credentials and (incoming.direct or not is_same_host(origin, incoming.origin)):
            withheld += (
                each for each in credentials_in(incoming.headers, incoming.query) if each not in self._credentials
            )
            if PROTOCOLS in incoming.headers:
                self.request_headers.setdefault(PROTOCOLS, protocols_without_keys(incoming.headers[PROTOCOLS]))
        self.request_headers |= {name: None for place, name in withheld if place == "header"}
        incoming.target = without_parameters(incoming.target, [name for place, name in withheld if place == "query"])
        incoming.origin = origin
        incoming.direct = False
        incoming.is_moved = True
