"""Parses Ollama's messages. Its calls need no ids, and it doesn't insist that they and their results pair up."""

from collections import defaultdict, deque
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact
from ...core.request import Block, MediaPart, Message, Part, TextPart, Thinking, ToolCall, ToolResult
from ...core.settings import lower
from ..fields import Items, Shape, media, report_unread, validate


class _Function(Shape):
    name: str
    arguments: Json | str | None = None


class _Call(Shape):
    id: str | None = None
    function: _Function


class _Message(Shape):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool"], BeforeValidator(lower)]
    content: str | None = None
    thinking: str | None = None
    images: Items[str] | None = None
    tool_calls: Items[_Call] | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    name: str | None = None  # older apps name a result's tool here


def images(given: list[str], param: str) -> list[MediaPart]:
    """Each is bare base64."""
    parts = [media("file", data, f"{param}[{index}]") for index, data in enumerate(given)]
    for index, part in enumerate(parts):
        if part.url or not part.media_type.startswith("image/"):
            raise bad_request(f"{param}[{index}]", "should be a JPEG, PNG, GIF or WebP in base64.")
        part.kind = "image"
    return parts


def _tool_call(given: _Call, made_up_id: str) -> ToolCall:
    arguments = given.function.arguments or {}
    text = arguments if isinstance(arguments, str) else compact(arguments)
    return ToolCall(given.id or made_up_id, given.function.name, text)


class _OpenCalls:
    """The calls that await a result."""

    def __init__(self) -> None:
        self.by_id: dict[str, ToolCall] = {}
        self._by_name = defaultdict[str | None, deque[str]](deque)  # None has them all

    def add(self, call: ToolCall) -> None:
        self.by_id[call.id] = call
        self._by_name[call.name].append(call.id)
        self._by_name[None].append(call.id)

    def take(self, call_id: str | None, name: str | None) -> ToolCall | None:
        """The one with this id, or else the first of this tool. A result that names neither answers the first."""
        if call_id in self.by_id:
            return self.by_id.pop(call_id)
        candidates = self._by_name[name]
        while candidates:
            if call := self.by_id.pop(candidates.popleft(), None):
                return call
        return None


class _HistoryParser:
    def __init__(self, changes: Changes) -> None:
        self.messages: list[Message] = []
        self._changes = changes
        self._open_calls = _OpenCalls()

    def close_calls(self) -> None:
        """Other providers refuse a call that has no result."""
        for call_id in self._open_calls.by_id:
            self._changes.note("messages", "added an empty result for a call that has none")
            self.messages.append(Message("tool", [ToolResult(call_id, [TextPart("(No result.)")])]))
        self._open_calls = _OpenCalls()

    def _add_assistant(self, entry: _Message, parts: list[Part], index: int) -> None:
        # An app that streams may keep each piece of a turn as a message of its own.
        if not (self.messages and self.messages[-1].role == "assistant" and self._open_calls.by_id):
            self.close_calls()
            self.messages.append(Message("assistant", [], index))
        blocks: list[Block] = self.messages[-1].blocks
        if entry.thinking:
            blocks.append(Thinking(entry.thinking))
        blocks += parts
        for place, given in enumerate(entry.tool_calls or ()):
            made_up_id = f"call_{index}_{place}"
            call = _tool_call(given, made_up_id)
            if call.id in self._open_calls.by_id:
                call.id = made_up_id
            self._open_calls.add(call)
            blocks.append(call)

    def _add_result(self, entry: _Message, parts: list[Part], index: int) -> None:
        name = entry.tool_name or entry.name or None
        call = self._open_calls.take(entry.tool_call_id, name)
        if call:
            self.messages.append(Message("tool", [ToolResult(call.id, parts)], index))
            return
        self._changes.note("messages", "wrote a tool's result as the user's text, as it answers no call")
        heading = TextPart(f"[Result of the tool {name}]" if name else "[Result of a tool]")
        self.messages.append(Message("user", [heading, *parts], index))

    def add(self, fields: Any, index: int) -> None:
        entry = validate(_Message, fields, "messages", index)
        report_unread(fields, _Message.model_fields.keys(), "messages", self._changes)
        parts: list[Part] = [*images(entry.images or [], f"messages[{index}].images")]
        if entry.content or not (parts or entry.tool_calls):
            parts.append(TextPart(entry.content or ""))
        if entry.role == "assistant":
            self._add_assistant(entry, parts, index)
            return
        if entry.tool_calls:
            self._changes.omit("messages", f"dropped the calls in a {entry.role} message")
        if entry.role == "tool":
            self._add_result(entry, parts, index)
        else:
            self.messages.append(Message("user" if entry.role == "user" else "system", [*parts], index))


def parse_history(given: list[Any], changes: Changes) -> list[Message]:
    if not given:
        raise bad_request("messages", "must not be empty.")
    parser = _HistoryParser(changes)
    for index, fields in enumerate(given):
        parser.add(fields, index)
    parser.close_calls()
    return parser.messages
