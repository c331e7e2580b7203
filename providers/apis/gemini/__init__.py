"""Gemini's generateContent API, on the Gemini API and on Vertex."""

import re
from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from .facts import GeminiFacts

_ACTION = re.compile(r":(generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents)$")
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Api):
    facts = GeminiFacts

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "x-goog-api-key" in headers or "x-goog-api-client" in headers or bool(_ACTION.search(path))

    def error_reply(self, error: ApiError) -> ErrorReply:
        name = _STATUS_NAMES.get(error.status, "INVALID_ARGUMENT" if error.status < 500 else "INTERNAL")
        return ErrorReply(error.status, {"error": {"code": error.status, "message": error.message, "status": name}})
