"""Ollama's messages and replies as blocks."""

from collections.abc import Iterable
from dataclasses import replace

from ...core.jsonio import Json, is_list, object_in, objects_in, text_in
from ..transcript import Block, Draft, Transcript, call_block
from .facts import message_in

_IMAGE_TYPES = {"/9j/": "jpeg", "UklG": "webp", "R0lG": "gif"}  # by how their base64 begins


def _image(role: str, data: str) -> Block:
    return Block(role, "image", f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}")


def _call(call: Json) -> Block:
    function = object_in(call.get("function"))
    return call_block(call.get("id"), function.get("name"), function.get("arguments") or {})


class OllamaTranscript(Transcript):
    history_fields = ("messages", "prompt", "input")

    def item(self, item: Json) -> list[Block]:
        role = text_in(item.get("role")) or "user"
        given = item.get("images")
        images = [_image(role, text_in(data)) for data in given] if is_list(given) else []
        if role == "tool":
            first, *others = self.result(item.get("tool_call_id"), item.get("content"))
            name = text_in(item.get("tool_name") or item.get("name"))  # most apps drop the ids
            return [replace(first, name=name), *others, *images]
        thought = text_in(item.get("thinking"))
        thinking = [Block(role, "thinking", thought)] if thought else []
        return [*thinking, *images, *super().item(item), *map(_call, objects_in(item.get("tool_calls")))]

    def tools(self, body: Json) -> Iterable[Json]:
        return [object_in(tool.get("function")) or tool for tool in objects_in(body.get("tools"))]

    def see(self, draft: Draft, payload: Json) -> None:
        message = message_in(payload)
        draft.extend("thinking", message.get("thinking"), "thinking")
        draft.extend("text", message.get("content"))
        for call in objects_in(message.get("tool_calls")):
            draft.start(len(draft.parts), [_call(call)])
