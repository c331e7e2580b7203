"""Writes AWS's binary event stream."""

import struct
import zlib
from functools import lru_cache

import orjson

from ...core.errors import ApiError
from ...core.reply import Framing
from .errors import error_message, stream_error_name

EVENT_STREAM = Framing("application/vnd.amazon.eventstream")
_TEXT = 7  # the type of a header's value
_OVERHEAD = 16  # two lengths and two checksums


def _header(name: str, value: str) -> bytes:
    data = value.encode()
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", _TEXT, len(data)) + data


@lru_cache(maxsize=64)
def _headers(kind: str, name: str) -> bytes:
    return (
        _header(f":{kind}-type", name) + _header(":content-type", "application/json") + _header(":message-type", kind)
    )


def frame(name: str, data: bytes, kind: str = "event") -> bytes:
    headers = _headers(kind, name)
    lengths = struct.pack(">II", _OVERHEAD + len(headers) + len(data), len(headers))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + data
    return message + zlib.crc32(message).to_bytes(4)


def error_frame(error: ApiError) -> bytes:
    return frame(stream_error_name(error), orjson.dumps({"message": error_message(error)}), "exception")


KEEP_ALIVE = frame("ping", b"{}")  # AWS's SDKs skip an event that they don't know
