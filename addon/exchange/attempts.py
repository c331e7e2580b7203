"""Tries a request until it succeeds: other keys, then retries, then fallbacks. Never after output has begun."""

import contextlib
import logging
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

from ...providers.errors import ApiError
from ...providers.pipeline.attempt import Attempt
from ...providers.steps import HangUp, Sleep, Steps
from ..config.routes import Target
from ..observe.secrets import Masker

logger = logging.getLogger("dragoman")

_REFUSED = (401, 402, 403)
_LONGEST_WAIT = 30  # seconds; a provider that asks for more is not waited for, and the caller is told
_COOL_DOWN_AFTER_REFUSAL = 300
_COOL_DOWN_AFTER_RATE_LIMIT = 30


def retry_after(error: ApiError) -> float | None:
    given = error.headers.get("retry-after", "")
    for read in (
        lambda: float(error.headers.get("retry-after-ms", "")) / 1000,
        lambda: float(given),
        lambda: max(parsedate_to_datetime(given).timestamp() - time.time(), 0),
    ):
        with contextlib.suppress(ValueError, OverflowError):
            if (seconds := read()) >= 0:
                return seconds
    return None


def _is_transient(error: ApiError) -> bool:
    return error.status in (408, 409, 429) or (error.status >= 500 and error.status != 501)


def _wait_before_retry(error: ApiError, retries_made: int) -> float | None:
    if not _is_transient(error) or error.headers.get("x-should-retry") == "false" or error.code == "upstream_too_large":
        return None
    if (asked := retry_after(error)) is None:
        return min(0.25 * 2**retries_made, 8) * random.uniform(0.5, 1)
    return asked + random.uniform(0, 0.1) if asked <= _LONGEST_WAIT else None


class Attempts:
    """`start` makes the attempt for a target and a key, and `serve` runs it."""

    def __init__(
        self,
        start: Callable[[Target, str | None], Attempt],
        serve: Callable[[Target, Attempt], Steps[None]],
        masker: Masker,
    ) -> None:
        self._start, self._serve, self._masker = start, serve, masker

    def _try(self, target: Target) -> Steps[ApiError | None]:
        """Returns the last failure, if another target might do better."""
        upstream, retries_made = target.route.upstream, 0
        tried: set[str | None] = set()
        while True:
            attempt = self._start(target, key := upstream.pool.take())
            try:
                return (yield from self._serve(target, attempt))
            except ApiError as failure:
                if attempt.reply.started or not failure.upstream:
                    raise
                error = failure.with_traceback(None)
            yield HangUp()
            if error.status == 404:
                upstream.provider.forget(attempt.outcome.model)
            if key and (error.status in _REFUSED or error.status == 429):
                usual = _COOL_DOWN_AFTER_RATE_LIMIT if error.status == 429 else _COOL_DOWN_AFTER_REFUSAL
                upstream.pool.cool_down(key, min(retry_after(error) or usual, 3600))
                tried.add(key)
                if not tried.issuperset(upstream.pool.available()):
                    logger.warning("A key of %s got %d and rests; the next is tried.", upstream.name, error.status)
                    continue
            wait = _wait_before_retry(error, retries_made) if retries_made < target.route.settings.retries else None
            if wait is None:
                if _is_transient(error) or error.status in (*_REFUSED, 404, 501):
                    return error
                raise error
            retries_made += 1
            yield Sleep(wait)

    def run(self, targets: list[Target]) -> Steps[None]:
        earlier: list[tuple[Target, ApiError]] = []
        for target in targets:
            if earlier:
                failed, error = earlier[-1]
                cause = self._masker.message(error.message)
                logger.warning(
                    "%r falls back to %r after %d: %r", failed.asked_as, target.asked_as, error.status, cause
                )
            try:
                error = yield from self._try(target)
            except ApiError as refusal:
                if not earlier or refusal.upstream or refusal.status != 400:
                    raise
                # The fallback cannot take this request, which is no fault of the caller's.
                error = earlier[-1][1]
                error.message += f" (The fallback {target.asked_as} cannot take the request: {refusal.message})"
            if error is None:
                return
            earlier.append((target, error))
        raise earlier[-1][1]
