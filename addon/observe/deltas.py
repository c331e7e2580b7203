"""Tells a text as pieces of an earlier one, and the rest."""

from collections.abc import Callable

type Copy = tuple[int, int, int]  # so many characters of the rest, and then a start and a length in the earlier text

_PROBE_LENGTH = 48
_NEAR = 2048  # characters after the last copy, where the next one usually is
_SEARCHES = 128  # through all of an earlier text of the same length; this keeps the work linear
_MAX_COPIES = 10_000
_MAX_STRIDE = 1024 * 1024


def _run_length(matches: Callable[[int, int], bool], limit: int) -> int:
    """How far two texts agree. `matches` compares them from one distance to another."""
    length = 0
    stride = 64
    is_growing = True
    while stride:
        if length + stride <= limit and matches(length, length + stride):
            length += stride
        else:
            is_growing = False
        stride = min(2 * stride, _MAX_STRIDE) if is_growing else stride // 2
    return length


def _extent(text: str, at: int, source: str, found: int, max_before: int) -> tuple[int, int]:
    """How far a match reaches, backwards and forwards."""
    before = _run_length(lambda a, b: source.startswith(text[at - b : at - a], found - b), min(max_before, found))
    after = _run_length(lambda a, b: source.startswith(text[at + a : at + b], found + a), len(text) - at)
    return before, after


def differing_span(text: str, source: str) -> tuple[int, int]:
    """The part of `text` between the start and the end that it shares with `source`."""
    _, start = _extent(text, 0, source, 0, 0)
    ending, _ = _extent(text, len(text), source, len(source), len(text) - start)
    return start, len(text) - ending


def delta(text: str, source: str, shortest: int) -> tuple[str, list[Copy]]:
    """It probes ever more thinly while it finds nothing, so new text costs little."""
    if len(source) < shortest:
        return text, []
    rest: list[str] = []
    copies: list[Copy] = []
    searches = 1 + _SEARCHES * len(text) // len(source)
    last_probe = len(text) - _PROBE_LENGTH
    at = done = near = 0
    while at <= last_probe and len(copies) < _MAX_COPIES:
        probe = text[at : at + _PROBE_LENGTH]
        gap = at - done
        found = source.find(probe, near, near + gap + _NEAR)
        if found < 0 and searches and gap > 2 * _PROBE_LENGTH:
            searches -= 1
            found = source.find(probe)
        before, after = (0, 0) if found < 0 else _extent(text, at, source, found, gap)
        if before + after >= shortest:
            rest.append(text[done : at - before])
            copies.append((gap - before, found - before, before + after))
            at = done = at + after
            near = found + after
        elif at == last_probe:
            break
        else:
            at = min(at + max(_PROBE_LENGTH, gap // 3), last_probe)
    return "".join([*rest, text[done:]]), copies


def apply_delta(rest: str, copies: list[Copy], source: str) -> str:
    parts: list[str] = []
    at = 0
    for gap, start, length in copies:
        parts += rest[at : at + gap], source[start : start + length]
        at += gap
    return "".join([*parts, rest[at:]])
