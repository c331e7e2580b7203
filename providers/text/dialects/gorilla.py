"""Gorilla OpenFunctions v2: calls in Python's syntax.

The publisher's prompt has one turn. Earlier calls are replayed as output, and results as a new instruction.
"""

from ...core.jsonio import spaced
from ...core.request import Tool
from ..parsing.base import CallScan, Dialect, Parsed, Tools, with_system
from ..parsing.python_calls import python_arguments, read_python_call
from ..parsing.scanner import Scanner
from ..templates.built_in import SPECIAL_TOKEN, WIDE_SPECIAL_TOKEN, Frame, Turn
from ..templates.escaping import Escaper
from ..templates.messages import Called, Result

_MARKER = "<<function>>"


class Gorilla(Dialect):
    template = Frame(
        around={
            "first system": ("", "\n"),
            "user": ("### Instruction: ", "\n"),
            "assistant": ("### Response: ", "\n<|EOT|>\n"),
        },
        opening="### Response: ",
        stops=("<|EOT|>",),
        markers=(SPECIAL_TOKEN, WIDE_SPECIAL_TOKEN, r"### (?:Instruction|Response):"),
    )
    needs_prompt = True
    markers = (r"<<(?:function|question)>>",)
    openers = (_MARKER,)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        # The tools go before the first question.
        listed = f"{_MARKER}{spaced([tool.bare() for tool in tools])}\n<<question>>" if tools else ""
        framed: list[Turn] = []
        for turn in with_system(turns, demands, default="You are a helpful programming assistant."):
            if turn.role == "user":
                framed.append(Turn("user", (listed or "<<question>> ") + turn.text))
                listed = ""
            else:
                framed.append(turn)
        if listed:
            framed.append(Turn("user", listed))
        return framed

    def write_answer(self, text: str, calls: list[Called]) -> str:
        escaper = Escaper(self.markers + self.template.markers)
        return text + "".join(f"{_MARKER}{call.name}({escaper.json(python_arguments(call))})" for call in calls)

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("user", "\n".join(f"{result.name} returned: {result.text}" for result in results))]

    def call_start(self, name: str | None) -> str:
        return f"{_MARKER}{name}(" if name else _MARKER

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        calls: list[Parsed] = []
        while call := (yield from read_python_call(scanner, tools, _MARKER)):
            calls.append(call)
            # The hosted model joins its calls with commas.
            if not (yield from scanner.peek(",")):
                break
            if not (yield from scanner.peek(*(f",{space}{name}(" for name in tools for space in ("", " ", "\n")))):
                break
            scanner.skip(1)
        return calls or None
