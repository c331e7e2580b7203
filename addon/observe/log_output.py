"""Where the log's lines go: to standard error, or to a file."""

import contextlib
import os
import select
import sys
import tempfile
from pathlib import Path

from .appended_file import AppendedFile

_STANDARD_ERROR = 2


class LogOutput:
    """Standard error."""

    path: Path | None = None  # of the file that has lines, if any has

    def _descriptor(self) -> int:
        return _STANDARD_ERROR

    def reopen(self) -> None:
        """After a rotation."""

    def write(self, data: bytes) -> bool:
        """Returns whether it could."""
        try:
            descriptor = self._descriptor()
            while data:
                try:
                    data = data[os.write(descriptor, data) :]
                except BlockingIOError:  # an app that shares the pipe has made it non-blocking, as Node.js does
                    select.select([], [descriptor], [])
        except OSError:
            return False
        return True


class LogFile(LogOutput):
    """Appends, so that workers can share it. Raises `OSError` if it cannot be opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = AppendedFile(path)

    def reopen(self) -> None:
        with contextlib.suppress(OSError):  # the next write tries again
            self._file.current()

    def _descriptor(self) -> int:
        return self._file.current()


def _is_in_raw_mode(descriptor: int) -> bool:
    """A program that draws on a terminal takes its keys one by one, not as lines."""
    if sys.platform == "win32":
        return False
    import termios

    try:
        local_modes = termios.tcgetattr(descriptor)[3]
    except termios.error:
        return False
    return not local_modes & termios.ICANON


class SharedTerminal(LogOutput):
    """Standard error until an app is seen to draw on that terminal, and a temporary file from then on."""

    def __init__(self, app_draws: bool) -> None:
        self._app_draws = app_draws
        self._file: int | None = None

    def _descriptor(self) -> int:
        if self._file is None and (self._app_draws or _is_in_raw_mode(_STANDARD_ERROR)):
            self._file, name = tempfile.mkstemp(prefix="dragoman-", suffix=".log")
            self.path = Path(name)
        return _STANDARD_ERROR if self._file is None else self._file
