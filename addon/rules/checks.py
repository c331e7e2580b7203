"""Finds rules that can have no effect, or that name a capture which does not exist."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...providers.apis import ENDPOINTS, find_endpoint
from ...providers.apis.base import ModelEndpoint
from ...providers.core.jsonio import is_list, is_object
from ...providers.core.registry import suggestion
from ..config.document import Document, Place
from ..config.patterns import PLACEHOLDER, group_names, is_regex, path_matcher, placeholder_names, text_matcher
from ..config.rule_schema import Match, Rule

_UPSTREAM_PLACEHOLDERS = ["path", "model"]
_MODEL_ENDPOINTS = [endpoint.name for _, endpoint in ENDPOINTS if isinstance(endpoint, ModelEndpoint)]


class Flaw(NamedTuple):
    place: Place  # within the rule
    cause: str
    is_error: bool


def _capture_names(match: Match) -> list[str]:
    path = match.path or ""
    names = group_names(path) if is_regex(path) else placeholder_names(path)
    for pattern in (*match.header.values(), *match.query.values(), match.model or ""):
        names += group_names(pattern)
    for alternatives in (match.caller or [], match.provider or []):
        names += {name for pattern in alternatives for name in group_names(pattern)}
    return names


def _placeholders_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from placeholder_names(value)
    elif is_object(value):
        yield from _placeholders_in(list(value.values()))
    elif is_list(value):
        for item in value:
            yield from _placeholders_in(item)


def _capture_flaws(rule: Rule) -> Iterator[Flaw]:
    captured = _capture_names(rule.match)
    for name in captured:
        if captured.count(name) > 1:
            yield Flaw(("match",), f"captures {{{name}}} twice; give each capture a name of its own", is_error=True)
        if rule.upstream and name in _UPSTREAM_PLACEHOLDERS:
            cause = f"in `upstream`, {{{name}}} is the provider's; give this capture another name"
            yield Flaw(("match",), cause, is_error=True)
    for section, templates in rule.model_dump(exclude={"match"}, exclude_none=True).items():
        known = captured + _UPSTREAM_PLACEHOLDERS if section == "upstream" else captured
        for key, template in templates.items():
            for name in _placeholders_in(template):
                if name not in known:
                    is_error = key != "set_body"
                    yield Flaw((section, key), f"the match captures no {{{name}}}; {suggestion(name, known)}", is_error)


def _name_flaws(key: str, patterns: list[str] | None, names: list[str], noun: str) -> Iterator[Flaw]:
    for pattern in patterns or ():
        matches = text_matcher(pattern)
        if not any(matches(name) for name in names):
            yield Flaw(("match", key), f"no {noun} is named {pattern!r}; {suggestion(pattern, names)}", is_error=True)


def _may_be_translated(rule: Rule) -> bool:
    """Whether a request that leaves this rule can be at the path of an endpoint that runs a model."""
    methods = rule.match.method
    if rule.request.host or (methods and "POST" not in map(str.upper, methods)):
        return False
    path = rule.request.path or rule.match.path
    if path is None:
        return True
    for name in _MODEL_ENDPOINTS:
        if is_regex(path):
            if path_matcher(path)(f"/v1/{name}"):
                return True
            continue
        found = find_endpoint(PLACEHOLDER.sub(name, path.partition("?")[0]), {}, direct=True)
        if isinstance(found.endpoint, ModelEndpoint):
            return True
    return False


def _shadows(earlier: Match, later: Match) -> bool:
    conditions = later.model_dump(exclude_defaults=True)
    return all(conditions.get(key) == value for key, value in earlier.model_dump(exclude_defaults=True).items())


def _idle_parts(rule: Rule, earlier: list[Rule]) -> Iterator[tuple[Place, str]]:
    actions = rule.model_dump(exclude={"match"}, exclude_defaults=True)
    actions = {section for section, changes in actions.items() if changes}
    if not actions:
        yield (), "does nothing; give it `request`, `upstream`, `reply` or `response`"
    for key, condition in rule.match:
        if condition == []:
            yield ("match", key), "an empty list matches nothing"
    if rule.request.keep_credentials and not rule.request.host:
        yield ("request", "keep_credentials"), "has no effect without `host`"
    if rule.match.provider and "request" in actions:
        yield ("request",), "applies before the provider is known; with `match.provider`, use `upstream`"
    if rule.match.provider and rule.reply and rule.reply.message is None:
        yield ("reply",), "with `match.provider`, a reply can only be an error; give it a `message`"
    if rule.upstream and rule.request.host:
        yield ("upstream",), "has no effect, as `request.host` sends the request on untranslated"
    for section in ("request", "upstream"):
        if rule.reply and section in actions:
            yield (section,), "has no effect, as `reply` answers at once"
    for number, other in enumerate(earlier, 1):
        if other.reply and _shadows(other.match, rule.match):
            yield (), f"is never reached, as rule {number} answers all that it matches"


def _effect_flaws(rule: Rule, earlier: list[Rule], later: list[Rule]) -> Iterator[Flaw]:
    for place, cause in _idle_parts(rule, earlier):
        yield Flaw(place, cause, is_error=False)
    if _may_be_translated(rule) and not any(other.match.query or other.request.host for other in later):
        for key in ("set_query", "remove_query"):
            if getattr(rule.request, key):
                cause = "has no effect on a routed call, whose query is the provider's; for that, put it in `upstream`"
                yield Flaw(("request", key), cause, is_error=False)  # it still applies to what is forwarded


def _names_flaws(match: Match, providers: list[str], callers: list[str]) -> Iterator[Flaw]:
    yield from _name_flaws("provider", match.provider, providers, "provider")
    yield from _name_flaws("caller", match.caller, callers, "client key")


def check_match(match: Match, place: Place, providers: list[str], callers: list[str], document: Document) -> None:
    """For a filter's, which would let prompts past if it named nothing."""
    for flaw in _names_flaws(match, providers, callers):
        raise document.error((*place, *flaw.place), flaw.cause)


def check_rules(rules: list[Rule], providers: list[str], callers: list[str], document: Document) -> list[str]:
    """Raises at the first error, and returns the warnings."""
    warnings: list[str] = []
    for index, rule in enumerate(rules):
        flaws = [
            *_capture_flaws(rule),
            *_names_flaws(rule.match, providers, callers),
            *_effect_flaws(rule, rules[:index], rules[index + 1 :]),
        ]
        for flaw in flaws:
            place = ("rules", index, *flaw.place)
            if flaw.is_error:
                raise document.error(place, flaw.cause)
            warnings.append(document.describe(place, flaw.cause))
    return warnings
