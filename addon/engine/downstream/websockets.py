"""Reads the messages of a WebSocket that is forwarded, so that no prompt for a routed model leaves by it.

Frames are relayed as they came. A caller's are held until their message is whole, and has been looked at.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from ....providers.core.errors import ApiError
from ....providers.core.jsonio import is_object
from ...exchange.setup import Setup
from ...incoming import parse_body
from ..memory_budget import MemoryBudget, Reservation, estimate

_TEXT = 0x1
_CLOSE = 0x8
_PROTOCOL_ERROR = 1002
_POLICY_VIOLATION = 1008
_TOO_BIG = 1009
_TRY_AGAIN_LATER = 1013
_MAX_REASON = 123  # bytes in a close frame
_DEFLATE_TAIL = b"\0\0\xff\xff"  # senders leave it out (RFC 7692)


class SocketRefused(Exception):
    def __init__(self, close_code: int, message: str) -> None:
        super().__init__(message)
        self.close_code = close_code
        self.message = message


class _Frame(NamedTuple):
    raw: bytes
    payload_start: int

    @property
    def is_final(self) -> bool:
        return bool(self.raw[0] & 0x80)

    @property
    def is_compressed(self) -> bool:
        return bool(self.raw[0] & 0x40)

    @property
    def has_unknown_extension(self) -> bool:
        return bool(self.raw[0] & 0x30)

    @property
    def is_control(self) -> bool:
        return bool(self.raw[0] & 0x08)

    @property
    def is_continuation(self) -> bool:
        return not self.raw[0] & 0x0F

    def payload(self) -> bytes:
        data = self.raw[self.payload_start :]
        if not self.raw[1] & 0x80:
            return data
        key = self.raw[self.payload_start - 4 : self.payload_start]
        mask = (key * (len(data) // 4 + 1))[: len(data)]
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


def _take_frames(buffer: bytearray) -> Iterator[_Frame]:
    while len(buffer) >= 2:
        size = buffer[1] & 0x7F
        size_bytes = {126: 2, 127: 8}.get(size, 0)
        mask_bytes = 4 if buffer[1] & 0x80 else 0
        start = 2 + size_bytes + mask_bytes
        if size_bytes:
            size = int.from_bytes(buffer[2 : 2 + size_bytes])
        if len(buffer) < start + size:
            return
        frame = _Frame(bytes(buffer[: start + size]), start)
        del buffer[: start + size]
        yield frame


def _server_frame(opcode: int, payload: bytes) -> bytes:
    if len(payload) < 126:
        return bytes([0x80 | opcode, len(payload)]) + payload
    return bytes([0x80 | opcode, 126]) + len(payload).to_bytes(2) + payload


class SocketGuard:
    """`from_caller` and `from_host` give the bytes that may go on, or raise `SocketRefused`."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._reservation = Reservation(memory)
        self._from_caller = bytearray()
        self._from_host = bytearray()
        self._held = bytearray()  # the frames of an unfinished message
        self._message = bytearray()  # and their payloads
        self._is_compressed = False
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)  # a message may refer to earlier ones
        self._host_is_mid_message = False

    def close(self) -> None:
        self._reservation.release()

    def from_host(self, data: bytes, setup: Setup) -> bytes:
        """Whole frames only, so that one of ours can follow at any time."""
        self._from_host += data
        frames = list(_take_frames(self._from_host))
        if len(self._from_host) > setup.config.max_reply_size:
            raise SocketRefused(_TOO_BIG, "The host sent a frame larger than max_reply_size.")
        for frame in frames:
            if not frame.is_control:
                self._host_is_mid_message = not frame.is_final
        return b"".join(frame.raw for frame in frames)

    def from_caller(self, data: bytes, setup: Setup) -> Iterator[bytes]:
        self._from_caller += data
        self._require_room(len(self._from_caller) + len(self._held), setup)
        for frame in _take_frames(self._from_caller):
            if frame.is_control:
                yield frame.raw
                continue
            if frame.has_unknown_extension or frame.is_continuation != bool(self._held):
                raise SocketRefused(_PROTOCOL_ERROR, "Dragoman cannot read this frame, so it does not pass it on.")
            if not self._held:
                self._is_compressed = frame.is_compressed
            self._held += frame.raw
            self._message += frame.payload()
            if frame.is_final:
                yield self._release_message(setup)

    def _require_room(self, size: int, setup: Setup) -> None:
        if size > setup.config.max_request_size:
            raise SocketRefused(_TOO_BIG, "The message is larger than max_request_size.")
        self._reserve(2 * size)

    def _reserve(self, size: int) -> None:
        if not self._reservation.grow_to(size):
            raise SocketRefused(_TRY_AGAIN_LATER, "Dragoman is overloaded. Try again shortly.")

    def _release_message(self, setup: Setup) -> bytes:
        message = bytes(self._message)
        if self._is_compressed:
            message = self._inflate(message, setup)
        self._reserve(estimate(message))
        _require_unrouted(message, setup)
        frames = bytes(self._held)
        self._held.clear()
        self._message.clear()
        self._reservation.release()
        return frames

    def _inflate(self, data: bytes, setup: Setup) -> bytes:
        try:
            message = self._inflater.decompress(data + _DEFLATE_TAIL, setup.config.max_request_size + 1)
        except zlib.error:
            raise SocketRefused(_PROTOCOL_ERROR, "The message cannot be decompressed.") from None
        self._require_room(len(message), setup)
        if self._inflater.eof:  # the sender ended its compressed stream, and will begin another
            if len(self._inflater.unused_data) > len(_DEFLATE_TAIL) + 1:
                raise SocketRefused(_PROTOCOL_ERROR, "The message goes on after the end of its compressed data.")
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return message

    def last_frames(self, refusal: SocketRefused) -> bytes:
        """An error event for apps that show those, and the close frame."""
        reason = refusal.message.encode()[:_MAX_REASON].decode(errors="ignore").encode()
        close = _server_frame(_CLOSE, refusal.close_code.to_bytes(2) + reason)
        if self._host_is_mid_message:
            return close
        error = ApiError(400, refusal.message, code="websocket_refused")
        return _server_frame(_TEXT, orjson.dumps({"type": "error", "status": 400} | error.body())) + close


def _is_routed(model: str, setup: Setup) -> bool:
    try:
        return bool(setup.router.find(model[:2000], direct=False))
    except ApiError as error:
        raise SocketRefused(_POLICY_VIOLATION, error.message) from None


def _require_unrouted(message: bytes, setup: Setup) -> None:
    try:
        event = parse_body(message, "", setup.config)
    except ApiError as error:
        if b"model" in message:  # the host may be able to read it
            raise SocketRefused(_POLICY_VIOLATION, f"Dragoman cannot tell which model this is for. {error}") from None
        return
    for fields in (event, event.get("response")):
        model = fields.get("model") if is_object(fields) else None
        if isinstance(model, str) and _is_routed(model, setup):
            raise SocketRefused(
                _POLICY_VIOLATION,
                f"Dragoman routes the model {model[:40]!r}, and translates no WebSocket. Use POST /v1/responses.",
            )
