"""What Anthropic's Messages and Bedrock's Converse share: stop reasons, images and cache marks."""

from ...core.changes import Changes
from ...core.errors import bad_gateway, bad_request
from ...core.events import FinishReason
from ...core.request import MediaPart
from ..decoder import Decoder

CLAUDE_STATE_FORMAT = "messages"  # the tag on a block of thinking as Claude itself writes it
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
STOP_REASONS: dict[str, FinishReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}
_FAILURES = ("schema_enforcement_failed", "malformed_model_output", "malformed_tool_use")


def set_stop_reason(decoder: Decoder, reason: str | None) -> None:
    if reason in _FAILURES:
        raise bad_gateway(f"The model's output is unusable, and its tool calls must not be run: {reason}.", str(reason))
    if reason:
        decoder.stop(reason, STOP_REASONS)


def check_image(part: MediaPart, changes: Changes) -> None:
    if part.detail not in (None, "auto"):
        changes.note("messages", "dropped the detail setting of an image")
    if not part.url and part.media_type not in IMAGE_TYPES:
        kind = part.media_type or "of no known type"
        raise bad_request("messages", f"an image is {kind}, not JPEG, PNG, GIF or WebP.")


def takes_cache_mark(is_allowed: bool, changes: Changes) -> bool:
    if not is_allowed:
        changes.note("cache_control", "dropped: the model has no cache for this")
    return is_allowed
