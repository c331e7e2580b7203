"""The bounded, expiring store behind stored responses and signed thinking."""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .errors import ApiError, missing_extra
from .steps import Offload, Steps, immediately

logger = logging.getLogger("dragoman")

_PREFIX = "dragoman:1:"  # the number is the version of the stored format
_ENTRY_OVERHEAD = 400  # bytes that Python spends on an entry, so that tiny ones are bounded too


class Store(Protocol):
    """Each method raises `ApiError` if the store cannot do it."""

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]: ...
    def put(self, key: str, value: bytes) -> Steps[None]: ...
    def delete(self, key: str) -> Steps[None]: ...


@dataclass(frozen=True, slots=True)
class CallerStore:
    """One caller's entries in the store. `kind` is what an entry holds, such as "response"."""

    store: Store
    caller: str  # the id of its client key; empty if the proxy has no keys, and all callers share their entries

    def _key(self, kind: str, name: str) -> str:
        return f"{kind}:{self.caller}:{name}"

    def get(self, kind: str, names: list[str]) -> Steps[list[bytes | None]]:
        return self.store.get([self._key(kind, name) for name in names])

    def put(self, kind: str, name: str, value: bytes) -> Steps[None]:
        return self.store.put(self._key(kind, name), value)

    def delete(self, kind: str, name: str) -> Steps[None]:
        return self.store.delete(self._key(kind, name))


def _require_room(value: bytes, size: int) -> None:
    if len(value) + _ENTRY_OVERHEAD > size:
        raise ApiError(507, f"An entry of {len(value)} bytes does not fit in store_size.")


class MemoryStore:
    def __init__(self, size: int = 64 * 1024 * 1024, ttl: float = 86400) -> None:
        self.size, self.ttl = size, ttl
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._used = 0

    def _remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._used -= len(entry[1]) + _ENTRY_OVERHEAD

    def _find(self, key: str) -> bytes | None:
        expires, value = self._entries.get(key, (0, None))
        if expires <= time.monotonic():
            return None
        self._entries.move_to_end(key)
        return value

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]:
        return immediately([self._find(key) for key in keys])

    def put(self, key: str, value: bytes) -> Steps[None]:
        _require_room(value, self.size)
        self._remove(key)
        now = time.monotonic()
        # A copy, because orjson's output keeps the larger buffer that it was written in.
        self._entries[key] = now + self.ttl, bytes(memoryview(value))
        self._used += len(value) + _ENTRY_OVERHEAD
        while (oldest := next(iter(self._entries))) != key:
            if self._used <= self.size and self._entries[oldest][0] > now:
                break
            self._remove(oldest)
        return immediately(None)

    def delete(self, key: str) -> Steps[None]:
        return immediately(self._remove(key))


class RedisStore:
    _REST = 1.0  # after a failure, so that an outage costs requests no waiting

    def __init__(self, url: str, size: int, ttl: float) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise missing_extra("Redis", "redis") from None
        self.size, self.ttl = size, ttl
        self._failure = redis.RedisError
        self._client: Any = redis.Redis.from_url(  # pyright: ignore[reportUnknownMemberType]
            url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 1)
        )
        self._down_until = 0.0

    def _run[T](self, command: Callable[[], T]) -> Steps[T]:
        def unless_down() -> T:
            if time.monotonic() >= self._down_until:
                try:
                    return command()
                except self._failure as error:
                    logger.warning("The Redis store failed: %s", error)
                    self._down_until = time.monotonic() + self._REST
            raise ApiError(503, "The Redis store cannot be reached.", code="store_unavailable")

        return (yield Offload(unless_down, "store"))

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]:
        return self._run(lambda: self._client.mget([_PREFIX + key for key in keys]))

    def put(self, key: str, value: bytes) -> Steps[None]:
        _require_room(value, self.size)
        return self._run(lambda: self._client.set(_PREFIX + key, value, px=int(self.ttl * 1000)))

    def delete(self, key: str) -> Steps[None]:
        return self._run(lambda: self._client.delete(_PREFIX + key))
