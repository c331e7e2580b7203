"""Tells a host that lacks an operation from one that lacks a model. Both answer 404."""

import re

from ..apis.base import ModelEndpoint
from ..core.errors import ApiError
from .attempt import Attempt

UNSERVED = "operation_not_supported"

_ADDRESS = re.compile(r"\S*/\S*")  # a path may have any word in it
_ABOUT_A_MODEL = re.compile(r"model|deployment", re.IGNORECASE)
_ABOUT_A_PATH = re.compile(
    r"^(?:file |resource )?not found\W*$|^the provider answered 404"
    r"|\b(?:url|path|route|endpoint|page)\b|\bcannot post\b",
    re.IGNORECASE,
)


def _is_about_the_path(error: ApiError) -> bool:
    if error.status != 404:
        return error.status in (405, 501)
    words = _ADDRESS.sub("", error.message.partition(" (Dragoman called ")[0])
    return bool(_ABOUT_A_PATH.search(words)) and not _ABOUT_A_MODEL.search(f"{error.code} {error.param} {words}")


def as_unserved(error: ApiError, attempt: Attempt, endpoint: ModelEndpoint) -> ApiError | None:
    """Hosts that copy OpenAI's API each have only some of its operations. It stays the provider's error."""
    is_optional = endpoint.operation in ("embed", "rerank", "media") and "media" in attempt.provider.operations
    if not (is_optional and _is_about_the_path(error)):
        return None
    message = (
        f"model: the provider {attempt.provider_name} does not support {endpoint.name}; "
        f"add a route to one that does. Its answer was {error.status}: {error.message}"
    )
    return ApiError(400, message, param="model", code=UNSERVED, headers=error.headers, upstream=True)
