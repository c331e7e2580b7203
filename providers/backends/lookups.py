"""Remembers what a provider has said about its models."""

import time
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from ..core.errors import bad_gateway
from ..core.steps import Signal, Steps, Wait
from ..wire.payloads import SHAPE_ERRORS

_MAX_ANSWERS = 256
_PATIENCE = 2  # seconds; after these, a request asks for itself: one stalled look-up must not hold up all


class Lookups:
    def __init__(self) -> None:
        self._answers = LRUCache[str, Any](_MAX_ANSWERS)
        self._waiting: dict[str, set[Signal]] = {}  # for each look-up under way

    def _wait_for_others(self, key: str) -> Steps[None]:
        deadline = time.monotonic() + _PATIENCE
        while key in self._waiting:
            signal = Signal()
            others = self._waiting[key]
            others.add(signal)
            try:
                if not (yield Wait(signal, max(deadline - time.monotonic(), 0))):
                    return
            finally:
                others.discard(signal)

    def get[T](self, key: str, fetch: Callable[[], Steps[T]]) -> Steps[T]:
        """Ask once, however many requests want the answer at the same time. Failures are not remembered."""
        if key not in self._answers:
            yield from self._wait_for_others(key)
        if key in self._answers:
            return self._answers[key]
        self._waiting.setdefault(key, set())
        try:
            found = self._answers[key] = yield from fetch()
            return found
        except SHAPE_ERRORS as error:
            raise bad_gateway(f"The provider's answer about {key} has an unknown shape ({error!r}).") from None
        finally:
            for signal in list(self._waiting.pop(key, ())):
                signal.set()

    def forget(self, word: str) -> None:
        """The answers whose key ends in this word, or that are this word, may be stale."""
        for key in [key for key, answer in self._answers.items() if word in (answer, key.split()[-1])]:
            del self._answers[key]
