"""`dragoman show`: lists a record's calls, and prints one."""

import sys
from pathlib import Path

from ..config.document import ConfigError
from ..observe.records import Record, read_records
from ..observe.render import render, summary
from ..observe.secrets import printable


def show(path: Path, wanted: int | None, only_list: bool, raw: bool) -> int:
    last: tuple[int, Record] | None = None
    try:
        for number, record in read_records(path, lambda why: print(printable(why), file=sys.stderr)):
            if wanted is None:
                print(f"{number:>4}  {printable(record.time[:19])}  {summary(record)}")
            if wanted in (None, number):
                last = number, record
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    if last is None:
        advice = f"`dragoman show {path}` lists them" if wanted else "make some with `dragoman serve --record FILE`"
        raise ConfigError(f"{path} holds no call{f' {wanted}' if wanted else 's'}; {advice}.")
    if not only_list:
        print(f"\nCall {last[0]}, the last:" if wanted is None else f"Call {wanted}:", render(last[1], raw))
    return 0
