"""Qwen3-Coder: Hermes's outer tags around XML with raw values."""

import re
from typing import Any

from ..jsonio import Json, spaced
from ..prompts.templates import Turn
from ..request import Tool
from .base import Called, CallScan, Parsed, Tools, at_bracket, read_call_objects, with_system
from .hermes import NAME, Hermes
from .literals import properties_of, resolved, typed, types_of
from .scanner import SPACE, Malformed, Scan, Scanner

_KEY = re.compile(r"[^<>\n]*")
_FOLLOWS = {
    "</parameter>": ("<parameter=", "</function>", "</tool_call>"),
    "\n</function>": ("</tool_call>", "<function="),
}


def _raw(value: Any) -> str:
    return spaced(value) if isinstance(value, dict | list) else str(value)


def _elements(fields: Json, *skipped: str) -> str:
    return "".join(f"<{key}>{_raw(value)}</{key}>\n" for key, value in fields.items() if key not in skipped)


def _describe(tool: Tool) -> str:
    parameters = ""
    for name, schema in properties_of(tool.parameters).items():
        head = {"name": name, "type": " | ".join(types_of(schema, tool.parameters)) or "any"}
        parameters += (
            f"<parameter>\n{_elements(head)}{_elements(resolved(schema, tool.parameters), 'type')}</parameter>\n"
        )
    parameters += _elements(tool.parameters, "type", "properties")
    return f"<function>\n{_elements(tool.bare(), 'parameters')}<parameters>\n{parameters}</parameters>\n</function>"


def _write_call(name: str, values: Json) -> str:
    parameters = "".join(f"<parameter={key}>\n{_raw(value)}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def _value(scanner: Scanner, unseen: list[str]) -> Scan[str]:
    """A closing tag may be missing, or be part of the value, so what follows it decides."""
    pieces: list[str] = []
    next_keys = [f"\n<parameter={key}>" for key in unseen]
    markers = ("</parameter>", "\n</function>", "\n</tool_call>", "\n<parameter=")
    while found := (yield from scanner.until(markers, pieces.append)):
        if found == "\n<parameter=":
            if (yield from scanner.peek(*next_keys)):
                break
            pieces.append(scanner.skip(len(found)))
            continue
        passed = scanner.skip(len(found)) + (yield from scanner.run(SPACE))
        if (yield from scanner.peek(*_FOLLOWS.get(found, ()), "<tool_call>")) or scanner.exhausted:
            if found != "</parameter>":
                pieces.append("\n")
            break
        pieces.append(passed)
    else:
        raise Malformed
    return "".join(pieces).removeprefix("\n").removesuffix("\n" if found != "\n<parameter=" else "")


class QwenCoder(Hermes):
    json_arguments = False
    markers = (*Hermes.markers, r"</(?:function|parameter)>", r"<(?:function|parameter)=")
    openers = ("<tool_call>", "<function=")
    first_openers = ()

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        return with_system(
            turns,
            "# Tools",
            "You can call these functions:",
            "<tools>\n" + "\n".join(map(_describe, tools)) + "\n</tools>",
            "To call one, write exactly this form, with every required parameter, and write nothing after it:",
            _write_call("function_name", {"parameter_name": "the value, which may\nhave several lines"}),
            demands,
            default="You are a helpful assistant.",
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        written = "\n".join(_write_call(call.name, call.values) for call in calls)
        return "\n\n".join(filter(None, (text, written)))

    def call_start(self, name: str | None) -> str:
        return "<tool_call>\n<function=" + (f"{name}>\n" if name else "")

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        if (yield from scanner.accept("<tool_call>")) and (yield from at_bracket(scanner, "{")):
            calls = yield from read_call_objects(scanner, "</tool_call>")
            yield from scanner.after_space("</tool_call>")
            return calls
        if not (yield from scanner.accept("<function=")):
            return None
        name = yield from scanner.run(NAME)
        yield from scanner.expect(">")
        schema = tools[name].parameters if name in tools else {}
        arguments: Json = {}
        while (yield from scanner.after_space("<parameter=")):
            key = yield from scanner.run(_KEY)
            yield from scanner.expect(">")
            unseen = [each for each in properties_of(schema) if each != key and each not in arguments]
            arguments[key] = typed((yield from _value(scanner, unseen)), key, schema)
        closed = [(yield from scanner.after_space("</function>")), (yield from scanner.after_space("</tool_call>"))]
        if not any(closed) and not (yield from scanner.peek(*self.openers)) and (scanner.cut or not scanner.exhausted):
            raise Malformed
        return [Parsed(name, arguments)]
