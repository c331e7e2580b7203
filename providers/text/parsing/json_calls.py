"""Calls that are JSON objects, `{"name": ..., "arguments": ...}`, as many dialects have them."""

from typing import Any

from ...core.jsonio import Json, is_list, is_object, spaced
from ..templates.messages import Called
from .base import Parsed
from .literals import read_value
from .scanner import Malformed, Scan, Scanner

NAME_START = '{"name": "'
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_OTHER_KEYS = ("id", "tool_call_id", "type", "index")


def call_object(call: Called, key: str = "arguments", more: str = "") -> str:
    return f'{{"name": {spaced(call.name)}, "{key}": {call.json}{more}}}'


def call_object_start(name: str | None, key: str = "arguments") -> str:
    # No space at the end: a model's tokens begin with theirs.
    return NAME_START if name is None else f'{{"name": {spaced(name)}, "{key}":'


def _as_arguments(value: Any) -> Json:
    if isinstance(value, str):  # encoded twice
        value = read_value(value) if value.strip() else None
    if value is None or value == []:
        return {}
    if not is_object(value):
        raise Malformed
    return value


def _as_call(value: Any, tagged: bool) -> Parsed:
    """`tagged` means that a marker has announced a call, so a looser form can be trusted."""
    if is_object(value) and is_object(value.get("function")):
        value = value["function"]
    if not is_object(value):
        raise Malformed
    if tagged and len(value) == 1:
        [(name, arguments)] = value.items()
        if is_object(arguments):  # {"NAME": {...}}
            return Parsed(name, arguments)
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    is_definition = "description" in value and "arguments" not in value
    if name_key is None or (is_definition and not tagged):
        raise Malformed
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if arguments_key:
        # A brace that closes too early leaves the last arguments out here.
        stray = {key: each for key, each in value.items() if key not in (name_key, arguments_key, *_OTHER_KEYS)}
        return Parsed(value[name_key], _as_arguments(value[arguments_key]) | stray)
    if not tagged:
        raise Malformed
    return Parsed(value[name_key], {key: each for key, each in value.items() if key != name_key})


def read_call_objects(scanner: Scanner, *enders: str, tagged: bool = True) -> Scan[list[Parsed]]:
    """One call, or an array of them. The scanner stands before the bracket."""
    value = read_value((yield from scanner.bracketed(*enders)))
    if value == []:
        raise Malformed
    return [_as_call(each, tagged) for each in (value if is_list(value) else [value])]


def read_arguments(scanner: Scanner, *enders: str) -> Scan[Json]:
    """An object of arguments, which must come next."""
    if not (yield from at_bracket(scanner, "{")):
        raise Malformed
    return _as_arguments(read_value((yield from scanner.bracketed(*enders))))


def at_bracket(scanner: Scanner, brackets: str = "{[") -> Scan[bool]:
    """Skip white space, and say whether one of the brackets comes next."""
    yield from scanner.after_space()
    return (yield from scanner.peek(*brackets)) is not None
