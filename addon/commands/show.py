"""`dragoman show`: lists a record's calls by conversation, and prints one."""

import json
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from ..config.document import ConfigError
from ..observe.record_file import as_line
from ..observe.records import INCOMPLETE, RecordReader, open_seekable
from ..observe.secrets import printable
from ..viewer.index import RecordIndex
from ..viewer.listing import call_lines, listing, render_turn
from ..viewer.render import render, render_changes
from .memory import tune_memory


def skip_reporter(path: Path) -> Callable[[int, str], None]:
    def report(number: int, reason: str) -> None:
        print(printable(f"{path}:{number}: skipped, because {reason}"), file=sys.stderr)

    return report


def open_record(path: Path) -> BinaryIO:
    try:
        return open_seekable(path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None


@contextmanager
def read_index(path: Path, up_to: int | None = None) -> Generator[RecordIndex]:
    """Of the whole file, or as far as one call. It is an error if there is no call, or not that one."""
    tune_memory()
    with open_record(path) as file:
        index = RecordIndex(file, skip_reporter(path))
        for call in index.read_on():
            if up_to and call.number >= up_to:
                break
        if up_to and up_to not in index:
            raise ConfigError(f"{path} holds no call {up_to}; `dragoman show {path}` lists them.")
        if not index.calls:
            raise ConfigError(f"{path} holds no calls; make some with `dragoman serve --record FILE`.")
        yield index


def _render_new(index: RecordIndex, number: int) -> str:
    summary = index.summary(number)
    record = index.record(number)
    if summary.conversation is None or record.request.omitted_bytes:  # there is no history to leave out
        return render(record, summary=summary)
    head = [*call_lines(summary), *render_changes(record.changed)]
    return "\n".join([*head, render_turn(index.turn(number, record), summary.previous)])


def show(path: Path, number: int | None, *, only_list: bool, compact: bool, new: bool, raw: bool) -> int:
    with read_index(path, number) as index:
        last = index.calls[-1]
        if compact:
            for call in [last] if number else index.calls:
                print(json.dumps(asdict(call)))
            return 0
        if number is None and not new:
            for line in listing(index.listed, index.conversations):
                print(line)
        if only_list:
            if number:
                print(*call_lines(last), sep="\n")
            return 0
        heading = f"Call {number}:" if number else f"\nCall {last.number}, the last:"
        print(heading, _render_new(index, last.number) if new else render(index.record(last.number), raw, last))
    return 0


def export(path: Path, wanted: int | None) -> int:
    has_calls = False
    with open_record(path) as file:
        for number, _, record in RecordReader(file).read_all(skip_reporter(path)):
            if wanted in (None, number):
                has_calls = True
                sys.stdout.buffer.write(as_line(record.whole_fields()))
                if record.is_incomplete:
                    print(printable(f"{path}:{number}: {INCOMPLETE}"), file=sys.stderr)
    if not has_calls:
        raise ConfigError(f"{path} holds no call {wanted}." if wanted else f"{path} holds no calls.")
    sys.stdout.buffer.flush()
    return 0
