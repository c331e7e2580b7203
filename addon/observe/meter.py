"""The usage and the ending of a reply that no decoder of ours has read: one that was passed on, or is in a record."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from ...providers.core.errors import ApiError
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json, is_object, load_object, without_none
from ...providers.core.loose_json import count_in, object_in, objects_in, text_in
from ...providers.wire.framing import framing_for
from ..compression import Decompressor, is_encoded

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "tool_use": "tool_calls",
    "function_call": "tool_calls",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}
_MAX_NAME_LENGTH = 200
_MAX_ERROR_LENGTH = 2000
_MAX_KEPT_BODY = 512 * 1024
_MAX_EVENT_SIZE = 16 * 1024 * 1024
_MAX_DECOMPRESSED = 128 * 1024 * 1024
_may_hold_facts = re.compile(rb'"(?:usage|error|response)": ?\{|_reason": ?"|"error"').search
_find_output = re.compile(
    rb'"(?:delta|content|text|thinking|reasoning|reasoning_content|arguments|partial_json)": ?"((?:[^"\\]++|\\.)*+)'
).findall


def _usage(counts: Json) -> Usage | None:
    """In the words of OpenAI, Anthropic, Bedrock or Gemini."""
    prompt = count_in(counts, "prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount")
    if prompt is None:
        return None
    completion = count_in(counts, "completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount") or 0
    completion += count_in(counts, "thoughtsTokenCount") or 0
    read = count_in(counts, "cache_read_input_tokens", "cacheReadInputTokens")
    written = count_in(counts, "cache_creation_input_tokens", "cacheWriteInputTokens")
    details = object_in(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    if not details and "prompt_tokens" not in counts:
        prompt += (read or 0) + (written or 0)  # Anthropic and Bedrock count these apart
    if read is None:
        read = count_in(counts | details, "cached_tokens", "prompt_cache_hit_tokens", "cachedContentTokenCount")
    if written is None:
        written = count_in(details, "cache_write_tokens")
    for_an_hour = count_in(object_in(counts.get("cache_creation")), "ephemeral_1h_input_tokens")
    return Usage(prompt, completion, cached=read, cache_write=written, cache_write_1h=for_an_hour)


def _stated_reason(fields: Json) -> str:
    reasons = [text_in(choice.get("finish_reason")) for choice in objects_in(fields.get("choices"))]
    if "length" in reasons:  # one cut choice matters more than the others' endings
        return "length"
    if any(reasons):
        return next(filter(None, reasons))
    if fields.get("status") == "completed":
        has_call = any("call_id" in item for item in objects_in(fields.get("output")))
        return "tool_calls" if has_call else "stop"
    if fields.get("status") == "incomplete":
        return text_in(object_in(fields.get("incomplete_details")).get("reason")) or "length"
    delta = object_in(fields.get("delta"))
    return text_in(fields.get("stop_reason") or delta.get("stop_reason") or fields.get("stopReason"))


class ReplyFacts:
    """Give it a whole reply, or each event of a stream."""

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.finish_reason: str | None = None  # in the words of Chat Completions
        self.error = ""
        self.output_size = 0  # of a stream that `ReplyMeter` follows: about how many characters the model wrote
        self._counts: Json = {}

    @property
    def usage(self) -> Usage | None:
        return _usage(self._counts)

    def see(self, payload: Json) -> None:
        wrapped = payload.get("response") or payload.get("message")
        fields = wrapped if is_object(wrapped) else payload
        self.id = self.id or text_in(fields.get("id"))
        self.model = self.model or text_in(fields.get("model"))[:_MAX_NAME_LENGTH]
        counts = fields.get("usage") or fields.get("usageMetadata")
        if is_object(counts):
            self._counts |= without_none(counts)  # Anthropic's stream gives them in two parts
        reason = _stated_reason(fields)[:_MAX_NAME_LENGTH]
        if reason:
            self.finish_reason = _FINISH_REASONS.get(reason, reason)
        error: Any = fields.get("error") or (fields if fields.get("type") == "error" else None)
        if error:
            message = text_in(error) or text_in(object_in(error).get("message")) or "The provider reported an error."
            self.error = message[:_MAX_ERROR_LENGTH]


class ReplyMeter:
    """Follows a reply as it is on the wire. It gives up on one that it cannot read, which goes on all the same."""

    def __init__(self, headers: Mapping[str, str], stream_wanted: bool) -> None:
        self._facts = ReplyFacts()
        self._encoding = headers.get("content-encoding", "")
        self._decompressor: Decompressor | None = None
        self._framing = framing_for(headers.get("content-type", ""), stream_wanted, _MAX_EVENT_SIZE)
        self._tail = bytearray()  # of a reply that is no stream
        self._is_readable = True

    def feed(self, data: bytes) -> None:
        if self._is_readable:
            try:
                self._read(data)
            except (ApiError, ValueError):
                self._is_readable = False

    def _read(self, data: bytes) -> None:
        if is_encoded(self._encoding):
            self._decompressor = self._decompressor or Decompressor(self._encoding, _MAX_DECOMPRESSED)
            data = self._decompressor.feed(data)
        if self._framing is None:
            self._tail += data
            del self._tail[:-_MAX_KEPT_BODY]
            return
        for _, event in self._framing.feed(data):
            self._see_event(event)

    def _see_event(self, event: bytes) -> None:
        if _may_hold_facts(event):
            self._facts.see(load_object(event) or {})
        if b'"delta"' in event or b'"text_completion"' in event:
            self._facts.output_size += sum(map(len, _find_output(event)))

    def _trailing_usage(self) -> Json:
        """Of a reply that is too large to parse between two others, such as a batch of embeddings."""
        _, _, after = self._tail.rpartition(b'"usage":')
        try:
            usage, _ = json.JSONDecoder().raw_decode(after.decode(errors="replace").lstrip())
        except (ValueError, RecursionError):
            return {}
        return {"usage": usage}

    def end(self) -> ReplyFacts:
        if self._framing is None:
            self._facts.see(load_object(bytes(self._tail)) or self._trailing_usage())
        elif self._is_readable:
            with contextlib.suppress(ApiError):
                for _, event in self._framing.end():
                    self._see_event(event)
        return self._facts
