"""Turns the body of a request into the request model."""

from typing import Literal, NamedTuple

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import JsonFormat, Request, text_message
from ..fields import Body, Count, Effort, Items, Schema, Shape, base_request, stop_list, validate
from .parse_items import Conversation
from .parse_tools import ToolName, Toolset
from .references import input_items, unknown_response
from .shapes import Path, read

_LOGPROBS = "message.output_text.logprobs"
_ALWAYS_INCLUDED = "reasoning.encrypted_content"
_SETTING_ITEMS = ("additional_tools", "tool_search_output", "configuration_update")  # they change tools or settings
_NEEDS_RESPONSES = "it needs a provider that speaks Responses"


class _Format(Schema):
    type: Literal["text", "json_object", "json_schema"]


class _Text(Shape):
    format: Json | None = None
    verbosity: str | None = None


class _Reasoning(Shape):
    effort: Effort | None = None
    summary: str | None = None
    context: str | None = None
    mode: str | None = None


class _Settings(Shape):
    """What the body sets, and a configuration_update may change."""

    reasoning: Json | None = None
    text: Json | None = None


class _ConfigurationUpdate(_Settings):
    tools: Json | None = None


class _ToolsItem(Shape):
    tools: Items[Json]


class _Responses(Body, _Settings):
    input: str | Items[Json] = ""
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Items[Json] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    previous_response_id: str | None = None
    store: bool = True
    metadata: Json | None = None
    client_metadata: object = None
    include: Items[str] | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    background: bool = False
    stop: str | Items[str] | None = None  # not OpenAI's, but a route's defaults may bring it


_CONSUMED = frozenset(_Responses.model_fields) - set(Body.model_fields)


class ParsedRequest(NamedTuple):
    request: Request
    items: list[Json]  # the whole conversation
    tool_names: dict[str, ToolName]  # by the name that the model sees
    stores: bool  # the caller wants the response kept
    asks_for_compaction: bool  # the input ends with a compaction_trigger


def _apply_reasoning(request: Request, fields: Json, path: Path, changes: Changes) -> None:
    reasoning = read(_Reasoning, fields, path, changes)
    if reasoning.effort:
        request.options["reasoning_effort"] = reasoning.effort
    if reasoning.summary not in (None, "auto"):
        changes.note("reasoning.summary", "taken as auto: the reasoning comes as the provider gives it")
    if reasoning.context not in (None, "auto", "all_turns"):
        changes.omit("reasoning.context", "dropped: the provider decides which earlier reasoning it reads")
    if reasoning.mode not in (None, "standard"):
        changes.omit("reasoning.mode", f"dropped: {_NEEDS_RESPONSES}")


def _apply_text(request: Request, fields: Json, path: Path, changes: Changes) -> None:
    text = read(_Text, fields, path, changes)
    if text.verbosity:
        request.options["verbosity"] = text.verbosity
    if text.format is None:
        return
    wanted = read(_Format, text.format, (*path, "format"), changes)
    if wanted.type == "json_schema":
        request.json_format = wanted.json_format()
    else:
        request.json_format = JsonFormat() if wanted.type == "json_object" else None


def _apply_settings(request: Request, settings: _Settings, path: Path, changes: Changes) -> None:
    if settings.reasoning:
        _apply_reasoning(request, settings.reasoning, (*path, "reasoning"), changes)
    if settings.text:
        _apply_text(request, settings.text, (*path, "text"), changes)


def _apply_setting_item(request: Request, tools: Toolset, item: Json, path: Path, changes: Changes) -> None:
    if item["type"] == "configuration_update":
        update = read(_ConfigurationUpdate, item, path, changes)
        _apply_settings(request, update, path, changes)
        if update.tools:
            tools.update(update.tools, (*path, "tools"))
    else:
        tools.declare(validate(_ToolsItem, item, *path).tools, (*path, "tools"), loads=True)


def _drop_unsupported(request: Request, parsed: _Responses, changes: Changes) -> None:
    unsupported = request.take("max_tool_calls", "context_management")
    if parsed.truncation == "auto":
        unsupported["truncation"] = "auto"
    included = [name for name in parsed.include or () if name not in (_ALWAYS_INCLUDED, _LOGPROBS)]
    if included:
        unsupported["include"] = included
    changes.drop(unsupported, _NEEDS_RESPONSES)


def parse_request(body: Json, history: list[Json] | None, changes: Changes) -> ParsedRequest:
    """`history` is the whole conversation, if part of it came from the store."""
    parsed = validate(_Responses, without_none(body))
    if parsed.previous_response_id and history is None:
        raise unknown_response(parsed.previous_response_id, "previous_response_id")
    for name in ("background", "conversation", "prompt"):
        if body.get(name):
            raise bad_request(name, "needs a provider that speaks Responses.")
    request = base_request(body, parsed, _CONSUMED)
    request.max_tokens = parsed.max_output_tokens
    request.limit_field = "max_output_tokens"
    request.parallel_calls = parsed.parallel_tool_calls
    request.stop = stop_list(parsed.stop)
    if parsed.top_logprobs or _LOGPROBS in (parsed.include or ()):
        request.options["logprobs"] = True
    _apply_settings(request, parsed, (), changes)
    _drop_unsupported(request, parsed, changes)

    own_items = input_items(body)
    items = own_items if history is None else history
    first_index = len(own_items) - len(items)
    tools = Toolset(changes)
    tools.declare(parsed.tools or [], ("tools",))
    for index, item in enumerate(items, first_index):
        kind = item.get("type")
        if kind in _SETTING_ITEMS:
            _apply_setting_item(request, tools, item, ("input", index), changes)
        elif kind == "compaction_trigger" and index != len(own_items) - 1:
            changes.omit("input.compaction_trigger", "left out: it counts only as the last item")
    tool_names = tools.offer(request, parsed.tool_choice)

    conversation = Conversation(tools, changes)
    for index, item in enumerate(items, first_index):
        conversation.add(item, index)
    if parsed.instructions:
        request.messages.append(text_message("system", parsed.instructions))
    request.messages += conversation.messages
    if not request.messages:
        raise bad_request("input", "is required.")
    asks_for_compaction = bool(own_items) and own_items[-1].get("type") == "compaction_trigger"
    return ParsedRequest(request, items, tool_names, parsed.store, asks_for_compaction)
