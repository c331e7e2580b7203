"""Turns a caller's reasoning effort into the thinking that a model has."""

from typing import NamedTuple

from ..core.changes import Changes
from ..core.jsonio import Json, is_object, without_none
from ..core.request import Request
from ..quirks.model import EFFORTS, Quirks
from .options import SAMPLING_FIELDS

# Claude's default limit, on top of any budget for thinking. Bedrock holds the whole limit against the account's quota
# while a call runs, so it is no higher than agents need.
ROOM_FOR_ANSWER = 32_000

_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}
_MIN_BUDGET = 1024
_FIELD = "reasoning_effort"


class _Setting(NamedTuple):
    thinking: Json | None = None  # Claude's field
    effort: str | None = None


def nearest_effort(effort: str, quirks: Quirks, changes: Changes) -> str | None:
    """The highest level that is not above the caller's, or else the lowest. Thinking is never turned off by that."""
    if effort in quirks.efforts:
        return effort
    levels = [level for level in quirks.efforts if level != "none"]
    lower = [level for level in levels if _BUDGETS.get(level, 0) <= _BUDGETS.get(effort, 0)]
    nearest = lower[-1] if lower else next(iter(levels), None)
    changes.note(_FIELD, f"sent as {nearest}, the nearest that the model has")
    return nearest


def default_limit(budget: int, quirks: Quirks) -> int:
    limit = ROOM_FOR_ANSWER + budget
    return min(limit, quirks.max_output_tokens or limit)


def _on_budget(wanted: int, request: Request, limit: int | None, quirks: Quirks, changes: Changes) -> _Setting:
    limit = limit or default_limit(wanted, quirks)
    budget = wanted if wanted < limit else limit * 3 // 4
    budget = max(budget, _MIN_BUDGET)
    if request.tool_choice == "required":
        changes.lose(_FIELD, "dropped: the model cannot think before a forced call")
        return _Setting()
    if budget >= limit:
        changes.lose(_FIELD, f"dropped: thinking needs a token limit above {_MIN_BUDGET}")
        return _Setting()
    if budget < wanted:
        changes.note(_FIELD, f"its budget was lowered to {budget}, to fit the token limit")
    display = (request.claude_thinking or {}).get("display")
    return _Setting(without_none({"type": "enabled", "budget_tokens": budget, "display": display}))


def _turned_off(quirks: Quirks, changes: Changes) -> _Setting:
    if quirks.thinking == "adaptive" and quirks.thinking_off:
        return _Setting({"type": quirks.thinking_off})
    if quirks.thinking == "adaptive":
        changes.note(_FIELD, "raised to low, as the model always thinks")
        return _Setting(effort="low")
    if "none" in quirks.efforts:
        return _Setting(effort="none")
    if quirks.thinking == "reasoning_effort":
        changes.omit(_FIELD, "dropped: the model has no level for none")
    return _Setting()


def _as_claudes(request: Request, limit: int | None, quirks: Quirks, changes: Changes) -> _Setting:
    effort = request.options.pop(_FIELD, None)
    if quirks.claude and is_object(request.options.get("thinking")):  # a chat caller who knows that this is Claude
        changes.drop({_FIELD: effort}, "the request also has `thinking`")
        return _Setting(request.options.pop("thinking"))

    given = (request.claude_thinking if quirks.claude else None) or {}
    if given.get("type") == "adaptive" and quirks.thinking == "adaptive":
        return _Setting(given, effort and nearest_effort(effort, quirks, changes))
    if given.get("type") == "adaptive" and quirks.thinking == "budget":
        effort = effort or "medium"
    if not effort:
        return _Setting()
    if effort == "none":
        return _turned_off(quirks, changes)
    if quirks.thinking == "none":
        changes.lose(_FIELD, "dropped: the model has no such setting")
        return _Setting()
    budget = given.get("budget_tokens")
    if type(budget) is int and (quirks.thinking == "budget" or quirks.takes_budget):
        return _on_budget(budget, request, limit, quirks, changes)
    if quirks.thinking == "budget":
        return _on_budget(_BUDGETS[effort], request, limit, quirks, changes)
    if quirks.thinking != "adaptive":
        return _Setting(effort=nearest_effort(effort, quirks, changes))
    if budget is not None:
        changes.inform(_FIELD, "its budget was sent as an effort, since the model's thinking is adaptive")
    return _Setting({"type": "adaptive", "display": "summarized"}, nearest_effort(effort, quirks, changes))


def fit_claudes_reasoning(request: Request, quirks: Quirks, changes: Changes) -> None:
    """Leaves in `claude_thinking` and in the effort what is to be sent. The token limit is fitted already."""
    request.claude_thinking, effort = _as_claudes(request, request.max_tokens, quirks, changes)
    if effort:
        request.options[_FIELD] = effort
    if quirks.thinking == "reasoningConfig" and effort == "high":
        _fit_novas_high_effort(request, changes)
    if request.max_tokens is None and quirks.claude:
        budget = (request.claude_thinking or {}).get("budget_tokens")
        request.max_tokens = default_limit(budget if isinstance(budget, int) else 0, quirks)


def _fit_novas_high_effort(request: Request, changes: Changes) -> None:
    """At its high effort, Nova 2 refuses a token limit and sampling (inspect_ai#3767, bifrost#1116)."""
    if request.max_tokens:
        changes.note(_FIELD, "sent as medium, as the model takes no token limit with high")
        request.options[_FIELD] = "medium"
    else:
        changes.drop(request.take(*SAMPLING_FIELDS), "the model refuses it at high effort")


def fit_effort(fields: Json, quirks: Quirks, changes: Changes) -> None:
    """For a model that takes its effort as a word. `fields` is changed."""
    effort = fields.get(_FIELD)
    if not isinstance(effort, str):
        return
    if quirks.thinking == "none":
        del fields[_FIELD]
        if effort != "none":
            changes.lose(_FIELD, "dropped: the model has no such setting")
    elif quirks.efforts and effort in EFFORTS and not (effort == "none" and quirks.thinking_off):
        fields[_FIELD] = nearest_effort(effort, quirks, changes)
