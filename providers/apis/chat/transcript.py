"""Chat's messages and replies as blocks."""

from collections.abc import Iterable

from ...core.jsonio import Json, is_object, object_in, objects_in, text_in
from ..transcript import Block, Draft, Transcript, call_block


def _call(call: Json) -> Block:
    fields = object_in(call.get("function") or call.get("custom"))
    arguments = fields.get("arguments", fields.get("input", ""))
    return call_block(call.get("id"), fields.get("name"), arguments, free_form=call.get("type") == "custom")


def _calls_in(message: Json) -> list[Json]:
    old_form = [{"function": each} for each in objects_in([message.get("function_call")])]
    return objects_in(message.get("tool_calls")) + old_form


def _is_another_call(first: Block, piece: Block) -> bool:
    """Some hosts give all their calls one index."""
    return bool(piece.name and piece.call_id and piece.call_id != first.call_id)


class ChatTranscript(Transcript):
    history_fields = (*Transcript.history_fields, "input")

    def item(self, item: Json) -> list[Block]:
        if item.get("role") in ("tool", "function"):
            return self.result(item.get("tool_call_id"), item.get("content"))
        reasoning = text_in(item.get("reasoning_content") or item.get("reasoning"))
        thinking = [Block("assistant", "thinking", reasoning)] if reasoning else []
        return [*thinking, *super().item(item), *map(_call, _calls_in(item))]

    def tools(self, body: Json) -> Iterable[Json]:
        given = objects_in(body.get("tools")) + objects_in(body.get("functions"))
        return [object_in(tool.get("function") or tool.get("custom")) or tool for tool in given]

    def see(self, draft: Draft, payload: Json) -> None:
        for choice in objects_in(payload.get("choices")):
            index = choice.get("index")
            if is_object(choice.get("message")):
                draft.start(index, self.item(choice["message"] | {"role": "assistant"}))
                continue
            delta = object_in(choice.get("delta"))
            if len(delta) == 1 and "content" in delta:  # nearly every event
                draft.extend(index, delta["content"])
                continue
            draft.extend(f"{index} thinking", delta.get("reasoning_content") or delta.get("reasoning"), "thinking")
            draft.extend(index, delta.get("content") or delta.get("refusal") or choice.get("text"))
            for call in _calls_in(delta):
                place = f"{index} call {call.get('index', call.get('id'))}"
                piece = _call(call)
                if place in draft.parts and _is_another_call(draft.parts[place][0][0], piece):
                    draft.set_aside(place)
                if place not in draft.parts:
                    draft.start(place, [piece])
                draft.extend(place, piece.text)
