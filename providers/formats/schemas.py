"""Fits a JSON Schema to what Claude's constrained decoding takes."""

from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from ..jsonio import Json, compact, is_list, is_object

_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("maxItems", "uniqueItems", "minProperties", "maxProperties"),
}
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_LISTED_SCHEMAS = ("anyOf", "allOf", "prefixItems")


class _Unfit(Exception):
    pass


def _is_recursive(schema: Json) -> bool:
    """Each place in the schema depends on its children, and on the place that its `$ref` points to."""
    needs: dict[str, list[str]] = {}
    waiting: list[tuple[str, Any]] = [("#", schema)]
    while waiting:
        place, value = waiting.pop()
        named = value.items() if is_object(value) else enumerate(value)
        children = [(f"{place}/{key}", each) for key, each in named if is_object(each) or is_list(each)]
        needs[place] = [child for child, _ in children]
        if is_object(value) and isinstance(value.get("$ref"), str):
            needs[place].append(unquote(value["$ref"]))
        waiting += children
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return True
    return False


def _fit(schema: Any, loosened: set[str]) -> Any:
    if not is_object(schema):
        return schema
    fitted: Json = {}
    moved: Json = {}
    for key, value in schema.items():
        if key == "allOf" and is_list(value) and len(value) > 1:
            raise _Unfit  # closed, its objects would rule each other out
        if key == "oneOf":
            loosened.add(key)
            key = "anyOf"
        if key in _BOUNDS or (key == "minItems" and value not in (0, 1)):
            moved[key] = value
        elif key in _NAMED_SCHEMAS and is_object(value):
            fitted[key] = {name: _fit(each, loosened) for name, each in value.items()}
        elif key in _LISTED_SCHEMAS and is_list(value):
            fitted[key] = [_fit(each, loosened) for each in value]
        else:
            fitted[key] = _fit(value, loosened) if key == "items" else value
    kind = schema.get("type")
    if kind == "object" or (is_list(kind) and "object" in kind) or "properties" in schema:
        extras = schema.get("additionalProperties")
        if is_object(extras) or (extras is not False and not schema.get("properties")):
            raise _Unfit  # a map; closed, it could only be empty
        if extras:
            loosened.add("additionalProperties")
        fitted["additionalProperties"] = False
    if moved:
        loosened.update(moved)
        fitted["description"] = f"{schema.get('description', '')} {compact(moved)}".strip()
    return fitted


def constrainable(schema: Json) -> tuple[Json | None, set[str]]:
    """The schema to send, or None if there is no such form of it; and the keywords that no longer hold as given."""
    loosened: set[str] = set()
    try:
        return None if _is_recursive(schema) else _fit(schema, loosened), loosened
    except _Unfit:
        return None, loosened
