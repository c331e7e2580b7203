"""The caller's side of an exchange. One `Reply` serves all of its attempts."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from .errors import ApiError
from .steps import BreakOff, KeepAlive, Respond, Steps, Write

_JSON_HEADERS = {"content-type": "application/json"}
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}
_INTERVALS_BEFORE_AN_ANSWER = 5  # by default 50 seconds: load balancers give up at 60, and Claude Code at 180


class Framing(NamedTuple):
    """The kind of stream that a caller gets."""

    content_type: str
    comment: Callable[[str], bytes] = lambda _: b""  # a remark that clients skip, if it has those


def _event_comment(text: str) -> bytes:
    return f": {text}\n\n".encode(errors="replace")


SERVER_SENT_EVENTS = Framing("text/event-stream; charset=utf-8", _event_comment)


class StreamFormat(Protocol):
    """How the caller's API reports a failure inside a stream."""

    def failure(self, error: ApiError) -> bytes:
        """The last piece of a stream that broke. If it is empty, the stream is broken off."""
        ...


class Reply:
    """`respond` makes the step for a status, headers and body. It is where the exchange edits the headers.

    A stream's headers wait for its first output or keep-alive, so that an early failure keeps its status.
    """

    def __init__(
        self, respond: Callable[[int, dict[str, str], bytes | None], Respond], keep_alive: Callable[[], bytes]
    ) -> None:
        self._respond = respond
        self._keep_alive = keep_alive
        self._stream: StreamFormat | None = None  # the latest attempt's, and likewise its headers
        self._headers: Callable[[], dict[str, str]] = dict
        self._sent_headers: dict[str, str] | None = None  # once the stream is open
        self._sends_keep_alives = False
        self._silent_intervals = 0
        self.framing = SERVER_SENT_EVENTS
        self.started = False  # output has gone to the caller, so nothing can be tried again
        self.first_piece_at: float | None = None  # of a stream's output, by the monotonic clock

    def answer(self, body: bytes, headers: dict[str, str]) -> Steps[None]:
        """Send a whole JSON reply."""
        self.started = True
        yield self._respond(200, _JSON_HEADERS | headers, body)

    def expect_stream(self, stream: StreamFormat, headers: Callable[[], dict[str, str]]) -> None:
        """Each attempt calls this before it waits for its provider, since a keep-alive may open the stream."""
        self._stream = stream
        self._headers = headers

    def await_provider(self) -> KeepAlive:
        """Some hosts send no headers until they have read the prompt. Until then, an error can keep its status."""
        return KeepAlive(self._keep_alive_unanswered)

    def provider_answered(self) -> Steps[None]:
        """The provider has answered 200. From now on, a caller that waits for a stream gets keep-alives."""
        if self._stream and not self._sends_keep_alives:
            self._sends_keep_alives = True
            yield KeepAlive(self._send_keep_alive)

    def send(self, piece: bytes, stream: StreamFormat, headers: Callable[[], dict[str, str]]) -> Steps[None]:
        """Send a piece of a stream, unless it is empty."""
        if not piece:
            return
        if not self.started:
            self.started = True
            self.first_piece_at = time.monotonic()
            self.expect_stream(stream, headers)
            if self._sent_headers is None:
                yield self._open_stream()
            else:
                piece = self._late_headers(self._sent_headers) + piece
            yield from self.provider_answered()
        yield Write(piece)

    def end_with(self, error: ApiError) -> Write | BreakOff | None:
        """The event that ends a stream in failure. None if no stream is open, and an HTTP error can still be sent."""
        if self._stream and self._sent_headers is not None:
            last_piece = self._stream.failure(error)
            return Write(last_piece) if last_piece else BreakOff()
        return None

    def _open_stream(self) -> Respond:
        self._sent_headers = dict(self._headers())
        return self._respond(
            200, {"content-type": self.framing.content_type} | _STREAM_HEADERS | self._sent_headers, None
        )

    def _keep_alive_unanswered(self) -> Steps[None]:
        self._silent_intervals += 1
        if self._stream and self._silent_intervals >= _INTERVALS_BEFORE_AN_ANSWER:
            yield from self._send_keep_alive()

    def _send_keep_alive(self) -> Steps[None]:
        if self._sent_headers is None:
            yield self._open_stream()
        if beat := self._keep_alive():
            yield Write(beat)

    def _late_headers(self, sent: dict[str, str]) -> bytes:
        """Those that became known after a keep-alive had opened the stream, such as a fallback's."""
        late = {name: value for name, value in self._headers().items() if sent.get(name) != value}
        return b"".join(self.framing.comment(f"{name}: {' '.join(value.split())}") for name, value in late.items())
