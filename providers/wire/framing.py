"""Cuts a byte stream into events: server-sent events, lines of JSON, and AWS's binary event stream."""

import re
import struct
import zlib
from collections.abc import Iterator

from ..core.errors import ApiError, bad_gateway, cut_short, error_from_payload
from ..core.jsonio import load_object

type Frame = tuple[str, bytes]  # the event's name, if it has one, and its data

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_PLAIN_NAME_LINE = re.compile(rb"(?:event: ([-.\w]+))?")
_CR = ord("\r")  # `in` finds a number many times faster than a byte string


def _too_large(limit: int) -> ApiError:
    return bad_gateway(f"The provider sent an event larger than max_event_size ({limit} bytes).", "upstream_too_large")


class ServerSentEvents:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial_line = bytearray()
        self._ended_in_cr = False
        self._name = ""
        self._data: list[bytes] = []
        self._bare_json = bytearray()  # Gemini may send an error this way, with no `data:`
        self._size = 0
        self._is_between_events = True
        self._plain_name_line = b""  # successive tokens have the same, so it is parsed once
        self._plain_name = ""

    def _complete_lines(self, data: bytes) -> list[bytes]:
        if self._ended_in_cr or _CR in data:
            rest = data.removeprefix(b"\n") if self._ended_in_cr else data
            self._ended_in_cr = data.endswith(b"\r")
            data = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = data.split(b"\n")
        unfinished = lines.pop()
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += unfinished
        return lines

    def _other_line(self, line: bytes) -> None:
        field, _, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
        if field == b"event":
            self._name = value.strip().decode(errors="replace")
            return
        if field in (b"data", b"error"):  # older llama.cpp servers send an `error:` field
            self._data.append(value.removeprefix(b" "))
            if field == b"error":
                self._name = "error"
        elif self._bare_json or line.startswith(b"{"):
            self._bare_json += line
        else:
            return
        self._size += len(line)

    def _bare_error(self) -> Iterator[Frame]:
        data = bytes(self._bare_json)
        self._bare_json.clear()
        if "error" in (load_object(data) or {}):
            yield "error", data

    def _read_name_line(self, line: bytes) -> bool:
        """Returns whether it is in the plain form."""
        plain = _PLAIN_NAME_LINE.fullmatch(line)
        if plain:
            self._plain_name_line = line
            self._plain_name = (plain[1] or b"").decode()
        return plain is not None

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Most reads hold whole events, each a line of data after at most a name. Those need no work line by line."""
        if self._is_between_events and _CR not in data and len(data) <= self._limit:
            *events, data = data.split(b"\n\n")
            for event in events:
                name_line, _, data_line = event.rpartition(b"\n")
                if data_line[:6] == b"data: " and (
                    name_line == self._plain_name_line or self._read_name_line(name_line)
                ):
                    yield self._plain_name, data_line[6:]
                else:
                    yield from self._feed_lines(event + b"\n\n")
        if data:
            yield from self._feed_lines(data)

    def _feed_lines(self, data: bytes) -> Iterator[Frame]:
        for line in self._complete_lines(data):
            if line.startswith(b"data: "):
                self._data.append(line[6:])
                self._size += len(line)
            elif line:
                self._other_line(line)
            else:
                if self._data:
                    yield self._name, b"\n".join(self._data)
                if self._bare_json:
                    yield from self._bare_error()
                self._name = ""
                self._data = []
                self._size = 0
            if self._size > self._limit:
                raise _too_large(self._limit)
        if self._size + len(self._partial_line) > self._limit:
            raise _too_large(self._limit)
        self._is_between_events = not (self._size or self._name or self._partial_line or self._ended_in_cr)

    def end(self) -> Iterator[Frame]:
        """Some servers leave out the last blank line."""
        for name, data in self.feed(b"\n\n"):
            if data != b"[DONE]" and load_object(data) is None:
                raise cut_short()
            yield name, data


class JsonLines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial_line = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        *lines, unfinished = data.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += unfinished
        yield from (("", line) for line in lines if line.strip())
        if len(self._partial_line) > self._limit:
            raise _too_large(self._limit)

    def end(self) -> Iterator[Frame]:
        if self._partial_line.strip() and load_object(bytes(self._partial_line)) is None:
            raise cut_short()
        return self.feed(b"\n")


_PRELUDE = struct.Struct(">III")  # the message's length, its headers' length, and a checksum of those two
_CHECKSUM_SIZE = 4
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type
_TYPES_WITH_LENGTH = (6, 7)


def _damaged(what: str) -> ApiError:
    return bad_gateway(f"The provider's event stream is damaged: {what}.")


def _message_headers(data: bytes) -> dict[str, str]:
    """Those whose value is text."""
    headers: dict[str, str] = {}
    at = 0
    try:
        while at < len(data):
            name_end = at + 1 + data[at]
            name = data[at + 1 : name_end].decode()
            kind = data[name_end]
            at = name_end + 1
            if kind in _TYPES_WITH_LENGTH:
                start = at + 2
                at = start + int.from_bytes(data[at:start])
                headers[name] = data[start:at].decode(errors="replace")
            else:
                at += _VALUE_SIZES[kind]
    except (LookupError, UnicodeDecodeError):
        raise _damaged("unreadable headers") from None
    return headers


class AwsEventStream:
    """Written here because botocore's parser has a fixed limit, and importing it would slow the start."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._raw_headers = b""  # successive tokens have the same, so they are parsed once
        self._headers: dict[str, str] = {}

    def _frame(self, message: bytes, headers_size: int) -> Frame:
        if zlib.crc32(message[:-_CHECKSUM_SIZE]) != int.from_bytes(message[-_CHECKSUM_SIZE:]):
            raise _damaged("bad checksum")
        payload_start = _PRELUDE.size + headers_size
        raw_headers = message[_PRELUDE.size : payload_start]
        payload = message[payload_start:-_CHECKSUM_SIZE]
        if raw_headers != self._raw_headers:
            self._headers = _message_headers(raw_headers)
            self._raw_headers = raw_headers
        headers = self._headers
        if headers.get(":message-type") in ("exception", "error"):
            name = headers.get(":exception-type") or headers.get(":error-code", "")
            raise error_from_payload(load_object(payload) or headers.get(":error-message") or name, name=name)
        return headers.get(":event-type", ""), payload

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(buffer)
            if zlib.crc32(buffer[:8]) != checksum or size < _PRELUDE.size + headers_size + _CHECKSUM_SIZE:
                raise _damaged("bad checksum or length")
            if size > self._limit:
                raise _too_large(self._limit)
            if len(buffer) < size:
                return
            message = bytes(buffer[:size])
            del buffer[:size]
            yield self._frame(message, headers_size)

    def end(self) -> Iterator[Frame]:
        if self._buffer:
            raise cut_short()
        return iter(())


type Deframer = ServerSentEvents | JsonLines | AwsEventStream


def framing_for(content_type: str, streamed: bool, limit: int) -> Deframer | None:
    """None means that the body is one whole document. Small servers often label their streams wrongly."""
    kind = content_type.lower()
    if "amazon.eventstream" in kind:
        return AwsEventStream(limit)
    if "ndjson" in kind:
        return JsonLines(limit)
    is_events = "text/event-stream" in kind or (streamed and "json" not in kind and "html" not in kind)
    return ServerSentEvents(limit) if is_events else None
