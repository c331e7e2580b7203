"""Usage, endings and errors in the words of the Responses API."""

import re

from ...core.errors import bad_gateway, error_from_payload
from ...core.events import FinishReason, Usage
from ...core.jsonio import Json, is_object, objects_in, text_in
from ...wire.json_paths import value_at
from ...wire.payloads import usage_from_counts, with_hidden_output
from ..facts import Facts, known_reason, output_fields

_INCOMPLETE_REASONS: dict[str, FinishReason] = {
    "max_output_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "steered": "length",
    "content_filter": "content_filter",
}
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_usage(response: Json) -> Usage | None:
    fields = response.get("usage")
    if not is_object(fields):
        return None
    usage = usage_from_counts(
        prompt=fields.get("input_tokens", fields.get("prompt_tokens")),
        completion=fields.get("output_tokens", fields.get("completion_tokens")),
        cached=value_at(fields, "input_tokens_details", "cached_tokens"),
        cache_write=value_at(fields, "input_tokens_details", "cache_write_tokens"),
        reasoning=value_at(fields, "output_tokens_details", "reasoning_tokens"),
    )
    if usage:
        usage.tier = text_in(response.get("service_tier")) or None
    return with_hidden_output(usage, fields.get("total_tokens"))


def incomplete_reason(response: Json) -> FinishReason:
    return known_reason(value_at(response, "incomplete_details", "reason") or "max_output_tokens", _INCOMPLETE_REASONS)


class ResponsesFacts(Facts):
    telling = re.compile(rb'"response": ?\{|"error"|"call_id"')
    output = output_fields("delta")

    def read(self, payload: Json) -> None:
        response: Json = payload.get("response") or payload
        self.named(response.get("id"), response.get("model"))
        self.outcome.usage = read_usage(response) or self.outcome.usage
        items = objects_in(response.get("output") or [payload.get("item")])
        self.has_calls |= any(item.get("call_id") for item in items)
        if response.get("error"):
            raise error_from_payload(response)
        if response.get("status") == "failed":
            raise bad_gateway("The provider's response failed, and it gave no reason.")
        if response.get("status") == "incomplete":
            self.outcome.ended(incomplete_reason(response), self.has_calls)
        elif response.get("status") == "completed":
            self.outcome.ended("stop", self.has_calls)
