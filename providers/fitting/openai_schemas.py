"""Fits JSON Schemas to what OpenAI takes. The rules are from its guide to structured outputs, and its refusals."""

from ..core.changes import Changes
from ..core.jsonio import Json, is_list
from .schemas import UNIONS, map_schemas, move_to_description, properties_of, required_names, without_root_union

_REFUSED_AT_TOP = ("enum", "const", "not")
_NEVER_STRICT = frozenset(
    {"oneOf", "allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "patternProperties"}
)
_GIVE_A_TYPE = frozenset({"type", "anyOf", "$ref", "enum", "const"})


def _has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return kind == name or (is_list(kind) and name in kind)


def _with_items(schema: Json) -> Json:
    if is_list(schema.get("items")):  # a tuple, as older drafts write it
        return schema | {"prefixItems": schema["items"], "items": {}}
    return schema | {"items": {}} if _has_type(schema, "array") and "items" not in schema else schema


def plain_parameters(schema: Json, changes: Changes) -> Json:
    refused = [keyword for keyword in _REFUSED_AT_TOP if keyword in schema]
    if refused or any(keyword in schema for keyword in UNIONS):
        changes.note("tools", "merged a union at the top of a tool's parameters into one object")
        schema = move_to_description(without_root_union(schema), refused)
    return map_schemas({"type": "object", "properties": {}} | schema, _with_items)


def strict_form(schema: Json) -> Json | None:
    """The schema with its objects closed. None if OpenAI cannot enforce it without changing what it asks for."""
    is_enforceable = schema.get("type") == "object" and "anyOf" not in schema

    def close(inner: Json) -> Json:
        nonlocal is_enforceable
        if _GIVE_A_TYPE.isdisjoint(inner) or not _NEVER_STRICT.isdisjoint(inner):
            is_enforceable = False
        if not _has_type(inner, "object"):
            return inner
        properties = properties_of(inner)
        others = inner.get("additionalProperties")
        is_map = others is not False and (others is not None or not (properties or inner is schema))
        if is_map or properties.keys() - required_names(inner):
            is_enforceable = False
        return inner | {"additionalProperties": False}

    closed = map_schemas(schema, close)
    return closed if is_enforceable else None
