"""Turns a schema in Google's dialect of OpenAPI into JSON Schema."""

import re
from typing import Any

from pydantic.alias_generators import to_snake

from ...core.jsonio import Json, is_list, is_object, load_any
from ...fitting.schemas import map_schemas

_TYPES = ("type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null")  # by their numbers
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KEYWORDS = {to_snake(name): name for name in (*_COUNTS, "anyOf", "additionalProperties", "propertyOrdering")} | {
    "ref": "$ref",
    "defs": "$defs",
    "type_": "type",
    "format_": "format",
}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?", re.ASCII)


def _type_name(given: Any) -> Any:
    if type(given) is int and 0 <= given < len(_TYPES):
        return _TYPES[given]
    return given.lower() if isinstance(given, str) else given


def _number(value: Any) -> Any:
    """Google writes 64-bit integers, and the values of every enum, as text."""
    number = load_any(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else None
    return value if number is None else number


def _or_null(schema: Json) -> Json:
    if is_list(schema.get("enum")) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    elif is_list(schema.get("anyOf")):
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    elif "$ref" in schema:
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}, {"type": "null"}]
    return schema


def _restated(given: Json) -> Json:
    schema = {_KEYWORDS.get(name, name): value for name, value in given.items()}
    kind = schema.get("type")
    if kind is not None:
        schema["type"] = kind = [*map(_type_name, kind)] if is_list(kind) else _type_name(kind)
    if kind == _TYPES[0]:
        del schema["type"]
    if kind in ("integer", "number") and is_list(schema.get("enum")):
        schema["enum"] = [*map(_number, schema["enum"])]
    if schema.get("format") == "enum":
        del schema["format"]
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = re.sub("^#/defs/", "#/$defs/", schema["$ref"])
    schema |= {name: _number(schema[name]) for name in _COUNTS if name in schema}
    order = schema.pop("propertyOrdering", None)
    if is_list(order) and is_object(properties := schema.get("properties")):
        first = {name: properties[name] for name in order if isinstance(name, str) and name in properties}
        schema["properties"] = first | properties
    return _or_null(schema) if schema.pop("nullable", None) is True else schema


def json_schema(schema: Json) -> Json:
    """It also takes one that is JSON Schema already, since Gemini CLI writes types in capitals there too."""
    return map_schemas(schema, _restated)
