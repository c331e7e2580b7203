"""Gemini 2.5 takes a budget for its thinking, and later models a level."""

from ...core.jsonio import Json
from ...quirks.model import Quirks

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24576}  # every Gemini 2.5 takes these
_EFFORTS_FROM = ((16384, "high"), (4096, "medium"), (1, "low"), (0, "none"))


def effort_of_budget(budget: int) -> str | None:
    """None for -1, which leaves it to the model."""
    return next((effort for least, effort in _EFFORTS_FROM if budget >= least), None)


def effort_fields(effort: str, quirks: Quirks) -> Json:
    """For `thinkingConfig`."""
    if quirks.thinking == "budget" or effort == "none":
        return {"thinkingBudget": _BUDGETS.get(effort, _BUDGETS["high"])}
    return {"thinkingLevel": effort.upper()}
