"""What a dialect defines: how tools, calls and results are written, and how a call is read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..jsonio import Json, is_list, is_object, spaced
from ..prompts.templates import CHATML, Template, Turn
from ..request import Tool
from .literals import read_value
from .scanner import Malformed, Scan, Scanner


class Called(NamedTuple):
    """An earlier call, with the dialect's markers already escaped in both of its forms."""

    id: str
    name: str
    json: str
    values: Json


class Result(NamedTuple):
    id: str
    name: str
    text: str


class Parsed(NamedTuple):
    name: str
    arguments: Json


type Tools = Mapping[str, Tool]
type CallScan = Scan[list[Parsed] | None]


class Dialect(ABC):
    template: Template = CHATML
    needs_prompt = False  # its turns cannot be sent as ordinary chat messages
    markers: tuple[str, ...] = ()  # patterns that users' text must not match
    openers: tuple[str, ...] = ()  # where `read` takes over from prose
    first_openers: tuple[str, ...] = ()  # the same, but only at the very start of the output
    closers: tuple[str, ...] = ()  # markup that is dropped if it follows a call
    lead = ""  # the start of every answer, which the prompt ends in
    stops: tuple[str, ...] = ()  # for the server alone, since they may stand inside an argument
    special_tokens: tuple[str, ...] = ()
    json_arguments = False  # a named `call_start` ends just where the arguments' JSON object begins
    arguments_as_text = False  # what the publisher's template expects

    @abstractmethod
    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        """Add the tools, which may be none, and `demands`: sentences on whether and how often to call."""

    @abstractmethod
    def write_answer(self, text: str, calls: list[Called]) -> str:
        """An assistant's turn, as the model would have written it."""

    @abstractmethod
    def write_results(self, results: list[Result]) -> list[Turn]: ...

    @abstractmethod
    def call_start(self, name: str | None) -> str:
        """The start of an answer that can only go on as a call, of this tool if one is named."""

    @abstractmethod
    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        """Read what follows an opener: calls, or [] for mere markup.

        Return None, having read little, if it is prose after all. Raise `Malformed` for a broken call.
        """

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        """Output that begins with one of these has ignored the start that the prompt gave it."""
        return self.openers

    def for_publisher(self, messages: list[Json], tools: list[Tool]) -> tuple[list[Json], Json]:
        """The messages and variables for the model's own template."""
        return messages, {"tools": [tool.wrapped() for tool in tools]} if tools else {}


def with_system(turns: list[Turn], *paragraphs: str, default: str = "") -> list[Turn]:
    """Add paragraphs to the leading system turn. `default` stands for the caller's text if there is none."""
    has_one = bool(turns) and turns[0].role == "system"
    text = "\n\n".join(filter(None, (turns[0].text if has_one else default, *paragraphs)))
    return [Turn("system", text), *turns[has_one:]] if text else turns


def call_object(call: Called, key: str = "arguments", more: str = "") -> str:
    return f'{{"name": {spaced(call.name)}, "{key}": {call.json}{more}}}'


def call_object_start(name: str | None, key: str = "arguments") -> str:
    # No space at the end: a model's tokens begin with theirs.
    return '{"name": "' if name is None else f'{{"name": {spaced(name)}, "{key}":'


def as_arguments(value: Any) -> Json:
    if isinstance(value, str):  # encoded twice
        value = read_value(value) if value.strip() else None
    if value is not None and not is_object(value):
        raise Malformed
    return value or {}


def _as_call(value: Any, tagged: bool) -> Parsed:
    if is_object(value) and is_object(value.get("function")):
        value = value["function"]
    if not is_object(value) or not isinstance(name := value.get("name"), str):
        raise Malformed
    if "description" in value and "arguments" not in value and not tagged:
        raise Malformed  # a tool's definition, quoted in prose
    for key in ("arguments", "parameters", "args", "input"):
        if key in value:
            # A brace that closes too early leaves the last arguments out here.
            stray = {other: each for other, each in value.items() if other not in (key, "name", "id", "type", "index")}
            return Parsed(name, as_arguments(value[key]) | stray)
    if not tagged:
        raise Malformed
    return Parsed(name, {key: each for key, each in value.items() if key != "name"})


def read_call_objects(scanner: Scanner, *enders: str, tagged: bool = True) -> Scan[list[Parsed]]:
    """`{"name": ..., "arguments": ...}`, or an array of them. The scanner stands before the bracket."""
    value = read_value((yield from scanner.bracketed(*enders)))
    if value == []:
        raise Malformed
    return [_as_call(each, tagged) for each in (value if is_list(value) else [value])]


def at_bracket(scanner: Scanner, brackets: str = "{[") -> Scan[bool]:
    yield from scanner.after_space()
    return (yield from scanner.peek(*brackets)) is not None
