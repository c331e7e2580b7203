"""The bounded, expiring store behind stored responses and signed thinking.

Every entry has an owner, the client key that wrote it. When room runs out, the owner that takes the most loses
its oldest entries, so that no key can push out the others.
"""

import hashlib
import logging
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .errors import ApiError, missing_extra
from .steps import Offload, Steps, immediately

logger = logging.getLogger("dragoman")

ENTRY_OVERHEAD = 400  # bytes that Python spends on an entry, so that tiny ones are bounded too

_REDIS_PREFIX = "dragoman:1:"  # the number is the version of the stored format
_REDIS_COOL_DOWN = 1.0  # seconds after a failure, so that an outage costs requests no waiting
_REDIS_HIGH_WATER = 0.8  # of its maxmemory: above this the proxy evicts, before Redis does so by its own policy
_REDIS_MIN_SHARE = 0.25  # of its maxmemory: below this, it is other programs that have filled it
_MAX_EVICTIONS_PER_WRITE = 1000
_EVICTION_ROUNDS = 64  # a large write looks for the largest owner about this often, and not for each entry evicted
_CLAIM_TTL = 90 * 86400


class Store(Protocol):
    """Each method raises `ApiError` if the store cannot do it."""

    size: int

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]: ...

    def put(self, owner: str, entries: dict[str, bytes], ttl: float | None = None) -> Steps[None]: ...

    def renew(self, owner: str, keys: list[str]) -> Steps[list[bool]]:
        """Start the entries' lifetimes anew. Returns whether each exists."""
        ...

    def delete(self, keys: list[str]) -> Steps[None]: ...


type EntryName = tuple[str, str]  # its kind, such as "response", and its name


@dataclass(slots=True)
class CallerStore:
    """One caller's entries in the store, for the length of one attempt."""

    store: Store
    caller: str  # the id of its client key; empty if the proxy has no keys, and all callers share their entries
    bytes_read: int = 0

    def _key(self, kind: str, name: str) -> str:
        return f"{kind}:{self.caller}:{name}"

    def get(self, kind: str, names: list[str]) -> Steps[list[bytes | None]]:
        if not names:
            return []
        values = yield from self.store.get([self._key(kind, name) for name in names])
        self.bytes_read += sum(len(value) for value in values if value)
        return values

    def put(self, kind: str, name: str, value: bytes) -> Steps[None]:
        return self.put_all({(kind, name): value})

    def put_all(self, entries: dict[EntryName, bytes]) -> Steps[None]:
        return self.store.put(self.caller, {self._key(*name): value for name, value in entries.items()})

    def renew(self, kind: str, names: list[str]) -> Steps[list[bool]]:
        if not names:
            return immediately([])
        return self.store.renew(self.caller, [self._key(kind, name) for name in names])

    def delete_all(self, names: list[EntryName]) -> Steps[None]:
        return self.store.delete([self._key(*name) for name in names])

    def claim(self, kind: str, name: str) -> Steps[bool]:
        """Make a name this caller's, unless another caller has used it first."""
        key = f"{kind}::{name}"
        [claimant] = yield from self.store.get([key])
        if claimant not in (None, self.caller.encode()):
            return False
        # Under an owner of their own, claims are not evicted by the responses that their key stores.
        yield from self.store.put(f"{self.caller}:claims", {key: self.caller.encode()}, _CLAIM_TTL)
        return True


def _size_of(entries: dict[str, bytes]) -> int:
    return sum(len(value) + ENTRY_OVERHEAD for value in entries.values())


def no_room(size: int) -> ApiError:
    return ApiError(507, f"{size} bytes do not fit in store_size.", code="store_full")


class _Entry(NamedTuple):
    value: bytes
    expires: float


@dataclass(slots=True)
class _Share:
    """One owner's entries, the least recently used first."""

    entries: OrderedDict[str, _Entry] = field(default_factory=OrderedDict[str, _Entry])
    size: int = 0


