"""Runs exchanges: carries out each step, and wakes the generator with its result. No task is made for a request."""

import asyncio
import logging
import time
from typing import Any

from ...providers.core.errors import ApiError
from ...providers.core.steps import (
    Background,
    BreakOff,
    Call,
    Delegate,
    HangUp,
    KeepAlive,
    Offload,
    Read,
    ReadHead,
    Relay,
    Reserve,
    Respond,
    Signal,
    Sleep,
    Step,
    Steps,
    Wait,
    Watch,
    Write,
    memory_for,
)
from ..config.schema import Config
from ..exchange.exchange import ExchangeSteps
from ..exchange.forwarding import Forward
from .caller import Caller, NoCaller
from .lanes import THREADS, Lane, Task
from .memory_budget import BYTES_PER_CALL, MemoryBudget, Reservation, out_of_memory
from .unread import UnreadReply
from .upstream.pool import Pool
from .upstream.reply_buffer import ReplyBuffer

logger = logging.getLogger("dragoman")

_TICK = 0.2  # seconds between looks at the deadlines; one timer serves all exchanges
_SMALL_BUFFER = 16 * 1024  # up to this, buffered bytes are covered by what every call reserves
_WAITING: Any = object()  # in place of a step's result: something will call `_resume` with it


class Runner:
    """What all drivers share."""

    def __init__(self, pool: Pool, memory: MemoryBudget) -> None:
        self.pool = pool
        self.memory = memory
        self.loop = asyncio.get_running_loop()
        self.drivers: set[Driver] = set()
        self.lanes = {name: Lane(name, threads) for name, threads in THREADS.items()}
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def has_callers(self) -> bool:
        return any(not driver.is_background for driver in self.drivers)

    def add(self, driver: "Driver") -> None:
        self.drivers.add(driver)
        if self._ticker is None:
            self._ticker = self.loop.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticker = self.loop.call_later(_TICK, self._tick) if self.drivers else None
        now = time.monotonic()
        for driver in list(self.drivers):
            driver.tick(now)

    async def run[T](self, steps: Steps[T], config: Config) -> T:
        """For steps that have no caller."""
        result: asyncio.Future[T] = self.loop.create_future()

        def steps_with_result() -> Steps[None]:
            try:
                result.set_result((yield from steps))
            except Exception as error:
                result.set_exception(error)

        Driver(self, NoCaller(), steps_with_result(), config, Reservation(self.memory)).start()
        return await result

    def interrupt(self, message: str) -> None:
        for driver in list(self.drivers):
            if not driver.is_background:
                driver.interrupt(ApiError(503, message, code="draining"))

    def close(self) -> None:
        for driver in list(self.drivers):
            if driver.is_background:
                driver.cancel()
        self.pool.close()


