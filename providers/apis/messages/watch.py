"""Watches an untranslated reply of /v1/messages."""

from ...core.errors import ApiError, cut_short
from ...core.jsonio import Json, is_list, is_object, without_none
from ...wire.payloads import load_payload, raise_if_error_event, read_count, usage_with_cache
from ..watcher import ReplyWatcher
from .errors import error_event

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def _inner_count(counts: Json, group: str, name: str) -> int | None:
    inner = counts.get(group)
    return read_count(inner.get(name)) if is_object(inner) else None


class MessagesWatcher(ReplyWatcher):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self._has_begun = False
        self._is_complete = False

    def _count(self, usage: Json | None) -> None:
        """Counts are running totals, so each replaces the one before it."""
        self._counts |= without_none(usage or {})
        counts = self._counts
        self.usage = usage_with_cache(
            counts.get("input_tokens"),
            counts.get("output_tokens"),
            counts.get("cache_read_input_tokens"),
            counts.get("cache_creation_input_tokens"),
        )
        if self.usage:
            self.usage.reasoning = _inner_count(counts, "output_tokens_details", "thinking_tokens")
            self.usage.cache_write_1h = _inner_count(counts, "cache_creation", "ephemeral_1h_input_tokens")

    def _stopped(self, reason: str | None) -> None:
        if reason:
            self.finish_reason = _FINISH_REASONS.get(reason, reason[:40])

    def whole(self, reply: Json) -> None:
        if not is_list(reply["content"]):
            raise TypeError("expected a list of blocks")
        self._stopped(reply["stop_reason"])
        self._count(reply.get("usage"))

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if not data:
            return False
        event = load_payload(data)
        kind = event["type"]
        if kind == "content_block_delta":
            delta = event["delta"]
            self.output_size += len(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
        elif kind == "ping" and not self._has_begun:
            return False  # it would count as output, and so rule out a retry; the caller gets our own pings
        elif kind == "message_start":
            self._has_begun = True
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._stopped(event["delta"].get("stop_reason"))
            self._count(event.get("usage"))
        elif kind == "message_stop":
            if self.finish_reason is None:
                raise cut_short()
            self._is_complete = True
        self._pass_on(name or kind, data)  # the SDKs skip an event that has no name
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def failure(self, error: ApiError) -> bytes:
        return error_event(error)
