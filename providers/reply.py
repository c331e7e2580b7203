"""The caller's side of an exchange. One `Reply` serves all of its attempts."""

import time
from collections.abc import Callable
from typing import Protocol

from .errors import ApiError
from .steps import Respond, Steps, Write

_KEEP_ALIVE_INTERVAL = 10  # seconds of silence, after which a caller's read might time out
_JSON_HEADERS = {"content-type": "application/json"}
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class StreamFormat(Protocol):
    """How the caller's API says, inside a stream, what is not output."""

    keep_alive: bytes

    def failure(self, error: ApiError) -> bytes:
        """The last piece of a stream that broke."""
        ...


class Reply:
    """`respond` makes the step for a status, headers and body. It is where the exchange edits the headers."""

    def __init__(self, respond: Callable[[int, dict[str, str], bytes | None], Respond]) -> None:
        self._respond = respond
        self._stream: StreamFormat | None = None
        self._last_write = 0.0
        self.started = False  # output has gone to the caller, so nothing can be tried again

    def answer(self, body: bytes, headers: dict[str, str]) -> Steps[None]:
        """Send a whole JSON reply."""
        self.started = True
        yield self._respond(200, _JSON_HEADERS | headers, body)

    def send(self, piece: bytes, stream: StreamFormat, headers: Callable[[], dict[str, str]]) -> Steps[None]:
        """Send a piece of a stream. The headers wait for the first one, so that an early failure keeps its status.

        An empty piece means that the provider is alive but has no output yet.
        """
        if not piece:
            is_overdue = self.started and time.monotonic() - self._last_write > _KEEP_ALIVE_INTERVAL
            if not is_overdue:
                return
            piece = stream.keep_alive
        if not self.started:
            self.started = True
            self._stream = stream
            yield self._respond(200, _STREAM_HEADERS | headers(), None)
        self._last_write = time.monotonic()
        yield Write(piece)

    def end_with(self, error: ApiError) -> Write | None:
        """The event that ends a stream in failure. None if no stream is open, and an HTTP error can still be sent."""
        return Write(self._stream.failure(error)) if self._stream else None
