"""Rules, ready to match."""

from dataclasses import dataclass

from ..config import rule_schema
from ..config.patterns import Matcher, glob, is_regex, path_matcher, text_matcher
from .credentials import Credential, credentials_set_by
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
    refuses_model: bool  # by a name or a glob, and so also as PROVIDER/MODEL
    callers: list[Matcher] | None
    providers: list[Matcher] | None
    request: rule_schema.RequestChanges
    upstream: rule_schema.CallChanges | None
    reply: rule_schema.DirectReply | None
    response: rule_schema.HeaderChanges
    credentials: list[Credential]  # that it adds to the caller's request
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
        refuses_model=bool(match.model and not is_regex(match.model) and given.reply and given.reply.status >= 400),
        callers=_matchers(match.caller),
        providers=_matchers(match.provider),
        request=request,
        upstream=given.upstream,
        reply=given.reply,
        response=given.response,
        credentials=credentials_set_by(request),
        reads_body=bool(match.model or request.set_body or request.remove_body),
    )
