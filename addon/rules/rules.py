"""Rules, ready to match."""

from dataclasses import dataclass

from ..config import rule_schema
from ..config.patterns import Matcher, glob, path_matcher, text_matcher
from ..observe.secrets import is_secret_name
from .paths import NamedEndpoint, endpoints_named_by


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    number: int  # from 1
    host: Matcher | None
    path: Matcher | None
    endpoints: list[NamedEndpoint]  # that its path names
    methods: list[str] | None
    headers: dict[str, Matcher]
    query: dict[str, Matcher]
    model: Matcher | None
    callers: list[Matcher] | None
    providers: list[Matcher] | None
    request: rule_schema.RequestChanges
    upstream: rule_schema.CallChanges | None
    reply: rule_schema.DirectReply | None
    response: rule_schema.HeaderChanges
    adds_credential: bool  # to the caller's request
    reads_body: bool


def _matchers(patterns: list[str] | None) -> list[Matcher] | None:
    return None if patterns is None else [text_matcher(pattern) for pattern in patterns]


def build_rule(given: rule_schema.Rule, number: int) -> Rule:
    match = given.match
    request = given.request
    return Rule(
        number=number,
        host=None if match.host is None else glob(match.host),
        path=path_matcher(match.path) if match.path else None,
        endpoints=endpoints_named_by(match.path),
        methods=None if match.method is None else [method.upper() for method in match.method],
        headers={name: text_matcher(pattern) for name, pattern in match.header.items()},
        query={name: text_matcher(pattern) for name, pattern in match.query.items()},
        model=text_matcher(match.model) if match.model else None,
        callers=_matchers(match.caller),
        providers=_matchers(match.provider),
        request=request,
        upstream=given.upstream,
        reply=given.reply,
        response=given.response,
        adds_credential=any(is_secret_name(name) for name in (*request.set_headers, *request.set_query)),
        reads_body=bool(match.model or request.set_body or request.remove_body),
    )
