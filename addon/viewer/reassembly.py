"""Puts a stream's events together for display. It goes by field names, so it needs no provider's decoder.

A decoder would hide the very thing that someone who debugs is looking for: what it doesn't understand.
"""

from typing import Any

from ...providers.core.jsonio import Json, compact, is_list, is_object, object_in, objects_in, text_in

_TEXT_FIELDS = ("text", "content", "completion", "text_output", "response")
_REASONING_FIELDS = ("thinking", "reasoning", "reasoning_content")
_ARGUMENT_FIELDS = ("arguments", "partial_json", "input")
_WHOLE_ARGUMENT_FIELDS = ("args", "arguments", "input")  # as an object, in Gemini's and Ollama's calls
_ENDING_FIELDS = (
    "finish_reason",
    "finishReason",
    "stop_reason",
    "stopReason",
    "stop_type",
    "done_reason",
    "prompt_eval_count",
    "eval_count",
    "incomplete_details",
    "error",
    "usage",
    "usageMetadata",
    "amazon-bedrock-invocationMetrics",
)
_MAX_DEPTH = 6


class _Assembly:
    def __init__(self) -> None:
        self.parts: list[tuple[str, list[str]]] = []  # each has a label and pieces of text
        self.ending: Json = {}
        self._arguments: dict[str, list[str]] = {}  # by the call's index

    def _add_text(self, label: str, piece: str) -> None:
        if not self.parts or self.parts[-1][0] != label:
            self.parts.append((label, []))
        self.parts[-1][1].append(piece)

    def _add_ending(self, key: str, value: Any) -> None:
        if not value or value == "None":  # Triton's word for null
            return
        known = self.ending.get(key)
        self.ending[key] = known | value if is_object(known) and is_object(value) else value

    def visit(self, fields: Json, index: str = "", is_thinking: bool = False, depth: int = 0) -> None:
        index = str(fields.get("index", index))
        is_thinking = is_thinking or fields.get("thought") is True
        if name := text_in(fields.get("name")):
            given = [fields.get(key) for key in _WHOLE_ARGUMENT_FIELDS]
            self._arguments[index] = [compact(each) for each in given if each and is_object(each)]
            self.parts.append((f"call {name}", self._arguments[index]))
        for key, value in fields.items():
            if key in _ENDING_FIELDS:
                self._add_ending(key, value)
            elif isinstance(value, str) and value:
                if key in _ARGUMENT_FIELDS and index in self._arguments:
                    self._arguments[index].append(value)
                elif key in _REASONING_FIELDS:
                    self._add_text("reasoning", value)
                elif key in _TEXT_FIELDS:
                    self._add_text("reasoning" if is_thinking else "text", value)
            elif depth < _MAX_DEPTH and key not in _WHOLE_ARGUMENT_FIELDS:
                for child in objects_in(value if is_list(value) else [value]):
                    self.visit(child, index, is_thinking or key == "reasoningContent", depth + 1)


def _as_deltas(event: Json) -> Json:
    """A Responses stream says everything twice: as deltas, and again when each part is done."""
    kind = str(event.get("type"))
    if not kind.startswith("response."):
        return event
    if kind.endswith(".delta"):
        if "arguments" in kind or "tool_call_input" in kind:
            return {"index": event.get("output_index"), "arguments": event.get("delta")}
        return {"reasoning" if "reasoning" in kind else "text": event.get("delta")}
    if kind == "response.output_item.added":
        return {"index": event.get("output_index"), "name": object_in(event.get("item")).get("name")}
    item = object_in(event.get("item"))
    if text_in(item.get("type")).endswith("_call") and "name" not in item:  # of a built-in tool, which has no deltas
        return {"name": item["type"], "args": item}
    response = object_in(event.get("response"))
    ending = {key: response.get(key) for key in ("incomplete_details", "error", "usage")}
    return {"finish_reason": response.get("status")} | ending


def reassemble(events: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Labelled parts in their order, then how the stream ended. Events that tell nothing known are listed whole."""
    assembly = _Assembly()
    for name, payload in events:
        if is_object(payload):
            assembly.visit(_as_deltas(payload))
        elif payload != "[DONE]":
            assembly.parts.append((name or "data", [str(payload)]))
    parts: list[tuple[str, Any]] = [(label, "".join(pieces)) for label, pieces in assembly.parts]
    parts += assembly.ending.items()
    return parts or [(name or "event", payload) for name, payload in events]
