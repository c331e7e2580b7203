"""What reading any provider's reply involves, be it translated or passed through: errors inside a 200, and usage."""

from typing import Any

import orjson

from .errors import bad_gateway, error_from_payload
from .events import Usage
from .jsonio import Json, is_object, load_object

# What reading a document of the wrong shape raises. The pipeline answers these with a 502.
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)

_FAILED_REASONS = ("error", "abort", "insufficient_system_resource")


def load_payload(data: bytes) -> Json:
    """A reply's body, or an event's data. One that reports an error is raised."""
    payload = orjson.loads(data)
    if payload.get("error"):
        raise error_from_payload(payload)
    return payload


def raise_if_error_event(name: str, data: bytes) -> None:
    if name == "error":
        raise error_from_payload(load_object(data) or data.decode(errors="replace"))


def raise_if_failed_choice(choice: Json) -> None:
    """Some OpenAI-compatible hosts report a failure inside a choice."""
    if choice.get("error"):
        raise error_from_payload(choice)
    reason = choice.get("finish_reason")
    if reason in _FAILED_REASONS:
        raise bad_gateway(f"The provider gave up: its finish reason is {reason!r}.")


def usage_from_counts(prompt: Any, completion: Any) -> Usage | None:
    if prompt is None or completion is None:
        return None
    return Usage(int(prompt), int(completion))


def usage_with_cache(fresh: Any, completion: Any, read: int | None, written: int | None) -> Usage | None:
    """From a provider whose count of input tokens leaves the cache out."""
    if fresh is None or completion is None:
        return None
    prompt = int(fresh) + (read or 0) + (written or 0)
    return Usage(prompt, int(completion), cached=read, cache_write=written)


def openai_usage(fields: Any) -> Usage | None:
    """From the `usage` of Chat Completions or of Responses."""
    if not is_object(fields):
        return None
    prompt = fields.get("prompt_tokens", fields.get("input_tokens"))
    completion = fields.get("completion_tokens", fields.get("output_tokens"))
    if prompt is None or completion is None:
        return None
    prompt_details: Json = fields.get("prompt_tokens_details") or fields.get("input_tokens_details") or {}
    output_details: Json = fields.get("completion_tokens_details") or fields.get("output_tokens_details") or {}
    return Usage(
        int(prompt),
        int(completion),
        cached=prompt_details.get("cached_tokens"),
        cache_write=prompt_details.get("cache_write_tokens"),
        reasoning=output_details.get("reasoning_tokens"),
    )
