"""Holds one request to its client key's limits on requests, tokens and cost."""

import math
from datetime import UTC, datetime, timedelta

from ...providers.core.errors import ApiError
from ...providers.core.steps import Steps
from ..observe.trace import Trace
from .client_keys import MICRODOLLARS, ClientKey, Limit
from .counters import Counters, Reading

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


def _remaining(reading: Reading) -> int:
    return max(reading.limit.amount - reading.used, 0)


def _headers(readings: list[Reading]) -> dict[str, str]:
    """Of several limits of one kind, the one with the least left is shown."""
    headers: dict[str, str] = {}
    for reading in sorted(readings, key=lambda reading: (-_remaining(reading), reading.ends_in)):
        limit = reading.limit
        headers[f"{_HEADER_PREFIX}limit-{limit.kind}"] = _amount(limit, limit.amount)
        headers[f"{_HEADER_PREFIX}remaining-{limit.kind}"] = _amount(limit, _remaining(reading))
        headers[f"{_HEADER_PREFIX}reset-{limit.kind}"] = _duration(reading.ends_in)
    return headers


def _refusal(key: ClientKey, reading: Reading) -> ApiError:
    limit = reading.limit
    seconds = max(math.ceil(reading.ends_in), 1)
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    holder = f"The client key of {key.name}" if key.name else "This client key"
    used = _amount(limit, reading.used) + (" dollars" if limit.kind == "cost" else "")
    message = (
        f"{holder} has reached its limit on {limit.kind} ({limit.written}; used: {used}). "
        f"Try again in {_duration(seconds)}, at {end:%Y-%m-%d %H:%M:%S} UTC."
    )
    return ApiError(429, message, code="rate_limit_exceeded", headers={"retry-after": str(seconds)})


class Allowance:
    def __init__(self, key: ClientKey, counters: Counters) -> None:
        self._key = key
        self._counters = counters
        self.headers: dict[str, str] = {}  # for the reply, once the request has been counted

    @property
    def counts_usage(self) -> bool:
        return self._key.has_limit("tokens") or self._key.has_limit("cost")

    def admit(self) -> Steps[None]:
        """Counts the request or raises a 429. `charge` counts its tokens and cost when it ends, however it ends."""
        readings = yield from self._counters.admit(self._key.limits)
        self.headers = _headers(readings)
        refusing = [reading for reading in readings if reading.refuses]
        if refusing:
            raise _refusal(self._key, max(refusing, key=lambda reading: reading.ends_in))

    def charge(self, trace: Trace) -> None:
        tokens = trace.usage.prompt + trace.usage.completion if trace.usage else 0
        used = {"tokens": tokens, "cost": math.ceil(round((trace.cost or 0) * MICRODOLLARS, 3))}
        self._counters.charge({limit: used[limit.kind] for limit in self._key.limits if used.get(limit.kind, 0) > 0})

    def in_place_of_providers(self, headers: dict[str, str]) -> dict[str, str]:
        """A reply's headers, with this key's limits and not the provider's."""
        return {name: value for name, value in headers.items() if "-ratelimit-" not in name} | self.headers
