"""/v1/chat/completions."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, is_object, without_none
from ...core.request import JsonFormat, Tool
from ...core.steps import Steps
from ...core.store import CallerStore
from ...quirks.model import Quirks
from ..base import Asked, GenerationEndpoint, Translation
from ..custom_tools import CustomTool
from ..fields import (
    Body,
    Count,
    Effort,
    Function,
    Items,
    Schema,
    Shape,
    base_request,
    choose_tools,
    report_unread,
    stop_list,
    validate,
)
from ..passage import Passage
from .choices import one_request_per_choice
from .parse import parse_messages
from .passthrough import has_files_or_sounds, is_prompt_list, native_body
from .thinking import with_stored_thinking
from .watch import ChoicesWatcher, PerChoiceWatcher
from .write import ChatWriter


class _Tool(Shape):
    type: Literal["function", "custom"] = "function"
    function: Function | None = None
    custom: CustomTool | None = None
    cache_control: Json | None = None


class _Format(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class _Chat(Body):
    messages: Annotated[list[Any], Field(min_length=1)]  # `parse_messages` checks each
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | Items[str] | None = None
    tools: Items[_Tool] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    functions: Items[Function] | None = None
    function_call: str | Json | None = None
    response_format: _Format | None = None
    reasoning_effort: Effort | None = None
    modalities: Items[Literal["text"]] | None = None


_CONSUMED = frozenset(_Chat.model_fields) - set(Body.model_fields) - {"reasoning_effort"}
_TOOL_KEYS = frozenset(_Tool.model_fields)
_FUNCTION_KEYS = frozenset(Function.model_fields)


def _tool(given: _Tool, fields: Json, index: int, changes: Changes) -> Tool:
    report_unread(fields, _TOOL_KEYS, "tools", changes)
    if given.type == "function" and given.function:
        report_unread(fields["function"], _FUNCTION_KEYS, "tools", changes)
        return given.function.tool(given.cache_control)
    if given.type == "custom" and given.custom:
        return given.custom.tool(changes, given.cache_control)
    raise bad_request(f"tools[{index}].{given.type}", "is required.")


def _tools(chat: _Chat, body: Json, changes: Changes) -> list[Tool]:
    tools = [_tool(given, body["tools"][index], index, changes) for index, given in enumerate(chat.tools or ())]
    for index, function in enumerate(chat.functions or ()):
        report_unread(body["functions"][index], _FUNCTION_KEYS, "functions", changes)
        tools.append(function.tool())
    return tools


def _json_format(given: _Format | None) -> JsonFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return JsonFormat()
    if given.json_schema is None:
        raise bad_request("response_format.json_schema", "is required with this type.")
    return given.json_schema.json_format()


class ChoicesEndpoint(GenerationEndpoint):
    """Chat, or text completions."""

    passthrough_quirks = frozenset(Quirks.model_fields) - {
        *("rename_properties", "media_in_results", "files_beside_results", "caching", "json_beside_tools"),
        "strict_needs_required",
    }

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        if quirks.media_form in ("mistral", "images") and has_files_or_sounds(body):
            return False
        if "web_search_options" in body and "web_search_options" in quirks.drop_fields:  # a guess is no search
            return False
        wants_several = body.get("n") not in (None, 1) or is_prompt_list(body.get("prompt"))
        return (quirks.stop_sequences or not body.get("stop")) and (quirks.several_choices or not wants_several)

    def with_stored_state(self, body: Json, history: list[Json] | None, passage: Passage) -> Steps[Json]:
        return with_stored_thinking(body, passage)

    def watcher(self, asked: Asked, passage: Passage) -> ChoicesWatcher:
        return (PerChoiceWatcher if passage.native.usage_per_choice else ChoicesWatcher)(asked, passage)


class ChatCompletions(ChoicesEndpoint):
    name = "chat/completions"

    def recognises(self, body: Json) -> bool:
        return "messages" in body

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        body = asked.body
        chat = validate(_Chat, without_none(body))
        request = base_request(body, chat, _CONSUMED, takes_n=True)
        for name in ("audio", "web_search_options"):
            if name in request.options:
                raise bad_request(name, "only OpenAI's own models can do this.")
        request.messages = parse_messages(chat.messages, changes)
        request.stop = stop_list(chat.stop)
        request.json_format = _json_format(chat.response_format)

        request.max_tokens = chat.max_completion_tokens or chat.max_tokens
        request.limit_field = "max_completion_tokens" if chat.max_completion_tokens else "max_tokens"
        if chat.max_tokens not in (None, request.max_tokens):
            changes.lose("max_tokens", "dropped in favour of max_completion_tokens")

        request.tools = _tools(chat, body, changes)
        request.answers_in_functions = bool(chat.functions) and not chat.tools
        request.parallel_calls = chat.parallel_tool_calls and not request.answers_in_functions
        if chat.tool_choice is None:
            choose_tools(request, chat.function_call, "function_call")
        else:
            choose_tools(request, chat.tool_choice)

        custom_tools = {tool.custom.name for tool in chat.tools or () if tool.type == "custom" and tool.custom}
        writer = ChatWriter(asked, chat.n, request.answers_in_functions, custom_tools)
        first, *others = one_request_per_choice([request], chat.n)
        return Translation(first, writer, others)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        messages = body.get("messages")
        if messages is None:
            raise bad_request("messages", "is required.")
        if not (is_list(messages) and all(map(is_object, messages))):
            raise bad_request("messages", "should be a list of objects.")
        if passage.context:
            body = body | {"messages": [{"role": "system", "content": passage.context}, *messages]}
        return native_body(body, passage)
