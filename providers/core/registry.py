"""Names for providers and dialects: the built-in ones, and those that other packages register."""

from difflib import get_close_matches
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any


def suggestion(word: str, known: list[str]) -> str:
    close = get_close_matches(word.lower(), known, 1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(known)}" if known else "none is defined"


class Registry[T]:
    def __init__(self, group: str, built_in: dict[str, T]) -> None:
        self._group = group  # of entry points
        self.built_in = built_in

    @cached_property
    def _installed(self) -> dict[str, EntryPoint]:
        return {entry.name.lower(): entry for entry in entry_points(group=self._group)}

    def names(self) -> list[str]:
        return sorted({*self.built_in, *self._installed})

    def find(self, name: str) -> T:
        if name in self.built_in:
            return self.built_in[name]
        if name not in self._installed:
            raise ValueError(f"{name!r} is unknown; {suggestion(name, self.names())}")
        try:
            loaded: Any = self._installed[name].load()
        except Exception as error:
            raise ValueError(f"{name!r} comes from {self._installed[name].value}, which fails: {error!r}") from error
        return loaded
