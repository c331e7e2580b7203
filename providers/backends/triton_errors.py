"""Tells whose fault a Triton error is. Its status doesn't: 2.51 answers 400 to every error of a model."""

import re

from ..core.errors import ApiError
from ..core.overflow import OVERFLOW_CODE


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# The backend logs why vLLM refused its sampling parameters, and then trips over having none.
_SAMPLING_REFUSED = _any_of(r"'NoneType' object has no attribute 'lora_name'")
_SCHEMA_REFUSED = _any_of(r"Grammar error", r"json_schema_converter", r"GuidedDecoder is not setup")
_CALLERS_ERROR = _any_of(
    r"LoRA feature is not enabled",
    r"LoRA .{0,200} is not supported, we currently support",
    r"LoRA task \d+ not found in cache",
    r"does not support '(generate|embed)' request",
    r"cannot identify image file",
    r"Streaming is only supported in decoupled mode",
)
_UNAVAILABLE = _any_of(
    r"unhealthy vLLM engine",
    r"EngineCore encountered an issue",
    r"Background loop (has errored|is stopped)",
    r"Engine loop (has died|is not running)",
    r"(Async|MQ)?EngineDeadError",
    r"Stub process .{0,300}is not (healthy|ready)",
    r"Cannot create tasks after shutdown",
    r"Server (is )?(not ready|exiting|stopping)",
    r"has no available versions",
    r"is not at ready state",
    r"model '.{0,300}' is not ready",
    r"Exceeds maximum queue size",
    r"Maximum queue size of \d+ has been reached",
    r"Request timeout expired",
)
_SERVERS_ERROR = _any_of(
    r"CUDA (runtime )?error",
    r"out of memory",
    r"NCCL error",
    r"Encountered an error in forward(Async|Sync)? function",
    r"Failed to increase the shared memory pool",
    r"Request was cancelled",
)

_SAMPLING_HINT = (
    "vLLM refused a sampling parameter, and Triton's log says which. If the request has a JSON schema or forces a "
    "call, check the provider's json_parameter. Triton said: "
)


def refused_sampling(error: ApiError) -> bool:
    return bool(_SAMPLING_REFUSED.search(error.message))


def _with_status(error: ApiError, status: int, code: str | None, hint: str = "") -> ApiError:
    return ApiError(status, hint + error.message, param=error.param, code=code, headers=error.headers, upstream=True)


def with_true_status(error: ApiError) -> ApiError:
    """An error whose message is not known here keeps its status."""
    if error.status not in (400, 404, 500, 502) or error.code == OVERFLOW_CODE:
        return error
    message = error.message
    # The caller's errors come first: their messages may quote the caller, who could name a server's error.
    if refused_sampling(error):
        return _with_status(error, 400, error.code, _SAMPLING_HINT)
    if _SCHEMA_REFUSED.search(message) or _CALLERS_ERROR.search(message):
        return _with_status(error, 400, error.code)
    if _UNAVAILABLE.search(message):
        return _with_status(error, 503, "upstream_unavailable")
    if error.status == 400 and _SERVERS_ERROR.search(message):
        return _with_status(error, 502, "upstream_error")
    return error


def may_refuse_schema(error: ApiError) -> bool:
    """Whether the server refused the request, for no reason that is known to lie outside its JSON schema."""
    is_refusal = error.upstream and with_true_status(error).status == 400
    return is_refusal and error.code != OVERFLOW_CODE and not _CALLERS_ERROR.search(error.message)


def may_refuse_schemas_key(error: ApiError) -> bool:
    """The same, but the server shows no sign of having read the schema."""
    return may_refuse_schema(error) and not _SCHEMA_REFUSED.search(error.message)
