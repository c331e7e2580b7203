"""Reads the conversation of a request to Converse."""

import base64
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, without_none
from ...core.request import (
    Block,
    MediaPart,
    Message,
    Part,
    ProviderState,
    Role,
    TextPart,
    Thinking,
    ToolCall,
    ToolResult,
)
from ...wire.json_paths import dotted
from ..fields import Items, Shape, media, validate
from ..messages.parse_blocks import Place, read_shape
from ..messages.signatures import CallState, read_redacted_thinking, read_thinking
from .encode import DOCUMENT_FORMATS

_DOCUMENT_TYPES = {name: media_type for media_type, name in DOCUMENT_FORMATS.items()}


class OpenShape(Shape):
    """It keeps the fields that it doesn't know, so that they can be reported. Its names are Bedrock's."""

    model_config = ConfigDict(extra="allow", alias_generator=to_camel)


class CachePoint(OpenShape):
    type: Literal["default"]
    ttl: str | None = None

    def mark(self) -> Json:
        return without_none({"type": "ephemeral", "ttl": self.ttl})


class _Text(OpenShape):
    text: str


class _Source(OpenShape):
    data: str | None = Field(None, alias="bytes")
    s3_location: Json | None = Field(None, alias="s3Location")
    text: str | None = None
    content: Items[_Text] | None = None


class _Media(OpenShape):
    format: str = ""
    source: _Source
    name: str = ""
    context: str | None = None
    citations: Json | None = None


class _SearchResult(OpenShape):
    source: str
    title: str
    content: Items[_Text]
    citations: Json | None = None


class _Guarded(OpenShape):
    text: _Text | None = None
    image: _Media | None = None


class _Cited(OpenShape):
    content: Items[_Text] | None = None


class _ToolUse(OpenShape):
    tool_use_id: Annotated[str, Field(min_length=1)]
    name: Annotated[str, Field(min_length=1)]
    input: Any = None
    type: str | None = None


class _ToolResult(OpenShape):
    tool_use_id: str
    content: list[Any]
    status: Literal["success", "error"] | None = None


class _ReasoningText(OpenShape):
    text: str = ""
    signature: str | None = None


class _Reasoning(OpenShape):
    reasoning_text: _ReasoningText | None = None
    redacted_content: str | None = None


