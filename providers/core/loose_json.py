"""Reads JSON that may have any shape. Traffic is observed whether or not it is valid, so nothing here raises."""

import json
from typing import Any

import orjson

from .jsonio import Json, is_list, is_object


def parse(data: str | bytes) -> Any:
    """None if it is no JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(data)  # it also takes half a surrogate pair, which clients do send
    except (ValueError, RecursionError):
        return None


def as_json(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except TypeError:
        return json.dumps(value, separators=(",", ":"))


def object_in(value: Any) -> Json:
    return value if is_object(value) else {}


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if is_object(each)] if is_list(value) else []


def text_in(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count_in(fields: Json, *names: str) -> int | None:
    """The first of these fields that holds a count."""
    for name in names:
        value = fields.get(name)
        if type(value) is int and 0 <= value < 2**53:
            return value
    return None
