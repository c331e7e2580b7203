"""This machine's counts for limits: in memory, or in files that its workers share."""

import contextlib
import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import astuple, dataclass
from pathlib import Path

import orjson

from ..observe.metrics import SHARED_FOLDER
from .client_keys import Limit


@dataclass(slots=True)
class Count:
    """It runs for its limit's period from the first use, and then starts again."""

    known: int = 0  # what Redis last had
    version: int = 0  # of that
    unsent: int = 0  # what this machine has counted since
    ends: float = 0  # by the wall clock; 0 until the first use

    @property
    def used(self) -> int:
        return max(self.known + self.unsent, 0)

    def add(self, amount: int, limit: Limit) -> None:
        self.unsent += amount
        if amount and not self.ends:
            self.ends = time.time() + limit.seconds


type Counts = dict[str, Count]  # of one holder, by the counter's name


def current(counts: Counts, limit: Limit) -> Count:
    count = counts.get(limit.counter)
    if count is None or 0 < count.ends <= time.time():
        count = counts[limit.counter] = Count()
    return count


def workers_file(holder: str, suffix: str) -> Path | None:
    """None unless there are several workers."""
    folder = os.environ.get(SHARED_FOLDER)
    return Path(folder, hashlib.sha256(holder.encode()).hexdigest() + suffix) if folder else None


@contextlib.contextmanager
def _in_file(path: Path) -> Generator[Counts]:
    import fcntl  # there are no workers on Windows

    with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        counts = {name: Count(*fields) for name, fields in orjson.loads(file.read() or b"{}").items()}
        yield counts
        size = file.tell()
        file.seek(0)
        # One write, padded and not truncated, so that a worker that is killed leaves a whole file.
        file.write(orjson.dumps({name: astuple(count) for name, count in counts.items()}).ljust(size))


class CountTable:
    def __init__(self) -> None:
        self._by_holder = defaultdict[str, Counts](dict)
        self._lock = threading.Lock()

    @property
    def may_block(self) -> bool:
        return SHARED_FOLDER in os.environ

    @contextlib.contextmanager
    def locked(self, holder: str) -> Generator[Counts]:
        path = workers_file(holder, ".counts")
        if path:
            with _in_file(path) as counts:
                yield counts
        else:
            with self._lock:
                yield self._by_holder[holder]
