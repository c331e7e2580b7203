"""What a translation asks of its host. It yields these steps and does no I/O itself."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Origin(NamedTuple):
    """Where a call goes. Calls with equal origins may share a connection."""

    tls: bool
    host: str
    port: int
    ca_file: str | None = None
    http2: bool | None = None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"


@dataclass(slots=True, eq=False, weakref_slot=True)
class Call:
    """Step: start this upstream request. It does not wait; `ReadHead` and `Read` do."""

    origin: Origin
    method: str
    path: str
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict[str, str])
    settled: bool = False  # all that matters was read, so the connection may be drained and kept
    is_past_first_token: bool = False  # the caller has that, so later ones may be read on a timer
    connect_timeout: float | None = None  # for the connection and its handshake

    @property
    def url(self) -> str:
        return self.origin.url + self.path


class Head(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case


@dataclass(slots=True)
class ReadHead:
    """Step: gives the call's `Head`, or raises `ApiError`."""

    call: Call
    timeout: float


@dataclass(slots=True)
class Read:
    """Step: gives what has arrived of the body, decompressed, and b"" at its end."""

    call: Call
    timeout: float


@dataclass(slots=True)
class Relay:
    """Step: send the caller what `convert` makes of each read, until it wants no more. It may end before that.

    A driver does what `steps` does, but from the socket's callback, so that a token resumes no generator.
    """

    read: Read
    convert: Callable[[bytes], tuple[bytes, bool]]

    def steps(self) -> "Steps[None]":
        wants_more = True
        while wants_more:
            piece, wants_more = self.convert((yield self.read))
            if piece:
                yield Write(piece)


@dataclass(slots=True)
class HangUp:
    """Step: abandon this call, or every open one."""

    call: Call | None = None


@dataclass(slots=True)
class Respond:
    """Step: answer the caller. Without a body this opens a stream for `Write`, which ends with the exchange."""

    status: int
    headers: dict[str, str]
    body: bytes | None = None


@dataclass(slots=True)
class Write:
    data: bytes


@dataclass(slots=True)
class BreakOff:
    """Step: the open stream has failed, and has no words for that. It will end without its proper end."""


@dataclass(slots=True)
class Sleep:
    seconds: float


class Signal:
    """Ends a `Wait`. It is set once, on the event loop."""

    def __init__(self) -> None:
        self.is_set = False
        self.on_set: Callable[[], None] | None = None  # the waiting driver's

    def set(self) -> None:
        self.is_set = True
        if self.on_set:
            self.on_set()


@dataclass(slots=True)
class Wait:
    """Step: gives whether the signal was set within the timeout."""

    signal: Signal
    timeout: float


type LaneName = Literal["work", "template", "model", "store", "metrics", "sizing"]


@dataclass(slots=True)
class Offload:
    """Step: gives `work()`, run off the event loop. Each lane has its own threads, so none starves another.

    Long work should call `raise_if_abandoned` now and then.
    """

    work: Callable[[], Any]
    lane: LaneName = "work"


@dataclass(slots=True)
class Reserve:
    """Step: count so many more bytes against `max_request_memory`. It may wait for room, or raise a 503."""

    size: int


@dataclass(slots=True)
class KeepAlive:
    """Step: from now on, run `beat` whenever the caller has had nothing for a while. It may only respond and write."""

    beat: "Callable[[], Steps[None]]"


@dataclass(slots=True)
class Watch:
    """Step: from now on, run `check` a few times a second while a read waits. An error from it ends that read."""

    check: Callable[[], Exception | None]


@dataclass(slots=True)
class Delegate:
    """Step: the same as `yield from steps`, for a stream's loop. A token then resumes none of the outer generators."""

    steps: "Steps[None]"


@dataclass(slots=True)
class Background:
    """Step: start these steps on their own, with no caller. They may outlive the exchange."""

    steps: "Steps[None]"


type Step = (
    Call
    | ReadHead
    | Read
    | Relay
    | HangUp
    | Respond
    | Write
    | BreakOff
    | Sleep
    | Wait
    | Offload
    | Reserve
    | KeepAlive
    | Watch
    | Delegate
    | Background
)
type Steps[T] = Generator[Step, Any, T]

_MAX_INLINE_SIZE = 512 * 1024
_COPIES_OF_A_BODY = 6  # as it came, in the parser, as objects, translated, and on its way out


class Abandoned(BaseException):
    """Ends offloaded work whose caller has left. Like `CancelledError`, it passes `except Exception`."""


class OffloadState(threading.local):
    """The driver sets this on the thread that runs an `Offload`."""

    abandoned: threading.Event | None = None


offload_state = OffloadState()


def raise_if_abandoned() -> None:
    abandoned = offload_state.abandoned
    if abandoned and abandoned.is_set():
        raise Abandoned


def memory_for(size: int) -> int:
    """About what `size` bytes of JSON take while they are translated."""
    return size * _COPIES_OF_A_BODY


def compute[T](size: int, work: Callable[[], T]) -> Steps[T]:
    """Run `work` here if its input is small, since a thread costs more than a small job does."""
    if size > _MAX_INLINE_SIZE:
        return (yield Offload(work))
    return work()


def through[T](steps: Steps[T], handle: Callable[[Step], Steps[Any]]) -> Steps[T]:
    """Let `handle` carry out each of `steps`: it may look at one and yield it on, or answer it itself."""
    result: Any = None
    try:
        while True:
            try:
                step = steps.throw(result) if isinstance(result, Exception) else steps.send(result)
            except StopIteration as stop:
                return stop.value
            try:
                if type(step) is Relay:
                    step = Delegate(step.steps())
                handled = through(step.steps, handle) if type(step) is Delegate else handle(step)
                result = yield from handled
            except Exception as error:
                result = error
    finally:
        steps.close()


def immediately[T](value: T) -> Steps[T]:
    yield from ()
    return value
