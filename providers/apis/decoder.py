"""The base of every format's reply decoder."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import cut_short
from ..core.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    FinishReason,
    Logprobs,
    Reasoning,
    Signature,
    Text,
    Usage,
    new_id,
)
from ..core.jsonio import Json, compact
from ..core.request import ProviderState
from ..wire.payloads import SurrogateJoiner, load_payload, raise_if_error_event
from .facts import known_reason

_BACKSLASH = ord("\\")  # `in` finds a number many times faster than a byte string


def _string(value: Any) -> str:
    if type(value) is not str:
        raise TypeError("expected a string")
    return value


class Decoder(ABC):
    """Reads one reply.

    A subclass writes `whole` and `event`. They report what they find through `text`, `reasoning`, `signed`, `call`,
    `arguments`, `end_call` and `stop`, and they set `usage`: first, since a failed answer is billed too. This class
    puts the events in the order that events.py promises.
    """

    state_format = ""  # the tag on the state that `signed` and `call` report
    echoes_prompt = False  # the reply may begin with the prompt
    gives_usage = True  # if it is known not to, a stream's headers can say that its counts are estimates

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.headers: Mapping[str, str] = {}  # of the reply, once it has begun
        self.reason: FinishReason | None = None
        self.stop_string: str | None = None
        self.usage: Usage | None = None
        self.guessed = False  # the provider gave no reason, and `reason` is assumed
        self.done = False  # the stream's own end marker was seen
        self.early_usage: Usage | None = None  # counts given before the end, for if the caller leaves
        self.output_size = 0  # characters of text, reasoning and arguments
        self._surrogates = SurrogateJoiner()
        self._call_count = 0
        self._open_call: str | None = None  # its id
        self._call_has_arguments = False
        self._call_is_over = False  # the provider will send no more of it
        self._after_call: list[Event] = []  # came in the middle of the open call

    @staticmethod
    def document(data: bytes) -> Json:
        return load_payload(data)

    def feed(self, name: str, data: bytes) -> bool:
        """Read one frame of a stream. Returns whether it was the stream's end marker."""
        if name == "error":  # tested here, to spare each token a call
            raise_if_error_event(name, data)
        if data == b"[DONE]":
            self.done = True
            self.guessed = self.reason is None
            self.reason = self.reason or self.reason_at_done()
        elif data:
            if _BACKSLASH in data and data.find(b"\\u") >= 0:
                data = self._surrogates.join(data)
            self.event(name, self.document(data))
        return self.done

    def reason_at_done(self) -> FinishReason | None:
        """What to assume if [DONE] comes before any finish reason. None makes that an error."""
        return None

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Read a reply that was not streamed."""

    @abstractmethod
    def event(self, name: str, payload: Json) -> None:
        """Read one event of a stream."""

    def _add(self, event: Event) -> None:
        if self._open_call is None:
            self.events.append(event)
            return
        self._after_call.append(event)
        if self._call_is_over:
            self._close_call()

    def text(self, text: Any) -> None:
        if not text:
            return
        if type(text) is str and self._open_call is None:  # as for nearly every token
            self.events.append(Text(text))
        else:
            self._add(Text(_string(text)))
        self.output_size += len(text)

    def reasoning(self, text: Any) -> None:
        if text:
            self._add(Reasoning(_string(text)))
            self.output_size += len(text)

    def logprobs(self, entries: list[Json]) -> None:
        if entries:
            self._add(Logprobs(entries))

    def signed(self, block: Json) -> None:
        """End a block of reasoning. `block` is what the provider wants back, in its own form."""
        self._add(Signature(ProviderState(self.state_format, block)))

    def call(self, call_id: Any, name: Any, state: Json | None = None) -> None:
        """Begin a call, and so end the one before it."""
        self._close_call()
        self._open_call = _string(call_id)
        self._call_has_arguments = False
        self._call_is_over = False
        self._call_count += 1
        tagged = None if state is None else ProviderState(self.state_format, state)
        self.events.append(CallStart(call_id, _string(name), tagged))

    def arguments(self, text: Any) -> None:
        """A piece of the open call's JSON."""
        if not text:
            return
        if self._open_call is None:
            raise ValueError("arguments outside any call")
        self._call_has_arguments = True
        self.output_size += len(text)
        self.events.append(CallArguments(self._open_call, _string(text)))

    def end_call(self) -> None:
        """The provider has closed the call's block. It does that to a cut call too, so `CallEnd` still waits."""
        self._call_is_over = True

    def _close_call(self) -> None:
        if self._open_call is None:
            return
        if not self._call_has_arguments:
            self.arguments("{}")
        self.events.append(CallEnd(self._open_call))
        self._open_call = None
        self.events += self._after_call
        self._after_call = []

    def stop(self, reason: str, known: Mapping[str, FinishReason]) -> None:
        self.reason = known_reason(reason, known)

    def end(self) -> None:
        """The reply's body is over."""
        reason = self.reason
        if reason is None:
            raise cut_short()
        if reason in ("stop", "tool_calls"):
            self._close_call()
            reason = "tool_calls" if self._call_count else "stop"
        self.events += self._after_call
        self.events.append(Finish(reason, self.usage, self.guessed, self.stop_string))


@dataclass(slots=True)
class _CallBlock:
    id: str
    name: str
    whole_input: Any  # from the block's start. Some hosts send it there, and then again in pieces.
    held: list[str] = field(default_factory=list[str])  # pieces that are not passed on yet
    has_pieces: bool = False
    is_stopped: bool = False


class BlockDecoder(Decoder):
    """Blocks are told apart by their indices, since some hosts interleave them. A call waits for those before it."""

    def __init__(self) -> None:
        super().__init__()
        self._open_blocks: dict[Any, _CallBlock | None] = {}  # by index; None for a tool that the server runs
        self._queue: deque[_CallBlock] = deque()  # the first is being passed on
        self._call_ids: set[str] = set()

    def start_call_block(self, index: Any, call_id: Any, name: Any, whole_input: Any) -> None:
        if not name:
            raise ValueError("a call with no name")
        self.stop_block(index)
        if not call_id or call_id in self._call_ids:
            call_id = new_id("call_")
        self._call_ids.add(call_id)
        block = _CallBlock(call_id, name, whole_input)
        self._open_blocks[index] = block
        self._queue.append(block)
        if len(self._queue) == 1:
            self.call(call_id, name)

    def start_server_block(self, index: Any) -> None:
        self.stop_block(index)
        self._open_blocks[index] = None

    def add_input(self, index: Any, text: Any) -> None:
        if not text:
            return
        block = self._open_blocks[index]
        if block is None:
            return
        block.has_pieces = True
        if block is self._queue[0] and not block.held:
            self.arguments(text)
        else:
            block.held.append(text)

    def stop_block(self, index: Any) -> None:
        """The block may be of any kind."""
        block = self._open_blocks.pop(index, None)
        if block is None:
            return
        block.is_stopped = True
        while self._queue and self._queue[0].is_stopped:
            self._finish_call(self._queue.popleft())
            if self._queue:
                self.call(self._queue[0].id, self._queue[0].name)

    def _finish_call(self, block: _CallBlock) -> None:
        text = "".join(block.held)
        if block.whole_input and not block.has_pieces:
            text = block.whole_input if isinstance(block.whole_input, str) else compact(block.whole_input)
        self.arguments(text)
        self.end_call()

    def end(self) -> None:
        if self.reason is not None:
            for index in list(self._open_blocks):
                self.stop_block(index)
        super().end()
