"""Turns a caller's reasoning effort into the thinking that a model has."""

from dataclasses import dataclass

from ..core.changes import Changes
from ..core.jsonio import Json, is_object, without_none
from ..core.request import Request
from ..quirks.model import Quirks

# Claude's default limit, on top of any budget for thinking. Bedrock holds the whole limit against the account's quota
# while a call runs, so it is no higher than agents need.
ROOM_FOR_ANSWER = 32_000

_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}
EFFORTS = tuple(_BUDGETS)  # from the lowest
_MIN_BUDGET = 1024
_FIELD = "reasoning_effort"


@dataclass(slots=True)
class Reasoning:
    thinking: Json | None = None  # Claude's field
    effort: str | None = None

    @property
    def has_budget(self) -> bool:
        return self.thinking is not None and self.thinking.get("type") == "enabled"

    @property
    def is_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.get("type") in ("enabled", "adaptive")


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


def _on_budget(wanted: int, request: Request, limit: int | None, quirks: Quirks, changes: Changes) -> Reasoning:
    limit = limit or default_limit(wanted, quirks)
    budget = wanted if wanted < limit else limit * 3 // 4
    budget = max(budget, _MIN_BUDGET)
    if request.tool_choice == "required":
        changes.note(_FIELD, "dropped: the model cannot think before a forced call")
        return Reasoning()
    if budget >= limit:
        changes.note(_FIELD, f"dropped: thinking needs a token limit above {_MIN_BUDGET}")
        return Reasoning()
    if budget < wanted:
        changes.note(_FIELD, f"its budget was lowered to {budget}, to fit the token limit")
    display = (request.claude_thinking or {}).get("display")
    return Reasoning(without_none({"type": "enabled", "budget_tokens": budget, "display": display}))


def _turned_off(quirks: Quirks, changes: Changes) -> Reasoning:
    if quirks.thinking == "adaptive" and quirks.thinking_off:
        return Reasoning({"type": quirks.thinking_off})
    if quirks.thinking == "adaptive":
        changes.note(_FIELD, "raised to low, as the model always thinks")
        return Reasoning(effort="low")
    if "none" in quirks.efforts:
        return Reasoning(effort="none")
    if quirks.thinking == "reasoning_effort":
        changes.inform(_FIELD, "dropped: the model has no level for none")
    return Reasoning()


def fit_reasoning(request: Request, limit: int | None, quirks: Quirks, changes: Changes) -> Reasoning:
    """`limit` is the caller's token limit, as it will be sent."""
    effort = request.options.pop(_FIELD, None)
    if quirks.claude and is_object(request.options.get("thinking")):  # a chat caller who knows that this is Claude
        changes.drop({_FIELD: effort}, "the request also has `thinking`")
        return Reasoning(request.options.pop("thinking"))

    given = (request.claude_thinking if quirks.claude else None) or {}
    if given.get("type") == "adaptive" and quirks.thinking == "adaptive":
        return Reasoning(given, effort and nearest_effort(effort, quirks, changes))
    if given.get("type") == "adaptive" and quirks.thinking == "budget":
        effort = effort or "medium"
    if not effort:
        return Reasoning()
    if effort == "none":
        return _turned_off(quirks, changes)
    if quirks.thinking == "none":
        changes.note(_FIELD, "dropped: the model has no such setting")
        return Reasoning()
    budget = given.get("budget_tokens")
    if type(budget) is int and (quirks.thinking == "budget" or quirks.takes_budget):
        return _on_budget(budget, request, limit, quirks, changes)
    if quirks.thinking == "budget":
        return _on_budget(_BUDGETS[effort], request, limit, quirks, changes)
    if quirks.thinking != "adaptive":
        return Reasoning(effort=nearest_effort(effort, quirks, changes))
    if budget is not None:
        changes.inform(_FIELD, "its budget was sent as an effort, since the model's thinking is adaptive")
    return Reasoning({"type": "adaptive", "display": "summarized"}, nearest_effort(effort, quirks, changes))
