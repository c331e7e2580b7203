"""Converse's messages and replies as blocks."""

from collections.abc import Iterable

from ...core.jsonio import Json, object_in, text_in
from ...wire.json_paths import objects_at, value_at
from ..transcript import Block, Draft, Transcript, as_text, call_block


class ConverseTranscript(Transcript):
    def part(self, role: str, part: Json) -> list[Block]:
        if use := object_in(part.get("toolUse")):
            return [call_block(use.get("toolUseId"), use.get("name"), use.get("input", ""))]
        if role != "tool" and (result := object_in(part.get("toolResult"))):
            return self.result(result.get("toolUseId"), result.get("content"), result.get("status") == "error")
        if "reasoningContent" in part:
            return [Block(role, "thinking", text_in(value_at(part, "reasoningContent", "reasoningText", "text")))]
        if "json" in part:
            return [Block(role, "text", as_text(part["json"]))]
        if data := text_in(value_at(part, "image", "source", "bytes")):
            return [Block(role, "image", f"data:image/{part['image'].get('format')};base64,{data}")]
        return super().part(role, part)

    def tools(self, body: Json) -> Iterable[Json]:
        for entry in objects_at(body, ("toolConfig", "tools")):
            if tool := object_in(entry.get("toolSpec") or entry.get("systemTool")):
                yield tool

    def see(self, draft: Draft, payload: Json) -> None:
        index = payload.get("contentBlockIndex")
        delta = payload.get("delta")
        if "output" in payload:
            draft.start("whole", list(self.content("assistant", value_at(payload, "output", "message", "content"))))
        elif "start" in payload:
            draft.start(index, list(self.content("assistant", [payload["start"]])))
        elif thinking := value_at(delta, "reasoningContent", "text"):
            draft.extend(index, thinking, "thinking")
        else:
            draft.extend(index, value_at(delta, "text") or value_at(delta, "toolUse", "input"))
