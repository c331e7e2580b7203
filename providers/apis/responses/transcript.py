"""The items of the Responses API as blocks."""

from collections.abc import Iterable

from ...core.jsonio import Json, object_in, objects_in, text_in
from ..transcript import Block, Draft, Transcript, call_block, other_block


class ResponsesTranscript(Transcript):
    instruction_fields = ("instructions",)
    history_fields = ("input",)

    def item(self, item: Json) -> list[Block]:
        kind = text_in(item.get("type"))
        if kind in ("", "message", "agent_message"):
            return super().item(item)
        if kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments", item.get("input", ""))
            call_id = item.get("call_id") or item.get("id")
            return [call_block(call_id, item.get("name"), arguments, free_form=kind == "custom_tool_call")]
        if kind in ("function_call_output", "custom_tool_call_output"):
            return self.result(item.get("call_id"), item.get("output"))
        if kind == "reasoning":
            parts = self.content("assistant", item.get("content") or item.get("summary"))
            return [Block("assistant", "thinking", "\n\n".join(part.text for part in parts))]
        if kind.endswith("_call") or kind == "item_reference":
            return [other_block("assistant", item)]
        if kind.endswith("_output"):
            return [other_block("tool", item)]
        return [other_block("user" if item.get("role") is None else "system", item)]

    def tools(self, body: Json) -> Iterable[Json]:
        """Items of the history may offer more."""
        for holder in (body, *objects_in(body.get("input"))):
            for tool in objects_in(holder.get("tools")):
                yield from objects_in(tool.get("tools")) if tool.get("type") == "namespace" else [tool]

    def see(self, draft: Draft, payload: Json) -> None:
        if "item" in payload:
            draft.start(payload.get("output_index", len(draft.parts)), self.item(object_in(payload["item"])))
        elif text_in(payload.get("type")).endswith(".delta"):
            draft.extend(payload.get("output_index"), payload.get("delta"))
        elif not draft.parts:
            for index, item in enumerate(objects_in(object_in(payload.get("response") or payload).get("output"))):
                draft.start(index, self.item({"role": "assistant"} | item if item.get("type") == "message" else item))
