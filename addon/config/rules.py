"""Rules, ready to match."""

import re
from dataclasses import dataclass

from ...providers.registry import suggestion
from ..observe.secrets import is_secret_name
from . import schema
from .document import Document
from .patterns import PLACEHOLDER, Matcher, glob, model_matcher, path_pattern


@dataclass(slots=True)
class Rule:
    number: int  # from 1
    host: Matcher | None
    path: re.Pattern[str] | None
    methods: list[str] | None
    headers: dict[str, Matcher]
    model: Matcher | None
    request: schema.RequestEdits
    response: schema.ReplyEdits

    @property
    def adds_credential(self) -> bool:
        return any(map(is_secret_name, (*self.request.set_headers, *self.request.set_query)))

    @property
    def reads_body(self) -> bool:
        return bool(self.model or self.request.set_body or self.request.remove_body)


def build_rule(given: schema.Rule, index: int, document: Document) -> Rule:
    match, request = given.match, given.request
    path = path_pattern(match.path) if match.path else None
    captured = list(path.groupindex) if path else []
    templates = {
        ("request", "path"): [request.path or ""],
        ("request", "set_query"): request.set_query.values(),
        ("request", "set_headers"): request.set_headers.values(),
        ("response", "set_headers"): given.response.set_headers.values(),
    }
    for place, texts in templates.items():
        for name, _ in PLACEHOLDER.findall(" ".join(texts)):
            if name not in captured:
                cause = f"match.path captures no {{{name}}}; {suggestion(name, captured)}"
                raise document.error(("rules", index, *place), cause)
    return Rule(
        index + 1,
        None if match.host is None else glob(match.host),
        path,
        match.method and [method.upper() for method in match.method],
        {name: glob([pattern]) for name, pattern in match.header.items()},
        model_matcher(match.model) if match.model else None,
        request,
        given.response,
    )
