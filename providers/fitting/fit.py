"""Fits a request to a model family's quirks, for Anthropic Messages and Bedrock Converse alike."""

from dataclasses import dataclass
from typing import NamedTuple

from ..apis.messages.facts import CLAUDE_STATE_FORMAT
from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.jsonio import Json
from ..core.request import Request, TextPart, Tool, ToolChoice
from ..quirks.model import Quirks
from .cache_marks import add_cache_marks
from .history import History, HistoryRules, build_history
from .names import safe_name
from .reasoning import Reasoning, default_limit, fit_reasoning
from .tools import ToolFitter

DEFAULT_MAX_TOKENS = 4096  # for servers whose own default is tiny, or that need a limit
SAMPLING_FIELDS = ("temperature", "top_p", "top_k")


class Fitting(NamedTuple):
    """What a request is fitted to, and where the changes are reported."""

    quirks: Quirks
    changes: Changes
    scales_temperature: bool = False
    adds_cache_marks: bool = False


class FormatLimits(NamedTuple):
    """What is fixed by the format, whatever the model."""

    state_format: str  # the tag on the provider state that it makes
    max_name_length: int  # of a tool


class _Answer(NamedTuple):
    """How the answer is held to the caller's `response_format`. At most one is set."""

    schema: Json | None = None
    tool: Tool | None = None
    instruction: str | None = None


@dataclass(slots=True, kw_only=True)
class FittedRequest:
    history: History
    max_tokens: int | None
    sampling: Json
    stop: list[str]
    reasoning: Reasoning
    schema: Json | None
    tools: list[Tool]
    tool_choice: ToolChoice | None
    forced_tool: str | None
    callers_tool_names: dict[str, str]  # by the name that is sent
    property_names: dict[str, dict[str, str]]  # by a tool's sent name: from the caller's to those sent
    answer_tool: str | None  # a call of this tool is really the answer
    asks_for_json: bool  # in words alone, so the answer may come in a code fence
    is_prefix_stable: bool  # the next turn's request will begin as this one does


def fit_sampling(given: Json, allowed: str, changes: Changes) -> Json:
    """Those of the sampling fields that the model takes. `allowed` is the quirk `sampling`."""
    if allowed == "none":
        changes.drop(given, "the model refuses it here")
        return {}
    if allowed == "either" and "temperature" in given and "top_p" in given:
        has_only_top_p = given["temperature"] == 1 and given["top_p"] != 1
        unneeded = "temperature" if has_only_top_p else "top_p"
        changes.drop({unneeded: given[unneeded]}, "the model refuses temperature and top_p together")
        return {name: value for name, value in given.items() if name != unneeded}
    return given


def take_sampling(request: Request, changes: Changes, allowed: str, scales_temperature: bool) -> Json:
    """For providers whose temperature ends at 1."""
    given = request.take(*SAMPLING_FIELDS)
    temperature = given.get("temperature")
    if temperature is not None and allowed != "none":
        given["temperature"] = temperature / 2 if scales_temperature else min(temperature, 1)
        if given["temperature"] != temperature:
            changes.note("temperature", "halved" if scales_temperature else "lowered to 1, the provider's highest")
    return fit_sampling(given, allowed, changes)


def fit_limit(limit: int | None, field: str, highest: int | None, changes: Changes) -> int | None:
    if limit and highest and limit > highest:
        changes.note(field, f"lowered to {highest}, the model's highest")
        return highest
    return limit


def forced_call_wish(tool_name: str | None, changes: Changes) -> str:
    changes.note("tool_choice", "asked for in the prompt, as the model refuses a forced call")
    return f"Reply by calling the tool {tool_name}." if tool_name else "Reply with a tool call."


def _fit_answer(request: Request, fitter: ToolFitter, may_force_tool: bool, changes: Changes) -> _Answer:
    wanted = request.json_format
    if wanted is None:
        return _Answer()
    if wanted.schema:
        schema = fitter.enforced(wanted.schema, "response_format")
        if schema is not None:
            return _Answer(schema=schema)
        if may_force_tool and wanted.schema.get("type") == "object":
            changes.note("response_format", "asked for through a forced tool, but not enforced")
            return _Answer(tool=fitter.tool(Tool(safe_name(wanted.name, 64), "Gives the answer.", wanted.schema)))
    changes.note("response_format", "asked for in the system prompt, but not enforced")
    return _Answer(instruction=wanted.instruction())


