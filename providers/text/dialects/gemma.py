"""Gemma 4 and FunctionGemma: arguments are like JSON, with bare keys, and raw strings between two special tokens."""

import re
from typing import Any

from ...core.jsonio import is_list, is_object, spaced
from ..parsing.base import CallScan, Parsed, Tools
from ..parsing.json_calls import at_bracket
from ..parsing.literals import read_value
from ..parsing.scanner import NAME, SPACE, Malformed, Scanner
from ..templates.messages import Called
from .delimited import Delimited

_WORDS = re.compile(r"""("(?:[^"\\]++|\\.)*+"?)|([^{}\[\],:"\s][^{}\[\],:"]*+)(:?)""", re.DOTALL)


def _write(value: Any, quote: str) -> str:
    if isinstance(value, str):
        return f"{quote}{value}{quote}"
    if is_object(value):
        return "{" + ",".join(f"{key}:{_write(each, quote)}" for key, each in value.items()) + "}"
    if is_list(value):
        return "[" + ",".join(_write(each, quote) for each in value) + "]"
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
    call = "<|tool_call>call:{name}{arguments}<tool_call|>"
    quote = '<|"|>'
    thinking = (("<|channel>thought", "<channel|>"),)
    markup = ("<|channel>", "<channel|>")  # the model leaves stray ones
    special_tokens = (quote,)

    def __init__(self) -> None:
        super().__init__()
        self.call_opener = self.call_opener.removesuffix("call:")
        self.openers = (self.call_opener,)

    def write_arguments(self, call: Called) -> str:
        return _write(call.values, self.quote)

    def read_call(self, scanner: Scanner, tools: Tools) -> CallScan:
        yield from scanner.after_space("call:", ":")
        yield from scanner.run(SPACE)
        name = yield from scanner.run(NAME)
        if not name or not (yield from at_bracket(scanner, "{")):
            raise Malformed
        pieces: list[str] = []
        markers = (self.quote, self.call_closer, self.call_opener)
        while (found := (yield from scanner.until(markers, pieces.append))) == self.quote:
            scanner.skip(len(self.quote))
            pieces.append(spaced((yield from scanner.text_until(self.quote))))
        if found is None and scanner.cut:
            raise Malformed
        return [Parsed(name, _read_object("".join(pieces)))]


class FunctionGemma(Gemma4):
    call = "<start_function_call>call:{name}{arguments}<end_function_call>"
    quote = "<escape>"
    thinking = ()
    markup = ()
    stops = ("<start_function_response>",)
    special_tokens = (quote, "<start_function_call>", "<end_function_call>", *stops)
    quotes_every_value = True
