"""Usage and endings in Anthropic's words. Bedrock's Converse has the same endings."""

import re

from ...core.errors import FailedAnswer
from ...core.events import FinishReason, Usage
from ...core.jsonio import Json, objects_in, read_count, text_in, without_none
from ...core.outcome import Outcome
from ...wire.json_paths import value_at
from ...wire.payloads import usage_with_cache
from ..facts import Facts, known_reason, output_fields

CLAUDE_STATE = "messages"  # the tag on a block of thinking as Claude itself writes it
_STOP_REASONS: dict[str, FinishReason] = {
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
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_FOR_AN_HOUR = "ephemeral_1h_input_tokens"
_FAILURES = ("schema_enforcement_failed", "malformed_model_output", "malformed_tool_use")


def finish_reason(reason: str) -> FinishReason:
    if reason in _FAILURES:
        raise FailedAnswer(f"The model's output is unusable, and its tool calls must not be run: {reason}.", reason)
    return known_reason(reason, _STOP_REASONS)


def _with_compactions(counts: Json) -> Json:
    """A compaction is billed, but is counted only among the iterations."""
    if "iterations" not in counts:
        return counts
    steps = [counts, *(step for step in objects_in(counts["iterations"]) if step.get("type") == "compaction")]
    if len(steps) == 1:
        return counts
    totals = {name: sum(read_count(step.get(name)) or 0 for step in steps) for name in _COUNTS}
    for_an_hour = sum(read_count(value_at(step, "cache_creation", _FOR_AN_HOUR)) or 0 for step in steps)
    return counts | totals | {"cache_creation": {_FOR_AN_HOUR: for_an_hour or None}}


def read_usage(counts: Json) -> Usage | None:
    counts = _with_compactions(counts)
    read = counts.get("cache_read_input_tokens")
    written = counts.get("cache_creation_input_tokens")
    usage = usage_with_cache(counts.get("input_tokens"), counts.get("output_tokens"), read, written)
    if usage:
        usage.reasoning = read_count(value_at(counts, "output_tokens_details", "thinking_tokens"))
        usage.cache_write_1h = read_count(value_at(counts, "cache_creation", _FOR_AN_HOUR))
        usage.tier = text_in(counts.get("speed")) or None  # that is what Anthropic's prices depend on
    return usage


class MessagesFacts(Facts):
    telling = re.compile(rb'"usage": ?\{|_reason": ?"|"error"|"tool_use"')
    output = output_fields("text", "thinking", "partial_json")

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self._counts: Json = {}

    def read(self, payload: Json) -> None:
        message: Json = payload.get("message") or payload
        self.named(message.get("id"), message.get("model"))
        if message.get("usage"):
            self._counts |= without_none(message["usage"])  # they are running totals, given in two parts
            self.outcome.usage = read_usage(self._counts)
        blocks = objects_in(message.get("content") or [payload.get("content_block")])
        self.has_calls |= any(block.get("type") == "tool_use" for block in blocks)
        reason = message.get("stop_reason") or value_at(payload, "delta", "stop_reason")
        if reason:
            self.outcome.ended(finish_reason(reason), self.has_calls)
