"""Counts the use of client keys: in Redis if that is the store, and always on this machine.

The machine's counts stand in while Redis is down or full. Redis then gets what it has missed or lost.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from ...providers.core.steps import Steps
from ...providers.core.store import redis_client
from .batches import Batcher
from .claims import Claim, Reading, take_together
from .client_keys import Limit
from .concurrency import Gate
from .counts import Count, CountTable, current

logger = logging.getLogger("dragoman")

_KEY_PREFIX = "dragoman:1:limit:"
_VERSION_PREFIX = "dragoman:1:limit-version:"
_PAUSE_AFTER_FAILURE = 2  # seconds, so that an outage costs few requests any waiting
_BATCH_TIME = 0.05  # seconds for which a small charge waits for a request that takes it along to Redis
_SMALL_SHARE = 0.001  # of what is left of a limit

# Each count has two keys and six arguments. The second key has its version, which grows with every change. One that
# has gone back, in the same period, shows that Redis has started again from an older snapshot.
# Returns each count before the claim, the milliseconds that it has left, and its version.
_TAKE = """
local function number(key) return tonumber(redis.call('get', key) or 0) end
local function add(i, amount, versions)
  if tonumber(amount) == 0 then return end
  redis.call('incrby', KEYS[2*i - 1], amount)
  redis.call('incrby', KEYS[2*i], versions)
  if redis.call('pttl', KEYS[2*i - 1]) < 0 then redis.call('pexpire', KEYS[2*i - 1], ARGV[6*i]) end
  redis.call('pexpire', KEYS[2*i], redis.call('pttl', KEYS[2*i - 1]))
end
local result, admitted = {}, true
for i = 1, #KEYS / 2 do
  local key = KEYS[2*i - 1]
  local known, version, unsent, ceiling, _, lifetime = unpack(ARGV, 6*i - 5, 6*i)
  local time_left, missed = redis.call('pttl', key), version - number(KEYS[2*i])
  if time_left == -2 or (missed > 0 and time_left < 2 * lifetime) then
    add(i, math.max(known - number(key), 0), math.max(missed, 0))
  end
  add(i, unsent, 1)
  result[3*i - 2] = number(key)
  admitted = admitted and result[3*i - 2] < tonumber(ceiling)
end
for i = 1, #KEYS / 2 do
  if admitted then add(i, ARGV[6*i - 1], 1) end
  result[3*i - 1] = redis.call('pttl', KEYS[2*i - 1])
  result[3*i] = number(KEYS[2*i])
end
return cjson.encode(result)
"""


class Counters:
    """`earlier` had another store. Its counts and its calls under way are taken over."""

    def __init__(self, store_url: str, earlier: "Counters | None") -> None:
        self.store_url = store_url
        self.table: CountTable = earlier.table if earlier else CountTable()
        self._script: Any = None if store_url == "memory" else redis_client(store_url, 0).register_script(_TAKE)
        self._down_until = 0.0
        self.gates: dict[str, Gate] = earlier.gates if earlier else {}  # by holder
        self._batchers: dict[str, Batcher[list[Claim], list[Reading]]] = {}  # by holder
        # A call whose caller has left can take no more steps, so charges have threads of their own.
        self._writer = ThreadPoolExecutor(1, "dragoman-counts")
        self._sender = ThreadPoolExecutor(2, "dragoman-limits")
        self._last_write: Future[None] | None = None
        self._to_send: dict[str, list[Limit]] = {}  # by holder

    def gate(self, holder: str) -> Gate:
        return self.gates.get(holder) or self.gates.setdefault(holder, Gate(holder))

    @property
    def _has_redis(self) -> bool:
        return self._script is not None and time.monotonic() >= self._down_until

    def take(self, holder: str, claims: list[Claim]) -> Steps[list[Reading]]:
        """Adds all of the claims, or none if a reading refuses."""
        if not (self._has_redis or self.table.may_block):
            return self._take_here(holder, claims)
        if holder not in self._batchers:
            self._batchers[holder] = Batcher(partial(take_together, partial(self._take, holder)))
        return (yield from self._batchers[holder].submit(claims))

    def _take(self, holder: str, claims: list[Claim]) -> list[Reading]:
        if self._last_write:
            self._last_write.result()  # a caller's next request must see what its last one used
        return (self._has_redis and self._take_in_redis(holder, claims)) or self._take_here(holder, claims)

    def _take_here(self, holder: str, claims: list[Claim]) -> list[Reading]:
        with self.table.locked(holder) as table:
            counts = [(claim, current(table, claim.limit)) for claim in claims]
            before = [count.used for _, count in counts]
            if all(count.used < claim.ceiling for claim, count in counts):
                for claim, count in counts:
                    count.add(claim.amount, claim.limit)
            return [Reading(claim, used, count.ends) for (claim, count), used in zip(counts, before, strict=True)]

    def _hand_over(self, holder: str, claims: list[Claim]) -> list[Count]:
        """The counts as they were. What they have as unsent is now on its way."""
        copies: list[Count] = []
        with self.table.locked(holder) as table:
            for claim in claims:
                count = current(table, claim.limit)
                copies.append(replace(count))
                count.unsent = 0
        return copies

    def _take_in_redis(self, holder: str, claims: list[Claim]) -> list[Reading] | None:
        handed = list(zip(claims, self._hand_over(holder, claims), strict=True))
        now = time.time()
        keys = [prefix + claim.limit.counter for claim in claims for prefix in (_KEY_PREFIX, _VERSION_PREFIX)]
        arguments: list[int] = []
        for claim, count in handed:
            lifetime = max(count.ends - now, 0.001) if count.ends else claim.limit.seconds
            arguments += count.known, count.version, count.unsent, claim.ceiling, claim.amount, round(lifetime * 1000)
        try:
            result = orjson.loads(self._script(keys, arguments))
        except Exception as error:
            logger.warning("Redis failed, so limits are counted on this machine for now: %s", error)
            self._down_until = time.monotonic() + _PAUSE_AFTER_FAILURE
            self._add(holder, {claim.limit: count.unsent for claim, count in handed})
            return None
        now = time.time()
        readings = [
            Reading(claim, max(int(used), 0), now + time_left / 1000 if time_left >= 0 else 0)
            for claim, used, time_left in zip(claims, result[::3], result[1::3], strict=True)
        ]
        is_admitted = not any(reading.refuses for reading in readings)
        with self.table.locked(holder) as table:
            for (claim, used, ends), version in zip(readings, result[2::3], strict=True):
                count = current(table, claim.limit)
                count.version = int(version)
                count.known = used + claim.amount if is_admitted else used
                count.ends = ends or count.ends
        return readings

    def charge(self, holder: str, amounts: dict[Limit, int]) -> None:
        """It does not wait. An amount below 0 gives back what a claim took too much."""
        if self.table.may_block:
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
        with self.table.locked(holder) as table:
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
