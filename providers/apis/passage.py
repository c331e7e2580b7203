"""What every API needs for a body that passes through.

Such a body is unchecked, so whatever has an unexpected shape is left for the host to refuse. It is never altered.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.changes import Changes
from ..core.errors import ApiError
from ..core.jsonio import Json, is_list, is_object
from ..core.outcome import Outcome
from ..core.request import TOKEN_LIMIT_FIELDS
from ..core.store import CallerStore, Pin
from ..core.thinking import ThinkingStore
from ..fitting.body_fields import rename_fields, without_refused_fields
from ..fitting.openai_schemas import plain_parameters
from ..fitting.options import fit_limit, fit_sampling
from ..fitting.tools import without_refused_keywords
from ..quirks.model import NO_QUIRKS, Quirks
from ..wire.json_paths import value_at

COMMON_QUIRKS = frozenset({"drop_fields", "field_values", "rename_fields", "sampling", "max_output_tokens"})


class Native(NamedTuple):
    """How a provider takes an endpoint's body as it is."""

    path: str
    quirks: Quirks
    is_guess: bool = False  # the host may turn out to lack the path
    keeps_state: bool = True  # it stores its responses, and so honours a reference to one
    is_stranger: bool = False  # nothing says what it keeps, so only a reply's own `store: true` is believed
    usage_per_choice: bool = False  # a reply with several choices has the usage of single choices, and no total
    defaults: Json = {}  # noqa: RUF012  # fields that the host needs, where the caller has set none


class Passage(NamedTuple):
    native: Native
    model: str  # as the provider knows it
    context: str | None  # the route's
    has_own_quirks: bool  # the route or a refusal has added to the table's
    changes: Changes
    store: CallerStore
    thinking: ThinkingStore
    pin: Callable[[], Pin]  # where the provider keeps what it makes
    outcome: Outcome
    drops_thinking: bool = False  # the provider has refused the earlier reasoning in this body
    reasoning_field: str | None = None  # the route's name for it, in a reply of chat


def fit_raw(body: Json, passage: Passage, fit: Callable[[Json, Quirks, Changes], Json]) -> Json:
    body = body | {"model": passage.model}
    if passage.native.quirks is NO_QUIRKS:
        return body
    try:
        return fit(body, passage.native.quirks, passage.changes)
    except ApiError as error:
        # A strict route allows no change. But a table may be stale, so it is for the host to refuse the body.
        if passage.has_own_quirks or error.code != "unsupported_parameter":
            raise
        return body


def fit_common_fields(body: Json, quirks: Quirks, changes: Changes) -> Json:
    """Returns a copy."""
    body = dict(without_refused_fields(body, quirks, changes))
    effort = body.get("reasoning_effort") or value_at(body, "reasoning", "effort")
    fit_sampling(body, quirks.sampling, effort != "none", changes)
    for name in TOKEN_LIMIT_FIELDS:
        if type(body.get(name)) is int:
            body[name] = fit_limit(body[name], name, quirks.max_output_tokens, changes)
    return rename_fields(body, quirks.rename_fields, changes)


def _fit_function(given: Json, quirks: Quirks, changes: Changes) -> Json:
    function = dict(given)
    if not quirks.strict_tools and function.pop("strict", None):
        changes.lose("tools.strict", "dropped: the model cannot enforce it here")
    if is_object(function.get("parameters")):
        function["parameters"] = without_refused_keywords(function["parameters"], quirks, changes, "tools")
        if quirks.plain_schemas:
            function["parameters"] = plain_parameters(function["parameters"], changes)
    return function


def _fit_tool(tool: Any, quirks: Quirks, changes: Changes) -> Any:
    """Chat nests a function in its tool, and Responses doesn't."""
    if is_object(value_at(tool, "function")):
        return tool | {"function": _fit_function(tool["function"], quirks, changes)}
    return _fit_function(tool, quirks, changes) if value_at(tool, "type") == "function" else tool


def fit_raw_tools(body: Json, quirks: Quirks, changes: Changes) -> None:
    if is_list(body.get("tools")) and (quirks.drop_keywords or quirks.plain_schemas or not quirks.strict_tools):
        body["tools"] = [_fit_tool(tool, quirks, changes) for tool in body["tools"]]
