"""Where the use of client keys is counted: in Redis if that is the store, and always in this process.

The process's own counts stand in while Redis is down.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from ...providers.core.steps import Offload, Steps
from .client_keys import Limit

logger = logging.getLogger("dragoman")

_KEY_PREFIX = "dragoman:1:limit"
_REDIS_ROUNDING = 0.5  # it rounds a time to live to whole seconds, and a caller must not be told to return early
_PAUSE_AFTER_FAILURE = 2  # seconds, so that an outage costs few requests any waiting


class Reading(NamedTuple):
    limit: Limit
    used: int
    ends_in: float  # seconds until the count starts again
    refuses: bool


def _read_and_count(storage: Any, limits: list[Limit], margin: float = 0) -> list[Reading]:
    """A request is counted only if no limit refuses it."""
    used = {limit: storage.get(limit.counter) for limit in limits}
    refusing = [limit for limit in limits if used[limit] >= limit.amount]
    for limit in limits:
        if limit.kind == "requests" and not refusing:
            used[limit] = storage.incr(limit.counter, limit.seconds)
            if used[limit] > limit.amount:  # another process took the last one
                refusing.append(limit)
    readings: list[Reading] = []
    for limit in limits:
        ends_in = storage.get_expiry(limit.counter) + margin - time.time() if used[limit] else 0
        readings.append(Reading(limit, used[limit], min(max(ends_in, 0), limit.seconds), limit in refusing))
    return readings


def _add(storage: Any, charges: dict[Limit, int]) -> None:
    for limit, amount in charges.items():
        storage.incr(limit.counter, limit.seconds, amount)


def _redis_storage(url: str) -> Any:
    from limits.storage import RedisStorage
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    options: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1, "retry": Retry(NoBackoff(), 0)}
    return RedisStorage(url, key_prefix=_KEY_PREFIX, **options)


class Counters:
    """Each count runs for its limit's period from the first use, and then starts again."""

    def __init__(self, store_url: str) -> None:
        from limits.storage import MemoryStorage  # slow to import

        self.store_url = store_url
        self._local = MemoryStorage()
        self._redis = None if store_url == "memory" else _redis_storage(store_url)
        self._down_until = 0.0
        # A call whose caller has left can take no more steps, so charges have a thread of their own.
        self._writer = ThreadPoolExecutor(1, "dragoman-limits")
        self._last_charge: dict[str, Future[None]] = {}  # by counter

    def _in_redis[T](self, work: Callable[[Any], T]) -> T | None:
        if time.monotonic() < self._down_until:
            return None
        try:
            return work(self._redis)
        except Exception as error:
            logger.warning("Redis failed, so limits are counted in this process for now: %s", error)
            self._down_until = time.monotonic() + _PAUSE_AFTER_FAILURE
            return None

    def admit(self, limits: list[Limit]) -> Steps[list[Reading]]:
        """Counts one request, unless a reading refuses it."""
        if self._redis is None or time.monotonic() < self._down_until:
            return _read_and_count(self._local, limits)
        charges = [self._last_charge[limit.counter] for limit in limits if limit.counter in self._last_charge]

        def read(storage: Any) -> list[Reading]:
            for charge in charges:  # a caller's next request must see what its last one used
                charge.result()
            return _read_and_count(storage, limits, _REDIS_ROUNDING)

        readings: list[Reading] | None = yield Offload(lambda: self._in_redis(read), "store")
        if readings is None:
            return _read_and_count(self._local, limits)
        if not any(reading.refuses for reading in readings):
            _add(self._local, {limit: 1 for limit in limits if limit.kind == "requests"})
        return readings

    def charge(self, charges: dict[Limit, int]) -> None:
        """Does not wait for Redis."""
        _add(self._local, charges)
        if self._redis is not None and charges:
            written = self._writer.submit(self._in_redis, lambda storage: _add(storage, charges))
            self._last_charge |= {limit.counter: written for limit in charges}