class MemoryStore:
    def __init__(self, size: int = 64 * 1024 * 1024, ttl: float = 86400) -> None:
        self.size = size
        self.ttl = ttl
        self._shares = defaultdict[str, _Share](_Share)  # by owner
        self._share_of: dict[str, _Share] = {}  # by key
        self._used = 0

    def _remove(self, key: str) -> None:
        share = self._share_of.pop(key, None)
        if share:
            size = len(share.entries.pop(key).value) + ENTRY_OVERHEAD
            share.size -= size
            self._used -= size

    def _find(self, key: str) -> bytes | None:
        share = self._share_of.get(key)
        if share is None:
            return None
        entry = share.entries[key]
        if entry.expires <= time.monotonic():
            self._remove(key)
            return None
        share.entries.move_to_end(key)
        return entry.value

    def _remove_expired(self, share: _Share) -> None:
        now = time.monotonic()
        while share.entries:
            key, entry = next(iter(share.entries.items()))
            if entry.expires > now:
                return
            self._remove(key)

    def _make_room(self, own_share: _Share, needed: int) -> None:
        shares = self._shares.values()
        for share in shares:
            self._remove_expired(share)
        # Another owner is evicted only down to the size of this write, so it keeps at least that much.
        kept_by_others = sum(min(share.size, needed) for share in shares if share is not own_share)
        if needed + kept_by_others > self.size:
            raise no_room(needed)

        def future_size(share: _Share) -> int:
            """The writer's counts with its new entries, unless it has no old ones left to evict."""
            return share.size + needed if share is own_share and share.entries else share.size

        while self._used + needed > self.size:
            largest = max(shares, key=future_size)
            goal = max(self.size - needed, self._used - needed // _EVICTION_ROUNDS - 1)
            while largest.entries and self._used > goal:
                self._remove(next(iter(largest.entries)))

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]:
        return immediately([self._find(key) for key in keys])

    def put(self, owner: str, entries: dict[str, bytes], ttl: float | None = None) -> Steps[None]:
        share = self._shares[owner]
        self._remove_expired(share)
        for key in entries:
            self._remove(key)
        needed = _size_of(entries)
        if self._used + needed > self.size:
            self._make_room(share, needed)
        expires = time.monotonic() + (ttl or self.ttl)
        for key, value in entries.items():
            # A copy, because orjson's output keeps the larger buffer that it was written in.
            share.entries[key] = _Entry(bytes(memoryview(value)), expires)
            self._share_of[key] = share
        share.size += needed
        self._used += needed
        return immediately(None)

    def renew(self, owner: str, keys: list[str]) -> Steps[list[bool]]:
        expires = time.monotonic() + self.ttl
        values = [self._find(key) for key in keys]
        for key, value in zip(keys, values, strict=True):
            if value is not None:
                self._share_of[key].entries[key] = _Entry(value, expires)
        return immediately([value is not None for value in values])

    def delete(self, keys: list[str]) -> Steps[None]:
        for key in keys:
            self._remove(key)
        return immediately(None)


def redis_client(url: str, retries: int) -> Any:
    try:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise missing_extra("Redis", "redis") from None
    return redis.Redis.from_url(  # pyright: ignore[reportUnknownMemberType]
        url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), retries)
    )


