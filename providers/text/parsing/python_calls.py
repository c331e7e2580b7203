"""Calls in Python's syntax, `NAME(a='x')`. Only literals are read, and nothing is evaluated."""

import re

from ...core.jsonio import spaced
from ..templates.messages import Called
from .base import Parsed, Tools, offered_name, parameters_of
from .literals import read_python_arguments, read_value
from .scanner import NAME, SPACE, Malformed, Scan, Scanner

_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"|true|false|null')
_PYTHON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_PLAIN_KEY = re.compile(r"[\w.-]+")
_STRING_START = re.compile(r"""(?<==)["']""")
# A quote ends a string only before the next argument, the next call, or the end.
_STRING_ENDS = {
    quote: re.compile(rf"{quote}(?=\s*+(?:,\s*+[\w-]++\s*+=|\)\s*+(?:,\s*+[\w.:/-]++\(|\]?\s*+\Z)))") for quote in "\"'"
}


def with_inner_quotes_escaped(text: str) -> str:
    """LFM's templates put strings between quotes as they are, so its models write `note='it's late'`."""
    pieces: list[str] = []
    position = 0
    while start := _STRING_START.search(text, position):
        quote = start[0]
        end = _STRING_ENDS[quote].search(text, start.end())
        if end is None:
            break
        body = re.sub(rf"\\.|{quote}", lambda match: match[0].rjust(2, "\\"), text[start.end() : end.start()])
        pieces += (text[position : start.end()], body, quote)
        position = end.end()
    return "".join(pieces) + text[position:]


def python_arguments(call: Called) -> str:
    """From the call's JSON, whose escapes are Python's too."""
    arguments: list[str] = []
    for key, value in read_value(call.json).items():
        literal = _STRING_OR_CONSTANT.sub(lambda match: _PYTHON_CONSTANTS.get(match[0], match[0]), spaced(value))
        arguments.append(f"{key if _PLAIN_KEY.fullmatch(key) else spaced(key)}={literal}")
    return ", ".join(arguments)


def _read_arguments(scanner: Scanner, name: str, tools: Tools, *enders: str) -> Scan[Parsed]:
    text = yield from scanner.bracketed(*enders)
    return Parsed(name, read_python_arguments(text, parameters_of(name, tools).properties))


def read_python_call(scanner: Scanner, tools: Tools, *enders: str) -> Scan[Parsed | None]:
    yield from scanner.run(SPACE)
    name = yield from scanner.run(NAME)
    if not name or not (yield from scanner.peek("(")):
        return None
    return (yield from _read_arguments(scanner, name, tools, *enders))


def read_python_list(scanner: Scanner, tools: Tools, *enders: str) -> Scan[list[Parsed] | None]:
    """`[NAME(...), ...]`. None unless it begins with a call of an offered tool."""
    yield from scanner.accept("[")
    yield from scanner.run(SPACE)
    name = yield from scanner.run(NAME)
    if offered_name(name, tools) not in tools or not (yield from scanner.peek("(")):
        return None
    calls = [(yield from _read_arguments(scanner, name, tools, *enders))]
    while True:
        yield from scanner.after_space(",")
        if (yield from scanner.after_space("]")) or (yield from scanner.peek(*enders)) or scanner.exhausted:
            return calls
        call = yield from read_python_call(scanner, tools, *enders)
        if call is None:
            raise Malformed
        calls.append(call)


def read_whole_python_list(text: str, tools: Tools) -> list[Parsed] | None:
    """The same, for a list that has arrived in full."""
    scanner = Scanner()
    scanner.feed(text)
    scanner.ended = True
    reading = read_python_list(scanner, tools)
    try:
        while True:
            next(reading)
    except StopIteration as stop:
        return stop.value
