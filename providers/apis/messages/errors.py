"""Errors in the shape of Anthropic's API."""

import re

from ...core.errors import ApiError
from ...core.jsonio import Json
from ...core.overflow import OVERFLOW_CODE, in_providers_words
from ...quirks.media import refused_media
from ..reply_io import data_event

_OVERLOADED = 529
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    _OVERLOADED: "overloaded_error",
}
# Claude Code goes by the wording. It compacts on the first of these, and lowers its token limit on the second.
_PROMPT_TOO_LONG = "prompt is too long"
_LIMIT_TOO_HIGH = "input length and `max_tokens` exceed context limit"
_OVERFLOW_MARKER = "capability_rejected: prompt_too_long"
_MIN_ROOM = 4096  # tokens for an answer; with fewer left, it is the prompt that must shrink
# How vLLM, DeepSeek and OpenRouter say that the prompt and the token limit don't fit together.
_CONTEXT_LENGTH = re.compile(r"maximum context length is (\d{1,9})")
_TOKEN_LIMIT = re.compile(r"is too large: (\d{1,9})|\b(\d{1,9}) (?:in the completion|in the output|output tokens)")
_INPUT_TOKENS = re.compile(r"(?:has|contains) (\d{1,9}) input tokens")
_TOTAL_TOKENS = re.compile(r"you requested (?:about )?(\d{1,9}) tokens")
# On these markers, Claude Code takes such blocks out and goes on. Otherwise every later turn would fail alike.
_MEDIA_MARKERS = {"image": "capability_rejected: image_block", "file": "capability_rejected: document_block"}


def _media_marker(error: ApiError) -> str | None:
    return _MEDIA_MARKERS.get(refused_media(error) or "")


def _is_overflow(error: ApiError) -> bool:
    return error.code == OVERFLOW_CODE


def error_status(error: ApiError) -> int:
    if _is_overflow(error) or _media_marker(error):
        return 400
    return _OVERLOADED if error.kind == "overloaded_error" else error.status


def _number(pattern: re.Pattern[str], words: str) -> int:
    found = pattern.search(words)
    return int(found[found.lastindex or 0]) if found else 0


def _sum_with_token_limit(words: str) -> str | None:
    """The sum as Anthropic writes it, if the prompt would fit beside a lower token limit."""
    context = _number(_CONTEXT_LENGTH, words)
    limit = _number(_TOKEN_LIMIT, words)
    prompt = _number(_INPUT_TOKENS, words) or _number(_TOTAL_TOKENS, words) - limit
    if limit and 0 < prompt <= context - _MIN_ROOM:
        return f"{prompt} + {limit} > {context}"
    return None


def _overflow_message(message: str) -> str:
    words = in_providers_words(message)
    if words.startswith((_PROMPT_TOO_LONG, _LIMIT_TOO_HIGH)):
        return words
    tokens = _sum_with_token_limit(words)
    if tokens:
        return f"{_LIMIT_TOO_HIGH}: {tokens}. The provider says: {words}"
    return f"{_PROMPT_TOO_LONG}: {words} ({_OVERFLOW_MARKER})"


def _message(error: ApiError) -> str:
    if _is_overflow(error):
        return _overflow_message(error.message)
    marker = _media_marker(error)
    return f"{error.message} ({marker})" if marker else error.message


def error_body(error: ApiError) -> Json:
    status = error_status(error)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    fields: Json = {"type": kind, "message": _message(error)}
    if error.code and not _is_overflow(error):
        fields["details"] = {"error_code": error.code}
    return {"type": "error", "error": fields, "request_id": error.headers.get("x-request-id")}


def error_event(error: ApiError) -> bytes:
    return data_event(error_body(error), "error")
