"""Usage and endings in Gemini's words."""

import re

from ...core.errors import FailedAnswer
from ...core.events import FinishReason, Usage
from ...core.jsonio import Json, objects_in, read_count, text_in
from ...wire.json_paths import objects_at, value_at
from ..facts import Facts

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
_TIERS = {  # as the Gemini API names them, and as Vertex does
    **dict.fromkeys(("standard", "on_demand"), "default"),
    **dict.fromkeys(("flex", "on_demand_flex"), "flex"),
    **dict.fromkeys(("priority", "on_demand_priority"), "priority"),
}


def is_reply(payload: Json) -> bool:
    return not payload.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata"))


def _count_of(details: object, modality: str) -> int | None:
    counts = (each.get("tokenCount") for each in objects_in(details) if each.get("modality") == modality)
    return read_count(next(counts, None))


def read_usage(counts: Json) -> Usage | None:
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
        audio_input=_count_of(counts.get("promptTokensDetails"), "AUDIO"),
        audio_output=_count_of(counts.get("candidatesTokensDetails"), "AUDIO"),
        image_output=_count_of(counts.get("candidatesTokensDetails"), "IMAGE"),
        tier=_TIERS.get(text_in(counts.get("serviceTier") or counts.get("trafficType")).lower()),
    )


def finish_reason(payload: Json) -> FinishReason | None:
    """None while the answer goes on."""
    if value_at(payload, "promptFeedback", "blockReason"):
        return "content_filter"
    for candidate in payload.get("candidates") or ():
        reason = candidate.get("finishReason")
        if reason in _FINISH_REASONS:
            return _FINISH_REASONS[reason]
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            explanation = str(candidate.get("finishMessage", ""))[:500]
            message = f"The model failed with {reason}, and its tool calls must not be run. {explanation}"
            raise FailedAnswer(message.strip(), reason.lower())
    return None


class GeminiFacts(Facts):
    telling = re.compile(rb'"usageMetadata"|Reason"|"functionCall"|"error"')

    def read(self, payload: Json) -> None:
        self.named(payload.get("responseId"), payload.get("modelVersion"))
        self.outcome.usage = read_usage(payload.get("usageMetadata") or {}) or self.outcome.usage
        parts = objects_at(payload, ("candidates", "content", "parts"))
        self.has_calls |= any("functionCall" in part for part in parts)
        if reason := finish_reason(payload):
            self.outcome.ended(reason, self.has_calls)
