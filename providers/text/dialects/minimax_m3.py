"""MiniMax M3: arguments are nested XML elements, and a special token stands before every tag."""

import re
from typing import Any

from ...core.jsonio import Json, is_list, is_object, spaced
from ..parsing.literals import MAX_DEPTH
from ..parsing.parameters import Parameters, alternatives_of, typed_value
from ..parsing.scanner import Malformed, Scan, Scanner
from ..templates.messages import Called
from .tagged import TaggedArguments

_TOKEN = "]<]minimax[>["
_KEY = re.compile(r"[^<>]*")

type _Content = str | list[tuple[str, _Content]]


def _write(value: Any) -> str:
    if is_object(value) or is_list(value):
        children = value.items() if is_object(value) else (("item", each) for each in value)
        return "".join(f"{_TOKEN}<{key}>{_write(each)}{_TOKEN}</{key}>" for key, each in children)
    return value if isinstance(value, str) else spaced(value)


def _read_content(scanner: Scanner, depth: int) -> Scan[_Content]:
    """An element's text or children, up to its closing tag."""
    if depth > MAX_DEPTH:
        raise Malformed
    text: list[str] = []
    children: list[tuple[str, _Content]] = []
    while (yield from scanner.until((_TOKEN,), text.append)):
        if (yield from scanner.peek(f"{_TOKEN}</")):
            return children or "".join(text)
        yield from scanner.expect(f"{_TOKEN}<")
        key = yield from scanner.run(_KEY)
        yield from scanner.expect(">")
        children.append((key, (yield from _read_content(scanner, depth + 1))))
        yield from scanner.expect(f"{_TOKEN}</{key}>")
    raise Malformed


def _item_schema(schema: Any, parameters: Parameters) -> Any:
    resolved = parameters.resolve(schema)
    options = (parameters.resolve(option) for option in (resolved, *alternatives_of(resolved)))
    return next((option["items"] for option in options if "items" in option), None)


def _typed(content: _Content, schema: Any, parameters: Parameters) -> Any:
    types = parameters.types_of(schema)
    if isinstance(content, str):
        if not content.strip() and "string" not in types and ("array" in types or "object" in types):
            return [] if "array" in types else {}
        return typed_value(content, types)
    if types != ["object"] and all(key == "item" for key, _ in content):
        item_schema = _item_schema(schema, parameters)
        return [_typed(child, item_schema, parameters) for _, child in content]
    properties = parameters.properties_of(schema)
    return {key: _typed(child, properties.get(key), parameters) for key, child in content}


class MiniMaxM3(TaggedArguments):
    section = _TOKEN + "<tool_call>\n{calls}" + _TOKEN + "</tool_call>"
    call = _TOKEN + '<invoke name="{name}">{arguments}' + _TOKEN + "</invoke>\n"
    thinking = (("<mm:think>", "</mm:think>"),)
    special_tokens = (_TOKEN,)

    def write_arguments(self, call: Called) -> str:
        return _write(call.values)

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Scan[Json]:
        content = yield from _read_content(scanner, 0)
        yield from self.read_call_end(scanner)
        if isinstance(content, str):
            if content.strip():
                raise Malformed
            return {}
        return {key: _typed(child, parameters.properties.get(key), parameters) for key, child in content}
