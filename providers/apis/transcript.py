"""The base of what reads an API's requests and replies as blocks, for the viewer and replay. Nothing here raises."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..core.jsonio import Json, compact, is_list, is_object, object_in, objects_in, text_in

type Kind = Literal["text", "thinking", "call", "result", "image", "other"]

_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_BOOKKEEPING = ("id", "status", "cache_control", "internal_chat_message_metadata_passthrough")
_BILLING_NOTE = "x-anthropic-billing-header:"  # Claude Code's; it changes with each request, and no model reads it


@dataclass(frozen=True, slots=True)
class Block:
    role: str  # system, user, assistant or tool
    kind: Kind
    text: str  # of a call, its arguments; of an image, its URL; of any other kind, its JSON
    name: str = ""  # of a tool, or of the type that is not known here
    call_id: str = ""
    failed: bool = False  # a result that reports an error
    free_form: bool = False  # a call whose input need not be JSON


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def other_block(role: str, part: Json) -> Block:
    shown = {name: value for name, value in part.items() if name not in _BOOKKEEPING}
    return Block(role, "other", compact(shown), name=text_in(part.get("type")) or next(iter(part), ""))


def call_block(call_id: Any, name: Any, arguments: Any, free_form: bool = False) -> Block:
    return Block("assistant", "call", as_text(arguments), text_in(name), text_in(call_id), free_form=free_form)


def _image(role: str, part: Json) -> Block:
    source = object_in(part.get("source") or part.get("image_url"))
    url = text_in(part.get("image_url") or "") or text_in(source.get("url"))
    if "data" in source:
        url = f"data:{source.get('media_type')};base64,{source['data']}"
    return Block(role, "image", url) if url else other_block(role, part)


class Draft:
    """A reply that is being put together: the start of each part, and the pieces of its text that have come since."""

    def __init__(self) -> None:
        self.parts: dict[str, tuple[list[Block], list[str]]] = {}  # by their places in the reply

    def start(self, place: object, blocks: list[Block]) -> None:
        self.parts[str(place)] = (blocks, [])

    def set_aside(self, place: object) -> None:
        """Ends a part, so that another can have its place."""
        self.parts[f"{place} {len(self.parts)}"] = self.parts.pop(str(place))

    def extend(self, place: object, piece: Any, kind: Kind = "text") -> None:
        if not (isinstance(piece, str) and piece):
            return
        place = str(place)
        if place not in self.parts:
            self.start(place, [Block("assistant", kind, "")])
        _, pieces = self.parts[place]
        pieces.append(piece)

    def blocks(self) -> Iterator[Block]:
        for blocks, pieces in self.parts.values():
            start = blocks[0] if blocks else Block("assistant", "text", "")
            yield from [replace(start, text="".join(pieces))] if pieces else blocks


class Transcript:
    """By itself it reads any messages that have a role, and text or images."""

    instruction_fields: tuple[str, ...] = ("system",)
    history_fields: tuple[str, ...] = ("messages", "contents", "prompt", "text_input")
    wrapper_field = ""  # holds those fields, if the body itself does not

    def item(self, item: Json) -> list[Block]:
        """One entry of a history."""
        role = text_in(item.get("role")) or "user"
        content = item.get("content") or item.get("refusal") or item.get("parts")
        return list(self.content("system" if role == "developer" else role, content))

    def part(self, role: str, part: Json) -> list[Block]:
        kind = part.get("type")
        if kind in _TEXT_PARTS or (kind is None and "text" in part):
            return list(self.content(role, text_in(part.get("text") or part.get("refusal"))))
        if kind in ("image", "image_url", "input_image"):
            return [_image(role, part)]
        return [] if "cachePoint" in part else [other_block(role, part)]

    def tools(self, body: Json) -> Iterable[Json]:
        """Each has its name at the top."""
        return objects_in(body.get("tools"))

    def see(self, draft: Draft, payload: Json) -> None:
        """Take in a whole reply, or one event of a stream."""

    def read(self, item: Any) -> list[Block]:
        return self.item(item) if is_object(item) else list(self.content("user", item))

    def content(self, role: str, content: Any) -> Iterator[Block]:
        for part in content if is_list(content) else [content]:
            if is_object(part):
                yield from self.part(role, part)
            elif part and not as_text(part).startswith(_BILLING_NOTE):
                yield Block(role, "text", as_text(part))

    def result(self, call_id: Any, content: Any, failed: bool = False) -> list[Block]:
        parts = list(self.content("tool", content))
        text = "\n".join(part.text for part in parts if part.kind == "text")
        result = Block("tool", "result", text, call_id=text_in(call_id), failed=failed)
        return [result, *(part for part in parts if part.kind != "text")]
