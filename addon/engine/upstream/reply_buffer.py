"""What has arrived of one upstream call's reply, until the exchange reads it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ....providers.core.errors import ApiError, bad_gateway
from ....providers.core.steps import Call, Head
from ...access.destinations import Destination
from ...compression import Decompressor, TooLarge, is_encoded
from ...config.schema import Config
from ..memory_budget import out_of_files

_MAX_UNREAD = 256 * 1024  # beyond this, the connection is not read


@dataclass(slots=True, eq=False)
class RelayedCall(Call):
    """A caller's own request. Its reply goes on as it comes, so it is neither decompressed nor limited in size."""

    destination: Destination | None = None


class ReplySource(Protocol):
    @property
    def is_connected(self) -> bool: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def abandon(self) -> None: ...


class ReplyBuffer:
    """`arrived` tells the driver that there may be something to read."""

    def __init__(self, call: Call, config: Config, arrived: Callable[[], None]) -> None:
        self.call = call
        self.config = config
        self.arrived = arrived
        self.source: ReplySource | None = None  # while the reply is under way
        self.seconds_without_files = 0.0
        self._head: Head | None = None
        self._error: ApiError | None = None
        self._room = sys.maxsize if type(call) is RelayedCall else config.max_reply_size
        self._pieces: list[bytes] = []
        self._unread = 0
        self._decompressor: Decompressor | None = None

    def _fail_to_read(self, error: ValueError) -> None:
        if isinstance(error, TooLarge):
            message = f"The provider's reply is larger than max_reply_size ({self.config.max_reply_size} bytes)."
            self.fail(bad_gateway(message, "upstream_too_large"))
        else:
            self.fail(bad_gateway(f"The provider's reply cannot be decompressed: {error}."))

    def begin(self, head: Head) -> None:
        self._head = head
        encoding = head.headers.get("content-encoding")
        if encoding and is_encoded(encoding) and type(self.call) is not RelayedCall:
            try:
                self._decompressor = Decompressor(encoding, self.config.max_reply_size)
            except ValueError as error:
                self._fail_to_read(error)

    def add(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0:
            self._fail_to_read(TooLarge())
            return
        if self._decompressor:
            try:
                data = self._decompressor.feed(data)
            except ValueError as error:
                self._fail_to_read(error)
                return
        if data:
            self._pieces.append(data)
            self._unread += len(data)
            if self._unread > _MAX_UNREAD and self.source:
                self.source.pause()

    def end(self) -> None:
        self.source = None
        if self._decompressor and not self._decompressor.finished:
            self._fail_to_read(ValueError("it ends early"))

    def fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self.close()

    def close(self) -> None:
        source = self.source
        self.source = None
        if source:
            source.abandon()

    def timeout_error(self, seconds: float) -> ApiError:
        url = self.call.origin.url
        if self.source and not self.source.is_connected:
            if self.seconds_without_files:
                return out_of_files()
            message = f"Cannot connect to {url}: no connection within {seconds:g} seconds, the route's timeout."
        else:
            message = f"{url} was silent for {seconds:g} seconds, the route's timeout."
        return ApiError(504, message, code="upstream_timeout", upstream=True)

    def read_head(self) -> Head | ApiError | None:
        return self._head or self._error

    def read(self) -> bytes | ApiError | None:
        """None means that nothing is there yet. What came before a failure is read before it."""
        pieces = self._pieces
        if not pieces:
            return self._error or (None if self.source else b"")
        if self._unread > _MAX_UNREAD and self.source:
            self.source.resume()
        self._pieces = []
        self._unread = 0
        return b"".join(pieces)
