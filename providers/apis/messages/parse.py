"""Reads a request to /v1/messages into the request model."""

import hashlib
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field

from ...core.changes import Changes
from ...core.errors import ApiError, bad_request
from ...core.jsonio import Json, is_list, is_object, without_none
from ...core.request import JsonFormat, Message, Part, Request, TextPart
from ..fields import Count, Effort, Integer, Items, Number, Shape, stop_list, validate
from .parse_blocks import content_parts, read_shape
from .parse_history import HistoryReader
from .parse_tools import Toolbox, ToolChoice
from .vertex import BODY_FIELDS
from .write import ReplyOptions

PROVIDER_OPTIONS = "provider_options"  # holds fields that Anthropic's API lacks, such as a route's `seed`
ATTRIBUTION_START = "x-anthropic-billing-header:"  # of Claude Code's first system block

_MAX_USER_LENGTH = 64  # OpenAI's limit
_SAME_AS_IN_CHAT = ("temperature", "top_p", "top_k", "cache_control", "max_prompt_tokens")
# Without these the request would mean something else, so they cannot be dropped.
_NEED_ANTHROPIC = ("mcp_servers", "compaction", "container")
_BOOKKEEPING = ("model", "diagnostics", "betas", *BODY_FIELDS)
_DEFAULTS = {"speed": "standard", "service_tier": "auto", "mcp_servers": list[Any]()}
# The rest of the proxy reports changes under the names of Chat Completions.
_OWN_NAMES = {
    "parallel_tool_calls": "tool_choice",
    "reasoning_content": "thinking",
    "response_format": "output_config",
    "stop": "stop_sequences",
}
_EFFORT_BY_BUDGET: tuple[tuple[int, Effort], ...] = ((16384, "high"), (4096, "medium"), (0, "low"))


class _Thinking(Shape):
    model_config = ConfigDict(extra="allow")  # Claude gets the other fields too

    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Count | None = None


class _Format(Shape):
    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")


class _OutputConfig(Shape):
    model_config = ConfigDict(extra="allow")

    effort: Effort | None = None
    format: _Format | None = None


class _Metadata(Shape):
    user_id: str | None = None


class _ProviderOptions(Shape):
    reasoning_effort: Effort | None = None
    parallel_tool_calls: bool = True


class _Body(Shape):
    messages: Annotated[list[Any], Field(min_length=1)]  # `HistoryReader` checks each
    max_tokens: Count | None = None
    system: str | list[Any] | None = None
    stream: bool = False
    stop_sequences: str | Items[str] | None = None
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    top_k: Annotated[Integer, Field(ge=-1, lt=2**31)] | None = None
    tools: list[Any] = Field(default_factory=list[Any])
    tool_choice: ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: Json = Field(default_factory=dict[str, Any])
    output_format: _Format | None = None  # the earlier name of output_config.format
    metadata: _Metadata | None = None
    cache_control: Json | None = None
    max_prompt_tokens: Count | None = None
    provider_options: Json = Field(default_factory=dict[str, Any])


class ParsedMessages(NamedTuple):
    request: Request
    reply_options: ReplyOptions


def _keeps_all_context(management: Any) -> bool:
    edits = management.get("edits") if is_object(management) else None
    return is_list(edits) and all(is_object(edit) and edit.get("keep") == "all" for edit in edits)


def _drop_other_fields(fields: Json, changes: Changes) -> None:
    """Most belong to one of Anthropic's betas, and another provider would refuse them."""
    for name, value in fields.items():
        if name in _Body.model_fields or name in _BOOKKEEPING or value == _DEFAULTS.get(name):
            continue
        if name == "thread" and is_object(value) and value.get("type") == "continue":
            # On this code, the tool runner of Anthropic's SDKs sends the whole conversation instead.
            message = "thread: only Anthropic's own API keeps threads; send the whole conversation."
            raise ApiError(400, message, param=name, code="thread_unsupported_request")
        if name in _NEED_ANTHROPIC:
            raise bad_request(name, "only Anthropic's own API can do this, and this route translates.")
        if not (name == "context_management" and _keeps_all_context(value)):
            changes.lose(name, "dropped: the provider has no such setting")


