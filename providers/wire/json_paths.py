"""Paths into a JSON body."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import ErrorDetails

from ..core.jsonio import Json, is_list, is_object, object_in


def value_at(value: Any, *path: str) -> Any:
    """None if the path leads nowhere."""
    for name in path:
        if not is_object(value):
            return None
        value = value.get(name)
    return value


def objects_at(value: Any, path: Sequence[str]) -> Iterator[Json]:
    """The path reaches into every entry of a list."""
    if is_list(value):
        for each in value:
            yield from objects_at(each, path)
    elif is_object(value) and path:
        yield from objects_at(value.get(path[0]), path[1:])
    elif is_object(value):
        yield value


def with_value(body: Json, path: Sequence[str], value: Any) -> Json:
    """A copy with this value, or without the field if it is None."""
    name = path[0]
    copy = {key: each for key, each in body.items() if key != name}
    if len(path) > 1:
        value = with_value(object_in(body.get(name)), path[1:], value) or None
    if value is not None:
        copy[name] = value
    return copy


def error_path(error: ErrorDetails, data: Any) -> list[str | int]:
    """pydantic's location without the names of union members, which are not in the data."""
    path: list[str | int] = []
    for place, step in enumerate(error["loc"], 1):
        if (is_object(data) and step in data) or (is_list(data) and isinstance(step, int)):
            data = data[step]  # pyright: ignore[reportArgumentType, reportCallIssue, reportUnknownVariableType]
            path.append(step)
        elif error["type"] == "missing" and place == len(error["loc"]):
            path.append(step)
    if error["type"].startswith("union_tag"):
        path.append(error.get("ctx", {})["discriminator"].strip("'"))
    return path


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
