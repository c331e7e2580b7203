"""A conversation on its way into a prompt. Markers in its text are already escaped."""

from dataclasses import dataclass
from typing import NamedTuple

from ...core.jsonio import Json


class Called(NamedTuple):
    """An earlier call. `json` and `values` are its arguments, as text and as an object."""

    id: str
    name: str
    json: str
    values: Json


class Result(NamedTuple):
    id: str
    name: str
    text: str


@dataclass(frozen=True, slots=True)
class PromptMessage:
    role: str
    text: str
    reasoning: str = ""
    calls: tuple[Called, ...] = ()
    results: tuple[Result, ...] = ()  # one for each call, in the same order


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
