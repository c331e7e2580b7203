"""Fits a request to a model family's quirks, for Anthropic Messages and Bedrock Converse alike."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, is_object
from ..request import Request, TextPart, Tool, ToolChoice
from .claude import CLAUDE_STATE_FORMAT
from .decoder import Decoder
from .history import History, legal, normalise
from .quirks import Quirks
from .schemas import constrainable

DEFAULT_MAX_TOKENS = 4096  # for servers whose own default is tiny, or that need a limit
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}
_LEAST_BUDGET = 1024
_ROOM_FOR_ANSWER = 8192
_ROOM_FOR_ADAPTIVE = 32000  # thinking spends the limit too, even when nobody asked for it


class FormatLimits(NamedTuple):
    """What is fixed by the format, whatever the model."""

    state_format: str  # the only provider state that it may send
    max_name_length: int  # of a tool


@dataclass(slots=True)
class FittedRequest:
    history: History = field(default_factory=History)
    max_tokens: int | None = None
    sampling: Json = field(default_factory=dict[str, Any])
    stop: list[str] = field(default_factory=list[str])
    thinking: Json | None = None
    effort: str | None = None
    schema: Json | None = None
    tools: list[Tool] = field(default_factory=list[Tool])
    tool_choice: ToolChoice | None = None
    forced_tool: str | None = None
    tool_names: dict[str, str] = field(default_factory=dict[str, str])
    answer_tool: str | None = None
    is_prefix_stable: bool = True  # the next turn's request will begin as this one does

    @property
    def on_budget(self) -> bool:
        return self.thinking is not None and self.thinking.get("type") == "enabled"


class FittedRequestDecoder(Decoder):
    """Undoes, in the reply, what fitting did to the request."""

    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted.tool_names, fitted.answer_tool)
        self.keeps_thinking = fitted.is_prefix_stable


def sampling_for(request: Request, changes: Changes, allowed: str, scale: bool) -> Json:
    given = request.take("temperature", "top_p", "top_k")
    if allowed == "none":
        changes.drop(given, "the model refuses it here")
        return {}
    if (temperature := given.get("temperature")) is not None:
        given["temperature"] = temperature / 2 if scale else min(temperature, 1)
        if given["temperature"] != temperature:
            changes.note("temperature", "halved" if scale else "lowered to 1, the provider's highest")
        if allowed == "either" and "top_p" in given:
            unneeded = "temperature" if temperature == 1 and not scale and given["top_p"] != 1 else "top_p"
            changes.drop({unneeded: given.pop(unneeded)}, "the model refuses temperature and top_p together")
    return given


def limit_for(request: Request, changes: Changes, highest: int | None) -> int | None:
    if request.max_tokens and highest and request.max_tokens > highest:
        changes.note(request.limit_field, f"lowered to {highest}, the model's highest")
        return highest
    return request.max_tokens


def _fit_thinking(fitted: FittedRequest, request: Request, quirks: Quirks, changes: Changes) -> None:
    effort = request.options.pop("reasoning_effort", None)
    highest = quirks.max_output_tokens
    if quirks.claude and is_object(request.options.get("thinking")):  # the caller speaks Claude's own form
        fitted.thinking = request.options.pop("thinking")
        changes.drop({"reasoning_effort": effort}, "the request also has `thinking`")
    elif effort == "none":
        if quirks.thinking == "adaptive" and quirks.thinking_off:
            fitted.thinking = {"type": quirks.thinking_off}
        elif quirks.thinking == "adaptive":
            changes.note("reasoning_effort", "raised to low, as the model always thinks")
            fitted.effort = "low"
    elif effort and quirks.thinking == "none":
        changes.note("reasoning_effort", "dropped: the model has no such setting")
    elif effort and quirks.thinking == "adaptive":
        fitted.thinking = {"type": "adaptive", "display": "summarized"}
        weaker = [name for name in quirks.efforts if _BUDGETS.get(name, 0) <= _BUDGETS[effort]]
        fitted.effort = weaker[-1] if weaker else next(iter(quirks.efforts), None)
        if fitted.effort != effort:
            changes.note("reasoning_effort", f"sent as {fitted.effort}, the nearest that the model has")
    elif effort:
        limit = fitted.max_tokens or min(_BUDGETS[effort] + _ROOM_FOR_ANSWER, highest or 2**31)
        budget = _BUDGETS[effort] if _BUDGETS[effort] < limit else max(limit * 3 // 4, _LEAST_BUDGET)
        if fitted.tool_choice == "required":
            changes.note("reasoning_effort", "dropped: the model cannot think before a forced call")
        elif budget >= limit:
            changes.note("reasoning_effort", f"dropped: thinking needs a token limit above {_LEAST_BUDGET}")
        else:
            fitted.thinking = {"type": "enabled", "budget_tokens": budget}
            if budget < _BUDGETS[effort]:
                changes.note("reasoning_effort", f"its budget was lowered to {budget}, to fit the token limit")
    if fitted.max_tokens is None and quirks.claude:
        budget = (fitted.thinking or {}).get("budget_tokens")
        room = _ROOM_FOR_ADAPTIVE if quirks.thinking == "adaptive" else _ROOM_FOR_ANSWER
        fitted.max_tokens = min(room + (budget if isinstance(budget, int) else 0), highest or 2**31)


def _enforceable(schema: Json, quirks: Quirks, changes: Changes, name: str) -> Json | None:
    fitted, loosened = constrainable(schema) if quirks.structured_output else (None, set[str]())
    if fitted is not None and loosened:
        changes.note(name, f"the provider does not enforce {', '.join(sorted(loosened))} as given")
    return fitted


def _fit_tool(tool: Tool, quirks: Quirks, changes: Changes, longest_name: int) -> Tool:
    schema = tool.parameters if tool.parameters.get("type") == "object" else tool.parameters | {"type": "object"}
    if tool.parameters.get("type", "object") != "object":
        changes.note("tools", "made the type of a tool's parameters an object")
    closed = schema if schema.get("properties") else {"additionalProperties": False} | schema
    enforced = _enforceable(closed, quirks, changes, "tools") if tool.strict else None
    if tool.strict and enforced is None:
        changes.note("tools", "dropped strict, which the model cannot enforce here")
    return replace(tool, name=legal(tool.name, longest_name), parameters=enforced or schema, strict=bool(enforced))


def _fit_format(fitted: FittedRequest, request: Request, quirks: Quirks, changes: Changes) -> str | None:
    """Returns the instruction to give where nothing can enforce the format."""
    if (wanted := request.json_format) is None:
        return None
    if wanted.schema:
        fitted.schema = _enforceable(wanted.schema, quirks, changes, "response_format")
        if fitted.schema is not None:
            return None
        if quirks.forced_tools and not fitted.tools and not fitted.thinking and wanted.schema.get("type") == "object":
            changes.note("response_format", "asked for through a forced tool, but not enforced")
            fitted.answer_tool = fitted.forced_tool = legal(wanted.name, 64)
            fitted.tools = [Tool(fitted.answer_tool, "Gives the answer.", wanted.schema)]
            fitted.tool_choice = "required"
            return None
    changes.note("response_format", "asked for in the system prompt, but not enforced")
    return wanted.instruction()


def fit_request(request: Request, quirks: Quirks, limits: FormatLimits, changes: Changes, scale: bool) -> FittedRequest:
    longest_name = limits.max_name_length
    if request.continues and not quirks.prefill:
        raise bad_request("model", "the model cannot continue an answer, which this route's prefill needs.")
    fitted = FittedRequest(
        max_tokens=limit_for(request, changes, quirks.max_output_tokens), tool_choice=request.tool_choice
    )
    fitted.tools = [_fit_tool(tool, quirks, changes, longest_name) for tool in request.tools]
    fitted.tool_names = {sent.name: given.name for sent, given in zip(fitted.tools, request.tools, strict=True)}
    fitted.forced_tool = request.forced_tool and legal(request.forced_tool, longest_name)
    _fit_thinking(fitted, request, quirks, changes)
    instruction = _fit_format(fitted, request, quirks, changes)
    fitted.sampling = sampling_for(request, changes, "none" if fitted.on_budget else quirks.sampling, scale)
    if quirks.stop_sequences:
        fitted.stop = [stop for stop in request.stop if not stop.isspace()]  # the proxy applies the rest

    if quirks.prefill and (fitted.on_budget or fitted.schema or fitted.tool_choice == "required"):
        quirks = quirks.model_copy(update={"prefill": False})
    state_formats = (limits.state_format, CLAUDE_STATE_FORMAT) if quirks.claude else (limits.state_format,)
    history = fitted.history = normalise(
        request.messages, quirks, changes, bool(request.tools), longest_name, state_formats
    )
    if instruction:
        (history.system if quirks.system else history.turns[0].blocks).append(TextPart(instruction))
    if fitted.tool_choice == "required" and (fitted.on_budget or not quirks.forced_tools):
        changes.note("tool_choice", "asked for in the prompt, as the model refuses a forced call")
        wish = TextPart(
            f"Reply by calling the tool {fitted.forced_tool}." if fitted.forced_tool else "Reply with a tool call."
        )
        (history.system if quirks.results_alone else history.turns[-1].blocks).append(wish)
        fitted.tool_choice = "auto"
        fitted.forced_tool = None
        fitted.is_prefix_stable = False
    return fitted
