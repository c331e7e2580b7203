"""What a provider's error says about trying again: whether, where and when."""

import contextlib
import random
import time
from email.utils import parsedate_to_datetime

from ...providers.core.errors import ApiError
from ...providers.pipeline.unserved import UNSERVED
from .key_pool import KeyPool

_KEY_REFUSED = (401, 402, 403)
_FIRST_BACKOFF = 0.25  # seconds, as are the following
_MAX_BACKOFF = 8
_MAX_RETRY_AFTER = 30  # a provider that asks for more is not waited for, and the caller is told
_COOL_DOWN_AFTER_REFUSAL = 300
_COOL_DOWN_AFTER_RATE_LIMIT = 30
_MAX_COOL_DOWN = 3600


def retry_after(error: ApiError) -> float | None:
    given = error.headers.get("retry-after", "")
    readers = (
        lambda: float(error.headers.get("retry-after-ms", "")) / 1000,
        lambda: float(given),
        lambda: max(parsedate_to_datetime(given).timestamp() - time.time(), 0),
    )
    for read in readers:
        with contextlib.suppress(ValueError, OverflowError):
            seconds = read()
            if seconds >= 0:
                return seconds
    return None


def is_outage(error: ApiError) -> bool:
    """Whether the provider is failing, as against refusing."""
    if error.code == "upstream_too_large":
        return False
    return error.status == 408 or (error.status >= 500 and error.status != 501)


def may_pass(error: ApiError) -> bool:
    """Whether the same call might succeed later."""
    if error.headers.get("x-should-retry") == "false":
        return False
    return is_outage(error) or error.status in (409, 429)


def is_missing(error: ApiError) -> bool:
    """Whether the server lacks the model or the operation, which another may have."""
    return error.status == 404 or error.code == UNSERVED


def suits_another_replica(error: ApiError) -> bool:
    return may_pass(error) or is_missing(error)


def suits_a_fallback(error: ApiError) -> bool:
    return error.status >= 500 or error.status in (*_KEY_REFUSED, 408, 409, 429) or is_missing(error)


def wait_before_retry(error: ApiError, retries_made: int) -> float | None:
    """None if there is to be no retry."""
    if not may_pass(error):
        return None
    asked = retry_after(error)
    if asked is None:
        return min(_FIRST_BACKOFF * 2**retries_made, _MAX_BACKOFF) * random.uniform(0.5, 1)
    return asked + random.uniform(0, 0.1) if asked <= _MAX_RETRY_AFTER else None


def cool_down_key(keys: KeyPool, key: str, model: str, error: ApiError) -> bool:
    """Returns whether the error was about the key, so that another might do."""
    if error.status != 429 and error.status not in _KEY_REFUSED:
        return False
    usual = _COOL_DOWN_AFTER_RATE_LIMIT if error.status == 429 else _COOL_DOWN_AFTER_REFUSAL
    seconds = min(retry_after(error) or usual, _MAX_COOL_DOWN)
    if error.status in (403, 429) and error.code != "insufficient_quota":  # the key may serve other models
        keys.cool_down_for_model(key, model, seconds)
    else:
        keys.cool_down(key, seconds)
    return True
