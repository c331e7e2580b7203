"""Errors in the shape of Google's APIs."""

import re

from ...core.errors import ApiError
from ...core.jsonio import Json
from ...core.overflow import OVERFLOW_CODE, in_providers_words

_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_OVERFLOW = "The input token count exceeds the maximum number of tokens allowed."  # agents compact on these words


def error_body(error: ApiError) -> Json:
    name = _STATUS_NAMES.get(error.status, "INVALID_ARGUMENT" if error.status < 500 else "INTERNAL")
    fields: Json = {"code": error.status, "message": error.message, "status": name}
    if error.code == OVERFLOW_CODE:
        words = in_providers_words(error.message)
        fields["message"] = words if words.startswith("The input token count") else f"{_OVERFLOW} {words}"
    wait = error.headers.get("retry-after", "")
    if re.fullmatch(r"[\d.]+", wait):  # Google's clients read it here, not in the header
        fields["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{wait}s"}]
    return {"error": fields}
