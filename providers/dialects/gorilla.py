"""Gorilla OpenFunctions v2: calls in Python's syntax.

The publisher's prompt has one turn. Earlier calls are replayed as output, and results as a new instruction.
"""

import re

from ..jsonio import spaced
from ..prompts.escaping import Escaper
from ..prompts.templates import SPECIAL_TOKEN, Frame, Turn
from ..request import Tool
from .base import Called, CallScan, Dialect, Parsed, Result, Tools, with_system
from .hermes import NAME
from .literals import read_python_arguments, read_value
from .scanner import Scan, Scanner

_MARKER = "<<function>>"
_STRING_OR_WORD = re.compile(r'"(?:[^"\\]++|\\.)*+"|true|false|null')
_PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}


def _python_arguments(call: Called) -> str:
    """From the call's JSON, whose escapes are Python's too."""
    arguments: list[str] = []
    for key, value in read_value(call.json).items():
        literal = _STRING_OR_WORD.sub(lambda match: _PYTHON_WORDS.get(match[0], match[0]), spaced(value))
        arguments.append(f"{key if re.fullmatch(r'[\w.-]+', key) else spaced(key)}={literal}")
    return ", ".join(arguments)


def read_python_call(scanner: Scanner, tools: Tools, *enders: str) -> Scan[Parsed | None]:
    name = yield from scanner.run(NAME)
    if not name or not (yield from scanner.peek("(")):
        return None
    known = tools.get(name) or tools.get(name.removeprefix("functions."))
    text = yield from scanner.bracketed(*enders)
    return Parsed(name, read_python_arguments(text, known.parameters if known else {}))


def read_more_python_calls(scanner: Scanner, tools: Tools, *enders: str) -> Scan[list[Parsed]]:
    calls: list[Parsed] = []
    while (yield from scanner.peek(*(f",{space}{name}(" for name in tools for space in ("", " ", "\n")))):
        scanner.skip(1)
        yield from scanner.after_space()
        calls += filter(None, [(yield from read_python_call(scanner, tools, *enders))])
    return calls


class Gorilla(Dialect):
    template = Frame(
        around={
            "first system": ("", "\n"),
            "user": ("### Instruction: ", "\n"),
            "assistant": ("### Response: ", "\n<|EOT|>\n"),
        },
        opening="### Response: ",
        stops=("<|EOT|>",),
        markers=(SPECIAL_TOKEN, "<\uff5c[^\uff5c]{1,60}\uff5c>", r"### (?:Instruction|Response):"),
    )
    needs_prompt = True
    markers = (r"<<(?:function|question)>>",)
    openers = (_MARKER,)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        listed = f"{_MARKER}{spaced([tool.bare() for tool in tools])}\n<<question>>" if tools else ""
        framed: list[Turn] = []
        for turn in with_system(turns, demands, default="You are a helpful programming assistant."):
            if turn.role == "user":
                turn, listed = Turn("user", f"{listed or '<<question>> '}{turn.text}"), ""
            framed.append(turn)
        return [*framed, Turn("user", listed)] if listed else framed

    def write_answer(self, text: str, calls: list[Called]) -> str:
        escape = Escaper(self.markers + self.template.markers)
        return text + "".join(f"{_MARKER}{call.name}({escape.json(_python_arguments(call))})" for call in calls)

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("user", "\n".join(f"{result.name} returned: {result.text}" for result in results))]

    def call_start(self, name: str | None) -> str:
        return _MARKER + (f"{name}(" if name else "")

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        yield from scanner.after_space()
        call = yield from read_python_call(scanner, tools, _MARKER)
        return call and [call, *(yield from read_more_python_calls(scanner, tools, _MARKER))]
