"""A ./mitm.conf may be anyone's. `dragoman run` obeys one that nobody named only once the user has agreed to it."""

import hashlib
import os
import sys
from pathlib import Path

from ..config.document import ConfigError, Document
from ..config.source import users_folder
from ..observe.secrets import printable

_ADVICE = "To use it, pass --config mitm.conf. To do without it, name another file with --config."


def _memory_of(path: Path) -> Path:
    return users_folder() / "agreed" / hashlib.sha256(os.fsencode(path)).hexdigest()


def _user_agrees(warning: str) -> bool:
    print(printable(f"dragoman: {warning}\nRead it first. Use it? [y/N] "), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _remember(path: Path, fingerprint: str) -> None:
    memory = _memory_of(path)
    try:
        memory.parent.mkdir(0o700, parents=True, exist_ok=True)
        memory.write_text(fingerprint)
    except OSError as error:
        print(f"dragoman: the answer cannot be kept in {memory.parent}: {error.strerror}", file=sys.stderr)


def require_consent(path: Path) -> str:
    """Returns the fingerprint of what the user has agreed to."""
    place = path.absolute()  # a link is not followed: relative paths in the file start here
    try:
        fingerprint = Document(path, needs_keys=False).fingerprint()
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo do without this folder's file, name another with --config.") from None
    memory = _memory_of(place)
    if memory.is_file() and memory.read_text() == fingerprint:
        return fingerprint
    state = "has changed since you agreed to it" if memory.is_file() else "is new to Dragoman"
    warning = f"{place} {state}. Such a file can send your keys and prompts anywhere, and run scripts."
    if not (os.isatty(0) and os.isatty(2)):
        raise ConfigError(f"{warning} {_ADVICE}")
    if not _user_agrees(warning):
        raise ConfigError(f"Nothing was run. {_ADVICE}")
    _remember(place, fingerprint)
    return fingerprint
