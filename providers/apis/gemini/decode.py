"""Reads the replies of Gemini's generateContent."""

from collections.abc import Mapping

from ...core.errors import bad_gateway
from ...core.events import FinishReason, Usage
from ...core.ids import new_id
from ...core.jsonio import Json, compact
from ...fitting.undo import JsonAnswerDecoder
from ...wire.payloads import load_leniently, load_payload, read_count

_FILTERED = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
# Any other reason, such as MALFORMED_FUNCTION_CALL or OTHER, is a failure.
_FINISH_REASONS: dict[str, FinishReason] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_FILTERED, "content_filter"),
}


def _usage(counts: Json) -> Usage | None:
    """Gemini leaves out a count that is zero."""
    prompt = read_count(counts.get("promptTokenCount"))
    if prompt is None:
        return None
    thinking = read_count(counts.get("thoughtsTokenCount"))
    return Usage(
        prompt=prompt + (read_count(counts.get("toolUsePromptTokenCount")) or 0),
        completion=(read_count(counts.get("candidatesTokenCount")) or 0) + (thinking or 0),
        cached=read_count(counts.get("cachedContentTokenCount")),
        reasoning=thinking,
    )


class GeminiDecoder(JsonAnswerDecoder):
    def __init__(self, state_format: str, tool_names: Mapping[str, str], extracts_json: bool) -> None:
        super().__init__(tool_names, extracts_json)
        self.state_format = state_format

    def feed(self, name: str, data: bytes) -> bool:
        if name == "error" or b'"functionCall"' not in data:
            return super().feed(name, data)
        load_payload(data)  # raises if it reports an error
        self.event(name, load_leniently(data))  # a call comes as an object, whose long integers orjson would round
        return False

    def _part(self, part: Json) -> None:
        if "functionCall" in part:
            call = part["functionCall"]
            signature = part.get("thoughtSignature")
            state = {"thoughtSignature": signature} if signature and isinstance(signature, str) else None
            self.call(call.get("id") or new_id("call_"), call["name"], state)
            self.arguments(compact(call.get("args") or {}))
            self.end_call()
        elif part.get("thought"):
            self.reasoning(part.get("text"))
        elif "inlineData" in part:
            kind = part["inlineData"].get("mimeType")
            raise bad_gateway(f"The model answered with {kind}, and a translated reply has room only for text.")
        else:  # parts without text are work that the server did itself
            self.text(part.get("text"))

    def _finish(self, candidate: Json) -> None:
        reason = candidate.get("finishReason")
        if not reason or reason == "FINISH_REASON_UNSPECIFIED":
            return
        if reason not in _FINISH_REASONS:
            explanation = str(candidate.get("finishMessage", ""))[:500]
            message = f"The model failed with {reason}, and its tool calls must not be run. {explanation}"
            raise bad_gateway(message.strip(), reason.lower())
        self.reason = _FINISH_REASONS[reason]

    def whole(self, reply: Json) -> None:
        if reply.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata")):
            raise ValueError("not a reply of Gemini's")
        self.event("", reply)

    def event(self, name: str, payload: Json) -> None:
        for candidate in payload.get("candidates") or ():
            self._finish(candidate)  # first, so that no call of a failed event goes out
            content: Json = candidate.get("content") or {}
            for part in content.get("parts") or ():
                self._part(part)
        feedback: Json = payload.get("promptFeedback") or {}
        if feedback.get("blockReason"):
            self.reason = "content_filter"
        self.usage = _usage(payload.get("usageMetadata") or {}) or self.usage
