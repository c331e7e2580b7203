"""Two texts as removed and added lines, with the characters that changed."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

_CONTEXT_LINES = 2
_BASE_STEPS = 20_000
_STEPS_PER_CHARACTER = 2
_WORD = re.compile(r"\w+|\W")

type Span = tuple[int, int]


class Line(NamedTuple):
    sign: str  # "-", "+", " ", or "@" where equal lines are left out
    text: str
    changed: tuple[Span, ...] = ()


def common_length[T: (str, list[str])](first: T, second: T) -> int:
    """Of their common beginning. Comparing halves is far faster than a loop over characters."""
    low = 0
    high = min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _common_ends[T: (str, list[str])](first: T, second: T) -> tuple[int, int]:
    start = common_length(first, second)
    return start, common_length(first[start:][::-1], second[start:][::-1])


class _BoundedMatcher(SequenceMatcher[str]):
    """difflib can take cubic time. When its steps are used up, what is left counts as changed."""

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str], steps: int) -> None:
        super().__init__(None, old, new)
        self._steps = steps
        self._costs = [0, *accumulate(1 + len(self.b2j.get(each, ())) for each in old)]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        self._steps -= self._costs[-1 if ahi is None else ahi] - self._costs[alo]
        return super().find_longest_match(alo, ahi, blo, bhi) if self._steps >= 0 else Match(alo, blo, 0)


def _changes(old: list[str], new: list[str], base_steps: int) -> Iterator[tuple[Span, Span]]:
    """Each part of `old` that was replaced, and the part of `new` that replaces it."""
    start, end = _common_ends(old, new)
    old = old[start : len(old) - end]
    new = new[start : len(new) - end]
    steps = base_steps + _STEPS_PER_CHARACTER * sum(map(len, old + new))
    for kind, old_start, old_end, new_start, new_end in _BoundedMatcher(old, new, steps).get_opcodes():
        if kind != "equal":
            yield (start + old_start, start + old_end), (start + new_start, start + new_end)


def _edited(old: str, new: str) -> tuple[Line, Line]:
    old_words = _WORD.findall(old)
    new_words = _WORD.findall(new)
    old_offsets = [0, *accumulate(map(len, old_words))]
    new_offsets = [0, *accumulate(map(len, new_words))]
    removed: list[Span] = []
    added: list[Span] = []
    for old_span, new_span in _changes(old_words, new_words, base_steps=0):
        old_start, old_end = (old_offsets[each] for each in old_span)
        new_start, new_end = (new_offsets[each] for each in new_span)
        start, end = _common_ends(old[old_start:old_end], new[new_start:new_end])
        removed.append((old_start + start, old_end - end))
        added.append((new_start + start, new_end - end))
    return Line("-", old, tuple(removed)), Line("+", new, tuple(added))


def _replaced(old: list[str], new: list[str]) -> Iterator[Line]:
    """Line by line as far as both go. Some may be equal, since difflib passes over lines that are very common."""
    for before, after in zip(old, new, strict=False):
        yield from [Line(" ", after)] if before == after else _edited(before, after)
    yield from (Line("-", text) for text in old[len(new) :])
    yield from (Line("+", text) for text in new[len(old) :])


def _with_gaps(lines: list[Line]) -> Iterator[Line]:
    nearby = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    shown = {position + step for position, line in enumerate(lines) if line.sign != " " for step in nearby}
    last = None
    for position in sorted(shown):
        if 0 <= position < len(lines):
            if last is not None and position > last + 1:
                yield Line("@", f"unchanged lines: {position - last - 1:,}")
            yield lines[position]
            last = position


def line_diff(before: str, after: str) -> list[Line]:
    old = before.split("\n") if before else []
    new = after.split("\n") if after else []
    lines: list[Line] = []
    done = max(common_length(old, new) - _CONTEXT_LINES, 0)
    for (old_start, old_end), (new_start, new_end) in _changes(old, new, _BASE_STEPS):
        lines += [Line(" ", text) for text in new[done:new_start]]
        lines += _replaced(old[old_start:old_end], new[new_start:new_end])
        done = new_end
    lines += [Line(" ", text) for text in new[done : done + _CONTEXT_LINES]]
    return list(_with_gaps(lines))
