"""The options and the output that the commands share. Tables go to stdout; progress and failures to stderr."""

import argparse
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .workloads import WORKLOADS

FAILED = "failed"


def options(description: str | None, names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="what to run (default: all)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=4, help="the length of each measurement (default: 4)")
    return parser.parse_args()


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{found[1] if found else platform.machine()}, Linux {platform.release()}, Python {platform.python_version()}"
    )


def table(title: str, note: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n## {title}\n\n{note}\n")
    for row in (head, ["---"] + ["---:"] * (len(head) - 1), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


class Failures:
    """Lets a run go on after one part of it has failed, and sees that the failure is not lost."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        progress(label)
        try:
            yield
        except Exception as error:
            self._lines.append(f"- {label}: {type(error).__name__}: {error}")
            progress("\n".join([self._lines[-1], *getattr(error, "__notes__", ())]))

    def conclude(self) -> int:
        """Lists the failures, and returns the exit status."""
        if self._lines:
            print("\n## Failures\n", *self._lines, sep="\n")
        return 1 if self._lines else 0
