"""Usage, endings and errors in the words of Chat Completions, and of the hosts that copy it."""

import re

from ...core.errors import FailedAnswer, error_from_payload
from ...core.events import FinishReason, Usage
from ...core.jsonio import Json, is_object, object_in, objects_in, read_count, text_in, without_none
from ...wire.payloads import usage_from_counts, with_hidden_output
from ..facts import Facts, known_reason, output_fields

_FAILED_REASONS = (
    *("error", "abort", "aborted", "failed", "timeout"),
    *("insufficient_system_resource", "network_error", "internal_error", "server_error"),
)
_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation"), "content_filter"),
}


def tidy_finish_reason(reason: str) -> str:
    """A host's reason by OpenAI's name for it, if it has one."""
    if "MALFORMED" in reason:  # Gemini
        raise FailedAnswer(f"The model's output is unusable: {reason[:200]}.")
    name, _, _ = reason.lower().partition(":")  # Gemini adds the filter's name
    return _FINISH_REASONS.get(name, reason)


def finish_reason(reason: str) -> FinishReason:
    return known_reason(tidy_finish_reason(reason), _FINISH_REASONS)


def raise_if_failed_choice(choice: Json) -> None:
    """Some OpenAI-compatible hosts report a failure inside a choice."""
    if choice.get("error"):
        raise error_from_payload(choice)
    reason = choice.get("finish_reason")
    if reason and reason.lower() in _FAILED_REASONS:
        raise FailedAnswer(f"The provider gave up: its finish reason is {reason!r}.")


def read_usage(reply: Json) -> Usage | None:
    """Of a whole reply, or of a chunk."""
    fields = reply.get("usage")
    if not is_object(fields):
        return None
    given = object_in(fields.get("prompt_tokens_details"))
    written = object_in(fields.get("completion_tokens_details"))
    usage = usage_from_counts(
        prompt=fields.get("prompt_tokens", fields.get("input_tokens")),
        completion=fields.get("completion_tokens", fields.get("output_tokens")),
        cached=given.get("cached_tokens", fields.get("prompt_cache_hit_tokens", fields.get("cached_tokens"))),
        cache_write=given.get("cache_write_tokens"),
        reasoning=written.get("reasoning_tokens"),
    )
    if usage:
        usage.audio_input = read_count(given.get("audio_tokens")) or None
        usage.audio_output = read_count(written.get("audio_tokens")) or None
        usage.tier = text_in(reply.get("service_tier")) or None
    return with_hidden_output(usage, fields.get("total_tokens"))


def usage_fields(usage: Usage) -> Json:
    fields: Json = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
    }
    cache = without_none({"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write})
    if cache:
        fields["prompt_tokens_details"] = cache
    if usage.reasoning is not None:
        fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return fields


class ChatFacts(Facts):
    telling = re.compile(rb'"usage": ?\{|"finish_reason": ?"|"error"|"name"')
    output = output_fields("content", "text", "reasoning", "reasoning_content", "arguments")

    def read(self, payload: Json) -> None:
        self.named(payload.get("id"), payload.get("model"))
        usage = payload.get("usage")
        if is_object(usage):
            if "choices" not in payload:  # such as embeddings, whose usage may be one count
                usage = {"input_tokens": usage.get("total_tokens"), "output_tokens": 0} | usage
            self.outcome.usage = read_usage(payload | {"usage": usage})
        for choice in objects_in(payload.get("choices")):
            raise_if_failed_choice(choice)
            message = object_in(choice.get("message") or choice.get("delta"))
            self.has_calls |= bool(message.get("tool_calls") or message.get("function_call"))
            if choice.get("finish_reason"):
                self.outcome.ended(finish_reason(choice["finish_reason"]), self.has_calls)
