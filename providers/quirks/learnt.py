"""Remembers what a provider has refused."""

from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from ..core.jsonio import Json, compact

LEARNT_TTL = 3600  # seconds; after that, a host that has changed gets its chance again
MAX_SCOPES = 256
MAX_LEARNT_PER_SCOPE = 64


class Scope(NamedTuple):
    """The requests that share what is learnt."""

    model: str
    endpoint: str  # the caller's
    is_strict: bool  # a strict route learns less


class Learnt:
    """What one provider's answers have taught."""

    def __init__(self) -> None:
        self.endpoints: dict[str, bool] = {}  # whether it has each that was tried
        self._quirks = LRUCache[Scope, TTLCache[str, Json]](MAX_SCOPES)

    def quirks(self, scope: Scope) -> tuple[Json, ...]:
        return tuple(self._quirks[scope].values()) if scope in self._quirks else ()

    def add_quirks(self, scope: Scope, overrides: Json) -> None:
        entries = self._quirks.setdefault(scope, TTLCache[str, Json](MAX_LEARNT_PER_SCOPE, LEARNT_TTL))
        entries[compact(overrides)] = overrides
