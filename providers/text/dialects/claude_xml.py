"""Claude 2.1's XML: raw, unescaped values that take their type from the schema."""

import re
from typing import Any

from ...core.jsonio import Json, spaced
from ...core.request import Tool
from ...fitting.schemas import required_names
from ..parsing.base import CallScan, Dialect, Parsed, Tools, parameters_of, with_system
from ..parsing.parameters import ExpansionBudget, Parameters
from ..parsing.scanner import SPACE, Malformed, Scan, Scanner
from ..templates.built_in import CLAUDE_2_1, Turn
from ..templates.escaping import BREAK
from ..templates.messages import Called, Result, paragraphs

_KEY = re.compile(r"[^<>/\n]*")


def _element(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else spaced(value)
    return f"<{name}>{text.replace(f'</{name}>', f'<{BREAK}/{name}>')}</{name}>\n"


def _elements(fields: Json) -> str:
    return "".join(_element(name, value) for name, value in fields.items())


def _describe(tool: Tool, budget: ExpansionBudget) -> str:
    parameters = Parameters(tool.parameters, budget)
    required = required_names(tool.parameters)
    pieces = ["<tool_description>\n", _elements({"tool_name": tool.name, "description": tool.description})]
    pieces.append("<parameters>\n")
    for name, given in parameters.properties.items():
        schema = parameters.resolve(given)
        fields: Json = {"name": name, "type": " or ".join(parameters.type_names(schema)), "description": ""}
        fields |= {key: value for key, value in schema.items() if key not in ("type", "title")}
        if name in required:
            fields["required"] = True
        pieces.append(f"<parameter>\n{_elements(fields)}</parameter>\n")
    pieces.append("</parameters>\n")
    definitions = tool.parameters.get("$defs") or tool.parameters.get("definitions")
    if definitions:
        pieces.append(_element("definitions", definitions))
    return "".join(pieces) + "</tool_description>\n"


def _invoke(name: str, values: Json) -> str:
    return f"<invoke>\n<tool_name>{name}</tool_name>\n<parameters>\n{_elements(values)}</parameters>\n</invoke>\n"


def _result(result: Result) -> str:
    return f"<result>\n<tool_name>{result.name}</tool_name>\n<stdout>\n{result.text}\n</stdout>\n</result>\n"


def _read_value(scanner: Scanner, key: str, followers: tuple[str, ...]) -> Scan[str]:
    """The closing tag may also stand inside the value. The real one closes no inner element, and a tag follows it."""
    closer = f"</{key}>"
    pieces: list[str] = []
    open_elements = 0
    while True:
        piece = yield from scanner.text_until(closer)
        pieces.append(piece)
        open_elements += piece.count(f"<{key}>") + piece.count(f"<{key} ")
        space = yield from scanner.run(SPACE)
        if (yield from scanner.peek(*(followers if open_elements else ("<",)))) or scanner.exhausted:
            return "".join(pieces).replace(f"<{BREAK}/{key}>", closer)
        pieces += (closer, space)
        open_elements = max(open_elements - 1, 0)


class ClaudeXml(Dialect):
    template = CLAUDE_2_1
    markers = (r"</?(?:function_calls|function_results|invoke|stdout|tool_name|tool_description)>",)
    argument_markers = ("</parameters>",)
    openers = ("<function_calls>", "<invoke>")
    stops = ("</function_calls>",)
    closers = ("</invoke>", "</function_calls>")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        budget = ExpansionBudget()
        sample = _invoke("$TOOL_NAME", {"$PARAMETER_NAME": "$PARAMETER_VALUE"})
        return with_system(
            turns,
            "You have tools that you can use to answer. Call them in this form, with lists and objects as JSON:\n"
            f"<function_calls>\n{sample}</function_calls>",
            f"These are the tools:\n<tools>\n{''.join(_describe(tool, budget) for tool in tools)}</tools>",
            demands,
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        if not calls:
            return text
        invokes = "".join(_invoke(call.name, call.values) for call in calls)
        return paragraphs(text, f"<function_calls>\n{invokes}</function_calls>")

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("user", f"<function_results>\n{''.join(map(_result, results))}</function_results>")]

    def call_start(self, name: str | None) -> str:
        return "<function_calls>\n<invoke>\n<tool_name>" + (f"{name}</tool_name>" if name else "")

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        yield from scanner.accept("<function_calls>")
        if not (yield from scanner.after_space("<invoke>")) or not (yield from scanner.after_space("<tool_name>")):
            return None
        name = (yield from scanner.run(_KEY)).strip()
        yield from scanner.expect("</tool_name>")
        parameters = parameters_of(name, tools)
        followers = ("</parameters>", "</invoke>", *(f"<{key}>" for key in parameters.properties))
        arguments: Json = {}
        yield from scanner.after_space("<parameters>", "<parameters/>", "<parameters />")
        while (found := (yield from scanner.after_space("</parameters>", "</invoke>", "<"))) == "<":
            key = (yield from scanner.run(_KEY)).strip()
            is_empty = (yield from scanner.expect("/>", ">")) == "/>"
            text = "" if is_empty else (yield from _read_value(scanner, key, followers))
            arguments[key] = parameters.typed(key, text)
        is_closed = found == "</invoke>" or (yield from scanner.after_space("</invoke>"))
        if not is_closed and (scanner.cut or not found):
            raise Malformed
        yield from scanner.after_space("</function_calls>")
        return [Parsed(name, arguments)]
