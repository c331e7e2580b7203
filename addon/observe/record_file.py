"""Writes the record file: JSON Lines, one call a line."""

import logging
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...providers.core.jsonio import Json, compact_bytes
from .appended_file import AppendedFile
from .packing import Packer
from .spool import Spool

logger = logging.getLogger("dragoman")

_MAX_WAITING_BYTES = 512 * 1024 * 1024
_PATIENCE = 10  # seconds for one line
_MARK_SIZE = 512
# U+007F to U+009F, U+2028 to U+202E and U+2066 to U+2069. With one first byte each, they are quick to search for.
_UNSAFE_CHARACTERS = (
    re.compile(rb"\x7f"),
    re.compile(rb"\xc2[\x80-\x9f]"),
    re.compile(rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9])"),
)


def as_line(fields: Json) -> bytes:
    """With no character that `cat` would let a terminal act on, or that some readers take for a line's end."""
    line = compact_bytes(fields)
    if not line.isascii() or b"\x7f" in line:
        for unsafe in _UNSAFE_CHARACTERS:
            line = unsafe.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)
    return line + b"\n"


class RecordFile:
    """Raises `OSError` if the file cannot be opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = AppendedFile(path, os.O_RDWR)
        self._is_regular = stat.S_ISREG(os.fstat(self._file.current()).st_mode)
        self._make_private()
        self._packer = Packer()
        self._last_line = (0, b"")  # where this process wrote it, and how it starts
        self._has_given_up = False
        self.missing = 0  # calls that could not be written
        self._spool = Spool[Callable[[], Json] | None](self._write, _MAX_WAITING_BYTES)

    def add(self, make_record: Callable[[], Json], size: int) -> None:
        """`make_record` is called on the thread that writes."""
        self._spool.add(make_record, size)

    def reopen(self) -> None:
        """After a rotation. Without this, the next call does it."""
        self._spool.add(None, 0)

    def flush(self) -> None:
        """At a stop."""
        if not self._has_given_up and (left := self._spool.flush(_PATIENCE)):
            self._has_given_up = True
            self._lose(left, "the proxy stopped before the disk took them")

    def _lose(self, calls: int, cause: object) -> None:
        self.missing += calls
        logger.error("%s missing from %s: %s.", "A call is" if calls == 1 else f"{calls} calls are", self._path, cause)

    def _make_private(self) -> None:
        if self._is_regular:
            os.chmod(self._path, 0o600)

    def _append(self, file: int, record: Json) -> None:
        offset, start = self._last_line
        if self._is_regular and _read(file, offset, len(start)) != start:  # it is a new file, or was emptied
            self._packer = Packer()
            with suppress(OSError):
                self._make_private()
        line = as_line(self._packer.pack(record))
        size = os.fstat(file).st_size if self._is_regular else 0
        if size and _read(file, size - 1, 1) != b"\n":
            line = b"\n" + line
        if os.write(file, line) < len(line):  # one write, so that workers' lines don't mix
            raise OSError("the disk is full")
        if self._is_regular:
            self._last_line = os.lseek(file, 0, os.SEEK_CUR) - len(line), line[:_MARK_SIZE]

    def _write(self, waiting: list[Callable[[], Json] | None], lost: int) -> None:
        if lost:
            self._lose(lost, "the disk could not keep up")
        for make_record in waiting:
            try:
                file = self._file.current()
                if make_record:
                    self._append(file, make_record())
            except Exception as error:
                self._packer = Packer()  # nothing may copy from a line that is not there
                if make_record:
                    self._lose(1, repr(error))


def _read(file: int, offset: int, size: int) -> bytes:
    os.lseek(file, offset, os.SEEK_SET)
    return os.read(file, size)
