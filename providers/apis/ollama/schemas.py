"""Restates a tool's parameters in the few keywords that Ollama reads. It drops all others without a word."""

from typing import Any

from ...core.jsonio import Json, is_list, is_object, object_in, text_in
from ...core.request import Tool
from ...fitting.schemas import UNIONS, move_to_description, properties_of, required_names, resolve, without_root_union

_KEYWORDS = frozenset({"type", "description", "enum", "anyOf", "items", "properties", "required"})
_DEFINITIONS = ("$defs", "definitions")
_MAX_COPIED_SCHEMAS = 2000  # in one tool; a few references can stand for millions
_MAX_OPEN_REFERENCES = 8


def _is_type(value: Any) -> bool:
    return isinstance(value, str) or (is_list(value) and all(isinstance(name, str) for name in value))


def _in_known_words(schema: Json) -> Json:
    schema = dict(schema)
    if "const" in schema and "enum" not in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    if "description" in schema:
        schema["description"] = text_in(schema["description"])
    return schema


def _unread_keywords(schema: Json) -> list[str]:
    """One of the wrong type would get the whole request refused."""
    is_readable = {
        "type": _is_type(schema.get("type")),
        "enum": is_list(schema.get("enum")),
        "anyOf": is_list(schema.get("anyOf")),
    }
    return [keyword for keyword in schema if keyword not in _KEYWORDS or not is_readable.get(keyword, True)]


class _Restater:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._copies_left = _MAX_COPIED_SCHEMAS

    def _merged(self, schema: Json, open_references: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
        """The schema with what it refers to written out, unless that would never end."""
        opened = list(open_references)
        while True:
            parts = schema.get("allOf")
            reference = text_in(schema.get("$ref"))
            may_copy = self._copies_left > 0 and len(opened) < _MAX_OPEN_REFERENCES
            if is_list(parts) and len(parts) == 1:
                keyword, meant = "allOf", parts[0]
            elif reference and may_copy and reference not in opened:
                keyword, meant = "$ref", resolve(self._root, reference)
                opened.append(reference)
            else:
                break
            if not is_object(meant):
                break
            schema = meant | {name: value for name, value in schema.items() if name != keyword}
        return schema, tuple(opened)

    def restate(self, given: Any, open_references: tuple[str, ...] = ()) -> Json:
        schema, open_references = self._merged(object_in(given), open_references)
        self._copies_left -= bool(open_references)
        schema = _in_known_words({name: value for name, value in schema.items() if name not in _DEFINITIONS})
        if given is self._root and not schema.keys().isdisjoint(UNIONS):
            schema = without_root_union(self._root | schema)
            schema = {name: value for name, value in schema.items() if name not in _DEFINITIONS}
        schema = move_to_description(schema, _unread_keywords(schema))
        if "properties" in schema:
            named = properties_of(schema).items()
            schema["properties"] = {name: self.restate(each, open_references) for name, each in named}
        if "required" in schema:
            schema["required"] = required_names(schema)
        if "anyOf" in schema:
            schema["anyOf"] = [self.restate(each, open_references) for each in schema["anyOf"]]
        if is_object(schema.get("items")):
            schema["items"] = self.restate(schema["items"], open_references)
        return schema


def readable_tool(tool: Tool) -> Json:
    parameters = _Restater(tool.parameters).restate(tool.parameters)
    remark = parameters.pop("description", "")  # the top of the parameters has no place for one
    description = f"{tool.description}\n{remark}".strip() if remark else tool.description
    parameters |= {"type": "object", "properties": properties_of(parameters)}
    return Tool(tool.name, description, parameters).wrapped()
