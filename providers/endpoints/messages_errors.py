"""Errors in the shape of Anthropic's API."""

from ..errors import ApiError
from ..jsonio import Json
from ..overflow import OVERFLOW_CODE, in_providers_words
from .base import Endpoint
from .writer import data_event

PING = data_event({"type": "ping"}, "ping")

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


def _is_overflow(error: ApiError) -> bool:
    return error.code == OVERFLOW_CODE


def _status(error: ApiError) -> int:
    if _is_overflow(error):
        return 400
    return _OVERLOADED if error.kind == "overloaded_error" else error.status


def _overflow_message(message: str) -> str:
    words = in_providers_words(message)
    if words.startswith((_PROMPT_TOO_LONG, _LIMIT_TOO_HIGH)):
        return words
    return f"{_PROMPT_TOO_LONG}: {words} ({_OVERFLOW_MARKER})"


def _error_body(error: ApiError) -> Json:
    status = _status(error)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    message = _overflow_message(error.message) if _is_overflow(error) else error.message
    fields: Json = {"type": kind, "message": message}
    if error.code and not _is_overflow(error):
        fields["details"] = {"error_code": error.code}
    return {"type": "error", "error": fields, "request_id": error.headers.get("x-request-id")}


def error_event(error: ApiError) -> bytes:
    return data_event(_error_body(error), "error")


class AnthropicEndpoint(Endpoint):
    """What the endpoints of Anthropic's API share."""

    def error_status(self, error: ApiError) -> int:
        return _status(error)

    def error_body(self, error: ApiError) -> Json:
        return _error_body(error)

    def reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        request_id = headers.get("x-request-id")
        return headers | {"request-id": request_id} if request_id else headers
