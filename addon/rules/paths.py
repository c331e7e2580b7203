"""The other paths that a request stands for. A rule matches them too, so that no spelling gets round it."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from ...providers.apis import find_endpoint
from ...providers.apis.base import Endpoint, ModelEndpoint, PathParts
from ..config.patterns import PLACEHOLDER, is_regex
from ..incoming import Incoming, normalised

_MAX_OCCURRENCES = 16
_ANYTHING = "zq9"  # stands for a placeholder while a rule's path is looked up


class NamedEndpoint(NamedTuple):
    """The endpoint that a rule's path is one of the paths of."""

    endpoint: Endpoint
    path: str  # with its placeholders filled
    parts: PathParts

    def path_for(self, parts: PathParts) -> str | None:
        """The rule's spelling of a request with these parts, if it has one."""
        path = self.path
        for own, asked in zip(self.parts[:2], parts[:2], strict=True):
            if own and asked and _ANYTHING in own:
                path = path.replace(own, asked, 1)
            elif own and own != asked:
                return None
        return path if bool(self.parts.rest) == bool(parts.rest) else None


def endpoints_named_by(template: str | None) -> list[NamedEndpoint]:
    if template is None or is_regex(template):
        return []
    path = PLACEHOLDER.sub(_ANYTHING, template)
    named: list[NamedEndpoint] = []
    for headers in ({}, {"anthropic-version": ""}):  # two APIs have /v1/models
        _, endpoint, parts = find_endpoint(path, headers, direct=True)
        if endpoint:
            named.append(NamedEndpoint(endpoint, path, parts))
    return named


def other_spellings(incoming: Incoming, named: list[NamedEndpoint], ignores_case: bool) -> Iterator[str]:
    path = normalised(incoming.path)
    yield path
    if ignores_case:
        yield path.lower()
    if incoming.is_moved:  # it is another host's now, and its path means what that host makes of it
        return
    _, endpoint, parts = find_endpoint(path, incoming.headers, incoming.direct)
    if endpoint is None:
        return
    if parts.model and isinstance(endpoint, ModelEndpoint):
        parts = parts._replace(model=quote(endpoint.model_name(parts, None), safe=":"))
    yield from endpoint.usual_paths(parts)
    for each in named:
        if each.endpoint is endpoint and (spelling := each.path_for(parts)):
            yield spelling


def with_model(incoming: Incoming, old: str, new: str) -> str | None:
    """The target of a request whose path names the model. None if it spells that name in an unusual way."""
    path, mark, query = incoming.target.partition("?")
    for spelling in (old, quote(old, safe=""), quote(old, safe=":")):
        pieces = path.split(spelling, _MAX_OCCURRENCES)
        for at in range(1, len(pieces)):
            changed = spelling.join(pieces[:at]) + quote(new, safe="") + spelling.join(pieces[at:])
            if find_endpoint(changed, incoming.headers, direct=False).path.model == new:
                return changed + mark + query
    return None
