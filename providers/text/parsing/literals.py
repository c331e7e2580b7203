"""Reads the values that models write: JSON, Python literals, and the usual slips in both. Nothing is evaluated."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...core.jsonio import Json, deeper_than
from .scanner import Malformed

MAX_DEPTH = 64
_MAX_NUMBER_LENGTH = 1000

_STRING = "|".join(
    (
        r'"{3}(?:[^"\\]++|\\.|"(?!""))*+"{3}',
        r"'{3}(?:[^'\\]++|\\.|'(?!''))*+'{3}",
        r'"(?:[^"\\]++|\\.)*+"',
        r"'(?:[^'\\]++|\\.)*+'",
    )
)
_TOKEN = re.compile(rf"\s*+(?:(?P<string>[rRuU]?(?:{_STRING}))|(?P<word>[\w.+$@-]+)|(?P<sign>\S))", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED_CHARACTERS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\n": ""} | {c: c for c in "\\/'\""}
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}


class _Token(NamedTuple):
    kind: str  # string, word, sign or end
    text: str


def _unescape(match: re.Match[str]) -> str:
    escape = match[0]
    if len(escape) > 2:
        return chr(int(escape[2:], 16))
    return _ESCAPED_CHARACTERS.get(escape[1], escape)


def _string(literal: str) -> str:
    quoted = literal.lstrip("rRuU")
    quote_length = 3 if quoted.startswith(quoted[0] * 3) and len(quoted) >= 6 else 1
    body = quoted[quote_length:-quote_length]
    if literal[0] in "rR":
        return body
    text = _ESCAPE.sub(_unescape, body)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins escaped surrogate pairs


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise Malformed
    return value


def _scalar(token: _Token) -> Any:
    if token.kind == "string":
        return _string(token.text)
    if token.text.lower() in _CONSTANTS:
        return _CONSTANTS[token.text.lower()]
    if len(token.text) > _MAX_NUMBER_LENGTH or not _NUMBER.fullmatch(token.text):
        raise Malformed
    return int(token.text) if token.text.lstrip("+-").isdigit() else _finite(token.text)


def _key(token: _Token) -> str:
    return _string(token.text) if token.kind == "string" else token.text


class _Reader:
    def __init__(self, text: str) -> None:
        self._matches = _TOKEN.finditer(text.rstrip())
        self.token = self._next_token()

    def _next_token(self) -> _Token:
        match = next(self._matches, None)
        if match is None or match.lastgroup is None:
            return _Token("end", "")
        return _Token(match.lastgroup, match[match.lastgroup])

    def take(self) -> _Token:
        taken = self.token
        self.token = self._next_token()
        return taken

    def accept(self, sign: str) -> bool:
        if self.token != ("sign", sign):
            return False
        self.take()
        return True

    def at_closer(self) -> bool:
        return self.token.kind == "sign" and self.token.text in _CLOSERS.values()

    def closes(self, opener: str) -> bool:
        """A missing closer is implied by an outer one, or by the end."""
        return self.accept(_CLOSERS[opener]) or self.token.kind == "end" or self.at_closer()

    def value(self, depth: int = 0) -> Any:
        token = self.take()
        if token.kind != "sign":
            return _scalar(token)
        if token.text not in _CLOSERS or depth >= MAX_DEPTH:
            raise Malformed
        return self._object(depth) if token.text == "{" else self._sequence(token.text, depth)

    def _object(self, depth: int) -> Json:
        fields: Json = {}
        while not self.closes("{"):
            key = self.take()
            if key.kind == "sign" or not self.accept(":"):
                raise Malformed
            fields[_key(key)] = self.value(depth + 1)
            self.accept(",")
        return fields

    def _sequence(self, opener: str, depth: int) -> Any:
        items: list[Any] = []
        had_comma = False
        while not self.closes(opener):
            if items and not had_comma:
                raise Malformed
            items.append(self.value(depth + 1))
            had_comma = self.accept(",")
        is_in_parentheses = opener == "(" and len(items) == 1 and not had_comma
        return items[0] if is_in_parentheses else items


def _read_leniently(text: str) -> Any:
    reader = _Reader(text)
    value = reader.value()
    while reader.at_closer():
        reader.take()
    if reader.token.kind != "end":
        raise Malformed
    return value


def read_value(text: str) -> Any:
    try:
        value = json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        value = _read_leniently(text)
    if deeper_than([value], MAX_DEPTH + 1):
        raise Malformed
    return value


def read_python_arguments(text: str, parameter_names: Iterable[str]) -> Json:
    """`(1, key='x')`. Positional values take the parameters' names in order."""
    reader = _Reader(text)
    positional_names = iter(parameter_names)
    arguments: Json = {}
    reader.accept("(")
    while not reader.closes("("):
        token = None if reader.token.kind == "sign" else reader.take()
        if token and (reader.accept("=") or reader.accept(":")):
            name = _key(token)
            value = reader.value(1)
        else:
            name = next(positional_names, None)
            value = _scalar(token) if token else reader.value(1)
        is_separated = reader.accept(",") or reader.token.text in (")", "")
        if name is None or name in arguments or not is_separated:
            raise Malformed
        arguments[name] = value
    if reader.token.kind != "end":
        raise Malformed
    return arguments
