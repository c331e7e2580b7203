"""Threads for slow work. Each kind of work has a lane, and within a lane the callers take turns."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...providers.core.steps import Abandoned, LaneName, offload_state

THREADS: dict[LaneName, int] = {"work": 4, "template": 4, "model": 1, "store": 8, "metrics": 1, "sizing": 1}


class Task:
    """`on_done` gets the result or the exception, on the event loop, unless the task was cancelled."""

    def __init__(self, work: Callable[[], Any], on_done: Callable[[Any], None]) -> None:
        self._work: Callable[[], Any] | None = work
        self._on_done: Callable[[Any], None] | None = on_done
        self.abandoned = threading.Event()

    def cancel(self) -> None:
        self.abandoned.set()
        self._work = None  # it holds the request's body, and may stay in the queue for a while
        self._on_done = None

    def run(self) -> Any:
        """Returns the result or the exception."""
        work = self._work
        offload_state.abandoned = self.abandoned
        try:
            return work() if work else None
        except Abandoned:
            return None
        except BaseException as error:
            return error

    def finish(self, outcome: Any) -> None:
        on_done = self._on_done
        self._work = None
        self._on_done = None
        if on_done:
            on_done(outcome)


class Lane:
    def __init__(self, name: str, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, f"dragoman-{name}")
        self._free_threads = threads
        self._max_per_caller = max(threads - 1, 1)  # so that a second caller never waits for the first
        self._queues: dict[str, deque[Task]] = {}  # by caller, in the order of their turns
        self._running = Counter[str]()

    def submit(self, caller: str, task: Task) -> None:
        self._queues.setdefault(caller, deque()).append(task)
        self._start_next()

    def _start_next(self) -> None:
        while self._free_threads:
            caller = next((each for each in self._queues if self._running[each] < self._max_per_caller), None)
            if caller is None:
                return
            queue = self._queues.pop(caller)
            task = queue.popleft()
            if queue:
                self._queues[caller] = queue
            if not task.abandoned.is_set():
                self._free_threads -= 1
                self._running[caller] += 1
                self._executor.submit(self._run, asyncio.get_running_loop(), caller, task)

    def _run(self, loop: asyncio.AbstractEventLoop, caller: str, task: Task) -> None:
        loop.call_soon_threadsafe(self._finished, caller, task, task.run())

    def _finished(self, caller: str, task: Task, outcome: Any) -> None:
        self._free_threads += 1
        self._running[caller] -= 1
        if not self._running[caller]:
            del self._running[caller]
        self._start_next()
        task.finish(outcome)
