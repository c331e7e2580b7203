"""A provider's API keys, used in turn."""

import time
from collections import deque

from cachetools import LRUCache

_MAX_FORBIDDEN = 1024  # callers choose the models' names


class KeyPool:
    def __init__(self, keys: list[str]) -> None:
        self.keys = deque(dict.fromkeys(keys))  # the next in turn is first
        self._cools_until: dict[str, float] = {}
        self._forbidden_until = LRUCache[tuple[str, str], float](_MAX_FORBIDDEN)  # by key and model

    def _usable_from(self, key: str, model: str) -> float:
        return max(self._cools_until.get(key, 0), self._forbidden_until.get((key, model), 0))

    def available(self, model: str) -> list[str]:
        now = time.monotonic()
        return [key for key in self.keys if self._usable_from(key, model) <= now]

    def take(self, model: str) -> str | None:
        """If all keys are cooling down, the one that recovers first is still used."""
        if len(self.keys) < 2:
            return self.keys[0] if self.keys else None
        available = self.available(model)
        key = available[0] if available else min(self.keys, key=lambda key: self._usable_from(key, model))
        self.keys.remove(key)
        self.keys.append(key)
        return key

    def cool_down(self, key: str, seconds: float) -> None:
        self._cools_until[key] = time.monotonic() + seconds

    def cool_down_for_model(self, key: str, model: str, seconds: float) -> None:
        self._forbidden_until[key, model] = time.monotonic() + seconds
