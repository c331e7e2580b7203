"""The base of what writes a translated reply in an endpoint's format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import orjson

from ..core.errors import ApiError
from ..core.events import Event
from ..core.jsonio import Json
from ..core.steps import Steps, immediately

DONE = b"data: [DONE]\n\n"


def data_event(payload: Json, name: str = "") -> bytes:
    """One server-sent event."""
    name_line = f"event: {name}\n".encode() if name else b""
    return name_line + b"data: " + orjson.dumps(payload) + b"\n\n"


class Writer(ABC):
    wants_usage = True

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
