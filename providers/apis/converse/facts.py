"""Usage in Converse's words. Its endings are Anthropic's."""

import re

from ...core.events import Usage
from ...core.jsonio import Json, objects_in, read_count, text_in
from ...wire.json_paths import value_at
from ...wire.payloads import usage_with_cache
from ..facts import Facts, output_fields
from ..messages.facts import finish_reason


def read_usage(payload: Json) -> Usage | None:
    """Of a whole reply, or of a stream's `metadata`."""
    counts: Json = payload.get("usage", {})
    read = counts.get("cacheReadInputTokens")
    written = counts.get("cacheWriteInputTokens")
    usage = usage_with_cache(counts.get("inputTokens"), counts.get("outputTokens"), read, written)
    if usage is None:
        return None
    usage.tier = text_in(value_at(payload, "serviceTier", "type")) or None
    for detail in objects_in(counts.get("cacheDetails")):
        if detail.get("ttl") == "1h":
            usage.cache_write_1h = read_count(detail.get("inputTokens"))
    return usage


class ConverseFacts(Facts):
    telling = re.compile(rb'"usage"|"stopReason"|"toolUseId"')
    output = output_fields("text", "input")

    def read(self, payload: Json) -> None:
        blocks = objects_in(value_at(payload, "output", "message", "content") or [payload.get("start")])
        self.has_calls |= any("toolUse" in block for block in blocks)
        if "usage" in payload:
            self.outcome.usage = read_usage(payload)
        if payload.get("stopReason"):
            self.outcome.ended(finish_reason(payload["stopReason"]), self.has_calls)
