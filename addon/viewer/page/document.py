"""The page as one HTML document, with or without a record's data inside it."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from itertools import batched, chain
from typing import Any

from ..index import RecordIndex
from . import data

_SCRIPTS = ("elements", "source", "chart", "turns", "transcript", "details", "search", "places", "keys", "app")
_MIN_PACKED_LENGTH = 256
_MAX_PIECE_LENGTH = 4096
_LINES_IN_A_PIECE = 32


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _element(name: str, value: Any) -> str:
    """JSON in which no recorded text can end the element, or look like an address to a scanner."""
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c").replace("//", "/\\/")
    return f'<script type="application/json" id="{name}">{text}</script>\n'


def _split_after(text: str, separator: str) -> list[str]:
    *pieces, last = text.split(separator)
    return [*(piece + separator for piece in pieces), last]


def _cut(text: str) -> Iterator[str]:
    """Between JSON's objects, so that a change in one leaves the other pieces as they are, and a long one at lines."""
    for piece in _split_after(text, "},"):
        if len(piece) <= _MAX_PIECE_LENGTH:
            yield piece
        else:
            lines = _split_after(piece, "\n" if "\n" in piece else "\\n")
            yield from map("".join, batched(lines, _LINES_IN_A_PIECE))


class _Pieces:
    """Stores each piece of text once. Every request repeats its history, so the page is far smaller than the record."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int], int] = {}  # by each piece's hash and length
        self._unwritten: list[str] = []

    def pack(self, text: str) -> str | list[list[int]]:
        """A long text becomes runs of pieces: each is a first number and a count."""
        if len(text) < _MIN_PACKED_LENGTH:
            return text
        runs: list[list[int]] = []
        expected = -1
        for piece in _cut(text):
            key = hash(piece), len(piece)
            number = self._numbers.get(key)
            if number is None:
                number = self._numbers[key] = len(self._numbers)
                self._unwritten.append(piece)
            if number == expected:
                runs[-1][1] += 1
            else:
                runs.append([number, 1])
            expected = number + 1
        return runs

    def take_unwritten(self) -> list[str]:
        pieces = self._unwritten
        self._unwritten = []
        return pieces


def _record_elements(index: RecordIndex, name: str) -> Iterator[str]:
    """The rest of the file is read meanwhile, so that each call is parsed once."""
    pieces = _Pieces()
    for call in chain(index.calls.copy(), index.read_on()):
        record = index.record(call.number)
        yield _element(f"turn-{call.number}", data.turn(index, call.number, record, pieces.pack))
        yield _element(f"details-{call.number}", data.details(index, call.number, record, pieces.pack))
        yield _element(f"pieces-{call.number}", pieces.take_unwritten())
    yield _element("overview", data.overview(index) | {"name": name})


def document(index: RecordIndex | None = None, name: str = "") -> Iterator[str]:
    """Without `index`, the page asks its server for the data."""
    style = _read("page.css")
    script = '"use strict";\n' + "\n".join(_read(f"{each}.js") for each in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; connect-src {"'none'" if index else "'self'"}"
    )
    yield _read("page.html").replace("{policy}", policy).replace("{style}", f"<style>{style}</style>")
    if index:
        yield from _record_elements(index, name)
    yield f"<script>{script}</script>\n"
