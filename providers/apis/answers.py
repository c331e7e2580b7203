"""The reply that a caller got, whole or streamed, as blocks."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...addon.observe.meter import ReplyFacts
from ...addon.observe.records import Message
from ..core.jsonio import Json, is_object
from ..core.loose_json import object_in, objects_in, text_in
from .transcript import Block, read_item


class Answer(NamedTuple):
    blocks: list[Block]
    facts: ReplyFacts


@dataclass(slots=True)
class _Draft:
    """What the start of a part said, and the pieces of its text that have come since."""

    blocks: list[Block]
    pieces: list[str] = field(default_factory=list[str])

    def finished(self) -> list[Block]:
        if not self.pieces:
            return self.blocks
        start = self.blocks[0] if self.blocks else Block("assistant", "text", "")
        return [replace(start, text="".join(self.pieces))]


def _assistants(content: Any) -> list[Block]:
    return read_item({"role": "assistant", "content": content})


class _Assembler:
    def __init__(self) -> None:
        self._drafts: dict[str, _Draft] = {}  # by their places in the reply

    def blocks(self) -> list[Block]:
        return [block for draft in self._drafts.values() for block in draft.finished()]

    def _start(self, place: object, blocks: list[Block]) -> None:
        self._drafts[str(place)] = _Draft(blocks)

    def _extend(self, place: object, piece: Any, start: Block | None = None) -> None:
        if not isinstance(piece, str) or not piece:
            return
        if str(place) not in self._drafts:
            self._start(place, [start] if start else [])
        self._drafts[str(place)].pieces.append(piece)

    def see(self, payload: Json) -> None:
        kind = text_in(payload.get("type"))
        if kind.startswith("response."):
            self._see_responses_event(kind, payload)
        elif kind == "content_block_start":
            self._start(payload.get("index"), _assistants([payload.get("content_block")]))
        elif kind == "content_block_delta":
            delta = object_in(payload.get("delta"))
            self._extend(payload.get("index"), delta.get("text") or delta.get("thinking") or delta.get("partial_json"))
        elif "content" in payload:
            self._start("whole", _assistants(payload.get("content")))
        elif "choices" in payload:
            for choice in objects_in(payload["choices"]):
                self._see_choice(choice)
        else:
            self._see_output(payload)

    def _see_output(self, response: Json) -> None:
        for index, item in enumerate(objects_in(response.get("output"))):
            self._start(index, read_item({"role": "assistant"} | item if item.get("type") == "message" else item))

    def _see_responses_event(self, kind: str, event: Json) -> None:
        place = event.get("output_index", len(self._drafts))
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._start(place, read_item(object_in(event.get("item"))))
        elif kind.endswith(".delta"):
            self._extend(event.get("output_index"), event.get("delta"))
        elif not self._drafts:
            self._see_output(object_in(event.get("response")))

    def _see_choice(self, choice: Json) -> None:
        index = choice.get("index")
        if is_object(choice.get("message")):
            self._start(index, read_item(choice["message"] | {"role": "assistant"}))
            return
        delta = object_in(choice.get("delta"))
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        if reasoning:
            self._extend(f"{index} thinking", reasoning, Block("assistant", "thinking", ""))
        self._extend(index, delta.get("content") or delta.get("refusal") or choice.get("text"))
        calls = objects_in(delta.get("tool_calls"))
        if "function_call" in delta:
            calls.append({"function": delta["function_call"]})
        for call in calls:
            place = f"{index} call {call.get('index', call.get('id'))}"
            if place not in self._drafts:
                self._start(place, read_item({"role": "assistant", "tool_calls": [call]}))
            fields = object_in(call.get("function") or call.get("custom"))
            self._extend(place, fields.get("arguments") or fields.get("input"))


def read_answer(reply: Message | None) -> Answer:
    assembler = _Assembler()
    facts = ReplyFacts()
    for payload in reply.payloads() if reply else ():
        assembler.see(payload)
        facts.see(payload)
    return Answer(assembler.blocks(), facts)
