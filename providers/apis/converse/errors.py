"""Errors by Bedrock's names, by which AWS's SDKs choose an exception and decide to retry."""

from ...core.errors import ApiError
from ...core.overflow import OVERFLOW_CODE
from ..messages.errors import error_body

_NAMES = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}
_NAMES_IN_STREAMS = {429: "throttlingException", 503: "serviceUnavailableException"}
_OVERFLOW = "Input is too long for requested model"


def error_name(error: ApiError) -> str:
    return _NAMES.get(error.status, "ValidationException" if error.status < 500 else "InternalServerException")


def stream_error_name(error: ApiError) -> str:
    return _NAMES_IN_STREAMS.get(
        error.status, "validationException" if error.status < 500 else "internalServerException"
    )


def error_message(error: ApiError) -> str:
    """Agents compact on certain words: Strands on Bedrock's, and Claude Code on Anthropic's."""
    message = error_body(error)["error"]["message"]
    return f"{_OVERFLOW}: {message}" if error.code == OVERFLOW_CODE and _OVERFLOW not in message else message
