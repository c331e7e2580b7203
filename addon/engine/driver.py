"""Runs exchanges: carries out each step, and wakes the generator with its result. No task is made for a request."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from ...providers.errors import ApiError
from ...providers.steps import Call, HangUp, Offload, Read, ReadHead, Respond, Sleep, Step, Write
from ..config.schema import Config
from ..exchange.exchange import ExchangeSteps
from ..exchange.passing import PassOn
from .upstream.pool import Pool
from .upstream.reply_buffer import ReplyBuffer

logger = logging.getLogger("dragoman")

_TICK = 0.2  # seconds between looks at the deadlines; one timer serves all exchanges
_THREADS = {"work": 4, "model": 1, "store": 8}
_WAITING: Any = object()


class Caller(Protocol):
    """A front's end of one exchange."""

    speaks_h2: bool

    def respond(self, step: Respond) -> None: ...
    def write(self, data: bytes) -> None: ...
    def flush(self) -> None:
        """Called when the exchange must wait, so that what one read gave goes out in one write."""

    def finish(self, passed: PassOn | None) -> None: ...
    def abort(self) -> None: ...
    def backlog(self) -> int:
        """The bytes that the caller has yet to take."""
        ...

    def keep_alive(self) -> bool:
        """Returns whether the caller is still there."""
        ...


class Runner:
    def __init__(self, pool: Pool) -> None:
        self.pool, self.loop = pool, asyncio.get_running_loop()
        self.drivers: set[Driver] = set()
        self.lanes = {lane: ThreadPoolExecutor(size, f"dragoman-{lane}") for lane, size in _THREADS.items()}
        self._ticker: asyncio.TimerHandle | None = None

    def add(self, driver: "Driver") -> None:
        self.drivers.add(driver)
        self._ticker = self._ticker or self.loop.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticker = self.loop.call_later(_TICK, self._tick) if self.drivers else None
        now = time.monotonic()
        for driver in list(self.drivers):
            driver.tick(now)

    def interrupt(self, message: str) -> None:
        for driver in list(self.drivers):
            driver.interrupt(ApiError(503, message, code="draining"))


class Driver:
    def __init__(self, runner: Runner, caller: Caller, steps: ExchangeSteps, config: Config) -> None:
        self._runner, self._caller, self._steps, self._config = runner, caller, steps, config
        self._replies: dict[Call, ReplyBuffer] = {}
        self._awaited: Read | ReadHead | None = None
        self._deadline = 0.0
        self._pending: asyncio.Handle | asyncio.Future[Any] | None = None
        self._running = self._done = self._gave_up_on_reader = False

    def start(self) -> None:
        self._runner.add(self)
        self._resume(None)

    def cancel(self) -> None:
        """The caller has left."""
        if not self._done:
            self._release()
            if not self._running:
                self._steps.close()

    def interrupt(self, error: ApiError) -> None:
        self._gave_up_on_reader = True
        self._stop_waiting()
        self._resume(error)

    def tick(self, now: float) -> None:
        if not self._caller.keep_alive():
            self.cancel()
        elif (step := self._awaited) and now > self._deadline:
            message = f"{step.call.origin.url} was silent for {step.timeout:g} seconds, the route's timeout."
            self._resume(ApiError(504, message, code="upstream_timeout", upstream=True))

    def _stop_waiting(self) -> None:
        pending, self._pending, self._awaited = self._pending, None, None
        if pending:
            pending.cancel()

    def _hang_up(self, only: Call | None = None) -> None:
        for call in [only] if only else list(self._replies):
            if call in self._replies:
                self._replies.pop(call).close()

    def _release(self) -> None:
        self._done = True
        self._runner.drivers.discard(self)
        self._stop_waiting()
        self._hang_up()

    def _resume(self, result: Any) -> None:
        if self._done:
            return
        self._running, self._awaited, self._pending, steps = True, None, None, self._steps
        try:
            while result is not _WAITING and not self._done:
                step = steps.throw(result) if isinstance(result, Exception) else steps.send(result)
                try:
                    result = self._perform(step)
                except Exception as error:
                    result = error
            steps.close() if self._done else self._caller.flush()
        except StopIteration as stop:
            self._release()
            self._caller.finish(stop.value)
        except Exception:
            logger.exception("Dragoman failed while it reported a failure.")
            self._release()
            self._caller.abort()
        finally:
            self._running = False

    def _perform(self, step: Step) -> Any:
        if type(step) is Read or type(step) is ReadHead:
            if (result := self._look(step)) is None:
                self._awaited, self._deadline = step, time.monotonic() + step.timeout
                return _WAITING
            return result
        if type(step) is Write:
            self._caller.write(step.data)
            if (backlog := self._caller.backlog()) > self._config.max_buffer_size and not self._gave_up_on_reader:
                self._pending = self._runner.loop.call_later(0.002, self._await_reader, backlog, time.monotonic())
                return _WAITING
        elif type(step) is Respond:
            self._caller.respond(step)
        elif type(step) is Call:
            reply = self._replies[step] = ReplyBuffer(
                step, self._caller.speaks_h2, self._config.max_reply_size, self._arrived
            )
            self._runner.pool.start(reply)
        elif type(step) is HangUp:
            self._hang_up(step.call)
        elif type(step) is Sleep:
            self._pending = self._runner.loop.call_later(step.seconds, self._resume, None)
            return _WAITING
        elif type(step) is Offload:
            self._pending = self._runner.loop.run_in_executor(self._runner.lanes[step.lane], step.work)
            self._pending.add_done_callback(self._offloaded)
            return _WAITING
        return None

    def _look(self, step: Read | ReadHead) -> Any:
        if (reply := self._replies.get(step.call)) is None:
            return b""
        result = reply.read() if type(step) is Read else reply.read_head()
        if result == b"":
            del self._replies[step.call]
        return result

    def _arrived(self) -> None:
        if (step := self._awaited) and (result := self._look(step)) is not None:
            self._resume(result)

    def _offloaded(self, future: asyncio.Future[Any]) -> None:
        if not future.cancelled():
            outcome = future.exception() or future.result()
            if future is self._pending:
                self._resume(outcome)

    def _await_reader(self, before: int, since: float) -> None:
        """HTTP/2 gives no signal when its buffers empty, so this looks again and again, ever less often."""
        config, backlog, now = self._config, self._caller.backlog(), time.monotonic()
        if backlog <= config.max_buffer_size // 2:
            return self._resume(None)
        since = now if backlog < before else since
        if now - since > config.reader_timeout:
            message = f"The caller read nothing for {config.reader_timeout:g} seconds with max_buffer_size waiting."
            return self.interrupt(ApiError(408, message, code="reader_too_slow"))
        self._pending = self._runner.loop.call_later(
            min(0.005 + now - since, _TICK), self._await_reader, backlog, since
        )
