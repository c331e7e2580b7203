"""What a request claims of a key's limits, and how the claims of several are taken at once."""

from collections.abc import Callable
from typing import NamedTuple

from .client_keys import Limit

_NO_CEILING = 2**62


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


def _as_one(claims: tuple[Claim, ...]) -> Claim | None:
    """A claim that is admitted only if all of these would be, in turn. None if they are unlike, or cannot all be."""
    limit = claims[0].limit
    amount = 0
    ceiling = _NO_CEILING
    for claim in claims:
        ceiling = min(ceiling, claim.ceiling - amount)
        amount += claim.amount
        if claim.limit != limit or ceiling <= 0:
            return None
    return Claim(limit, amount, ceiling)


def _read_in_turn(requests: list[list[Claim]], readings: list[Reading]) -> list[list[Reading]]:
    """What each request would have read, given the readings before them all."""
    results: list[list[Reading]] = []
    used = [reading.used for reading in readings]
    for claims in requests:
        results.append([Reading(claim, used[n], readings[n].ends) for n, claim in enumerate(claims)])
        used = [used[n] + claim.amount for n, claim in enumerate(claims)]
    return results


def take_together(take: Callable[[list[Claim]], list[Reading]], requests: list[list[Claim]]) -> list[list[Reading]]:
    """The same as taking each request's claims in turn, which is needed only near a limit."""
    if len(requests) > 1 and len(set(map(len, requests))) == 1:
        joint = [claim for claims in zip(*requests, strict=True) if (claim := _as_one(claims))]
        readings = take(joint) if len(joint) == len(requests[0]) else []
        if readings and not any(reading.refuses for reading in readings):
            return _read_in_turn(requests, readings)
    return [take(claims) for claims in requests]
