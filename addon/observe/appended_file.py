"""A file that several processes append to, and that may be moved or deleted meanwhile."""

import os
from contextlib import suppress
from pathlib import Path


class AppendedFile:
    """Raises `OSError` if it cannot be opened."""

    def __init__(self, path: Path, access: int = os.O_WRONLY) -> None:
        self._path = path
        self._flags = access | os.O_APPEND | os.O_CREAT
        self._descriptor = os.open(path, self._flags, 0o600)

    def _follow_path(self) -> None:
        """Opens the path again if it no longer names this file."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                return
        fresh = os.open(self._path, self._flags, 0o600)
        os.dup2(fresh, self._descriptor, inheritable=False)  # the number stays, as another thread may be writing
        os.close(fresh)

    def current(self) -> int:
        """The descriptor to write to. If the path cannot be opened again, a moved file is better than none."""
        try:
            self._follow_path()
        except OSError:
            if os.fstat(self._descriptor).st_nlink == 0:
                raise
        return self._descriptor
