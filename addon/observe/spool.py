"""Writes on a thread of its own, so that a slow disk or a full pipe never holds up the event loop."""

import threading
import time
from collections import deque
from collections.abc import Callable

_PAUSE = 0.05  # seconds between writes; under load, many entries share one
_BATCH_SIZE = 128 * 1024
_MAX_FLUSH = 60  # seconds


class Spool[T]:
    """`write` gets some waiting entries, and the number that were lost because `limit` bytes were waiting."""

    def __init__(self, write: Callable[[list[T], int], None], limit: int) -> None:
        self._write = write
        self._limit = limit
        self._entries = deque[tuple[T, int]]()  # with their sizes. They stay until they are written.
        self._size = 0
        self._lost = 0
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._run, name="dragoman-spool", daemon=True).start()

    def add(self, entry: T, size: int) -> None:
        with self._lock:
            if self._size > self._limit:
                self._lost += 1
                return
            self._entries.append((entry, size))
            self._size += size
            if len(self._entries) == 1:
                self._changed.notify_all()

    def _write_batch(self) -> None:
        batch: list[T] = []
        batch_size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._entries or self._lost)
            lost = self._lost
            for entry, size in self._entries:
                batch.append(entry)
                batch_size += size
                if batch_size >= _BATCH_SIZE:
                    break
        count = len(batch)
        self._write(batch, lost)
        with self._changed:
            for _ in range(count):
                self._entries.popleft()
            self._size -= batch_size
            self._lost -= lost
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            self._write_batch()
            if self._size < _BATCH_SIZE:
                time.sleep(_PAUSE)

    def flush(self, patience: float = 5) -> int:
        """Waits until all is written, or nothing was for `patience` seconds. Returns how many entries are left."""
        deadline = time.monotonic() + _MAX_FLUSH
        with self._changed:
            while (self._entries or self._lost) and time.monotonic() < deadline and self._changed.wait(patience):
                pass
            return len(self._entries) + self._lost
