"""Gemini's contents and replies as blocks."""

from collections.abc import Iterable
from dataclasses import replace

from ...core.jsonio import Json, is_object, object_in, objects_in, text_in
from ...wire.json_paths import objects_at
from ..transcript import Block, Draft, Transcript, as_text, call_block
from .signatures import standard_base64

_WRAPPERS = frozenset({"output", "result", "content", "return_value", "error"})  # apps' names for a whole result


def _field(part: Json, name: str, other_name: str) -> Json:
    return object_in(part.get(name) or part.get(other_name))


class GeminiTranscript(Transcript):
    instruction_fields = ("systemInstruction", "system_instruction")
    history_fields = ("contents", "requests", "instances", "content")

    def item(self, item: Json) -> list[Block]:
        role = text_in(item.get("role")) or "user"
        content = item.get("content", item)  # instructions, and a text to embed, are wrapped
        parts = content.get("parts") if is_object(content) else content
        return list(self.content("assistant" if role == "model" else role, parts))

    def part(self, role: str, part: Json) -> list[Block]:
        if call := _field(part, "functionCall", "function_call"):
            return [call_block(call.get("id"), call.get("name"), call.get("args") or {})]
        if role != "tool" and (result := _field(part, "functionResponse", "function_response")):
            response = object_in(result.get("response"))
            shown = next(iter(response.values())) if len(response) == 1 and _WRAPPERS.issuperset(response) else response
            content = [as_text(shown), *objects_in(result.get("parts"))]
            first, *media = self.result(result.get("id"), content, failed=bool(response.get("error")))
            return [replace(first, name=text_in(result.get("name"))), *media]  # it may have no id to be known by
        blob = _field(part, "inlineData", "inline_data")
        media_type = text_in(blob.get("mimeType") or blob.get("mime_type"))
        if media_type.startswith("image/"):
            return [Block(role, "image", f"data:{media_type};base64,{standard_base64(text_in(blob.get('data')))}")]
        if part.get("thought"):
            return [Block(role, "thinking", text_in(part.get("text")))]
        return super().part(role, part)

    def tools(self, body: Json) -> Iterable[Json]:
        for entry in objects_at(body, ("tools",)):
            for name, value in entry.items():
                is_functions = name in ("functionDeclarations", "function_declarations")
                yield from objects_in(value) if is_functions else [{"name": name, **object_in(value)}]

    def see(self, draft: Draft, payload: Json) -> None:
        for candidate in objects_in(payload.get("candidates")):
            for part in objects_at(candidate, ("content", "parts")):
                if "text" not in part:
                    draft.start(len(draft.parts), self.part("assistant", part))
                    continue
                kind = "thinking" if part.get("thought") else "text"
                draft.extend((candidate.get("index") or 0, kind), part["text"], kind)
