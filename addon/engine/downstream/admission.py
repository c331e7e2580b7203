"""Lets a request in when there is room for it, for both fronts: its body as it arrives, and then its exchange."""

import asyncio
from collections.abc import Callable
from functools import partial

from ....providers.core.errors import ApiError
from ....providers.core.steps import Offload, Reserve, Signal, Steps, Wait, memory_for
from ...access.authentication import presented_keys
from ...compression import decompress, is_encoded
from ...config.schema import Config
from ...exchange.exchange import Exchange, ExchangeSteps
from ...exchange.setup import Setup
from ...incoming import Incoming
from ..clients import Client
from ..memory_budget import MemoryBudget, Reservation, estimate, out_of_memory, overloaded

# Up to this, a body counts only as far as it has arrived, so that declaring a length reserves nothing.
_START_OF_BODY = 256 * 1024
_MAX_RESERVED_READ = 2 * 1024 * 1024  # in small reads, a large body would take many turns of a busy loop
_GRACE_SECONDS = 1
_MAX_INLINE_SIZE = 1024 * 1024
_NEVER_WAITING = ("/healthz", "/metrics")


def head_too_slow(config: Config) -> ApiError:
    message = f"The request's headers did not arrive within header_timeout ({config.header_timeout:g} seconds)."
    return ApiError(408, message, code="request_timeout")


def too_many_connections() -> ApiError:
    return overloaded("it has as many connections as max_connections and its file limit allow", closes=True)


def caller_identity(setup: Setup, incoming: Incoming, client: Client) -> str:
    keys = [*presented_keys(incoming.headers, incoming.query), *incoming.tunnel_keys]
    known = setup.access.find_key(keys)
    return known.id if known else " ".join([client.address, *keys])


class Upload:
    """A body that is still arriving. `refuse` is called if it takes too long, or if no memory comes free for it."""

    def __init__(
        self, client: Client, memory: MemoryBudget, config: Config, declared: int, refuse: Callable[[ApiError], None]
    ) -> None:
        self._client = client
        self._memory = memory
        self._config = config
        self._declared = declared
        self._refuse = refuse
        self._reservation = Reservation(memory)
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.call_later(config.body_timeout, self._time_out)
        self._end_of_wait: asyncio.TimerHandle | None = None
        self._size = 0
        self._size_at_deadline = -1

    def received(self, size: int) -> None:
        self._size = size
        needed = size if size <= _START_OF_BODY else memory_for(max(size, self._declared))
        if self._end_of_wait is None:
            if self._reservation.grow_to(needed):
                self._choose_read_size(size)
                return
            self._reservation.wait_for(needed, self._stop_waiting)
            seconds = self._memory.allowed_wait(self._config.overload_timeout)
            self._end_of_wait = self._loop.call_later(seconds, self._refuse, out_of_memory(closes=True))
        self._client.pause_reading()

    def _choose_read_size(self, size: int) -> None:
        if size > _START_OF_BODY:  # the rest has its memory
            rest = min(self._declared - size, _MAX_RESERVED_READ)
            self._client.read_up_to(max(rest, self._client.usual_read_size))

    def end(self) -> Reservation:
        """Returns the memory that it holds, for whoever has the body now."""
        self._client.read_up_to(self._client.usual_read_size)
        self._deadline.cancel()
        self._stop_waiting()
        return self._reservation

    def _stop_waiting(self) -> None:
        if self._end_of_wait:
            self._end_of_wait.cancel()
            self._end_of_wait = None
            self._reservation.stop_waiting()
            self._client.resume_reading()

    def _time_out(self) -> None:
        is_growing = self._size > self._size_at_deadline
        if is_growing and self._client.has_unread_bytes():  # it is the proxy that is slow
            self._size_at_deadline = self._size
            self._deadline = self._loop.call_later(_GRACE_SECONDS, self._time_out)
            return
        message = f"The request's body did not arrive within body_timeout ({self._config.body_timeout:g} seconds)."
        self._refuse(ApiError(408, message, code="request_timeout", headers={"connection": "close"}))


def admit(
    exchange: Exchange, body: bytes, client: Client, memory: MemoryBudget, reservation: Reservation
) -> ExchangeSteps:
    """The exchange's steps, after any that wait for a connection's slot or for memory."""
    if exchange.refusal:
        return exchange.run(body)
    incoming = exchange.incoming
    encoding = incoming.headers.get("content-encoding", "") if exchange.needs_body else ""
    is_simple = client.has_slot and not encoding and len(body) <= _MAX_INLINE_SIZE
    if is_simple and reservation.grow_to(memory.quick_estimate(body)):
        return exchange.run(body)
    if incoming.direct and incoming.path in _NEVER_WAITING:
        return exchange.run(body)
    return _run_when_admitted(exchange, body, encoding, client, reservation)


def _run_when_admitted(
    exchange: Exchange, body: bytes, encoding: str, client: Client, reservation: Reservation
) -> ExchangeSteps:
    config = exchange.setup.config
    try:
        if not client.has_slot:
            if not reservation.grow_to(len(body)):  # which it holds while it waits
                raise too_many_connections()
            yield from _wait_for_slot(client, config)
        if is_encoded(encoding):
            needed = yield Offload(partial(_estimate_compressed, body, encoding, config), "sizing")
        elif len(body) > _MAX_INLINE_SIZE:
            needed = yield Offload(partial(estimate, body), "sizing")
        else:
            needed = estimate(body)
        yield Reserve(needed - reservation.size)
    except ApiError as error:
        exchange.refusal = error
    return (yield from exchange.run(body))


def _wait_for_slot(client: Client, config: Config) -> Steps[None]:
    signal = Signal()
    client.slot_signals.add(signal)
    try:
        if not (yield Wait(signal, config.overload_timeout)):
            raise too_many_connections()
    finally:
        client.slot_signals.discard(signal)


def _estimate_compressed(body: bytes, encoding: str, config: Config) -> int:
    """The result is not kept: it would take its memory before there is room for it."""
    try:
        return estimate(decompress(body, encoding, config.max_request_size))
    except ValueError:
        return estimate(body)  # the exchange says what is wrong with it
