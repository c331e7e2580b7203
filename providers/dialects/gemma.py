"""Gemma 4: arguments are like JSON, but keys are bare, and strings stand raw between two special tokens."""

import re
from typing import Any

from ..jsonio import is_list, is_object, spaced
from ..prompts.messages import Called
from .base import CallScan, Parsed, Tools
from .delimited import Delimited
from .json_calls import at_bracket
from .literals import read_value
from .scanner import NAME, SPACE, Malformed, Scanner

_QUOTE = '<|"|>'
_CALL_OPENER = "<|tool_call>"
_CALL_CLOSER = "<tool_call|>"
_WORDS = re.compile(r"""("(?:[^"\\]++|\\.)*+"?)|([^{}\[\],:"\s][^{}\[\],:"]*+)(:?)""", re.DOTALL)


def _write(value: Any) -> str:
    if isinstance(value, str):
        return f"{_QUOTE}{value}{_QUOTE}"
    if is_object(value):
        return "{" + ",".join(f"{key}:{_write(each)}" for key, each in value.items()) + "}"
    if is_list(value):
        return "[" + ",".join(map(_write, value)) + "]"
    return spaced(value)


def _quote_bare_word(match: re.Match[str]) -> str:
    string, word, colon = match.groups()
    if string:
        return string
    if not colon:
        try:
            read_value(word)
        except Malformed:
            pass
        else:
            return word
    return spaced(word.strip()) + colon


def _read_object(text: str) -> Any:
    try:
        return read_value(text)
    except Malformed:  # a key with a space in it, or a string without its quotes
        return read_value(_WORDS.sub(_quote_bare_word, text))


class Gemma4(Delimited):
    call = _CALL_OPENER + "call:{name}{arguments}" + _CALL_CLOSER
    thinking = (("<|channel>thought", "<channel|>"),)
    special_tokens = (_QUOTE,)

    def __init__(self) -> None:
        super().__init__()
        self.call_opener = _CALL_OPENER
        self.openers = (_CALL_OPENER,)

    def write_arguments(self, call: Called) -> str:
        return _write(call.values)

    def read_call(self, scanner: Scanner, tools: Tools) -> CallScan:
        yield from scanner.after_space("call:")
        yield from scanner.run(SPACE)
        name = yield from scanner.run(NAME)
        if not name or not (yield from at_bracket(scanner, "{")):
            raise Malformed
        pieces: list[str] = []
        while (found := (yield from scanner.until((_QUOTE, _CALL_CLOSER, _CALL_OPENER), pieces.append))) == _QUOTE:
            scanner.skip(len(_QUOTE))
            pieces.append(spaced((yield from scanner.text_until(_QUOTE))))
        if found is None and scanner.cut:
            raise Malformed
        return [Parsed(name, _read_object("".join(pieces)))]
