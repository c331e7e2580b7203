"""What a caller has yet to read when its exchange, or its connection, has ended."""

import asyncio
from collections.abc import Callable

from .memory_budget import MemoryBudget, Reservation

_INTERVAL = 0.25  # seconds between looks


class UnreadReply:
    """Counts it against the memory budget, and drops a caller that stops reading."""

    def __init__(
        self, backlog: Callable[[], int], abort: Callable[[], None], memory: MemoryBudget, timeout: float
    ) -> None:
        self._backlog = backlog
        self._abort = abort
        self._timeout = timeout
        self._reservation = Reservation(memory)
        self._stalled_seconds = 0.0

    def watch(self) -> None:
        backlog = self._backlog()
        if backlog == self._reservation.size:
            self._stalled_seconds += _INTERVAL
        else:
            self._stalled_seconds = 0
        self._reservation.release()
        if not backlog:
            return
        if self._stalled_seconds > self._timeout:
            self._abort()
            return
        self._reservation.add(backlog)
        asyncio.get_running_loop().call_later(_INTERVAL, self.watch)
