"""Anthropic's messages and replies as blocks."""

from ...core.jsonio import Json, object_in, text_in
from ..transcript import Block, Draft, Transcript, call_block


class MessagesTranscript(Transcript):
    def part(self, role: str, part: Json) -> list[Block]:
        kind = part.get("type")
        if kind in ("thinking", "redacted_thinking"):
            return [Block(role, "thinking", text_in(part.get("thinking")))]
        if kind == "tool_use":
            return [call_block(part.get("id"), part.get("name"), part.get("input", ""))]
        if kind == "tool_result" and role != "tool":  # one inside another is shown as it is
            return self.result(part.get("tool_use_id"), part.get("content"), part.get("is_error") is True)
        return super().part(role, part)

    def see(self, draft: Draft, payload: Json) -> None:
        delta = object_in(payload.get("delta"))
        if "content_block" in payload:
            draft.start(payload.get("index"), list(self.content("assistant", [payload["content_block"]])))
        elif "content" in payload:
            draft.start("whole", list(self.content("assistant", payload["content"])))
        else:
            draft.extend(payload.get("index"), delta.get("text") or delta.get("thinking") or delta.get("partial_json"))
