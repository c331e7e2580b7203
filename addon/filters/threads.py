"""Runs users' code off the proxy's event loop, so that a filter which blocks holds up no other call."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from inspect import iscoroutinefunction
from typing import Any

from ...providers.core.steps import Signal, Steps, Wait

THREADS = 32

_pool = ThreadPoolExecutor(THREADS, "dragoman-filter")


@cache
def _filters_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # a filter's, which must fail only its own call
                loop.run_forever()

    threading.Thread(target=run, name="dragoman-filters", daemon=True).start()
    return loop


def run_aside(
    function: Callable[..., Any], argument: Any, timeout: float, may_block: bool
) -> Steps[Future[Any] | None]:
    """The finished call, or None if it overran. `may_block` is for a command that has no event loop."""
    if iscoroutinefunction(function):
        future = asyncio.run_coroutine_threadsafe(function(argument), _filters_loop())
    else:
        future = _pool.submit(function, argument)
    try:
        if may_block:
            wait([future], timeout)
        else:
            signal = Signal()
            loop = asyncio.get_running_loop()
            future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(signal.set))
            yield Wait(signal, timeout)
        return future if future.done() else None
    finally:
        future.cancel()
