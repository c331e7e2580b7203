"""Gemini 2.5 takes a budget for its thinking, and later models a level."""

from ...core.jsonio import Json
from ...quirks.model import Quirks

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24576}  # every Gemini 2.5 takes these


def effort_fields(effort: str, quirks: Quirks) -> Json:
    """For `thinkingConfig`."""
    if quirks.thinking == "budget" or effort == "none":
        return {"thinkingBudget": _BUDGETS.get(effort, _BUDGETS["high"])}
    return {"thinkingLevel": effort.upper()}
