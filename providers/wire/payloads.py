"""What reading any provider's reply involves, be it translated or passed through: errors inside a 200, and usage."""

import json
import re
from typing import Any

import orjson

from ..core.errors import error_from_payload
from ..core.events import Usage
from ..core.jsonio import SURROGATE_ESCAPE, Json, load_object, read_count, replace_half_pairs

# What reading a document of the wrong shape raises. The pipeline answers these with a 502.
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)


def load_leniently(data: bytes) -> Any:
    """Half a surrogate pair, cut UTF-8 or -Infinity costs only that value, and no integer is rounded. It is slow."""
    text = replace_half_pairs(data).decode(errors="replace")
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("nested too deeply") from None


class SurrogateJoiner:
    """Mends a surrogate pair that a host split between two events, by moving its first half into the second."""

    def __init__(self) -> None:
        self._held = b""

    def join(self, data: bytes) -> bytes:
        held = self._held
        self._held = b""

        def mend(found: re.Match[bytes]) -> bytes:
            start, end = found.span()
            if found.lastgroup == "high" and data[end : end + 1] == b'"':
                self._held = found[0]
                return b""
            if found.lastgroup == "low" and data[start - 1 : start] == b'"':
                return held + found[0]
            return found[0]

        return SURROGATE_ESCAPE.sub(mend, data)


def load_payload(data: bytes) -> Json:
    """A reply's body, or an event's data. One that reports an error is raised."""
    try:
        payload = orjson.loads(data)
    except orjson.JSONDecodeError:
        payload = load_leniently(data)
    if payload.get("error"):
        raise error_from_payload(payload)
    return payload


def raise_if_error_event(name: str, data: bytes) -> None:
    if name == "error":
        raise error_from_payload(load_object(data) or data.decode(errors="replace"))


def usage_from_counts(
    prompt: Any, completion: Any, cached: Any = None, cache_write: Any = None, reasoning: Any = None
) -> Usage | None:
    prompt = read_count(prompt)
    completion = read_count(completion)
    if prompt is None or completion is None:
        return None
    return Usage(prompt, completion, read_count(cached), read_count(cache_write), read_count(reasoning))


def with_hidden_output(usage: Usage | None, total: Any) -> Usage | None:
    """xAI and Gemini leave reasoning out of the completion's count. It is in the total, and is billed as output."""
    if usage is None:
        return None
    hidden = (read_count(total) or 0) - usage.prompt - usage.completion
    is_cache = hidden == (usage.cached or 0) + (usage.cache_write or 0) and hidden != usage.reasoning
    if hidden > 0 and not is_cache:
        usage.completion += hidden
        usage.reasoning = usage.reasoning or hidden
    return usage


def usage_with_cache(fresh: Any, completion: Any, read: Any, written: Any) -> Usage | None:
    """From a provider whose count of input tokens leaves the cache out."""
    usage = usage_from_counts(fresh, completion, read, written)
    if usage:
        usage.prompt += (usage.cached or 0) + (usage.cache_write or 0)
    return usage
