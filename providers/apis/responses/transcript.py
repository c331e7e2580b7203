"""The items of the Responses API as blocks."""

from collections.abc import Iterable

from ...core.jsonio import Json, object_in, objects_in, text_in
from ..transcript import Block, Draft, Transcript, as_text, call_block, other_block
from .client_tools import CLIENT_TOOLS


def _client_tools_item(item: Json) -> Block | None:
    """A call of a built-in tool that the app runs, such as its shell, or the result of one."""
    kind = text_in(item.get("type"))
    name = kind.removesuffix("_output").removesuffix("_call")
    if name == kind or name not in CLIENT_TOOLS or item.get("execution") == "server":
        return None
    call_id = text_in(item.get("call_id") or item.get("id"))
    if kind.endswith("_call"):
        return call_block(call_id, name, item.get(CLIENT_TOOLS[name].arguments_field) or {})
    output = as_text(item.get("output") or item.get("tools") or "")
    return Block("tool", "result", output, name, call_id, failed=item.get("status") == "failed")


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
        if block := _client_tools_item(item):
            return [block]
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
