"""Mistral: written as Nemo has it, and read in the forms of Nemo, Small 3.2 and Ministral."""

from ..jsonio import spaced
from ..prompts.templates import MISTRAL, Turn
from ..request import Tool
from .base import (
    Called,
    CallScan,
    Dialect,
    Parsed,
    Result,
    Tools,
    as_arguments,
    at_bracket,
    call_object,
    call_object_start,
    read_call_objects,
    with_system,
)
from .hermes import NAME
from .literals import read_value
from .scanner import Malformed, Scanner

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
        last = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
        while last and turns[last - 1].role in ("user", "system"):  # these share one [INST]
            last -= 1
        return [*turns[:last], Turn("tools", spaced([tool.wrapped() for tool in tools])), *turns[last:]]

    def write_answer(self, text: str, calls: list[Called]) -> str:
        written = ", ".join(call_object(call, more=f', "id": "{call.id}"') for call in calls)
        return f"{text}{_MARKER}[{written}]" if calls else text

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", spaced({"content": result.text, "call_id": result.id})) for result in results]

    def call_start(self, name: str | None) -> str:
        return f"{_MARKER}[{call_object_start(name)}"

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        if (yield from at_bracket(scanner)):
            return (yield from read_call_objects(scanner, _MARKER))
        if not (name := (yield from scanner.run(NAME))):
            return None
        if (yield from scanner.accept("[CALL_ID]")):
            yield from scanner.run(NAME)
        yield from scanner.accept("[ARGS]")
        if not (yield from at_bracket(scanner, "{")):
            raise Malformed
        return [Parsed(name, as_arguments(read_value((yield from scanner.bracketed(_MARKER)))))]
