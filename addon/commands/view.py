"""`dragoman view`: a record's conversations in a browser."""

import os
import sys
import threading
import webbrowser
from pathlib import Path

from ..config.document import ConfigError
from ..viewer.index import RecordIndex
from ..viewer.page.document import document
from ..viewer.page.server import FollowedRecord, PageServer
from .memory import tune_memory
from .show import open_record, skip_reporter

# Without a display, `webbrowser` would start a text browser in this terminal.
_HAS_DESKTOP = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_page(path: Path, output: Path) -> int:
    tune_memory()
    with open_record(path) as file:
        index = RecordIndex(file, skip_reporter(path))
        if next(index.read_on(), None) is None:
            raise ConfigError(f"{path} holds no calls; make some with `dragoman serve --record FILE`.")
        if output.exists() and output.samefile(path):
            raise ConfigError(f"--output: {output} is the record itself")
        try:
            with open(output, "w", encoding="utf-8", newline="", opener=_private) as page:
                page.writelines(document(index, path.name))
        except OSError as error:
            raise ConfigError(f"--output: {output} cannot be written: {error.strerror}") from None
    print(f"Wrote {output}. Keys are masked in it, but prompts and answers are not.", file=sys.stderr)
    return 0


def serve_page(path: Path, port: int) -> int:
    if path.is_fifo():
        raise ConfigError(f"{path} is a pipe, which cannot be followed; use --output")
    tune_memory()
    try:
        record = FollowedRecord(path, skip_reporter(path))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    try:
        server = PageServer(record, port)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"--port: {port} cannot be used: {error}") from None
    with server:
        print(f"The conversations are at {server.url} (Ctrl-C stops this)", flush=True)
        if sys.stdout.isatty() and _HAS_DESKTOP:
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return 0
