"""Whether a rule's conditions hold. Each function returns what they captured, or None if they don't hold."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

from ...providers.core.errors import ApiError
from ..config.patterns import Matcher, matches_address
from ..incoming import Incoming
from .captures import Captures, from_path, from_text
from .paths import other_spellings
from .rules import Rule

MATCHED_PATH = "/"  # the capture with the spelling that matched; no placeholder can have this name

_MAX_MODEL_LENGTH = 2000
_MAX_VALUES_OF_A_PARAMETER = 16  # a regular expression has its time limit for each


def _groups(found: re.Match[str]) -> dict[str, str]:
    return found.groupdict(default="")


def _match_any(matchers: Iterable[Matcher], texts: list[str]) -> Captures | None:
    for matches in matchers:
        for text in texts:
            found = matches(text)
            if found:
                return {name: from_text(value) for name, value in _groups(found).items()}
    return None


def _text_conditions(rule: Rule, incoming: Incoming, caller: str | None) -> Iterable[Captures | None]:
    for name, matches in rule.headers.items():
        yield _match_any([matches], [incoming.headers[name]]) if name in incoming.headers else None
    if rule.query:
        parameters = parse_qsl(incoming.query, keep_blank_values=True)
        for name, matches in rule.query.items():
            values = [value for key, value in parameters if key == name]
            if len(values) > _MAX_VALUES_OF_A_PARAMETER:
                raise ApiError(400, f"The query has {name!r} more than {_MAX_VALUES_OF_A_PARAMETER} times.")
            yield _match_any([matches], values)
    if rule.callers is not None:
        yield _match_any(rule.callers, [caller]) if caller else None


def _match_other_spelling(rule: Rule, matches: Matcher, incoming: Incoming) -> re.Match[str] | None:
    if rule.credentials and not rule.request.host:  # a path that only looks like the rule's must not get it
        return None
    spellings = other_spellings(incoming, rule.endpoints, ignores_case=rule.reply is not None)
    return next(filter(None, map(matches, spellings)), None)


def match_head(rule: Rule, incoming: Incoming, caller: str | None) -> Captures | None:
    """All conditions but the model and the provider, which are known only later."""
    origin = incoming.origin
    if rule.methods is not None and incoming.method not in rule.methods:
        return None
    if rule.host and not matches_address(rule.host, origin.host, origin.port):
        return None
    captures: Captures = {}
    if rule.path:
        found = rule.path(incoming.path) or _match_other_spelling(rule, rule.path, incoming)
        if found is None:
            return None
        captures = {name: from_path(value) for name, value in _groups(found).items()}
        if rule.request.host:
            captures[MATCHED_PATH] = from_path(found.string)
    for more in _text_conditions(rule, incoming, caller):
        if more is None:
            return None
        captures |= more
    return captures


def match_model(rule: Rule, models: Iterable[object]) -> Captures | None:
    if rule.model is None:
        return {}
    names = [model for model in models if isinstance(model, str) and len(model) < _MAX_MODEL_LENGTH]
    if len(names) > _MAX_VALUES_OF_A_PARAMETER:
        raise ApiError(400, f"The request names more than {_MAX_VALUES_OF_A_PARAMETER} models.")
    return _match_any([rule.model], names)


def match_provider(rule: Rule, provider: str) -> Captures | None:
    return {} if rule.providers is None else _match_any(rule.providers, [provider])
