"""Applies the rules to one request, and keeps what they want done to its reply."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from ...providers.errors import ApiError
from ...providers.jsonio import Json, is_list, is_object
from ...providers.steps import Origin
from ..config.patterns import PLACEHOLDER, parse_address
from ..config.rules import Rule
from ..config.schema import RequestEdits
from ..observe.secrets import is_secret_name
from .incoming import Incoming

type HeaderEdits = dict[str, str | None]  # None removes

_NOT_JSON = ("multipart/", "image/", "audio/", "video/", "application/octet-stream")
_CLIMBS = re.compile(r"(?:^|/)\.\.?(?:[/;]|$)|[\\\x00-\x1f\x7f]")


def edited(headers: dict[str, str], edits: HeaderEdits) -> dict[str, str]:
    return {name: value for name, value in (headers | edits).items() if value is not None} if edits else headers


def _fill(template: str, captured: dict[str, str], prepare: Callable[[str], str]) -> str:
    return PLACEHOLDER.sub(lambda found: prepare(captured[found[1]]) if found[1] in captured else found[0], template)


def _encoded(value: str) -> str:
    """As it stood in the path, with anything that a path should not hold percent-encoded."""
    return quote(value, safe="/%:@!$&'()*+,;=", errors="surrogateescape")


def _new_path(template: str, captured: dict[str, str]) -> str:
    path = decoded = _fill(template, captured, _encoded)
    for _ in range(3):  # some servers decode more than once
        decoded = unquote(decoded)
    if _CLIMBS.search(decoded) or decoded.startswith("//") or decoded != unquote(decoded):
        raise ApiError(400, "The request's path holds `..` or a control character, which a rule will not pass on.")
    return path


def _filled_json(value: Any, captured: dict[str, str]) -> Any:
    if is_object(value):
        return {key: _filled_json(each, captured) for key, each in value.items()}
    if is_list(value):
        return [_filled_json(each, captured) for each in value]
    return _fill(value, captured, unquote) if isinstance(value, str) else value


class Edge:
    """Changes `incoming` in place. `headers` and `reply` collect the edits, for a request that is passed on."""

    def __init__(self, rules: list[Rule], incoming: Incoming, host_is_foreign: bool) -> None:
        """A foreign host is one that a caller chose, who must not learn the proxy's credentials by it."""
        self._host_is_foreign = host_is_foreign
        self._rules, self._next, self._incoming = rules, 0, incoming
        self.applied: list[int] = []
        self.headers: HeaderEdits = {}
        self.reply: HeaderEdits = {}
        self.changed: dict[str, str] = {}
        self.moved = self.body_edited = self.adds_credential = False

    @property
    def grants_access(self) -> bool:
        """Whether the request reaches something that its caller could not have reached by itself."""
        return self.moved or self.adds_credential

    def _captures(self, rule: Rule) -> dict[str, str] | None:
        incoming, (_, host, port, *_) = self._incoming, self._incoming.origin
        if rule.methods is not None and incoming.method not in rule.methods:
            return None
        if rule.host and not (rule.host(host) or rule.host(f"{host}:{port}")):
            return None
        if not all(name in incoming.headers and fits(incoming.headers[name]) for name, fits in rule.headers.items()):
            return None
        if self._host_is_foreign and not (rule.host or rule.request.host or self.moved) and rule.adds_credential:
            return None
        if rule.path is None:
            return {}
        found = rule.path.fullmatch(incoming.path)
        return found and found.groupdict()

    def advance(self) -> bool:
        """Apply rules up to the first that must see the body. Returns whether none is left."""
        headers = self._incoming.headers
        return self._apply(None, waits=not headers.get("content-type", "").lower().startswith(_NOT_JSON))

    def finish(self, body: Json | None) -> None:
        self._apply(body, waits=False)

    def _apply(self, body: Json | None, waits: bool) -> bool:
        for rule in self._rules[self._next :]:
            if (captured := self._captures(rule)) is not None:
                if rule.reads_body and waits:
                    return False
                model = body and body.get("model")
                if not rule.model or (isinstance(model, str) and len(model) < 2000 and rule.model(model)):
                    self._rewrite(rule, captured, body)
            self._next += 1
        return True

    def _rewrite(self, rule: Rule, captured: dict[str, str], body: Json | None) -> None:
        incoming, request = self._incoming, rule.request
        self.applied.append(rule.number)
        self.adds_credential |= rule.adds_credential
        if request.host:
            if captured and not request.path:
                _new_path("{path}", {"path": incoming.path})  # only to refuse one that climbs out of the match
            self._move(request.host, request.keep_credentials)
        self._retarget(request, captured)
        for edits, given in ((self.headers, request), (self.reply, rule.response)):
            edits |= dict.fromkeys(given.remove_headers)
            edits |= {name: _fill(value, captured, _encoded) for name, value in given.set_headers.items()}
        incoming.headers = edited(incoming.headers, self.headers)
        if body is not None:
            for name in request.remove_body:
                self._set_field(body, name, ..., rule.number)
            for name, value in request.set_body.items():
                self._set_field(body, name, _filled_json(value, captured), rule.number)

    def _move(self, address: str, keeps_credentials: bool) -> None:
        incoming, (scheme, host, port) = self._incoming, parse_address(address)
        usual = port in (None, 443) if incoming.direct else incoming.origin.tls
        tls = scheme == "https" if scheme else usual
        if not keeps_credentials and (incoming.direct or host != incoming.origin.host):
            self.headers |= {n: None for n in incoming.headers if is_secret_name(n) and _is_credential(n, self.headers)}
        incoming.origin, incoming.direct, self.moved = Origin(tls, host, port or (443 if tls else 80)), False, True

    def _retarget(self, request: RequestEdits, captured: dict[str, str]) -> None:
        if not (request.path or request.set_query or request.remove_query):
            return
        path, _, query = self._incoming.target.partition("?")
        pairs = query.split("&") if query else []
        if request.path:
            path, _, added = request.path.partition("?")
            path = _new_path(path, captured)
            pairs += [_fill(added, captured, lambda value: quote(unquote(value), safe=""))] if added else []
        replaced = {*request.set_query, *request.remove_query}
        pairs = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in replaced]
        for name, value in request.set_query.items():
            pairs.append(f"{quote(name, safe='')}={quote(_fill(value, captured, unquote), safe='')}")
        self._incoming.target = f"{path}?{'&'.join(pairs)}" if pairs else path

    def _set_field(self, body: Json, name: str, value: Any, number: int) -> None:
        """`...` removes the field."""
        *parents, last = steps = name.split(".")
        for parent in parents:
            if body.get(parent) is None and value is not ...:
                body[parent] = {}
            if not is_object(body.get(parent)):
                if value is ...:
                    return
                raise ApiError(400, f"{parent}: should be an object, as rule {number} sets {name}.", param=parent)
            body = body[parent]
        if (old := body.get(last, ...)) != value:
            self.body_edited = True
            if old is not ... and old is not None:
                self.changed[steps[0]] = f"{'removed' if value is ... else 'replaced'} by rule {number}"
        if value is ...:
            body.pop(last, None)
        else:
            body[last] = value


def _is_credential(name: str, set_by_rules: HeaderEdits) -> bool:
    return name not in set_by_rules and name not in ("sec-websocket-key", "idempotency-key")
