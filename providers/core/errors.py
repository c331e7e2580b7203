"""The one exception that callers see, and how providers' error bodies become it."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from .jsonio import Json, compact, is_list, is_object
from .overflow import OVERFLOW_CODE, in_openais_words, is_overflow

_TYPE_BY_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")
_MESSAGE_FIELDS = ("message", "Message", "detail", "content")
_MAX_MESSAGE_LENGTH = 4000
_NEVER_AN_OVERFLOW = (401, 402, 403, 429)  # a limit on tokens a minute is worded much like one

# Why a response of OpenAI's has failed, if an image of the caller's is to blame.
BAD_IMAGE_CODES = (
    *("invalid_image", "invalid_image_format", "invalid_base64_image", "invalid_image_url", "invalid_image_mode"),
    *("image_too_large", "image_too_small", "image_parse_error", "image_file_too_large", "empty_image_file"),
    *("unsupported_image_media_type", "failed_to_download_image", "image_file_not_found"),
)

# An error inside a 200 has no status of its own, only a name.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_encrypted_content": 400,
    "image_content_policy_violation": 400,
    **dict.fromkeys(BAD_IMAGE_CODES, 400),
    "validationexception": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "modeltimeoutexception": 408,
    "request_too_large": 413,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingexception": 429,
    "api_error": 500,
    "internalserverexception": 500,
    "overloaded_error": 503,
    "serviceunavailableexception": 503,
    "timeout_error": 504,
}


class ApiError(Exception):
    """A failure, as OpenAI's API reports one. `upstream` says that it is the provider's doing."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        kind: str | None = None,
        headers: Mapping[str, str] | None = None,
        upstream: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.param = param
        self.code = code
        self.kind = kind or _TYPE_BY_STATUS.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.headers = dict(headers or {})
        self.upstream = upstream

    @property
    def lacks_endpoint(self) -> bool:
        """Whether this is how a provider answers at a path that it doesn't serve."""
        return self.upstream and (self.status in (404, 405, 501) or self.code == "upstream_unintelligible")

    def body(self) -> Json:
        return {"error": {"message": self.message, "type": self.kind, "param": self.param, "code": self.code}}


def bad_request(param: str, message: str) -> ApiError:
    return ApiError(400, f"{param}: {message}", param=param)


def bad_gateway(message: str, code: str = "upstream_error") -> ApiError:
    return ApiError(502, message, code=code, upstream=True)


class FailedAnswer(ApiError):
    """A failure that is given as a finish reason. The model has run, so the provider bills for it."""

    def __init__(self, message: str, code: str = "upstream_error") -> None:
        super().__init__(502, message, code=code, upstream=True)


def cut_short() -> ApiError:
    return bad_gateway("The provider's reply ended before it was complete.", "upstream_incomplete")


def unintelligible(body: bytes) -> ApiError:
    start = " ".join(excerpt(body[:1000].decode(errors="replace"), 200).split()) or "an empty body"
    message = f"The provider's reply is not what its API sends; check its type and base_url. It sent: {start}"
    return bad_gateway(message, "upstream_unintelligible")


def missing_extra(feature: str, extra: str) -> ApiError:
    return ApiError(
        500, f"{feature} needs the `{extra}` extra. Install Dragoman with it, as in: pip install '.[{extra}]'"
    )


def excerpt(text: str, size: int) -> str:
    """The start of a text. It is cut between words, since half of a key could no longer be masked."""
    if len(text) <= size:
        return text
    return re.sub(r"(?<![\w./+=-])[\w./+=-]*\Z", "...", text[:size], count=1)


def request_id(headers: Mapping[str, str]) -> str | None:
    for name in _REQUEST_ID_HEADERS:
        if name in headers:
            return headers[name]
    return None


def error_from_reply(status: int, headers: Mapping[str, str], body: bytes) -> ApiError:
    """A provider's HTTP error. Triton frames some as an event, and load balancers send pages."""
    if status < 400:
        where = headers.get("location", "elsewhere")
        return bad_gateway(f"The provider answered {status}, pointing to {where}. Correct its base_url.")
    text = body.decode(errors="replace").strip()
    try:
        payload = orjson.loads(text.removeprefix("data:"))
    except orjson.JSONDecodeError:
        payload = f"The provider answered {status}: {excerpt(' '.join(text.split()), 300) or 'no body'}"
    aws_error_name = headers.get("x-amzn-errortype", "").partition(":")[0]
    error = error_from_payload(payload, status, aws_error_name)
    error.headers |= {name: headers[name] for name in _KEPT_HEADERS if name in headers}
    provider_request_id = request_id(headers)
    if provider_request_id:
        error.headers["x-request-id"] = provider_request_id
    return error


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _message_in(fields: Json) -> str:
    message = next((fields[name] for name in _MESSAGE_FIELDS if fields.get(name)), fields)
    metadata = fields.get("metadata")
    if isinstance(message, str) and is_object(metadata) and _text(metadata.get("raw")):
        message = f"{message}: {metadata['raw']}"  # OpenRouter quotes its own provider there
    return excerpt(_text(message) or compact(message), _MAX_MESSAGE_LENGTH)


def _google_detail(fields: Json, name: str) -> str | None:
    details = fields.get("details")
    if not is_list(details):
        return None
    return next((_text(detail[name]) for detail in details if is_object(detail) and name in detail), None)


def _code_in(fields: Json) -> str | None:
    details = fields.get("details")
    anthropic_code = _text(details.get("error_code")) if is_object(details) else None
    google_code = _google_detail(fields, "reason") or _text(fields.get("status"))
    return anthropic_code or _text(fields.get("code")) or google_code


def _status_in(fields: Json, *names: str | None) -> int:
    code = str(fields.get("code"))  # Azure gives the number as a text
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    known = (_STATUS_BY_NAME.get(name.lower()) for name in names if name)
    return next(filter(None, known), 502)


def _headers_for(envelope: Json, fields: Json, code: str | None) -> dict[str, str]:
    headers: dict[str, str] = {}
    provider_request_id = _text(envelope.get("request_id"))
    if provider_request_id and provider_request_id.isprintable():
        headers["x-request-id"] = provider_request_id[:200]
    if code == "enforced_spend_limit_reached":
        headers["x-should-retry"] = "false"
    delay = re.fullmatch(r"(\d{1,9})(\.\d+)?s", _google_detail(fields, "retryDelay") or "")
    if delay:
        headers["retry-after"] = str(int(delay[1]) + bool(delay[2]))
    return headers


def error_from_payload(payload: Any, status: int | None = None, name: str = "") -> ApiError:
    """An error in any provider's shape. `name` is what AWS calls it, outside the payload."""
    if is_list(payload) and payload:  # Gemini wraps its error in a list
        payload = payload[0]
    envelope: Json = payload if is_object(payload) else {"error": payload}
    inner = envelope.get("error") or envelope
    fields: Json = inner if is_object(inner) else {"message": inner}
    message = _message_in(fields)
    code = _code_in(fields)
    kind = _text(fields.get("type"))
    if status is None:
        status = _status_in(fields, name, code, kind)
    if status not in _NEVER_AN_OVERFLOW and is_overflow(message, code, kind):
        status = 400
        message = in_openais_words(message)
        code = OVERFLOW_CODE
        kind = "invalid_request_error"
    return ApiError(
        503 if status == 529 else status,
        message,
        param=_text(fields.get("param")),
        code=code or name or None,
        kind=None if kind == "error" else kind,
        headers=_headers_for(envelope, fields, code),
        upstream=True,
    )
