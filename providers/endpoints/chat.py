"""/v1/chat/completions."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, compact, is_list, is_object, without_none
from ..request import JsonFormat, MediaPart, Message, Part, Request, TextPart, ToolCall, ToolResult
from ..store import CallerStore
from .base import GenerationEndpoint, Translation
from .chat_writer import ChatWriter
from .choices_watcher import ChoicesWatcher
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
)


class _Image(Shape):
    url: str
    detail: str | None = None


class _File(Shape):
    file_data: str | None = None
    filename: str | None = None


class _Audio(Shape):
    data: str
    format: str


class _Part(Cacheable):
    type: Literal["text", "refusal", "image_url", "file", "input_audio", "thinking", "redacted_thinking", "reasoning"]
    text: str | None = None
    refusal: str | None = None
    image_url: _Image | str | None = None
    file: _File | None = None
    input_audio: _Audio | None = None


class _Called(Shape):
    name: str
    arguments: str | Json | None = None

    def call(self, call_id: str, cache: Json | None = None) -> ToolCall:
        arguments = self.arguments or ""
        return ToolCall(call_id, self.name, arguments if isinstance(arguments, str) else compact(arguments), cache)


class _Call(Shape):
    id: str
    type: Literal["function"] | None = None
    function: _Called
    cache_control: Json | None = None


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Called | None = None
    tool_call_id: str | None = None
    cache_control: Json | None = None


class _Tool(Shape):
    type: Literal["function"] = "function"
    function: Function
    cache_control: Json | None = None


class _Format(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class _Chat(Body):
    messages: Annotated[list[Any], Field(min_length=1)]  # `_messages` checks each
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | list[str] | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    functions: list[Function] | None = None
    function_call: str | Json | None = None
    response_format: _Format | None = None
    reasoning_effort: Effort | None = None
    modalities: list[Literal["text"]] | None = None


_NOT_PLAIN: Json = {}
_CONSUMED = frozenset(_Chat.model_fields) - set(Body.model_fields) - {"reasoning_effort"}


def _part(given: _Part, param: str) -> Part | None:
    part: Part
    match given:
        case _Part(type="text", text=str(text)) | _Part(type="refusal", refusal=str(text)):
            part = TextPart(text)
        case _Part(type="image_url", image_url=str(url)):
            part = media("image", url, f"{param}.image_url")
        case _Part(type="image_url", image_url=_Image() as image):
            part = media("image", image.url, f"{param}.image_url.url")
            part.detail = image.detail
        case _Part(type="file", file=_File(file_data=str(data)) as file):
            part = media("file", data, f"{param}.file.file_data")
            part.filename = file.filename or ""
        case _Part(type="file"):
            raise bad_request(f"{param}.file", "needs file_data; a file_id names a file that only OpenAI has.")
        case _Part(type="input_audio", input_audio=_Audio() as audio):
            part = MediaPart("audio", audio.format, audio.data)
        case _Part(type="thinking" | "redacted_thinking" | "reasoning"):
            return None
        case _:
            raise bad_request(f"{param}.{given.type}", "is required in a part of this type.")
    part.cache = given.cache()
    return part


def _messages(given: list[Any], changes: Changes) -> list[Message]:
    messages: list[Message] = []
    function_id = ""  # the old `functions` form has no ids
    for index, fields in enumerate(given):
        # Most of a long history is a role and a text, and a model for each would be most of its cost.
        pair = fields if is_object(fields) and len(fields) == 2 else _NOT_PLAIN
        if (speaker := pair.get("role")) in ("user", "assistant") and type(text := pair.get("content")) is str:
            messages.append(Message(speaker, [TextPart(text)], index))
            continue
        entry = validate(_Message, fields, "messages", index)
        role, content = entry.role, entry.content
        parts: list[Part]
        if isinstance(content, str):
            parts = [TextPart(content or entry.refusal or "")]
        elif content is not None:
            parts = [p for at, each in enumerate(content) if (p := _part(each, f"messages[{index}].content[{at}]"))]
            if len(parts) < len(content):
                changes.note("messages", "dropped reasoning that was replayed as content")
        elif role in ("system", "developer", "user"):
            raise bad_request(f"messages[{index}].content", f"is required in a {role} message.")
        else:
            parts = [TextPart(entry.refusal)] if entry.refusal else []
        if entry.cache_control and parts:
            parts[-1].cache = entry.cache_control
        if role == "function" and not function_id:
            changes.note("messages", "wrote a function's result as the user's text, as no call comes before it")
            messages.append(Message("user", [TextPart(f"[Result of the function {entry.name}]"), *parts], index))
            continue
        if role == "tool" or role == "function":
            call_id = function_id if role == "function" else entry.tool_call_id
            if call_id is None:
                raise bad_request(f"messages[{index}].tool_call_id", "is required in a tool message.")
            messages.append(Message("tool", [ToolResult(call_id, parts)], index))
            function_id = ""
            continue
        calls: list[ToolCall] = []
        if entry.tool_calls and role == "assistant":
            calls = [call.function.call(call.id, call.cache_control) for call in entry.tool_calls]
        elif entry.function_call and role == "assistant":
            function_id = f"call_{index}"
            calls = [entry.function_call.call(function_id)]
        has_text = any(type(part) is TextPart and part.text.strip() for part in parts)
        if entry.cache_control and calls and not has_text:
            parts = []
            calls[-1].cache = entry.cache_control
        messages.append(Message("system" if role == "developer" else role, [*parts, *calls], index, entry.name))
    return messages


def parse_chat(body: Json, changes: Changes) -> Request:
    chat = validate(_Chat, without_none(body))
    request = base_request(body, chat, _CONSUMED)
    for name in ("audio", "web_search_options"):
        if name in request.options:
            raise bad_request(name, "only OpenAI's own models can do this.")
    request.messages = _messages(chat.messages, changes)
    request.max_tokens = chat.max_completion_tokens or chat.max_tokens
    request.limit_field = "max_completion_tokens" if chat.max_completion_tokens else "max_tokens"
    if chat.max_tokens not in (None, request.max_tokens):
        changes.note("max_tokens", "dropped in favour of max_completion_tokens")
    request.stop = stop_list(chat.stop)
    request.tools = [tool.function.tool(tool.cache_control) for tool in chat.tools or ()]
    request.tools += [function.tool() for function in chat.functions or ()]
    request.answers_in_functions = bool(chat.functions) and not chat.tools
    request.parallel_calls = chat.parallel_tool_calls and not request.answers_in_functions
    if chat.tool_choice is None:
        choose_tools(request, chat.function_call, "function_call")
    else:
        choose_tools(request, chat.tool_choice)
    match chat.response_format:
        case _Format(type="json_object"):
            request.json_format = JsonFormat()
        case _Format(type="json_schema", json_schema=schema):
            if schema is None:
                raise bad_request("response_format.json_schema", "is required with this type.")
            request.json_format = schema.json_format()
        case _:
            pass
    return request


class ChatCompletions(GenerationEndpoint):
    name = "chat/completions"

    def recognises(self, body: Json) -> bool:
        return "messages" in body

    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        request = parse_chat(body, changes)
        return Translation(request, ChatWriter(body, request.answers_in_functions))

    def passthrough_body(self, body: Json, context: str | None) -> Json:
        messages = body.get("messages")
        if messages is None:
            raise bad_request("messages", "is required.")
        if not (is_list(messages) and all(map(is_object, messages))):
            raise bad_request("messages", "should be a list of objects.")
        if not context:
            return body
        return body | {"messages": [{"role": "system", "content": context}, *messages]}

    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ChoicesWatcher:
        return ChoicesWatcher()
