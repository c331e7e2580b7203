"""What has arrived of one upstream call's reply, until the exchange reads it."""

from collections.abc import Callable
from typing import Protocol

from ....providers.errors import ApiError, bad_gateway
from ....providers.steps import Call, Head
from ...compression import Decompressor, TooLarge, is_encoded

_ENOUGH = 256 * 1024  # unread bytes, at which the connection is no longer read


class ReplySource(Protocol):
    def pause(self, paused: bool) -> None: ...
    def abandon(self) -> None: ...


class ReplyBuffer:
    def __init__(self, call: Call, offers_h2: bool, limit: int, arrived: Callable[[], None]) -> None:
        self.call, self.offers_h2, self.arrived = call, offers_h2, arrived
        self.source: ReplySource | None = None  # while the reply is under way
        self.head: Head | None = None
        self._error: ApiError | None = None
        self._limit, self._size, self._unread = limit, 0, 0
        self._pieces: list[bytes] = []
        self._decompressor: Decompressor | None = None

    def _unreadable(self, error: ValueError) -> None:
        if isinstance(error, TooLarge):
            message = f"The provider's reply is larger than max_reply_size ({self._limit} bytes)."
            self.fail(bad_gateway(message, "upstream_too_large"))
        else:
            self.fail(bad_gateway(f"The provider's reply cannot be decompressed: {error}."))

    def begin(self, head: Head) -> None:
        self.head = head
        if "content-encoding" in head.headers and is_encoded(encoding := head.headers["content-encoding"]):
            try:
                self._decompressor = Decompressor(encoding, self._limit)
            except ValueError as error:
                self._unreadable(error)

    def add(self, data: bytes) -> None:
        try:
            self._size += len(data)
            if self._size > self._limit:
                raise TooLarge
            data = self._decompressor.feed(data) if self._decompressor else data
        except ValueError as error:
            return self._unreadable(error)
        if data:
            self._pieces.append(data)
            self._unread += len(data)
            if self._unread > _ENOUGH and self.source:
                self.source.pause(True)

    def end(self) -> None:
        self.source = None
        if self._decompressor and not self._decompressor.finished:
            self._unreadable(ValueError("it ends early"))

    def fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self.close()

    def close(self) -> None:
        source, self.source = self.source, None
        if source:
            source.abandon()

    def read_head(self) -> Head | ApiError | None:
        return self.head or self._error

    def read(self) -> bytes | ApiError | None:
        """None means that nothing is there yet. What came before a failure is read before it."""
        if not (pieces := self._pieces):
            return self._error or (None if self.source else b"")
        if self._unread > _ENOUGH and self.source:
            self.source.pause(False)
        self._pieces, self._unread = [], 0
        return b"".join(pieces)