class _Block(Shape):
    """Exactly one of these is set."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)

    text: str | None = None
    value: Any = Field(None, alias="json")
    image: _Media | None = None
    document: _Media | None = None
    audio: _Media | None = None
    video: _Media | None = None
    search_result: _SearchResult | None = None
    guard_content: _Guarded | None = None
    citations_content: _Cited | None = None
    cache_point: CachePoint | None = None
    reasoning_content: _Reasoning | None = None
    tool_use: _ToolUse | None = None
    tool_result: _ToolResult | None = None


class _Message(OpenShape):
    role: Literal["user", "assistant", "system"]
    content: list[Any]


def _file(kind: Literal["image", "file"], given: _Media, media_type: str, place: Place) -> MediaPart:
    if given.source.data is None:
        raise bad_request(dotted((*place, "source")), "needs `bytes`; only Bedrock reads a file in S3.")
    return media(kind, f"data:{media_type};base64,{given.source.data}", dotted((*place, "source", "bytes")))


def _document_parts(document: _Media, place: Place) -> list[Part]:
    """A document of text becomes text, which every provider takes."""
    source = document.source
    texts = [source.text] if source.text is not None else [each.text for each in source.content or ()]
    parts: list[Part] = [TextPart(f"[About the document: {document.context}]")] if document.context else []
    if not texts:
        file = _file("file", document, _DOCUMENT_TYPES.get(document.format, ""), place)
        file.filename = f"{document.name}.{document.format}" if document.format else document.name
        if file.media_type.startswith("text/"):
            with suppress(ValueError):
                texts = [base64.b64decode(file.data).decode()]
        if not texts:
            return [*parts, file]
    return [TextPart(f"[Document: {document.name}]"), *parts, *map(TextPart, texts)]


def _mark_last(blocks: list[Block], mark: Json) -> bool:
    """Returns whether a block could take it."""
    last = blocks[-1] if blocks else None
    target = last.parts[-1] if type(last) is ToolResult else last
    if not isinstance(target, TextPart | MediaPart | ToolCall):
        return False
    target.cache = mark
    return True


class ContentReader:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._call_states: dict[str, ProviderState] = {}  # by the id of a call that is still to come
        self._server_calls: set[str] = set()
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()

    def _parts(self, block: _Block, place: Place) -> list[Part]:
        """The text and media of one block."""
        cited = block.document or block.search_result
        if cited and cited.citations and cited.citations.get("enabled"):
            self._changes.lose("citations", "dropped: a translated reply has none")
        guarded = block.guard_content or _Guarded()
        if block.text is not None:
            return [TextPart(block.text)]
        if "value" in block.model_fields_set:
            return [TextPart(compact(block.value))]
        if image := block.image or guarded.image:
            return [_file("image", image, f"image/{image.format}", (*place, "image"))]
        if block.document:
            return _document_parts(block.document, (*place, "document"))
        if block.audio:
            return [MediaPart("audio", block.audio.format, _file("file", block.audio, "", (*place, "audio")).data)]
        if block.video:
            return [_file("file", block.video, f"video/{block.video.format}", (*place, "video"))]
        if found := block.search_result:
            heading = f"[Search result: {found.title}, from {found.source}]"
            return [TextPart(heading), *(TextPart(each.text) for each in found.content)]
        if block.citations_content:
            return [TextPart(each.text) for each in block.citations_content.content or ()]
        if guarded.text:
            return [TextPart(guarded.text.text)]
        raise bad_request(dotted(place), "is empty, or of a kind that cannot stand here.")

    def _thinking(self, given: _Reasoning) -> list[Block]:
        if given.reasoning_text is None:
            try:
                return [read_redacted_thinking(base64.b64decode(given.redacted_content or "").decode())]
            except ValueError:
                self._changes.omit("reasoning_content", "dropped redacted thinking that another model wrote")
                return []
        text = given.reasoning_text.text
        found = read_thinking(text, given.reasoning_text.signature or "")
        if not isinstance(found, CallState):
            return [found]
        self._call_states[found.call_id] = found.state
        return [Thinking(text)] if text else []

    def _call(self, use: _ToolUse) -> list[Block]:
        call_id = use.tool_use_id
        if use.type == "server_tool_use":
            self._changes.lose("messages", "left out earlier calls of Bedrock's own tools, and their results")
            self._server_calls.add(call_id)
            return []
        self.call_ids.add(call_id)
        arguments = compact({} if use.input is None else use.input)
        return [ToolCall(call_id, use.name, arguments, state=self._call_states.pop(call_id, None))]

    def _result(self, result: _ToolResult, place: Place) -> ToolResult:
        if result.tool_use_id not in self.call_ids:
            cause = f"no earlier toolUse has the id {result.tool_use_id[:128]!r}."
            raise bad_request(dotted((*place, "toolUseId")), cause)
        parts: list[Part] = []
        for at, given in enumerate(result.content):
            inner = (*place, "content", at)
            parts += self._parts(validate(_Block, given, *inner), inner)
        return ToolResult(result.tool_use_id, parts or [TextPart("")], failed=result.status == "error")

    def _blocks(self, block: _Block, role: str, place: Place) -> list[Block]:
        if block.tool_use and role == "assistant":
            return self._call(block.tool_use)
        if block.reasoning_content and role == "assistant":
            return self._thinking(block.reasoning_content)
        if block.tool_result and block.tool_result.tool_use_id in self._server_calls:
            return []
        if block.tool_result and role == "user":
            return [self._result(block.tool_result, (*place, "toolResult"))]
        return [*self._parts(block, place)]

    def add(self, role: Role, content: list[Any], place: Place, index: int = -1) -> None:
        blocks: list[Block] = []
        for at, given in enumerate(content):
            block = validate(_Block, given, *place, at)
            if len(without_none(given)) > 1:
                raise bad_request(dotted((*place, at)), "a block holds exactly one kind of content.")
            if block.cache_point is None:
                blocks += self._blocks(block, role, (*place, at))
            elif not _mark_last(
                blocks or (self.messages[-1].blocks if self.messages else []), block.cache_point.mark()
            ):
                self._changes.omit("cache_control", "dropped one that follows no text, file, call or result")
        # Each result is a message of its own, and comes before whatever else the user says.
        self.messages += [Message("tool", [block], index) for block in blocks if type(block) is ToolResult]
        others = [block for block in blocks if type(block) is not ToolResult]
        if others and role == "assistant" and self.messages and self.messages[-1].role == role:
            self.messages[-1].blocks += others
        elif others:
            self.messages.append(Message(role, others, index))

    def read_all(self, given: list[Any]) -> None:
        for index, each in enumerate(given):
            message = read_shape(_Message, each, ("messages", index), self._changes)
            self.add(message.role, message.content, ("messages", index, "content"), index)