class RedisStore:
    """Beside the entries, it keeps two sorted sets: each owner's keys by expiry, and the owners by bytes written."""

    def __init__(self, url: str, size: int, ttl: float) -> None:
        self._client = redis_client(url, retries=1)
        import redis

        self.size = size
        self.ttl = ttl
        self._refusal = redis.ResponseError
        self._failure = redis.RedisError
        self._down_until = 0.0

    def _run[T](self, commands: Callable[[], T]) -> Steps[T]:
        def unless_down() -> T:
            if time.monotonic() >= self._down_until:
                try:
                    return commands()
                except self._refusal as error:  # it is full or read-only, so it can still be read
                    logger.warning("The Redis store refused a command: %s", error)
                    raise ApiError(503, "The Redis store refused the command.", code="store_unavailable") from None
                except self._failure as error:
                    logger.warning("The Redis store failed: %s", error)
                    self._down_until = time.monotonic() + _REDIS_COOL_DOWN
            raise ApiError(503, "The Redis store cannot be reached.", code="store_unavailable")

        return (yield Offload(unless_down, "store"))

    def _index_key(self, owner: str) -> str:
        return f"{_REDIS_PREFIX}index:{owner}"

    def _written_key(self, periods_ago: int = 0) -> str:
        """A period is as long as an entry lives, so two of them cover all that is stored."""
        return f"{_REDIS_PREFIX}written:{int(time.time() // self.ttl) - periods_ago}"

    def _write(self, owner: str, entries: dict[str, bytes], ttl: float) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.set(_REDIS_PREFIX + key, value, px=int(ttl * 1000))
        if owner:
            index = self._index_key(owner)
            pipeline.zadd(index, dict.fromkeys(entries, time.time() + ttl))
            pipeline.zremrangebyscore(index, 0, time.time())
            pipeline.pexpire(index, int(self.ttl * 1000))
            pipeline.zincrby(self._written_key(), _size_of(entries), owner)
            pipeline.pexpire(self._written_key(), int(self.ttl * 2000))
            pipeline.info("memory")
        replies = pipeline.execute(raise_on_error=False)
        # Only the entries matter: a Redis whose rules forbid the other commands is left to its own policy.
        for reply in replies[: len(entries)]:
            if isinstance(reply, Exception):
                raise reply
        if owner and not any(isinstance(reply, Exception) for reply in replies):
            memory = replies[-1]
            if 0 < memory.get("maxmemory", 0) * _REDIS_HIGH_WATER < memory["used_memory"]:
                self._evict(entries, memory["maxmemory"])

    def _evict(self, new_entries: dict[str, bytes], capacity: int) -> None:
        """Free twice what was just written, from the oldest entries of the owner that has written the most."""
        wanted = 2 * _size_of(new_entries)
        written = Counter[str]()
        for periods_ago in (0, 1):
            for name, size in self._client.zrange(self._written_key(periods_ago), 0, -1, withscores=True):
                written[name.decode()] += int(size)
        if written.total() < capacity * _REDIS_MIN_SHARE:
            return
        [(owner, owners_size)] = written.most_common(1)
        oldest = [key.decode() for key in self._client.zrange(self._index_key(owner), 0, _MAX_EVICTIONS_PER_WRITE)]
        evicted: list[str] = []
        freed = 0
        for key in oldest:
            if freed >= wanted or key in new_entries:
                break
            evicted.append(key)
            freed += self._client.strlen(_REDIS_PREFIX + key) + ENTRY_OVERHEAD
        if evicted:
            self._client.delete(*[_REDIS_PREFIX + key for key in evicted])
            self._client.zrem(self._index_key(owner), *evicted)
        self._client.zincrby(self._written_key(), -freed if oldest else -owners_size, owner)

    def _renew(self, owner: str, keys: list[str]) -> list[bool]:
        pipeline = self._client.pipeline(transaction=False)
        for key in keys:
            pipeline.pexpire(_REDIS_PREFIX + key, int(self.ttl * 1000))
        if owner:
            pipeline.zadd(self._index_key(owner), dict.fromkeys(keys, time.time() + self.ttl), xx=True)
        return [reply is True for reply in pipeline.execute(raise_on_error=False)[: len(keys)]]

    def get(self, keys: list[str]) -> Steps[list[bytes | None]]:
        return self._run(lambda: self._client.mget([_REDIS_PREFIX + key for key in keys]))

    def put(self, owner: str, entries: dict[str, bytes], ttl: float | None = None) -> Steps[None]:
        if _size_of(entries) > self.size:
            raise no_room(_size_of(entries))
        return self._run(lambda: self._write(owner, entries, ttl or self.ttl))

    def renew(self, owner: str, keys: list[str]) -> Steps[list[bool]]:
        return self._run(lambda: self._renew(owner, keys))

    def delete(self, keys: list[str]) -> Steps[None]:
        return self._run(lambda: self._client.delete(*[_REDIS_PREFIX + key for key in keys]))


class Pin(NamedTuple):
    provider: str  # its name in the configuration
    key_digest: str = ""  # of the pool's key; empty if there was none, or if it is not known
    address: str = ""  # the replica's origin and base path; empty if it is not known


def key_digest(key: str | None) -> str:
    """Names a key in the store, which must not hold the key itself."""
    return hashlib.sha256(key.encode()).hexdigest()[:16] if key else ""
