"""Parses the `messages` of /v1/chat/completions."""

from typing import Any, Literal

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_list, without_none
from ...core.request import Block, MediaPart, Message, Part, TextPart, Thinking, ToolCall, ToolResult
from ..custom_tools import arguments_from_input
from ..fields import Cacheable, Items, Shape, media, report_unread, validate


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


class _FunctionCall(Shape):
    name: str
    arguments: str | Json | None = None

    def tool_call(self, call_id: str, cache: Json | None = None) -> ToolCall:
        arguments = self.arguments or ""
        return ToolCall(call_id, self.name, arguments if isinstance(arguments, str) else compact(arguments), cache)


class _CustomCall(Shape):
    name: str
    input: str = ""


class _Call(Shape):
    id: str
    type: Literal["function", "custom"] | None = None
    function: _FunctionCall | None = None
    custom: _CustomCall | None = None
    cache_control: Json | None = None


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Items[_Part] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: Items[_Call] | None = None
    function_call: _FunctionCall | None = None
    tool_call_id: str | None = None
    cache_control: Json | None = None


_MESSAGE_KEYS = frozenset({*_Message.model_fields, "type"})
_PART_KEYS = frozenset(_Part.model_fields)
_CALL_KEYS = frozenset(_Call.model_fields)
_PLAIN_ASSISTANT_KEYS = frozenset({"role", "content", "tool_calls"})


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


def _tool_call(given: _Call, param: str) -> ToolCall:
    if given.custom and given.type != "function":
        return ToolCall(given.id, given.custom.name, arguments_from_input(given.custom.input), given.cache_control)
    if given.function is None:
        raise bad_request(f"{param}.{given.type or 'function'}", "is required.")
    return given.function.tool_call(given.id, given.cache_control)


def _plain_calls(fields: Json, index: int) -> Message | None:
    text = fields.get("content")
    calls = fields["tool_calls"]
    if not is_list(calls) or not (text is None or type(text) is str):
        return None
    if not fields.keys() <= _PLAIN_ASSISTANT_KEYS and not without_none(fields).keys() <= _PLAIN_ASSISTANT_KEYS:
        return None
    blocks: list[Block] = [] if text is None else [TextPart(text)]
    for given in calls:
        function = given["function"]
        call = ToolCall(given["id"], function["name"], function["arguments"])
        has_only_those = len(given) == 3 and len(function) == 2 and given["type"] == "function"
        if not (has_only_those and type(call.id) is type(call.name) is type(call.arguments) is str):
            return None
        blocks.append(call)
    return Message("assistant", blocks, index)


def _plain_message(fields: Any, index: int) -> Message | None:
    """Bare text, calls, or a tool's text. These make up most of a long history, and need no validation beyond this."""
    try:
        role = fields["role"]
        if role == "assistant" and "tool_calls" in fields:
            return _plain_calls(fields, index)
        text = fields["content"]
    except (KeyError, TypeError):
        return None
    if type(text) is not str:
        return None
    if role == "tool" and len(fields) == 3 and type(call_id := fields.get("tool_call_id")) is str:
        return Message(role, [ToolResult(call_id, [TextPart(text)])], index)
    if len(fields) == 2 and role in ("user", "assistant", "system"):
        return Message(role, [TextPart(text)], index)
    return None


class _HistoryParser:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._open_function_id = ""  # the deprecated `function_call` has no id, so one is made up

    def _parts(self, entry: _Message, fields: Json, index: int) -> list[Part]:
        if isinstance(entry.content, str):
            return [TextPart(entry.content or entry.refusal or "")]
        if entry.content is None:
            if entry.role in ("system", "developer", "user"):
                raise bad_request(f"messages[{index}].content", f"is required in a {entry.role} message.")
            return [TextPart(entry.refusal)] if entry.refusal else []
        parts: list[Part] = []
        for at, given in enumerate(entry.content):
            part = _part(given, f"messages[{index}].content[{at}]")
            if part is None:
                self._changes.lose("messages.reasoning", "dropped reasoning that was replayed as content")
            else:
                report_unread(fields["content"][at], _PART_KEYS, "messages", self._changes)
                parts.append(part)
        return parts

    def _result(self, entry: _Message, parts: list[Part], index: int) -> Message:
        call_id = entry.tool_call_id
        if entry.role == "function":
            call_id = self._open_function_id
            if not call_id:
                cause = "wrote a function's result as the user's text, as no call comes before it"
                self._changes.note("messages", cause)
                return Message("user", [TextPart(f"[Result of the function {entry.name}]"), *parts], index)
        if call_id is None:
            raise bad_request(f"messages[{index}].tool_call_id", "is required in a tool message.")
        self._open_function_id = ""
        return Message("tool", [ToolResult(call_id, parts)], index)

    def _calls(self, entry: _Message, fields: Json, index: int) -> list[ToolCall]:
        if entry.tool_calls:
            for given in fields["tool_calls"]:
                report_unread(given, _CALL_KEYS, "messages", self._changes)
            return [_tool_call(call, f"messages[{index}].tool_calls[{at}]") for at, call in enumerate(entry.tool_calls)]
        if entry.function_call:
            self._open_function_id = f"call_{index}"
            return [entry.function_call.tool_call(self._open_function_id)]
        return []

    def _assistant_blocks(self, entry: _Message, fields: Json, parts: list[Part], index: int) -> list[Block]:
        calls = self._calls(entry, fields, index)
        if entry.cache_control and calls and not any(type(part) is TextPart and part.text.strip() for part in parts):
            parts = []  # the mark would be dropped with the blank text
            calls[-1].cache = entry.cache_control
        reasoning = entry.reasoning_content or entry.reasoning
        if reasoning and isinstance(reasoning, str):
            return [Thinking(reasoning), *parts, *calls]
        return [*parts, *calls]

    def parse(self, fields: Any, index: int) -> Message:
        entry = validate(_Message, fields, "messages", index)
        report_unread(fields, _MESSAGE_KEYS, "messages", self._changes)
        parts = self._parts(entry, fields, index)
        if entry.cache_control and parts:
            parts[-1].cache = entry.cache_control
        if entry.role == "assistant":
            return Message("assistant", self._assistant_blocks(entry, fields, parts, index), index, entry.name)
        if entry.tool_calls or entry.function_call:
            self._changes.omit("messages", f"dropped the calls in a {entry.role} message")
        if entry.role == "tool" or entry.role == "function":
            return self._result(entry, parts, index)
        return Message("user" if entry.role == "user" else "system", [*parts], index, entry.name)


def parse_messages(given: list[Any], changes: Changes) -> list[Message]:
    parser = _HistoryParser(changes)
    return [_plain_message(fields, index) or parser.parse(fields, index) for index, fields in enumerate(given)]
