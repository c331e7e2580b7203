"""Lets requests that come together share one thread hop and one round trip."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ...providers.core.steps import Offload, Signal, Steps, Wait

_LONG_WAIT = 3600  # seconds; the work has time limits of its own


@dataclass(slots=True, eq=False)
class _Entry[Item, Result]:
    item: Item
    result: Result | None = None
    is_first: Signal = field(default_factory=Signal)


class Batcher[Item, Result]:
    """The first in line does the work for all who wait behind it. None waits for others to come."""

    def __init__(self, work: Callable[[list[Item]], list[Result]]) -> None:
        self._work = work
        self._line = deque[_Entry[Item, Result]]()
        self._lock = threading.Lock()  # the work of a caller who has left may still be running

    def submit(self, item: Item) -> Steps[Result]:
        entry: _Entry[Item, Result] = _Entry(item)
        self._line.append(entry)
        try:
            while entry is not self._line[0]:
                yield Wait(entry.is_first, _LONG_WAIT)
            while entry.result is None:
                yield Offload(self._work_off, "store")
            return entry.result
        finally:
            self._line.remove(entry)
            if self._line:
                self._line[0].is_first.set()

    def _work_off(self) -> None:
        with self._lock:
            entries = [entry for entry in self._line.copy() if entry.result is None]
            results = self._work([entry.item for entry in entries])
            for entry, result in zip(entries, results, strict=True):
                entry.result = result