def _state_formats(limits: FormatLimits, quirks: Quirks) -> tuple[str, ...]:
    if quirks.claude:
        return (limits.state_format, CLAUDE_STATE_FORMAT)
    return (limits.state_format,)


def _add_instruction(history: History, text: str, quirks: Quirks) -> None:
    if quirks.system:
        history.system.append(TextPart(text))
    else:
        history.turns[0].blocks.append(TextPart(text))


def fit_request(request: Request, limits: FormatLimits, fitting: Fitting) -> FittedRequest:
    quirks = fitting.quirks
    changes = fitting.changes
    if request.continues and not quirks.prefill:
        raise bad_request("model", "the model cannot continue an answer, which this route's prefill needs.")
    if quirks.drop_fields:
        changes.drop(request.take(*quirks.drop_fields), "the provider refuses it")

    max_tokens = fit_limit(request.max_tokens, request.limit_field, quirks.max_output_tokens, changes)
    reasoning = fit_reasoning(request, max_tokens, quirks, changes)
    if max_tokens is None and quirks.claude:
        budget = (reasoning.thinking or {}).get("budget_tokens")
        max_tokens = default_limit(budget if isinstance(budget, int) else 0, quirks)
    allowed_sampling = "none" if reasoning.is_thinking else quirks.sampling
    sampling = take_sampling(request, changes, allowed_sampling, fitting.scales_temperature)

    fitter = ToolFitter(quirks, changes, limits.max_name_length)
    may_force_tool = quirks.forced_tools and not request.tools and not reasoning.thinking
    answer = _fit_answer(request, fitter, may_force_tool, changes)
    tools = fitter.tools(request.tools)
    tool_choice = request.tool_choice
    forced_tool = request.forced_tool and safe_name(request.forced_tool, limits.max_name_length)
    if answer.tool:
        tools = [answer.tool]
        tool_choice = "required"
        forced_tool = answer.tool.name

    rules = HistoryRules(
        has_tools=bool(request.tools),
        allows_prefill=quirks.prefill and not (reasoning.has_budget or answer.schema or tool_choice == "required"),
        max_name_length=limits.max_name_length,
        tool_names={given: sent for sent, given in fitter.callers_names.items()},
        state_formats=_state_formats(limits, quirks),
        property_names=fitter.property_names,
    )
    history = build_history(request.messages, rules, quirks, changes)
    is_prefill = history.turns[-1].role == "assistant"
    if answer.instruction:
        _add_instruction(history, answer.instruction, quirks)
    if fitting.adds_cache_marks:
        add_cache_marks(request, history, tools, quirks)
    if quirks.claude and request.claude_attribution:
        history.system.insert(0, TextPart(request.claude_attribution))

    refuses_forced_call = tool_choice == "required" and (reasoning.has_budget or not quirks.forced_tools)
    if refuses_forced_call:
        wish = forced_call_wish(forced_tool, changes)
        if quirks.results_alone:
            _add_instruction(history, wish, quirks)
        else:
            history.turns[-1].blocks.append(TextPart(wish))
        tool_choice = "auto"
        forced_tool = None

    return FittedRequest(
        history=history,
        max_tokens=max_tokens,
        sampling=sampling,
        # The proxy cuts at every stop string itself, so those that are refused are only left out.
        stop=[stop for stop in request.stop if not stop.isspace()] if quirks.stop_sequences else [],
        reasoning=reasoning,
        schema=answer.schema,
        tools=tools,
        tool_choice=tool_choice,
        forced_tool=forced_tool,
        callers_tool_names=fitter.callers_names,
        property_names=fitter.property_names,
        answer_tool=answer.tool.name if answer.tool else None,
        asks_for_json=answer.instruction is not None and not is_prefill,
        is_prefix_stable=not refuses_forced_call,
    )