def _effort_of_thinking(thinking: _Thinking | None) -> Effort | None:
    if thinking is None or thinking.type == "adaptive":
        return None
    if thinking.type != "enabled":
        return "none"
    budget = thinking.budget_tokens
    if budget is None:
        raise bad_request("thinking.budget_tokens", "is required with this type.")
    return next(effort for least, effort in _EFFORT_BY_BUDGET if budget >= least)


def _set_thinking(request: Request, thinking: _Thinking | None, effort: Effort | None, changes: Changes) -> None:
    """`effort` is the caller's. The request's options may already have the route's, which counts if it has none."""
    implied = _effort_of_thinking(thinking)
    if implied == "none":
        if effort:
            changes.omit("output_config", "dropped the effort, as thinking is off")
        effort = None
    elif effort is None and "reasoning_effort" in request.options:
        return
    if effort or implied:
        request.options["reasoning_effort"] = effort or implied
    changes.callers_names["reasoning_effort"] = "output_config" if effort else "thinking"
    if thinking:
        request.claude_thinking = thinking.model_dump(exclude_none=True)


def _take_attribution(system: list[Part]) -> str | None:
    """It is no part of the prompt. It changes with every call, and so would defeat another provider's cache."""
    first = system[0] if system else None
    if type(first) is not TextPart or not first.text.startswith(ATTRIBUTION_START) or "\n" in first.text.strip():
        return None
    del system[0]
    return first.text


def _is_prefill(last: Message) -> bool:
    return last.role == "assistant" and not last.calls and bool(last.text.strip())


def _user(user_id: str) -> str:
    return user_id if len(user_id) <= _MAX_USER_LENGTH else hashlib.sha256(user_id.encode()).hexdigest()


def _reply_options(request: Request, thinking: _Thinking | None, call_ids: set[str]) -> ReplyOptions:
    is_disabled = thinking is not None and thinking.type == "disabled"
    asks_for_thinking = thinking is not None and not is_disabled
    return ReplyOptions(
        earlier_call_ids=frozenset(call_ids),
        shows_thinking=not is_disabled,
        takes_empty_thinking=asks_for_thinking or bool(request.tools),
    )


def parse_messages(body: Json, changes: Changes) -> ParsedMessages:
    fields = without_none(body)
    parsed = validate(_Body, fields)
    _drop_other_fields(fields, changes)
    output = read_shape(_OutputConfig, parsed.output_config, ("output_config",), changes)
    options = without_none(parsed.provider_options)
    known_options = validate(_ProviderOptions, options, PROVIDER_OPTIONS)

    toolbox = Toolbox(parsed.tools, changes)
    history = HistoryReader(toolbox, changes)
    history.read_all(parsed.messages)
    messages = history.messages
    if not messages:
        raise bad_request("messages", "no message has any content.")
    system = content_parts(parsed.system, ("system",), changes) if parsed.system else []
    attribution = _take_attribution(system)
    if system:
        messages.insert(0, Message("system", [*system]))

    request = Request(
        messages=messages,
        max_tokens=parsed.max_tokens,
        stop=stop_list(parsed.stop_sequences),
        stream=parsed.stream,
        is_prefilled=_is_prefill(messages[-1]),
        claude_attribution=attribution,
        options=options | {name: getattr(parsed, name) for name in _SAME_AS_IN_CHAT if name in fields},
    )
    toolbox.offer(request, parsed.tool_choice)
    request.take("parallel_tool_calls")
    if not known_options.parallel_tool_calls:
        request.parallel_calls = False
    json_format = output.format or parsed.output_format
    if json_format:
        request.json_format = JsonFormat(json_format.definition, strict=True)
    if parsed.metadata and parsed.metadata.user_id:
        request.options["user"] = _user(parsed.metadata.user_id)
    # A route's override has removed the effort at the top, and must beat those of the messages too.
    is_overridden = output.effort is None and known_options.reasoning_effort is not None
    effort = None if is_overridden else history.effort or output.effort
    _set_thinking(request, parsed.thinking, effort, changes)
    changes.callers_names |= _OWN_NAMES
    return ParsedMessages(request, _reply_options(request, parsed.thinking, history.call_ids))
