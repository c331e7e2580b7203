"""Bedrock's Converse API."""

import re
from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from .facts import ConverseFacts

_PATH = re.compile(r"/model/.+/(converse|converse-stream|count-tokens|invoke[\w-]*)")
_ERROR_NAMES = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class Converse(Api):
    facts = ConverseFacts

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return bool(_PATH.fullmatch(path)) or headers.get("authorization", "").startswith("AWS4-")

    def error_reply(self, error: ApiError) -> ErrorReply:
        name = _ERROR_NAMES.get(
            error.status, "ValidationException" if error.status < 500 else "InternalServerException"
        )
        return ErrorReply(error.status, {"message": error.message}, {"x-amzn-errortype": name})
