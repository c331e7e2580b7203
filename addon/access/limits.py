"""Holds one request to its client key's limits on requests, tokens and cost."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from ...providers.core.errors import ApiError
from ...providers.core.steps import Steps
from ..observe.trace import Trace
from .claims import Claim, Reading
from .client_keys import MICRODOLLARS, ClientKey, Limit
from .counters import Counters

_HEADER_PREFIX = "x-ratelimit-"


def _duration(seconds: float) -> str:
    """As OpenAI writes it, like 6m0s."""
    minutes, seconds = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"


def _amount(limit: Limit, count: int) -> str:
    if limit.kind == "cost":
        return f"{count / MICRODOLLARS:.6f}".rstrip("0").rstrip(".")
    return str(count)


def _time_left(reading: Reading) -> float:
    return min(max(reading.ends - time.time(), 0), reading.claim.limit.seconds)


def _headers(readings: list[Reading], is_admitted: bool) -> dict[str, str]:
    """Of several limits of one kind, the one with the least left is shown. It counts the request, not its estimate."""

    def remaining(reading: Reading) -> int:
        limit = reading.claim.limit
        return max(limit.amount - reading.used - (is_admitted and limit.kind == "requests"), 0)

    headers: dict[str, str] = {}
    for reading in sorted(readings, key=lambda reading: (-remaining(reading), reading.ends)):
        limit = reading.claim.limit
        headers[f"{_HEADER_PREFIX}limit-{limit.kind}"] = _amount(limit, limit.amount)
        headers[f"{_HEADER_PREFIX}remaining-{limit.kind}"] = _amount(limit, remaining(reading))
        headers[f"{_HEADER_PREFIX}reset-{limit.kind}"] = _duration(_time_left(reading))
    return headers


def _microdollars(dollars: float | None) -> int:
    return math.ceil(round((dollars or 0) * MICRODOLLARS, 3))


def _refusal(key: ClientKey, reading: Reading) -> ApiError:
    limit = reading.claim.limit
    seconds = max(math.ceil(_time_left(reading)), 1)
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    holder = f"The client key of {key.name}" if key.name else "This client key"
    used = _amount(limit, reading.used) + (" dollars" if limit.kind == "cost" else "")
    message = (
        f"{holder} has reached its limit on {limit.kind} ({limit.written}; used: {used}). "
        f"Try again in {_duration(seconds)}, at {end:%Y-%m-%d %H:%M:%S} UTC."
    )
    return ApiError(429, message, code="rate_limit_exceeded", headers={"retry-after": str(seconds)})


class Allowance:
    """A call's estimated input counts from its admission, so that calls at once cannot all spend the same rest."""

    def __init__(self, key: ClientKey, counters: Counters) -> None:
        self._key = key
        self._counters = counters
        self._place: int | None = None  # among the key's calls under way
        self._held: dict[Limit, tuple[int, float]] = {}  # what is counted so far, and when that count ends
        self.counts_cost = key.has_limit("cost")
        self.counts_usage = self.counts_cost or key.has_limit("tokens")
        self.headers: dict[str, str] = {}  # for the reply, once the request has been counted

    def take_place(self, queued: Callable[[Steps[int]], Steps[int]]) -> Steps[None]:
        """Waits while the key has all its calls under way. `queued` runs that wait."""
        limit = self._key.concurrent
        if limit is None:
            return
        gate = self._counters.gate(self._key.holder)
        self._place = gate.enter_at_once(limit)
        if self._place is None:
            self._place = yield from queued(gate.wait(limit))

    def _held_now(self, limit: Limit) -> int:
        amount, ends = self._held.get(limit, (0, 0))
        return amount if time.time() < ends else 0

    def _claim(self, amounts: dict[Limit, int]) -> Steps[list[Reading]]:
        """Raises what is held to these amounts, unless a reading refuses."""
        held = {limit: self._held_now(limit) for limit in amounts}
        claims = [Claim(limit, amount - held[limit], limit.amount + held[limit]) for limit, amount in amounts.items()]
        readings = yield from self._counters.take(self._key.holder, claims)
        if not any(reading.refuses for reading in readings):
            self._held |= {claim.limit: (amounts[claim.limit], ends) for claim, _, ends in readings}
        return readings

    def _require_admitted(self, readings: list[Reading]) -> None:
        refusing = [reading for reading in readings if reading.refuses]
        if refusing:
            raise _refusal(self._key, max(refusing, key=lambda reading: reading.ends))

    def admit(self, tokens: int, cost: float | None) -> Steps[None]:
        """Counts the request with the estimate of its input, or raises a 429."""
        if not self._key.limits:
            return
        amounts = {"requests": 1, "tokens": tokens, "cost": _microdollars(cost)}
        readings = yield from self._claim({limit: amounts[limit.kind] for limit in self._key.limits})
        self.headers = _headers(readings, is_admitted=bool(self._held))
        self._require_admitted(readings)

    def admit_fallback(self, cost: float | None) -> Steps[None]:
        """Its input may cost more than the first target's."""
        amount = _microdollars(cost)
        raised = {limit: amount for limit in self._held if limit.kind == "cost" and amount > self._held_now(limit)}
        if raised:
            self._require_admitted((yield from self._claim(raised)))

    def charge(self, trace: Trace) -> None:
        """Replaces the estimate by what was used. It is called when the call ends, however it ends."""
        if self._place is not None:
            self._counters.gate(self._key.holder).leave(self._place)
        tokens = trace.usage.prompt + trace.usage.completion if trace.usage else 0
        used = {"tokens": max(tokens + trace.earlier_tokens, 0), "cost": _microdollars(trace.cost)}
        amounts = {limit: used[limit.kind] - self._held_now(limit) for limit in self._held if limit.kind in used}
        if any(amounts.values()):
            self._counters.charge(self._key.holder, amounts)

    def in_place_of_providers(self, headers: dict[str, str]) -> dict[str, str]:
        """A reply's headers, with this key's limits and not the provider's."""
        if not self._key.limits:
            return headers
        return {name: value for name, value in headers.items() if "-ratelimit-" not in name} | self.headers