class Driver:
    """Runs one exchange. It gives `reservation` back at the end."""

    def __init__(
        self, runner: Runner, caller: Caller, steps: ExchangeSteps, config: Config, reservation: Reservation
    ) -> None:
        self._runner = runner
        self._caller = caller
        self._steps: ExchangeSteps = steps
        self._outer_steps: list[ExchangeSteps] = []  # each waits for the steps that it delegated to
        self._config = config
        self._reservation = reservation
        self._replies: dict[Call, ReplyBuffer] = {}
        self._awaited: Read | ReadHead | None = None
        self._deadline = 0.0  # of that read
        self._relay: Relay | None = None  # if that read is for one
        self._pending: asyncio.Handle | Task | None = None  # what else it may be waiting for
        self._signal: Signal | None = None
        self._keep_alive: KeepAlive | None = None
        self._watch: Watch | None = None
        self._silent_since = time.monotonic()
        self._wrote_since_tick = False
        self._response: Respond | None = None
        self._largest_backlog = _SMALL_BUFFER
        self._gave_up_on_reader = False
        self._breaks_off = False
        self._running = False
        self._done = False

    @property
    def is_background(self) -> bool:
        return type(self._caller) is NoCaller

    def start(self) -> None:
        if not self._done:
            self._runner.add(self)
            self._resume(None)

    def cancel(self) -> None:
        """The caller has left."""
        if not self._done:
            self._release()
            if not self._running:
                self._close_steps()

    def interrupt(self, error: ApiError) -> None:
        self._gave_up_on_reader = True
        self._stop_waiting()
        self._resume(error)

    def tick(self, now: float) -> None:
        if self._done:
            return
        awaited = self._awaited
        if not self._caller.is_present():
            self.cancel()
        elif awaited and now > self._deadline:
            self._resume(self._replies[awaited.call].timeout_error(awaited.timeout))
        elif awaited and self._watch and (error := self._watch.check()):
            self._resume(error)
        elif self._wrote_since_tick:
            self._wrote_since_tick = False
            self._silent_since = now
        elif self._keep_alive and now - self._silent_since >= self._config.keep_alive_interval:
            self._silent_since = now
            self._send_keep_alive(self._keep_alive)

    def _send_keep_alive(self, keep_alive: KeepAlive) -> None:
        if self._caller.backlog():
            return  # it has something to read
        for step in keep_alive.beat():
            if type(step) is Respond:
                self._response = step
                self._caller.respond(step)
            elif type(step) is Write:
                self._caller.write(step.data)
        self._caller.flush()

    def _stop_waiting(self) -> None:
        self._awaited = None
        self._reservation.stop_waiting()
        if self._pending:
            self._pending.cancel()
            self._pending = None
        if self._signal:
            self._signal.on_set = None
            self._signal = None

    def _hang_up(self, only: Call | None = None) -> None:
        for call in [only] if only else list(self._replies):
            if call in self._replies:
                self._replies.pop(call).close()

    def _release(self) -> None:
        self._done = True
        self._keep_alive = None
        self._relay = None
        self._watch = None
        self._runner.drivers.discard(self)
        self._stop_waiting()
        self._hang_up()
        self._reservation.release()

    def _resume(self, result: Any) -> None:
        if self._done:
            return
        self._running = True
        self._awaited = None
        self._pending = None
        try:
            while result is not _WAITING and not self._done:
                try:
                    step = self._steps.throw(result) if isinstance(result, Exception) else self._steps.send(result)
                except Exception as ending:
                    if not self._outer_steps:
                        raise
                    self._steps = self._outer_steps.pop()
                    result = None if type(ending) is StopIteration else ending
                    continue
                try:
                    result = self._perform(step)
                except Exception as error:
                    result = error
            if self._done:
                self._close_steps()
            else:
                self._caller.flush()
        except StopIteration as stop:
            self._release()
            self._finish(stop.value)
        except Exception:
            logger.exception("Dragoman failed, and could tell no caller of it.")
            self._release()
            self._caller.abort()
        finally:
            self._running = False

    def _close_steps(self) -> None:
        self._steps.close()
        while self._outer_steps:
            self._outer_steps.pop().close()

    def _finish(self, forward: Forward | None) -> None:
        caller = self._caller
        response = self._response
        self._response = None
        if self._breaks_off:
            caller.break_off()
        else:
            caller.finish(forward)
        if response and response.body and len(response.body) > _SMALL_BUFFER:
            UnreadReply(caller.backlog, caller.abort, self._runner.memory, self._config.reader_timeout).watch()

    def _end_wait(self, result: Any) -> None:
        self._stop_waiting()
        self._resume(result)

    def _perform(self, step: Step) -> Any:
        """Returns the step's result, or `_WAITING`. The steps of each token come first."""
        if type(step) is Read or type(step) is ReadHead:
            result = self._take(step)
            return self._await(step) if result is None else result
        if type(step) is Write:
            return self._write(step.data)
        if type(step) is Relay:
            return self._relay_what_came(step, self._take(step.read))
        if type(step) is Respond:
            self._response = step
            self._caller.respond(step)
        elif isinstance(step, Call):
            self._call(step)
        elif type(step) is HangUp:
            self._hang_up(step.call)
        elif type(step) is KeepAlive:
            self._keep_alive = step
        elif type(step) is Delegate:
            self._outer_steps.append(self._steps)
            self._steps = step.steps
        elif type(step) is Watch:
            self._watch = step
        elif type(step) is Sleep:
            self._pending = self._runner.loop.call_later(step.seconds, self._resume, None)
            return _WAITING
        elif type(step) is Offload:
            self._pending = Task(step.work, self._resume)
            self._runner.lanes[step.lane].submit(self._caller.identity(), self._pending)
            return _WAITING
        elif type(step) is Wait:
            return self._wait(step)
        elif type(step) is Reserve:
            return self._reserve(self._reservation.size + step.size)
        elif type(step) is BreakOff:
            self._breaks_off = True
        elif type(step) is Background:
            driver = Driver(self._runner, NoCaller(), step.steps, self._config, Reservation(self._runner.memory))
            self._runner.loop.call_soon(driver.start)
        return None

    def _await(self, step: Read | ReadHead, relay: Relay | None = None) -> Any:
        self._awaited = step
        self._relay = relay
        self._deadline = time.monotonic() + step.timeout
        return _WAITING

    def _write(self, data: bytes) -> Any:
        self._wrote_since_tick = True
        self._caller.write(data)
        backlog = self._caller.backlog()
        if backlog > _SMALL_BUFFER or backlog > self._config.max_buffer_size:
            return self._limit_backlog(backlog)
        return None

    def _relay_what_came(self, step: Relay, data: bytes | ApiError | None) -> Any:
        while type(data) is bytes:
            piece, wants_more = step.convert(data)
            result = self._write(piece) if piece else None
            if result is _WAITING or not wants_more:
                return result
            data = self._take(step.read)
        return data or self._await(step.read, step)

    def _call(self, call: Call) -> None:
        if self._replies:  # a parallel call, for which the request's own reservation has no room
            self._reservation.add(BYTES_PER_CALL + len(call.body))
        reply = ReplyBuffer(call, self._config, self._arrived)
        self._replies[call] = reply
        self._runner.pool.start(reply)

    def _take(self, step: Read | ReadHead) -> Any:
        """The step's result, or None if it has not arrived."""
        reply = self._replies.get(step.call)
        if reply is None:
            return b""
        if type(step) is ReadHead:
            return reply.read_head()
        result = reply.read()
        if type(result) is bytes:
            if not result:
                del self._replies[step.call]
            elif self._response is None and len(result) > _SMALL_BUFFER:  # a whole reply is being collected
                self._reservation.add(memory_for(len(result)))
        return result

    def _arrived(self) -> None:
        result = self._awaited and self._take(self._awaited)
        if result is None:
            return
        if self._relay:
            self._awaited = None
            try:
                result = self._relay_what_came(self._relay, result)
            except Exception as error:
                result = error
        if result is _WAITING:
            self._caller.flush()
        else:
            self._resume(result)

    def _wait(self, step: Wait) -> Any:
        if step.signal.is_set:
            return True
        self._signal = step.signal
        self._signal.on_set = self._signalled
        self._pending = self._runner.loop.call_later(step.timeout, self._end_wait, False)
        return _WAITING

    def _signalled(self) -> None:
        self._stop_waiting()
        self._pending = self._runner.loop.call_soon(self._resume, True)  # not inside the exchange that set it

    def _reserve(self, size: int) -> Any:
        if self._reservation.grow_to(size):
            return None
        self._reservation.wait_for(size, lambda: self._end_wait(None))
        seconds = self._runner.memory.allowed_wait(self._config.overload_timeout)
        self._pending = self._runner.loop.call_later(seconds, self._end_wait, out_of_memory())
        return _WAITING

    def _limit_backlog(self, backlog: int) -> Any:
        if backlog > self._largest_backlog:
            self._reservation.add(backlog - self._largest_backlog)
            self._largest_backlog = backlog
        limit = self._config.max_buffer_size
        if self._runner.memory.is_exhausted:
            limit = min(limit, _SMALL_BUFFER)
        if backlog <= limit or self._gave_up_on_reader:
            return None
        self._pending = self._runner.loop.call_later(0.002, self._await_reader, limit, backlog, time.monotonic())
        return _WAITING

    def _await_reader(self, limit: int, earlier_backlog: int, stalled_since: float) -> None:
        """HTTP/2 gives no signal when its buffers empty, so this looks again and again, ever less often."""
        backlog = self._caller.backlog()
        if backlog <= limit // 2:
            self._resume(None)
            return
        now = time.monotonic()
        if backlog < earlier_backlog:
            stalled_since = now
        timeout = self._config.reader_timeout
        if now - stalled_since > timeout:
            message = f"The caller read nothing for {timeout:g} seconds with max_buffer_size waiting."
            self.interrupt(ApiError(408, message, code="reader_too_slow"))
            return
        delay = min(0.005 + now - stalled_since, _TICK)
        self._pending = self._runner.loop.call_later(delay, self._await_reader, limit, backlog, stalled_since)
