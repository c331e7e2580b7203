"""The one exception that callers see, and how providers' error bodies become it."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from .jsonio import Json, compact, is_list, is_object

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")
_LONGEST_MESSAGE = 4000

# An error inside a 200 has no status of its own, only a name.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "validationexception": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "modeltimeoutexception": 408,
    "request_too_large": 413,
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
        self.status, self.message, self.param, self.code = status, message, param, code
        self.kind = kind or _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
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


def cut_short() -> ApiError:
    return bad_gateway("The provider's reply ended before it was complete.", "upstream_incomplete")


def unintelligible(body: bytes) -> ApiError:
    start = " ".join(excerpt(body[:1000].decode(errors="replace"), 200).split()) or "an empty body"
    message = f"The provider's reply is not what its API sends; check its type and base_url. It sent: {start}"
    return bad_gateway(message, "upstream_unintelligible")


def missing_extra(feature: str, extra: str) -> ApiError:
    return ApiError(500, f"{feature} needs the `{extra}` extra. In Dragoman's folder, run: pip install '.[{extra}]'")


def excerpt(text: str, size: int) -> str:
    """Cut between words, since the half of a key could no longer be masked."""
    return text if len(text) <= size else re.sub(r"(?<![\w./+=-])[\w./+=-]*\Z", "...", text[:size], count=1)


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_ID_HEADERS if name in headers), None)


def error_from_reply(status: int, headers: Mapping[str, str], body: bytes) -> ApiError:
    """A provider's HTTP error. Triton frames some as an event, and load balancers send pages."""
    text = body.decode(errors="replace").strip()
    try:
        payload = orjson.loads(text.removeprefix("data:"))
    except orjson.JSONDecodeError:
        payload = f"The provider answered {status}: {excerpt(' '.join(text.split()), 300) or 'no body'}"
    if status < 400:
        where = headers.get("location", "elsewhere")
        return bad_gateway(f"The provider answered {status}, pointing to {where}. Correct its base_url.")
    error = error_from_payload(payload, status, headers.get("x-amzn-errortype", "").partition(":")[0])
    error.headers |= {name: headers[name] for name in _KEPT_HEADERS if name in headers}
    if found := request_id(headers):
        error.headers["x-request-id"] = found
    return error


def error_from_payload(payload: Any, status: int | None = None, name: str = "") -> ApiError:
    if is_list(payload) and payload:  # Gemini wraps its error in a list
        payload = payload[0]
    outer: Json = payload if is_object(payload) else {"error": payload}
    inner = outer.get("error") or outer
    fields: Json = inner if is_object(inner) else {"message": inner}
    message = next((fields[key] for key in ("message", "Message", "detail", "content") if fields.get(key)), fields)
    kind, code, details = fields.get("type"), fields.get("code"), fields.get("details")
    if is_object(details):
        code = details.get("error_code") or code
    if status is None:
        named = (_STATUS_BY_NAME.get(str(each).lower()) for each in (name, code, kind))
        status = code if isinstance(code, int) and 400 <= code < 600 else next(filter(None, named), 502)
    error = ApiError(
        503 if status == 529 else status,
        excerpt(message if isinstance(message, str) else compact(message), _LONGEST_MESSAGE),
        param=fields["param"] if isinstance(fields.get("param"), str) else None,
        code=code if isinstance(code, str) else name or None,
        kind=kind if isinstance(kind, str) and kind != "error" else None,
        upstream=True,
    )
    if isinstance(found := outer.get("request_id"), str) and found.isprintable():
        error.headers["x-request-id"] = found[:200]
    if code == "enforced_spend_limit_reached":
        error.headers["x-should-retry"] = "false"
    return error
