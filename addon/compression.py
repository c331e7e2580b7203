"""Undoes a body's content-encoding, never making more than a limit allows."""

import importlib
import sys
import zlib
from typing import Any

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_SLICE = 16 * 1024  # what follows a member is copied, so many small ones in a large piece would take quadratic time


class TooLarge(ValueError):
    pass


def is_encoded(encoding: str) -> bool:
    return encoding.strip().lower() not in ("", "identity")


class Decompressor:
    """Raises `ValueError` for an unknown encoding or damaged data."""

    def __init__(self, encoding: str, limit: int) -> None:
        self._encoding = encoding.strip().lower()
        self._room = limit
        self._member: Any = None
        if self._encoding not in ("gzip", "x-gzip", "deflate", "br", "zstd"):
            raise ValueError(f"the content-encoding {encoding[:40]!r} is none of gzip, deflate, br and zstd")

    def _start(self, data: bytes) -> Any:
        if self._encoding == "br":
            return importlib.import_module("brotli").Decompressor()
        if self._encoding == "zstd":
            return importlib.import_module(_ZSTD).ZstdDecompressor()
        lacks_header = self._encoding == "deflate" and data[0] & 0x0F != zlib.DEFLATED  # as some senders have it
        return zlib.decompressobj(-zlib.MAX_WBITS if lacks_header else _ZLIB_OR_GZIP)

    @property
    def finished(self) -> bool:
        if self._member is None:
            return True
        return self._member.is_finished() if self._encoding == "br" else self._member.eof

    def feed(self, data: bytes) -> bytes:
        return b"".join([self._feed_slice(data[start : start + _SLICE]) for start in range(0, len(data), _SLICE)])

    def _feed_slice(self, data: bytes) -> bytes:
        pieces: list[bytes] = []
        while data:
            if self.finished:  # a body may hold several members
                self._member = self._start(data)
            try:
                if self._encoding == "br":
                    piece = self._member.process(data, output_buffer_limit=self._room + 1)
                    data = b""
                else:
                    piece = self._member.decompress(data, self._room + 1)
                    data = self._member.unused_data
            except Exception:  # each library has an error class of its own
                raise ValueError(f"it is not valid {self._encoding} data") from None
            self._room -= len(piece)
            if self._room < 0:
                raise TooLarge
            pieces.append(piece)
        return b"".join(pieces)


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    decompressor = Decompressor(encoding, limit)
    whole = decompressor.feed(data)
    if not decompressor.finished:
        raise ValueError(f"its {encoding} data ends early")
    return whole
