"""A client key's limit on calls at once."""

import contextlib
import itertools
import os
import time
from collections import deque

from ...providers.core.errors import ApiError
from ...providers.core.steps import Signal, Steps, Wait
from .counts import workers_file

MAX_WAITING = 256
MAX_WAIT = 600  # seconds, which is how long SDKs wait
_POLL_INTERVAL = 0.02  # another worker cannot tell this one that a place is free


def _refusal(limit: int, cause: str) -> ApiError:
    message = f"This client key may have {limit} calls under way (concurrent), and {cause}."
    return ApiError(429, message, code="rate_limit_exceeded", headers={"retry-after": "1"})


def _lock(file: int, place: int, command: int) -> bool:
    os.lseek(file, place, os.SEEK_SET)
    with contextlib.suppress(BlockingIOError, PermissionError):
        os.lockf(file, command, 1)
        return True
    return False


class Gate:
    """Places are numbered. Among workers, each is a lock on one byte of a file, which ends when its worker does."""

    def __init__(self, holder: str) -> None:
        path = workers_file(holder, ".places")
        self._file = path and os.open(path, os.O_RDWR | os.O_CREAT)
        self._taken: set[int] = set()
        self._waiting = deque[Signal]()  # the first is set when it is its turn to look for a place

    def _take(self, limit: int) -> int | None:
        if len(self._taken) >= limit:
            return None
        for place in itertools.filterfalse(self._taken.__contains__, range(limit)):
            if self._file is None or _lock(self._file, place, os.F_TLOCK):
                self._taken.add(place)
                return place
        return None

    def enter_at_once(self, limit: int) -> int | None:
        return None if self._waiting else self._take(limit)

    def wait(self, limit: int) -> Steps[int]:
        """Returns the place, for `leave`."""
        if len(self._waiting) >= MAX_WAITING:
            raise _refusal(limit, f"{MAX_WAITING} more are waiting")
        deadline = time.monotonic() + MAX_WAIT
        signal = Signal()
        self._waiting.append(signal)
        try:
            while (time_left := deadline - time.monotonic()) > 0:
                is_first = self._waiting[0] is signal
                if is_first and (place := self._take(limit)) is not None:
                    return place
                signal.is_set = False
                yield Wait(signal, _POLL_INTERVAL if is_first and self._file else time_left)
            raise _refusal(limit, f"this one has waited {MAX_WAIT} seconds")
        finally:
            self._waiting.remove(signal)
            self._wake_first()

    def _wake_first(self) -> None:
        if self._waiting:
            self._waiting[0].set()

    def leave(self, place: int) -> None:
        self._taken.remove(place)
        if self._file is not None:
            _lock(self._file, place, os.F_ULOCK)
        self._wake_first()
