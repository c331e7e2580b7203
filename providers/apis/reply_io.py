"""The bases of what writes a translated reply, and of what watches one that passes through."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import orjson

from ..core.errors import ApiError
from ..core.events import Event
from ..core.jsonio import Json
from ..core.steps import Steps, immediately
from .passage import Passage

DONE = b"data: [DONE]\n\n"
_MAX_HELD_PIECES = 32


def data_event(payload: Json, name: str = "") -> bytes:
    """One server-sent event."""
    name_line = f"event: {name}\n".encode() if name else b""
    return name_line + b"data: " + orjson.dumps(payload) + b"\n\n"


class Writer(ABC):
    wants_usage = True
    requires_usage = True  # its API's callers cannot do without counts, so they get estimates if need be
    reasoning_field = "reasoning_content"  # in a reply of chat; a route may name another

    def __init__(self) -> None:
        self._extra_fields: Json = {}

    def add_fields(self, fields: Json) -> None:
        """Add top-level fields to the finished reply."""
        self._extra_fields |= fields

    @abstractmethod
    def stream(self, events: Iterable[Event]) -> bytes:
        """The next piece of a streamed reply."""

    @abstractmethod
    def whole(self, events: list[Event]) -> Json:
        """The reply to a caller that does not stream."""

    def conclude(self, events: list[Event], stream: bool) -> Steps[bytes]:
        """The last piece, or the whole body. Whatever must be stored is stored before the caller has it."""
        if stream:
            return immediately(self.stream(events))
        return immediately(orjson.dumps(self.whole(events)))

    def failure(self, error: ApiError) -> bytes:
        """The last piece of a stream that broke."""
        return data_event(error.body())


class ReplyWatcher(ABC):
    """Its methods raise `ApiError` for a failure that the reply reports, and `SHAPE_ERRORS` for nonsense."""

    def __init__(self, passage: Passage) -> None:
        self._passage = passage
        self._outcome = passage.outcome  # it fills this
        self.has_unsaved = False  # the reply has shown something that belongs in the store
        self.is_opening = False  # the stream has shown no output yet. It is held back, so that a failure can move on.
        self._output: list[bytes] = []

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Look at a reply that was not streamed."""

    @abstractmethod
    def feed(self, name: str, data: bytes) -> bool:
        """Look at one event, and `_pass_on` what the caller is to get. Returns whether it was the stream's last."""

    @abstractmethod
    def end(self) -> None:
        """The stream is over. Raises if it was cut short."""

    def save(self) -> Steps[None]:
        """Store it, before the caller has the piece that shows it."""
        return immediately(None)

    def failure(self, error: ApiError) -> bytes:
        """The last piece of a stream that broke."""
        return data_event(error.body())

    def _hold_opening(self, is_empty: bool) -> None:
        """For an event of a stream that is still opening."""
        self.is_opening = is_empty and len(self._output) <= _MAX_HELD_PIECES

    def _pass_on(self, name: str, data: bytes) -> None:
        if self.is_opening:
            self._hold_opening(is_empty=True)
        if name:
            self._output.append(f"event: {name}\n".encode())
        self._output += (b"data: ", data.replace(b"\n", b"\ndata: "), b"\n\n")

    def take_output(self) -> bytes:
        output = b"".join(self._output)
        self._output.clear()
        return output
