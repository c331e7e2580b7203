"""Gives a provider's error the status that says whose fault it is."""

import re

from ..core.errors import ApiError
from .media import refused_media, unreadable_media

# A provider's own trouble that comes as a 400, by how its message begins, and the status that moves a request on to
# the next key or the fallback.
_OWN_TROUBLE = [
    (r"your credit balance is too low", 402),  # Anthropic, recorded replies
    (r"you have reached your specified [\w ]{0,20}usage limits", 402),  # Anthropic, "Rate limits"
    (r"this organization has been disabled", 403),  # Anthropic, Claude Code's reports
    (r"api key (not valid|not found|expired)|please pass a valid api key", 401),  # Gemini, recorded replies
    (r"user location is not supported|gemini api free tier is not available", 403),  # Gemini, "Troubleshooting"
    (r"(incorrect|invalid) api[ _-]?key", 401),  # xAI, users' reports
    (r"billing hard limit|you exceeded your current quota", 402),  # OpenAI, "Error codes"
    (r"access denied, please make sure your account is in good standing", 402),  # Qwen, its code Arrearage
    (r"insufficient (account )?(balance|credits?|funds|quota)", 402),  # DeepSeek's words, which resellers send as 400
    (r"operation not allowed|access to \w+ models is not allowed", 403),  # Bedrock, accounts that are held back
]
_STATUS_BY_CODE = {
    "API_KEY_INVALID": 401,  # Gemini, recorded replies
    "invalid_api_key": 401,  # OpenAI, "Error codes", and so the next two
    "insufficient_quota": 402,
    "billing_hard_limit_reached": 402,
    "Arrearage": 402,  # Qwen, "Error messages"
    "blocked_api_access": 402,  # Groq, "Spend limits"
    "organization_restricted": 403,  # Groq, users' reports
    "tool_use_failed": 502,  # Groq, when its model writes a call that cannot be read
    "ServiceQuotaExceededException": 429,  # Bedrock's service model
}
_STATUS_BY_STATUS = {
    424: 502,  # Bedrock's ModelErrorException
    498: 503,  # Groq's flex tier has no capacity
}
# How llama-server's 500 begins when it cannot read a request, or the chat template raises an error at it.
_CALLERS_MISTAKE = re.compile(
    r"failed to parse (messages|tools|tool call arguments|grammar)|\[json\.exception\.|json schema conversion failed"
    r"|cannot use (both|custom grammar)|unknown reasoning format|invalid (tool_choice|url)|unsupported (param|content)"
    r"|only no echo is supported|.{0,600}jinja exception",
    re.IGNORECASE | re.DOTALL,
)
# Such a message begins with a name of the caller's choosing, which must not be able to take keys out of use.
_NAMES_A_FIELD = re.compile(r"not permitted|unsupported|input should be", re.IGNORECASE)


def _is_callers_mistake(error: ApiError) -> bool:
    return bool(_CALLERS_MISTAKE.match(error.message) or refused_media(error) or unreadable_media(error))


def _true_status(error: ApiError) -> int:
    if error.status == 413 and error.code == "rate_limit_exceeded":  # Groq's limit on tokens a minute
        return 429
    if error.status == 500 and _is_callers_mistake(error):
        return 400
    if error.status != 400:
        return _STATUS_BY_STATUS.get(error.status, error.status)
    if error.code in _STATUS_BY_CODE:
        return _STATUS_BY_CODE[error.code]
    if not _NAMES_A_FIELD.search(error.message):
        for beginning, status in _OWN_TROUBLE:
            if re.match(beginning, error.message, re.IGNORECASE):
                return status
    return error.status


def with_usual_status(error: ApiError) -> ApiError:
    status = _true_status(error)
    if status == error.status:
        return error
    headers = error.headers | ({"x-should-retry": "false"} if error.status == 413 else {})  # it will never fit
    return ApiError(status, error.message, code=error.code, headers=headers, upstream=True)
