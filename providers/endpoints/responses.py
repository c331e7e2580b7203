"""/v1/responses."""

from typing import Any, Literal

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, is_list, is_object, without_none
from ..request import JsonFormat, Message, Part, Request, TextPart, ToolCall, ToolResult, text_message
from ..steps import Steps
from ..store import CallerStore
from .base import GenerationEndpoint, Translation
from .fields import (
    Body,
    Cacheable,
    Count,
    Effort,
    Function,
    Schema,
    Shape,
    base_request,
    choose_tools,
    media,
    stop_list,
    validate,
    with_context,
)
from .responses_watcher import ResponsesWatcher
from .responses_writer import ResponsesWriter
from .stored import OWN_ID_PREFIX, load_response, unknown_response


class _Part(Cacheable):
    type: Literal["input_text", "output_text", "text", "refusal", "input_image", "input_file"]
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]


class _Call(Shape):
    call_id: str
    name: str
    arguments: str


class _Output(Shape):
    call_id: str
    output: str | list[_Part]


class _Format(Schema):
    type: Literal["text", "json_object", "json_schema"]


class _Text(Shape):
    format: _Format | None = None
    verbosity: str | None = None


class _Reasoning(Shape):
    effort: Effort | None = None
    summary: str | None = None


class _Responses(Body):
    input: str | list[Json] = ""
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    previous_response_id: str | None = None
    store: bool = True
    metadata: Json | None = None
    include: list[str] | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    background: bool = False
    stop: str | list[str] | None = None  # not OpenAI's, but a route's defaults may bring it


_ONLY_IN_RESPONSES = ("truncation", "include", "max_tool_calls", "context_management")
_CONSUMED = frozenset(_Responses.model_fields) - set(Body.model_fields)


def input_items(body: Json) -> list[Any]:
    given = body.get("input")
    return given if is_list(given) else [{"role": "user", "content": given}] if given else []


def _parts(content: str | list[_Part], param: str) -> list[Part]:
    if isinstance(content, str):
        return [TextPart(content)]
    parts: list[Part] = []
    for index, given in enumerate(content):
        where = f"{param}[{index}]"
        part: Part
        if given.type == "input_image" and given.image_url:
            part = media("image", given.image_url, f"{where}.image_url")
            part.detail = given.detail
        elif given.type == "input_file" and (source := given.file_data or given.file_url):
            part = media("file", source, f"{where}.file_data")
            part.filename = given.filename or ""
        elif (text := given.refusal if given.type == "refusal" else given.text) is not None:
            part = TextPart(text)
        else:
            raise bad_request(where, "has no text, data or address; a file_id names a file that only OpenAI has.")
        part.cache = given.cache()
        parts.append(part)
    return parts


def _add_item(messages: list[Message], item: Json, index: int) -> None:
    """`index` is negative for the items of earlier responses."""
    kind, last = item.get("type") or "message", messages[-1] if messages else None
    if kind == "message":
        message = validate(_Message, item, "input", index)
        parts = _parts(message.content, f"input[{index}].content")
        if message.role == "assistant" and last and last.calls:  # text that followed a call in the same turn
            last.blocks += parts
        else:
            messages.append(Message("system" if message.role == "developer" else message.role, [*parts], index))
    elif kind == "function_call":
        call = validate(_Call, item, "input", index)
        if last is None or last.role != "assistant":
            messages.append(last := Message("assistant", [], index=index))
        last.blocks.append(ToolCall(call.call_id, call.name, call.arguments))
    elif kind == "function_call_output":
        output = validate(_Output, item, "input", index)
        parts = _parts(output.output, f"input[{index}].output")
        messages.append(Message("tool", [ToolResult(output.call_id, parts)], index))
    elif kind != "reasoning":  # signed thinking is found again by its call's id
        raise bad_request(f"input[{index}].type", f"items of type {kind!r} need a provider that speaks Responses.")


def parse_responses(body: Json, earlier: list[Json], changes: Changes) -> Request:
    parsed = validate(_Responses, without_none(body))
    request = base_request(body, parsed, _CONSUMED)
    for name in ("background", "conversation", "prompt"):
        if body.get(name):
            raise bad_request(name, "needs a provider that speaks Responses.")
    if parsed.instructions:
        request.messages.append(text_message("system", parsed.instructions))
    for index, item in enumerate([*earlier, *input_items(body)], -len(earlier)):
        _add_item(request.messages, item, index)
    if not request.messages:
        raise bad_request("input", "is required.")
    for index, tool in enumerate(parsed.tools or ()):
        if tool.get("type") != "function":
            cause = f"the tool {tool.get('type')!r} needs a provider that speaks Responses; only functions translate."
            raise bad_request(f"tools[{index}]", cause)
        fields = tool["function"] if is_object(tool.get("function")) else tool
        request.tools.append(validate(Function, fields, "tools", index).tool())
    choose_tools(request, parsed.tool_choice)
    request.max_tokens, request.parallel_calls = parsed.max_output_tokens, parsed.parallel_tool_calls
    request.limit_field, request.stop = "max_output_tokens", stop_list(parsed.stop)
    text = parsed.text or _Text()
    if text.format and text.format.type != "text":
        request.json_format = text.format.json_format() if text.format.type == "json_schema" else JsonFormat()
    request.options |= without_none(
        {
            "reasoning_effort": parsed.reasoning and parsed.reasoning.effort,
            "verbosity": text.verbosity,
            "truncation": "auto" if parsed.truncation == "auto" else None,
            "include": [name for name in parsed.include or () if name != "reasoning.encrypted_content"] or None,
        }
    )
    if parsed.reasoning and parsed.reasoning.summary not in (None, "auto"):
        changes.note("reasoning.summary", "taken as auto: the reasoning comes as the provider gives it")
    changes.drop(request.take(*_ONLY_IN_RESPONSES), "it needs a provider that speaks Responses")
    return request


class Responses(GenerationEndpoint):
    name = "responses"
    limit_field = "max_output_tokens"

    def recognises(self, body: Json) -> bool:
        return "input" in body

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        if name == "reasoning_effort":
            return [("reasoning", "effort")]
        return super().route_field_paths(name, body)

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        previous = body.get("previous_response_id")
        if not isinstance(previous, str):
            return None
        entry = yield from load_response(store, previous)
        if entry:
            return entry.get("items")
        # With client keys, an id that isn't in the store might be another caller's.
        if store.caller or previous.startswith(OWN_ID_PREFIX):
            raise unknown_response(previous, "previous_response_id")
        return None

    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        previous = body.get("previous_response_id")
        if history is None and previous and isinstance(previous, str):
            raise unknown_response(previous, "previous_response_id")
        earlier = history or []
        request = parse_responses(body, earlier, changes)
        return Translation(request, ResponsesWriter(body, earlier + input_items(body), store, changes))

    def passthrough_body(self, body: Json, context: str | None) -> Json:
        return with_context(body, "instructions", context)

    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ResponsesWatcher:
        return ResponsesWatcher(store, changes)
