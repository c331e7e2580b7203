"""Remembers what a provider has refused."""

from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from ..core.jsonio import Json, compact, is_object

LEARNT_TTL = 3600  # seconds; after that, a host that has changed gets its chance again
MAX_SCOPES = 256
MAX_LEARNT_PER_SCOPE = 64
_MAX_FEATURES = 128
_MODES = frozenset({"type", "effort", "reasoning_effort", "tool_choice", "service_tier", "mode", "think"})
_DEPTH = 3  # Gemini and Converse keep their settings one level deeper than the others


class Scope(NamedTuple):
    """The requests that share what is learnt."""

    model: str
    endpoint: str  # the caller's
    is_strict: bool  # a strict route learns less


class _Lesson(NamedTuple):
    overrides: Json
    features: frozenset[int]  # those of the request that was refused


def _features(fields: Json, path: tuple[str, ...] = ()) -> frozenset[int]:
    """The fields that a request sets, and the modes that they choose. They are hashed to be small."""
    features: set[int] = set()
    for name, value in fields.items():
        if value is False or value in (None, [], {}):
            continue
        features.add(hash((*path, name, value if name in _MODES and isinstance(value, str) else None)))
        if is_object(value) and len(path) + 1 < _DEPTH:
            features |= _features(value, (*path, name))
    return frozenset(features)


class Learnt:
    """What one provider's answers have taught.

    A field may be refused only beside another, whatever the refusal says. So a lesson holds only for requests
    that have all the features of the one that was refused.
    """

    def __init__(self) -> None:
        self.endpoints: dict[str, bool] = {}  # whether it has each that was tried
        self.server: str | None = None  # by its header `server`; None if the provider's type says which it is
        self._lessons = LRUCache[Scope, TTLCache[object, _Lesson]](MAX_SCOPES)

    def quirks(self, scope: Scope, body: Json) -> tuple[Json, ...]:
        lessons = self._lessons.get(scope)
        if not lessons:
            return ()
        features = _features(body)
        return tuple(lesson.overrides for lesson in lessons.values() if lesson.features <= features)

    def add_quirks(self, scope: Scope, body: Json, overrides: Json) -> None:
        features = _features(body)
        if len(features) <= _MAX_FEATURES:
            lessons = self._lessons.setdefault(scope, TTLCache[object, _Lesson](MAX_LEARNT_PER_SCOPE, LEARNT_TTL))
            lessons[compact(overrides), features] = _Lesson(overrides, features)
