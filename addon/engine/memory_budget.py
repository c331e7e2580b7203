"""Bounds the memory that all requests hold together. It goes by estimates, so that it can refuse in time."""

import asyncio
from collections.abc import Callable

from ...providers.core.errors import ApiError
from ...providers.core.steps import memory_for

BYTES_PER_CALL = 48 * 1024  # its objects and sockets, whatever its body
_BYTES_PER_JSON_VALUE = 100
_WORST_GROWTH = 40  # of a body that is nothing but tiny values
_MAX_UNCOUNTED_BODY = 256 * 1024
_LARGE_REQUEST = 8 * 1024 * 1024
_SHARE_OF_LARGE_REQUESTS = 0.8  # the rest stays free for small ones
_MAX_WAITING = 256  # each holds a read or two of its body, for which there is no room


def overloaded(cause: str, closes: bool = False) -> ApiError:
    """Our own shortage, for which no provider is to blame."""
    headers = {"retry-after": "2"}
    if closes:
        headers["connection"] = "close"
    return ApiError(503, f"Dragoman is overloaded: {cause}. Try again shortly.", code="overloaded", headers=headers)


def out_of_memory(closes: bool = False) -> ApiError:
    return overloaded("other requests hold all of max_request_memory", closes)


def out_of_files() -> ApiError:
    return overloaded("it has no file left for another connection")


def estimate(body: bytes) -> int:
    """The memory that a JSON body takes once it is parsed and translated."""
    values = body.count(b",") + body.count(b"{") + body.count(b"[")
    return BYTES_PER_CALL + memory_for(len(body)) + values * _BYTES_PER_JSON_VALUE


class MemoryBudget:
    def __init__(self, limit: Callable[[], int]) -> None:
        self.limit = limit
        self.used = 0
        self.waiting: dict[Reservation, tuple[int, Callable[[], None]]] = {}  # the size that each wants, oldest first
        self._is_grant_due = False

    @property
    def is_exhausted(self) -> bool:
        return self.used >= self.limit()

    def quick_estimate(self, body: bytes) -> int:
        """Counting a body's values takes time, so while memory is plentiful a small body is taken for the worst."""
        if len(body) <= _MAX_UNCOUNTED_BODY and self.used < self.limit() // 4:
            return BYTES_PER_CALL + len(body) * _WORST_GROWTH
        return estimate(body)

    def allowed_wait(self, overload_timeout: float) -> float:
        """How long a request that has just begun to wait for memory may go on waiting."""
        return overload_timeout if len(self.waiting) <= _MAX_WAITING else 0

    def freed(self, size: int) -> None:
        self.used -= size
        if self.waiting and not self._is_grant_due:
            self._is_grant_due = True
            asyncio.get_running_loop().call_later(0.01, self._grant)  # once for all that end meanwhile

    def _grant(self) -> None:
        self._is_grant_due = False
        for reservation, (size, on_granted) in list(self.waiting.items()):
            if reservation in self.waiting and reservation.grow_to(size):
                del self.waiting[reservation]
                on_granted()


class Reservation:
    """One request's part of the budget."""

    __slots__ = ("_budget", "size")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0

    def grow_to(self, size: int) -> bool:
        """Returns whether there was room."""
        if size <= self.size:
            return True
        budget = self._budget
        room = budget.limit()
        if size > _LARGE_REQUEST or size > room // 2:
            # One that is larger than the whole share counts as most of it, so that it can run beside small ones.
            room = int(room * _SHARE_OF_LARGE_REQUESTS)
            size = max(min(size, room * 7 // 8), self.size)
        if size > self.size and budget.used - self.size + size > room:
            return False
        self.add(size - self.size)
        return True

    def add(self, size: int) -> None:
        """For memory that is in use already, whether there is room or not."""
        self.size += size
        self._budget.used += size

    def wait_for(self, size: int, on_granted: Callable[[], None]) -> None:
        self._budget.waiting[self] = size, on_granted

    def stop_waiting(self) -> None:
        self._budget.waiting.pop(self, None)

    def release(self) -> None:
        self._budget.waiting.pop(self, None)
        self._budget.freed(self.size)
        self.size = 0
