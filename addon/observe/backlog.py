"""Runs actions on the event loop in their order, although some must wait for another thread."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

logger = logging.getLogger("dragoman")

type Action = Callable[[], None]


class Backlog:
    def __init__(self) -> None:
        self._waiting = deque[tuple[Future[Any] | None, Action]]()
        self._task: asyncio.Task[None] | None = None

    def run(self, action: Action) -> None:
        """At once, unless earlier actions are waiting."""
        if self._task and not self._task.done():
            self._waiting.append((None, action))
        else:
            action()

    def run_after(self, future: Future[Any], action: Action) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # there is no event loop to hold up
            wait([future])
            action()
            return
        self._waiting.append((future, action))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._work_off())

    async def _work_off(self) -> None:
        while self._waiting:
            future, action = self._waiting.popleft()
            if future and not future.done():
                await asyncio.wait([asyncio.wrap_future(future)])
            try:
                action()
            except Exception:
                logger.exception("Dragoman failed to report a call.")

    async def finish(self) -> None:
        if self._task and not self._task.done():
            await self._task
