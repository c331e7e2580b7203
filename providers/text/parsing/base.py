"""What a dialect defines: how tools, calls and results are written, and how a call is read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from ...core.jsonio import Json
from ...core.request import Tool
from ..templates.built_in import CHATML, Template, Turn
from ..templates.messages import Called, Result, paragraphs
from .parameters import Parameters
from .scanner import Scan, Scanner

DEFAULT_PERSONA = "You are a helpful assistant."


class Parsed(NamedTuple):
    name: str
    arguments: Json


type Tools = Mapping[str, Tool]
type CallScan = Scan[list[Parsed] | None]


class Dialect(ABC):
    template: Template = CHATML
    needs_own_template = False  # no built-in template has the turns of its models
    takes_chatml = False  # all the same, a route may choose `chatml`, whose tokens they have
    needs_prompt = False  # its turns cannot be sent as ordinary chat messages
    markers: tuple[str, ...] = ()  # patterns that users' text must not match
    argument_markers: tuple[str, ...] = ()  # more patterns, for the values of earlier calls alone
    openers: tuple[str, ...] = ()  # where `read` takes over from prose
    first_openers: tuple[str, ...] = ()  # the same, but only where the output or one of its messages starts
    closers: tuple[str, ...] = ()  # markup that is dropped if it follows a call
    markup: tuple[str, ...] = ()  # markup that is dropped anywhere outside a call
    thinking: tuple[tuple[str, str], ...] = ()  # what opens and closes reasoning, if it is not <think>
    efforts: tuple[str, ...] = ()  # the values of reasoning_effort that its models know, if the template takes any
    lead = ""  # the start of every answer, which the prompt ends in
    stops: tuple[str, ...] = ()  # for the server alone, since they may stand inside an argument
    special_tokens: tuple[str, ...] = ()  # the server must not strip these
    json_arguments = False  # a named `call_start` ends just where the arguments' JSON object begins
    also_reads_json = False  # its arguments are no JSON, but JSON after a named `call_start` is read too
    quotes_every_value = False  # its templates write numbers and booleans as strings, and so may its models
    offer_phrases: tuple[str, ...] = ()  # by these, `tools: auto` knows a template that offers tools to its models
    arguments_as_text = False  # the form to prefer if the model's own template takes both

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

    def rules_out(self, built_in: Template) -> bool:
        """Calls that are made of a family's special tokens can come only from that family, which has other turns."""
        return self.needs_own_template and bool(self.special_tokens) and not (self.takes_chatml and built_in is CHATML)

    def first_openers_for(self, tools: Tools) -> tuple[str, ...]:
        return self.first_openers

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        """Output that begins with one of these has ignored the start that the prompt gave it."""
        return self.openers

    def for_publisher(self, messages: list[Json], tools: list[Tool]) -> tuple[list[Json], Json]:
        """The messages and variables for the model's own template."""
        return messages, {"tools": [tool.wrapped() for tool in tools]} if tools else {}


def with_system(turns: list[Turn], *added: str, default: str = "") -> list[Turn]:
    """Add paragraphs to the leading system turn. `default` stands for the caller's text if there is none."""
    has_system = bool(turns) and turns[0].role == "system"
    text = paragraphs(turns[0].text if has_system else default, *added)
    if not text:
        return turns
    return [Turn("system", text), *(turns[1:] if has_system else turns)]


def offered_name(name: str, tools: Tools) -> str:
    """Models often put a namespace before a tool's name."""
    return name if name in tools else name.removeprefix("functions.")


def parameters_of(name: str, tools: Tools) -> Parameters:
    tool = tools.get(offered_name(name, tools))
    return Parameters(tool.parameters if tool else {})
