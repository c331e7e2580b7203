"""Writes on a thread of its own, so that a slow disk or a full pipe never holds up the event loop."""

import threading
import time
from collections.abc import Callable

_PAUSE = 0.05  # seconds between writes; under load, many entries share one


class Spool[T]:
    """`write` gets the waiting entries, and the number that were lost because `limit` bytes were waiting."""

    def __init__(self, write: Callable[[list[T], int], None], limit: int) -> None:
        self._write = write
        self._limit = limit
        self._entries: list[T] = []
        self._size = 0
        self._lost = 0
        self._is_writing = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._run, name="dragoman-spool", daemon=True).start()

    def add(self, entry: T, size: int) -> None:
        with self._lock:
            if self._size > self._limit:
                self._lost += 1
                return
            self._entries.append(entry)
            self._size += size
            if len(self._entries) == 1:
                self._changed.notify_all()

    def _take_entries(self) -> tuple[list[T], int]:
        with self._changed:
            self._changed.wait_for(lambda: self._entries)
            taken = self._entries, self._lost
            self._entries = []
            self._size = 0
            self._lost = 0
            self._is_writing = True
        return taken

    def _run(self) -> None:
        while True:
            self._write(*self._take_entries())
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
            time.sleep(_PAUSE)

    def flush(self, timeout: float = 5) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._entries and not self._is_writing, timeout)
