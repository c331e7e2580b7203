"""Hermes, Qwen and Arch-Function: JSON inside <tool_call> tags."""

import re

from ...core.jsonio import spaced
from ...core.request import Tool
from ..parsing.base import DEFAULT_PERSONA, CallScan, Dialect, Parsed, Tools, with_system
from ..parsing.json_calls import at_bracket, call_object, call_object_start, read_arguments, read_call_objects
from ..parsing.scanner import NAME, SPACE, Scanner
from ..templates.built_in import Turn
from ..templates.messages import Called, Result

_CALL_TAGS = ("<tool_call>", "<function_call>")
_TAGS = (*_CALL_TAGS, "<tools>", "<tool>", "<response>", "<json>", "<JSON>", "<xml>")  # models drift to the others
_NAMING_TAGS = {"<function=": ">", '<function name="': '">'}
_FENCES = ("```json\n", "```xml\n", "```\n")
_OBJECT_STARTS = ('{"name"', '{ "name"', '{\n  "name"', '{\n    "name"')
_STRAY_PUNCTUATION = re.compile(r"[\s})\],;]*")


def write_tool_responses(results: list[Result]) -> list[Turn]:
    return [Turn("user", "\n".join(f"<tool_response>\n{result.text}\n</tool_response>" for result in results))]


class Hermes(Dialect):
    json_arguments = True
    markers = (r"</?(?:tool_call|tool_response|function_call)>",)
    openers = (*_TAGS, *_NAMING_TAGS)
    first_openers = (*_OBJECT_STARTS, *(fence + start for fence in _FENCES for start in (*_OBJECT_STARTS, _TAGS[0])))
    closers = (*(f"</{tag[1:]}" for tag in _TAGS), "</function>")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        """Small models talk about a call, and make none, unless the offer names the tags. Measure any change."""
        if not tools:
            return turns
        listed = "\n".join(spaced(tool.wrapped()) for tool in tools)
        return with_system(
            turns,
            "# Tools",
            "You can call one or more functions to help with the user's query.\n"
            f"Their signatures are within <tools></tools> XML tags:\n\n<tools>\n{listed}\n</tools>",
            "For every call, return one json object with the function's name and arguments "
            "within <tool_call></tool_call> XML tags:\n"
            '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>',
            demands,
            default=DEFAULT_PERSONA,
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        written = [f"<tool_call>\n{call_object(call)}\n</tool_call>" for call in calls]
        return "\n".join(filter(None, [text, *written]))

    def write_results(self, results: list[Result]) -> list[Turn]:
        return write_tool_responses(results)

    def call_start(self, name: str | None) -> str:
        return f"<tool_call>\n{call_object_start(name)}"

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return (*self.openers, *(call_object_start(name) for name in tools))

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        outer_fence = yield from scanner.accept(*_FENCES)
        tag = yield from scanner.accept(*_TAGS)
        if tag:
            yield from scanner.after_space(tag)  # it may be doubled
            yield from scanner.run(SPACE)
        naming_tag = yield from scanner.accept(*_NAMING_TAGS)
        if naming_tag:
            return (yield from self._read_named(scanner, _NAMING_TAGS[naming_tag]))
        inner_fence = tag and (yield from scanner.after_space("```json", "```"))
        if not (yield from at_bracket(scanner)):
            return None
        closer = f"</{tag[1:]}" if tag else "</tool_call>"
        calls: list[Parsed] = []
        while not calls or (yield from scanner.peek("{")):
            calls += yield from read_call_objects(scanner, closer, "```", "<tool_call>", tagged=tag in _CALL_TAGS)
            yield from scanner.run(_STRAY_PUNCTUATION)
        if inner_fence:
            yield from scanner.accept("```")
        yield from scanner.after_space(closer)
        if outer_fence:
            yield from scanner.after_space("```")
        return calls

    def _read_named(self, scanner: Scanner, tag_end: str) -> CallScan:
        """`<function=NAME>{...}</function>`, which is also Functionary 3.1's form."""
        name = yield from scanner.run(NAME)
        if not (yield from scanner.accept(tag_end)) or not (yield from at_bracket(scanner, "{")):
            return None
        return [Parsed(name, (yield from read_arguments(scanner, "</function>")))]
