"""Breaks up a template's or a dialect's markers in text that must not be read as markup."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ...core.jsonio import is_list, is_object

BREAK = "\u200b"  # a zero-width space: a reader sees the same text, a tokenizer no special token
_PUNCTUATION = re.compile(r"[^\w\s]")
_INSERTED_BREAK = re.compile(rf"(?<=[^\w\s]){BREAK}|{BREAK}(?=:)")

# What looks like a token of a template: <|end|>, <tool_call>, </mm:think>, [INST].
TOKEN = re.compile(r"<</?\w+>>|<[^<>\s=]{1,60}>|\[/?[A-Z][A-Z_]+\]")
_EVERYDAY_TAG = re.compile(r"</?[a-z]+>")


def is_everyday_tag(token: str) -> bool:
    """Tags like <name> or <result> are common in the files that agents read, and must reach the model unchanged."""
    return bool(_EVERYDAY_TAG.fullmatch(token))


def has_bar(token: str) -> bool:
    """By custom, a token with a bar in it is one of the tokenizer's special tokens."""
    return "|" in token or "\uff5c" in token


def unescape(text: str) -> str:
    """Join the markers again that a model has copied from its prompt."""
    return _INSERTED_BREAK.sub("", text) if BREAK in text else text


@lru_cache(maxsize=256)
def _compile(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(markers) or "(?!)", re.MULTILINE)


def _with_break(character: str, is_last: bool) -> str:
    return BREAK + character if is_last else character + BREAK


def _as_json_escape(character: str, is_last: bool) -> str:
    return f"\\u{ord(character):04x}"


class Escaper:
    """`markers` are regular expressions. `changed` says whether any text had to be altered."""

    def __init__(self, markers: tuple[str, ...]) -> None:
        self._any_marker = _compile(markers)
        self.changed = False

    def _rewrite(self, text: str, replace: Callable[[str, bool], str]) -> str:
        """Replace the first punctuation mark of each marker."""
        match = self._any_marker.search(text)
        if match is None:
            return text
        pieces: list[str] = []
        done = 0
        while match and match.start() < len(text):
            start, end = match.span()
            punctuation = _PUNCTUATION.search(text, start, end)
            position = punctuation.start() if punctuation else start
            if position >= done:
                pieces.append(text[done:position])
                pieces.append(replace(text[position], position == end - 1))
                done = position + 1
            match = self._any_marker.search(text, start + 1)  # markers may overlap, as in >>>>
        return "".join(pieces) + text[done:]

    def text(self, text: str) -> str:
        escaped = self._rewrite(text, _with_break)
        if escaped is not text:
            self.changed = True
        return escaped

    def json(self, text: str) -> str:
        """JSON has an escape of its own, which loses nothing."""
        return self._rewrite(text, _as_json_escape)

    def deep(self, value: Any) -> Any:
        """A copy of a JSON value, with every key and string escaped."""
        if isinstance(value, str):
            return self.text(value)
        if is_object(value):
            return {self.text(key): self.deep(each) for key, each in value.items()}
        if is_list(value):
            return [self.deep(each) for each in value]
        return value
