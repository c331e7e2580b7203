"""Claude 2.1's XML: raw, unescaped values that take their type from the schema."""

import re
from typing import Any

from ..jsonio import Json, spaced
from ..prompts.escaping import BREAK
from ..prompts.templates import CLAUDE_2_1, Turn
from ..request import Tool
from .base import Called, CallScan, Dialect, Parsed, Result, Tools, with_system
from .literals import properties_of, resolved, typed, types_of
from .scanner import SPACE, Malformed, Scan, Scanner

_KEY = re.compile(r"[^<>/\n]*")


def _element(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else spaced(value)
    return f"<{name}>{text.replace(f'</{name}>', f'<{BREAK}/{name}>')}</{name}>\n"


def _describe(tool: Tool) -> str:
    root, parameters = tool.parameters, ""
    for name, given in properties_of(root).items():
        schema = resolved(given, root)
        fields = {"name": name, "type": " or ".join(types_of(schema, root)) or "any", "description": ""}
        fields |= {key: value for key, value in schema.items() if key not in ("type", "title")}
        required = {"required": True} if isinstance(root.get("required"), list) and name in root["required"] else {}
        parameters += f"<parameter>\n{''.join(_element(*pair) for pair in (fields | required).items())}</parameter>\n"
    definitions = _element("definitions", root["$defs"]) if "$defs" in root else ""
    head = _element("tool_name", tool.name) + _element("description", tool.description)
    return f"<tool_description>\n{head}<parameters>\n{parameters}</parameters>\n{definitions}</tool_description>\n"


def _invoke(name: str, values: Json) -> str:
    parameters = "".join(_element(key, value) for key, value in values.items())
    return f"<invoke>\n<tool_name>{name}</tool_name>\n<parameters>\n{parameters}</parameters>\n</invoke>\n"


def _value(scanner: Scanner, key: str, followers: list[str]) -> Scan[str]:
    """The closing tag may also stand inside the value. The real one closes no inner element, and a tag follows it."""
    pieces: list[str] = []
    inner = 0
    while True:
        pieces.append((yield from scanner.text_until(f"</{key}>")))
        inner += pieces[-1].count(f"<{key}>") + pieces[-1].count(f"<{key} ")
        space = yield from scanner.run(SPACE)
        if (yield from scanner.peek(*followers, *([] if inner else ["<"]))) or scanner.exhausted:
            return "".join(pieces)
        pieces += (f"</{key}>", space)
        inner = max(inner - 1, 0)


class ClaudeXml(Dialect):
    template = CLAUDE_2_1
    markers = (
        r"</?(?:function_calls|function_results|invoke|parameters|result|stdout|tools|tool_name|tool_description)>",
    )
    openers = ("<function_calls>", "<invoke>")
    stops = ("</function_calls>",)
    closers = ("</invoke>", "</function_calls>")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        sample = _invoke("$TOOL_NAME", {"$PARAMETER_NAME": "$PARAMETER_VALUE"})
        return with_system(
            turns,
            "You have tools that you can use to answer. Call them in this form, with lists and objects as JSON:\n"
            f"<function_calls>\n{sample}</function_calls>",
            f"These are the tools:\n<tools>\n{''.join(map(_describe, tools))}</tools>",
            demands,
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        invokes = "".join(_invoke(call.name, call.values) for call in calls)
        return "\n\n".join(filter(None, (text, invokes and f"<function_calls>\n{invokes}</function_calls>")))

    def write_results(self, results: list[Result]) -> list[Turn]:
        each = (
            f"<result>\n<tool_name>{r.name}</tool_name>\n<stdout>\n{r.text}\n</stdout>\n</result>\n" for r in results
        )
        return [Turn("user", f"<function_results>\n{''.join(each)}</function_results>")]

    def call_start(self, name: str | None) -> str:
        return "<function_calls>\n<invoke>\n<tool_name>" + (f"{name}</tool_name>" if name else "")

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        yield from scanner.accept("<function_calls>")
        if not (yield from scanner.after_space("<invoke>")) or not (yield from scanner.after_space("<tool_name>")):
            return None
        name = (yield from scanner.run(_KEY)).strip()
        yield from scanner.expect("</tool_name>")
        schema = tools[name].parameters if name in tools else {}
        followers = ["</parameters>", "</invoke>", *(f"<{key}>" for key in properties_of(schema))]
        arguments: Json = {}
        yield from scanner.after_space("<parameters>", "<parameters/>", "<parameters />")
        while (found := (yield from scanner.after_space("</parameters>", "</invoke>", "<"))) == "<":
            key = (yield from scanner.run(_KEY)).strip()
            is_empty = (yield from scanner.expect("/>", ">")) == "/>"
            arguments[key] = typed("" if is_empty else (yield from _value(scanner, key, followers)), key, schema)
        if found != "</invoke>" and not (yield from scanner.after_space("</invoke>")) and (scanner.cut or not found):
            raise Malformed
        yield from scanner.after_space("</function_calls>")
        return [Parsed(name, arguments)]
