"""Mistral: both dialects read the forms of Nemo, Small 3.2 and Ministral, and differ in the one that they write."""

from ...core.jsonio import spaced
from ...core.request import Tool
from ..parsing.base import CallScan, Dialect, Parsed, Tools, with_system
from ..parsing.json_calls import at_bracket, call_object, call_object_start, read_arguments, read_call_objects
from ..parsing.scanner import NAME, Scanner
from ..templates.built_in import MISTRAL, Turn
from ..templates.messages import Called, Result

_MARKER = "[TOOL_CALLS]"


class Mistral(Dialect):
    template = MISTRAL
    needs_prompt = True
    json_arguments = True
    markers = MISTRAL.markers
    openers = (_MARKER,)
    special_tokens = (_MARKER, "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        turns = with_system(turns, demands)
        position = self._tools_position(turns)
        return [*turns[:position], Turn("tools", spaced([tool.wrapped() for tool in tools])), *turns[position:]]

    def _tools_position(self, turns: list[Turn]) -> int:
        """Before the last [INST], which adjacent user and system turns share."""
        position = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
        while position and turns[position - 1].role in ("user", "system"):
            position -= 1
        return position

    def write_answer(self, text: str, calls: list[Called]) -> str:
        written = ", ".join(call_object(call, more=f', "id": "{call.id}"') for call in calls)
        return f"{text}{_MARKER}[{written}]" if calls else text

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", spaced({"content": result.text, "call_id": result.id})) for result in results]

    def call_start(self, name: str | None) -> str:
        return f"{_MARKER}[{call_object_start(name)}"

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        yield from scanner.after_space(_MARKER)  # it may be doubled
        if (yield from at_bracket(scanner)):
            return (yield from self._read_objects(scanner))
        name = yield from scanner.run(NAME)
        if not name:
            return None
        if (yield from scanner.accept("[CALL_ID]")):
            yield from scanner.run(NAME)
        yield from scanner.after_space("[ARGS]")
        return [Parsed(name, (yield from read_arguments(scanner, _MARKER)))]

    def _read_objects(self, scanner: Scanner) -> CallScan:
        """A list of calls, whose brackets may be missing."""
        calls = yield from read_call_objects(scanner, _MARKER)
        while (yield from scanner.accept(",")) and (yield from at_bracket(scanner, "{")):
            calls += yield from read_call_objects(scanner, _MARKER)
        return calls


class Ministral(Mistral):
    def _tools_position(self, turns: list[Turn]) -> int:
        return 0

    def write_answer(self, text: str, calls: list[Called]) -> str:
        return text + "".join(self.call_start(call.name) + call.json for call in calls)

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", result.text) for result in results]

    def call_start(self, name: str | None) -> str:
        return f"{_MARKER}{name}[ARGS]" if name else _MARKER
