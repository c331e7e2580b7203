"""Parses a caller's JSON body, within limits on what that may cost."""

import gc
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from ..core.errors import ApiError
from ..core.jsonio import Json, is_object, replace_half_pairs

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))
_SLICE = 1024 * 1024
_LONG_INTEGER = re.compile(rb"[\[,:]\s*-?\d{19,}\s*[\]},]")
_BEYOND_64_BITS = 2.0**63  # orjson reads a larger integer as a float


class RequestJson(NamedTuple):
    body: Json
    changed: dict[str, str]  # by top-level field: why a value in it is not as the caller wrote it


def _structure(data: bytes) -> Iterator[bytes]:
    """The commas and opening brackets that stand outside strings. No object is made for each value."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    in_string = False
    for start in range(0, len(marks), _SLICE):
        stretches = marks[start : start + _SLICE].split(b'"')
        yield b"".join(stretches[in_string::2])
        has_odd_quotes = len(stretches) % 2 == 0
        in_string ^= has_odd_quotes


def _check_value_count(data: bytes, max_values: int, counts_numbers: bool) -> None:
    if len(data) <= 2 * max_values:  # a value and its comma take at least two bytes
        return
    commas = 0
    containers = 0
    for marks in _structure(data):
        found = marks.count(b",")
        commas += found
        containers += len(marks) - found
    if not counts_numbers:
        commas = min(commas, data.count(b'"') // 2)
    if max(commas, containers) > max_values:
        message = f"The request's JSON has more values than max_json_values ({max_values})."
        raise ApiError(413, message, code="request_too_large")


def _levels(value: Any) -> Iterator[list[Any]]:
    """All values at each depth. The collector lists what containers hold ten times faster than a loop would."""
    level = [value]
    while level:
        yield level
        level = gc.get_referents(*level)


def _has_huge_number(level: list[Any]) -> bool:
    return float in map(type, level) and any(type(each) is float and abs(each) >= _BEYOND_64_BITS for each in level)


def _has_replacement_character(level: list[Any]) -> bool:
    return any(type(each) is str and "\ufffd" in each for each in level)


def _parse(data: bytes) -> tuple[Any, bool]:
    """The value, and whether halves of surrogate pairs had to be replaced."""
    try:
        return orjson.loads(data), False
    except orjson.JSONDecodeError:
        pass
    try:
        return orjson.loads(replace_half_pairs(data)), True
    except orjson.JSONDecodeError as error:
        raise ApiError(400, f"The request's body is not valid JSON: {error}.", code="invalid_json") from None


def load_request_json(data: bytes, max_depth: int, max_values: int, counts_numbers: bool = True) -> RequestJson:
    """Without `counts_numbers`, a list of numbers counts as one value, as suits the token arrays of embeddings."""
    _check_value_count(data, max_values, counts_numbers)
    body, had_half_pairs = _parse(data.removeprefix(b"\xef\xbb\xbf"))
    if not is_object(body):
        raise ApiError(400, "The request's body should be a JSON object.", code="invalid_json")
    has_huge_number = False
    for depth, level in enumerate(_levels(body)):
        if depth >= max_depth and any(isinstance(each, dict | list) for each in level):
            raise ApiError(400, f"The request's JSON is nested deeper than max_json_depth ({max_depth}).")
        has_huge_number = has_huge_number or _has_huge_number(level)

    changed: dict[str, str] = {}
    if has_huge_number and _LONG_INTEGER.search(data):
        names = [name for name, value in body.items() if any(map(_has_huge_number, _levels(value)))]
        changed |= dict.fromkeys(names, "rounded an integer of more than 64 bits")
    if had_half_pairs:
        names = [name for name, value in body.items() if any(map(_has_replacement_character, _levels(value)))]
        changed |= dict.fromkeys(names, "replaced half of a surrogate pair")
    return RequestJson(body, changed)
