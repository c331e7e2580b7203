"""Hermes, Qwen and Arch-Function: JSON inside <tool_call> tags."""

import re

from ..jsonio import spaced
from ..prompts.templates import Turn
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
from .literals import read_value
from .scanner import Scanner

# Models drift to the others.
_TAGS = ("<tool_call>", "<function_call>", "<tools>", "<tool>", "<response>", "<json>", "<JSON>", "<xml>")
_NAMING_TAGS = {"<function=": ">", '<function name="': '">'}
_LEFTOVERS = re.compile(r"[\s})\],;]*")
NAME = re.compile(r"[\w.:/-]*")


class Hermes(Dialect):
    json_arguments = True
    markers = (r"</?(?:tool_call|tool_response|tools|function_call)>",)
    openers = (*_TAGS, *_NAMING_TAGS)
    first_openers = tuple(
        fence + start
        for fence in ("", "```json\n", "```xml\n", "```\n")
        for start in ('{"name"', '{ "name"', '{\n  "name"', '{\n    "name"', "<tool_call>")
        if fence or start[0] == "{"
    )
    closers = (*(f"</{tag[1:]}" for tag in _TAGS), "</function>")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        listed = "\n".join(spaced(tool.wrapped()) for tool in tools)
        return with_system(
            turns,
            "# Tools",
            "You can call functions when they help with the user's request.",
            f"These are their signatures:\n<tools>\n{listed}\n</tools>",
            "To call one, write a JSON object with its name and arguments, in tags like these:\n"
            '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>',
            demands,
            default="You are a helpful assistant.",
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        return "\n".join(filter(None, [text, *(f"<tool_call>\n{call_object(call)}\n</tool_call>" for call in calls)]))

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("user", "\n".join(f"<tool_response>\n{result.text}\n</tool_response>" for result in results))]

    def call_start(self, name: str | None) -> str:
        return f"<tool_call>\n{call_object_start(name)}"

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return (*self.openers, *(call_object_start(name) for name in tools))

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        fenced = yield from scanner.accept("```json\n", "```xml\n", "```\n")
        tag = yield from scanner.accept(*_TAGS)
        if tag:
            yield from scanner.after_space(tag)
            yield from scanner.after_space()
        if naming := (yield from scanner.accept(*_NAMING_TAGS)):
            name = yield from scanner.run(NAME)
            if not (yield from scanner.accept(_NAMING_TAGS[naming])) or not (yield from at_bracket(scanner, "{")):
                return None
            return [Parsed(name, as_arguments(read_value((yield from scanner.bracketed("</function>")))))]
        inner_fence = tag and (yield from scanner.after_space("```json", "```"))
        if not (yield from at_bracket(scanner)):
            return None
        closer = f"</{tag[1:]}" if tag else "```"
        calls: list[Parsed] = []
        while not calls or (yield from scanner.peek("{")):
            calls += yield from read_call_objects(scanner, closer, "```", "<tool_call>", tagged=tag in _TAGS[:2])
            yield from scanner.run(_LEFTOVERS)
        if inner_fence:
            yield from scanner.accept("```")
        yield from scanner.after_space(closer if tag else "</tool_call>")
        if fenced:
            yield from scanner.after_space("```")
        return calls
