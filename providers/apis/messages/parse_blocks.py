"""The shapes of the content blocks of /v1/messages, and the text and media that they hold."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_object
from ...core.request import MediaPart, Part, TextPart
from ...wire.json_paths import dotted
from ..fields import NO_SUCH_FIELD, Shape, inner_name, media, validate

type Place = tuple[str | int, ...]  # of a value in the body

# Replies have these, and callers return them. They cannot affect the next answer.
_BOOKKEEPING = frozenset({"type", "caller", "citations", "parsed_output", "eager_input_streaming"})


class OpenShape(Shape):
    """It keeps the fields that it doesn't know, so that they can be reported."""

    model_config = ConfigDict(extra="allow")

    cache_control: Json | None = None


class _Text(OpenShape):
    text: str


class _Source(Shape):
    type: Literal["base64", "url", "text", "content", "file"]
    media_type: str = ""
    data: str | None = None
    url: str | None = None
    content: str | list[Any] | None = None


class _Image(OpenShape):
    source: _Source


class _Document(OpenShape):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: Json | None = None


class _SearchResult(OpenShape):
    source: str
    title: str
    content: list[Any]
    citations: Json | None = None


class ThinkingBlock(OpenShape):
    thinking: str = ""
    signature: str | None = None


class RedactedThinkingBlock(OpenShape):
    data: str


class ToolUseBlock(OpenShape):
    id: Annotated[str, Field(min_length=1)]
    name: Annotated[str, Field(min_length=1)]
    input: Json


class ToolResultBlock(OpenShape):
    tool_use_id: str
    content: str | list[Any] | None = None
    is_error: bool | None = None
    status: Literal["running", "completed", "failed"] | None = None


class ToolReferenceBlock(OpenShape):
    tool_name: str


class ToolChangeBlock(OpenShape):
    tool: Json


class CompactionBlock(Shape):
    content: str | None = None
    tool_changes: list[Any] | None = None
    cache_control: Json | None = None


def read_shape[T: BaseModel](shape: type[T], given: Any, place: Place, changes: Changes) -> T:
    parsed = validate(shape, given, *place)
    for name, value in (parsed.model_extra or {}).items():
        if value is not None and name not in _BOOKKEEPING:
            changes.lose(inner_name(str(place[0]), name, changes), NO_SUCH_FIELD)
    return parsed


def block_type(block: Any, place: Place) -> str:
    if not is_object(block):
        raise bad_request(dotted(place), "should be an object.")
    kind = block.get("type")
    if not isinstance(kind, str):
        raise bad_request(dotted((*place, "type")), "is required, as a text.")
    return kind


def _required[T](value: T | None, place: Place) -> T:
    if value is None:
        raise bad_request(dotted(place), "is required in a source of this type.")
    return value


def _media(kind: Literal["image", "file"], source: _Source, place: Place) -> MediaPart:
    if source.type == "url":
        return media(kind, _required(source.url, (*place, "url")), dotted((*place, "url")))
    if source.type == "base64":
        data = _required(source.data, (*place, "data"))
        return media(kind, f"data:{source.media_type};base64,{data}", dotted((*place, "data")))
    if source.type == "file":
        raise bad_request(dotted(place), "a file_id names a file that only Anthropic has; send the data.")
    raise bad_request(dotted((*place, "type")), "should be 'base64' or 'url' in an image.")


def _note_citations(citations: Json | None, changes: Changes) -> None:
    if citations and citations.get("enabled"):
        changes.lose("citations", "dropped: a translated reply has none")


def _document_parts(document: _Document, place: Place, changes: Changes) -> list[Part]:
    """A document of text becomes text, which every provider takes."""
    _note_citations(document.citations, changes)
    source = document.source
    source_place = (*place, "source")
    parts: list[Part] = []
    if source.type == "text":
        parts.append(TextPart(_required(source.data, (*source_place, "data"))))
    elif source.type == "content":
        content_place = (*source_place, "content")
        parts += content_parts(_required(source.content, content_place), content_place, changes)
    else:
        file = _media("file", source, source_place)
        file.filename = document.title or ""
        parts.append(file)
    if document.context:
        parts.insert(0, TextPart(f"[About the document: {document.context}]"))
    if document.title and source.type in ("text", "content"):
        parts.insert(0, TextPart(f"[Document: {document.title}]"))
    return parts


def with_cache_mark(parts: list[Part], mark: Json | None) -> list[Part]:
    if mark:
        parts = parts or [TextPart("")]
        parts[-1].cache = mark
    return parts


def block_parts(block: Any, place: Place, changes: Changes) -> list[Part]:
    """The text and media of one block. Raises for a type that has none."""
    match block_type(block, place):
        case "text":
            if len(block) == 2 and type(block.get("text")) is str:  # most blocks, which need no model
                return [TextPart(block["text"])]
            text = read_shape(_Text, block, place, changes)
            return [TextPart(text.text, text.cache_control)]
        case "image":
            image = read_shape(_Image, block, place, changes)
            return with_cache_mark([_media("image", image.source, (*place, "source"))], image.cache_control)
        case "document":
            document = read_shape(_Document, block, place, changes)
            return with_cache_mark(_document_parts(document, place, changes), document.cache_control)
        case "search_result":
            found = read_shape(_SearchResult, block, place, changes)
            _note_citations(found.citations, changes)
            heading = TextPart(f"[Search result: {found.title}, from {found.source}]")
            parts = content_parts(found.content, (*place, "content"), changes)
            return with_cache_mark([heading, *parts], found.cache_control)
        case "browser_state":
            state = {name: value for name, value in block.items() if name != "cache_control"}
            return with_cache_mark([TextPart(compact(state))], validate(OpenShape, block, *place).cache_control)
        case kind:
            message = f"a block of the type {kind[:64]!r} cannot stand here on a route that translates."
            raise bad_request(dotted((*place, "type")), message)


def content_parts(content: str | list[Any], place: Place, changes: Changes) -> list[Part]:
    if isinstance(content, str):
        return [TextPart(content)]
    return [part for at, block in enumerate(content) for part in block_parts(block, (*place, at), changes)]
