"""JSON helpers shared by every parser."""

import gc
import json
import re
from contextlib import suppress
from typing import Any, TypeGuard

import orjson

type Json = dict[str, Any]

_MAX_COUNT = 2**40
_HIGH_HALF = rb"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW_HALF = rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
# Escaped backslashes and whole pairs are matched too, so that a search never starts inside one.
SURROGATE_ESCAPE = re.compile(rb"\\\\|%s%s|(?P<high>%s)|(?P<low>%s)" % (_HIGH_HALF, _LOW_HALF, _HIGH_HALF, _LOW_HALF))


def is_object(value: Any) -> TypeGuard[Json]:
    return isinstance(value, dict)


def is_list(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list)


def object_in(value: Any) -> Json:
    return value if is_object(value) else {}


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if is_object(each)] if is_list(value) else []


def text_in(value: Any) -> str:
    return value if isinstance(value, str) else ""


def read_count(value: Any) -> int | None:
    """A count of tokens, which some hosts write as text. None if it is missing or absurd: the reply is still good."""
    if value is None:
        return None
    try:
        count = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return count if 0 <= count < _MAX_COUNT else None


def compact_bytes(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # an integer of more than 64 bits, or half a surrogate pair
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")


def compact(value: Any) -> str:
    return compact_bytes(value).decode()


def spaced(value: Any, indent: int | None = None) -> str:
    """JSON as models saw it in training: with a space after `,` and `:`, which orjson cannot write."""
    return json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)


def load_object(data: bytes | str) -> Json | None:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return value if is_object(value) else None


def load_any(data: str | bytes) -> Any:
    """For traffic that is only observed. None if it is no JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        with suppress(ValueError, RecursionError):
            return json.loads(data)  # it also takes half a surrogate pair, which clients do send
    return None


def replace_half_pairs(data: bytes) -> bytes:
    """JSON with U+FFFD for each lone surrogate. JavaScript leaves one when it cuts a string inside an emoji."""
    return SURROGATE_ESCAPE.sub(lambda found: rb"\ufffd" if found.lastgroup else found[0], data)


def without_none(fields: Json) -> Json:
    """A copy."""
    if None not in fields.values():
        return fields.copy()
    return {key: value for key, value in fields.items() if value is not None}


def deeper_than(value: Any, limit: int) -> bool:
    """For parsed JSON only. The collector lists what containers hold, ten times faster than a loop would."""
    level: list[Any] = [value]
    for _ in range(limit):
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(each, dict | list) for each in level)
