"""The keys that callers present, and what each may do."""

import hashlib
from typing import Literal, NamedTuple

from ..config import schema
from ..config.document import Document
from ..config.patterns import text_matcher
from ..config.values import Rate

type LimitKind = Literal["requests", "tokens", "cost"]

MICRODOLLARS = 1_000_000  # to a dollar; counters hold whole numbers


class Limit(NamedTuple):
    kind: LimitKind
    amount: int  # requests, tokens or microdollars
    seconds: int
    written: str
    counter: str  # its name has no amount in it, so that what was used still counts when the amount changes


def _limit(kind: LimitKind, rate: Rate, holder: str) -> Limit:
    amount = rate.amount * MICRODOLLARS if kind == "cost" else rate.amount
    return Limit(kind, max(round(amount), 1), rate.seconds, rate.written, f"{holder}:{kind}:{rate.seconds}")


class ClientKey:
    def __init__(self, given: schema.ClientKey) -> None:
        self.digest = hashlib.sha256(given.key.encode()).digest()
        self.id = hashlib.sha256(self.digest).hexdigest()[:24]  # names its entries in the store
        self.name = given.name
        self.models = given.models  # patterns; None allows all
        self._model_matchers = [text_matcher(pattern) for pattern in given.models or ()]
        # Counted by name, so that a key can be replaced without a fresh budget.
        self.holder = holder = f"name:{given.name}" if given.name else f"key:{self.id}"
        limits = given.limits or schema.Limits()
        self.concurrent = limits.concurrent
        self.limits = [
            *(_limit("requests", rate, holder) for rate in limits.requests),
            *(_limit("tokens", rate, holder) for rate in limits.tokens),
            *(_limit("cost", rate, holder) for rate in limits.cost),
        ]

    @property
    def is_limited(self) -> bool:
        return bool(self.limits or self.concurrent)

    def allows(self, model: str) -> bool:
        return self.models is None or any(matches(model) for matches in self._model_matchers)

    def has_limit(self, kind: LimitKind) -> bool:
        return any(limit.kind == kind for limit in self.limits)


def build_client_keys(given: list[schema.ClientKey], document: Document) -> list[ClientKey]:
    keys: dict[str, ClientKey] = {}
    for index, settings in enumerate(given):
        key = ClientKey(settings)
        if len({limit.counter for limit in key.limits}) < len(key.limits):
            raise document.error(("client_keys", index, "limits"), "has two limits of one kind for the same period")
        first = keys.setdefault(key.id, key)
        if (first.name, first.limits, first.concurrent) != (key.name, key.limits, key.concurrent):
            raise document.error(("client_keys", index), "an earlier entry has the same key, so this one never applies")
    return list(keys.values())
