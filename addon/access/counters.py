"""Counts the use of client keys: in Redis if that is the store, and always on this machine.

The machine's counts stand in while Redis is down or full. Redis then gets what it has missed or lost.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import orjson

from ...providers.core.steps import Offload, Steps
from ...providers.core.store import redis_client
from .client_keys import Limit
from .concurrency import Gate
from .counts import Count, CountTable, current

logger = logging.getLogger("dragoman")

_KEY_PREFIX = "dragoman:1:limit:"
_PAUSE_AFTER_FAILURE = 2  # seconds, so that an outage costs few requests any waiting
_BATCH_TIME = 0.05  # seconds for which a small charge waits for a request that takes it along to Redis
_SMALL_SHARE = 0.001  # of what is left of a limit
_NO_CEILING = 2**62

# Five arguments for each key. Returns each count before the claim, and the milliseconds that it has left.
_TAKE = """
local function add(i, amount)
  if amount == '0' then return end
  redis.call('incrby', KEYS[i], amount)
  if redis.call('pttl', KEYS[i]) < 0 then redis.call('pexpire', KEYS[i], ARGV[5*i]) end
end
local result, admitted = {}, true
for i, key in ipairs(KEYS) do
  local known, unsent, ceiling = unpack(ARGV, 5*i - 4, 5*i - 2)
  if redis.call('exists', key) == 0 then add(i, known) end
  add(i, unsent)
  result[2*i - 1] = tonumber(redis.call('get', key) or 0)
  admitted = admitted and result[2*i - 1] < tonumber(ceiling)
end
for i, key in ipairs(KEYS) do
  if admitted then add(i, ARGV[5*i - 1]) end
  result[2*i] = redis.call('pttl', key)
end
return cjson.encode(result)
"""


class Claim(NamedTuple):
    limit: Limit
    amount: int  # to add, unless a count has reached its ceiling
    ceiling: int = _NO_CEILING


class Reading(NamedTuple):
    claim: Claim
    used: int  # before the claim
    ends: float  # by the wall clock; 0 if nothing is counted

    @property
    def refuses(self) -> bool:
        return self.used >= self.claim.ceiling


class Counters:
    def __init__(self, store_url: str) -> None:
        self.store_url = store_url
        self._table = CountTable()
        self._script: Any = None if store_url == "memory" else redis_client(store_url, 0).register_script(_TAKE)
        self._down_until = 0.0
        self._gates: dict[str, Gate] = {}  # by holder
        # A call whose caller has left can take no more steps, so charges have threads of their own.
        self._writer = ThreadPoolExecutor(1, "dragoman-counts")
        self._sender = ThreadPoolExecutor(2, "dragoman-limits")
        self._last_write: Future[None] | None = None
        self._to_send: dict[str, list[Limit]] = {}  # by holder

    def gate(self, holder: str) -> Gate:
        return self._gates.get(holder) or self._gates.setdefault(holder, Gate(holder))

    @property
    def _has_redis(self) -> bool:
        return self._script is not None and time.monotonic() >= self._down_until

    def take(self, holder: str, claims: list[Claim]) -> Steps[list[Reading]]:
        """Adds all of the claims, or none if a reading refuses."""
        if self._has_redis or self._table.may_block:
            return (yield Offload(partial(self._take, holder, claims), "store"))
        return self._take_here(holder, claims)

    def _take(self, holder: str, claims: list[Claim]) -> list[Reading]:
        if self._last_write:
            self._last_write.result()  # a caller's next request must see what its last one used
        return (self._has_redis and self._take_in_redis(holder, claims)) or self._take_here(holder, claims)

    def _take_here(self, holder: str, claims: list[Claim]) -> list[Reading]:
        with self._table.locked(holder) as table:
            counts = [(claim, current(table, claim.limit)) for claim in claims]
            before = [count.used for _, count in counts]
            if all(count.used < claim.ceiling for claim, count in counts):
                for claim, count in counts:
                    count.add(claim.amount, claim.limit)
            return [Reading(claim, used, count.ends) for (claim, count), used in zip(counts, before, strict=True)]

    def _hand_over(self, holder: str, claims: list[Claim]) -> list[Count]:
        """The counts as they were. What they have as unsent is now on its way."""
        copies: list[Count] = []
        with self._table.locked(holder) as table:
            for claim in claims:
                count = current(table, claim.limit)
                copies.append(Count(count.known, count.unsent, count.ends))
                count.unsent = 0
        return copies

    def _take_in_redis(self, holder: str, claims: list[Claim]) -> list[Reading] | None:
        handed = list(zip(claims, self._hand_over(holder, claims), strict=True))
        now = time.time()
        arguments: list[int] = []
        for claim, count in handed:
            lifetime = max(count.ends - now, 0.001) if count.ends else claim.limit.seconds
            arguments += count.known, count.unsent, claim.ceiling, claim.amount, round(lifetime * 1000)
        try:
            result = orjson.loads(self._script([_KEY_PREFIX + claim.limit.counter for claim in claims], arguments))
        except Exception as error:
            logger.warning("Redis failed, so limits are counted on this machine for now: %s", error)
            self._down_until = time.monotonic() + _PAUSE_AFTER_FAILURE
            self._add(holder, {claim.limit: count.unsent for claim, count in handed})
            return None
        now = time.time()
        readings = [
            Reading(claim, max(int(used), 0), now + time_left / 1000 if time_left >= 0 else 0)
            for claim, used, time_left in zip(claims, result[::2], result[1::2], strict=True)
        ]
        is_admitted = not any(reading.refuses for reading in readings)
        with self._table.locked(holder) as table:
            for claim, used, ends in readings:
                count = current(table, claim.limit)
                count.known = used + claim.amount if is_admitted else used
                count.ends = ends or count.ends
        return readings

    def charge(self, holder: str, amounts: dict[Limit, int]) -> None:
        """It does not wait. An amount below 0 gives back what a claim took too much."""
        if self._table.may_block:
            self._last_write = self._writer.submit(self._charge, holder, amounts)
        else:
            self._charge(holder, amounts)

    def _charge(self, holder: str, amounts: dict[Limit, int]) -> None:
        is_small = self._add(holder, amounts)
        if not self._has_redis:
            return
        if not is_small:
            self._sender.submit(self._send, holder, list(amounts))
        elif holder not in self._to_send:
            self._to_send[holder] = list(amounts)
            if len(self._to_send) == 1:
                self._sender.submit(self._send_batches)

    def _add(self, holder: str, amounts: dict[Limit, int]) -> bool:
        """Returns whether other machines can do without these for a moment."""
        is_small = True
        with self._table.locked(holder) as table:
            for limit, amount in amounts.items():
                count = current(table, limit)
                count.add(amount, limit)
                is_small &= abs(count.unsent) < _SMALL_SHARE * (limit.amount - count.used)
        return is_small

    def _send(self, holder: str, limits: list[Limit]) -> None:
        if self._has_redis:
            self._take_in_redis(holder, [Claim(limit, 0) for limit in limits])

    def _send_batches(self) -> None:
        while self._to_send:
            time.sleep(_BATCH_TIME)
            for holder in list(self._to_send):
                if limits := self._to_send.pop(holder, None):
                    self._send(holder, limits)
