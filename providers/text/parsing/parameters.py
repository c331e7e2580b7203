"""What a tool's schema says about its parameters, also when it was written by hand."""

import re
from typing import Any

from ...core.jsonio import Json, compact, is_list, is_object
from ...fitting.schemas import resolve
from .literals import read_value
from .scanner import Malformed

MAX_EXPANSION = 256 * 1024  # characters that following `$ref`s may add to the tools of one prompt
_MAX_REFERENCE_CHAIN = 8
_MAX_ALTERNATIVES = 16
_MAX_ALTERNATIVE_DEPTH = 3

_JSON_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    str: "string",
}
# People write Python's, Go's or SQL's names for types, and Gemini's are in capitals.
_TYPE_NAMES = re.compile(
    r"(?P<string>str|text|varchar|char|enum)|(?P<integer>u?int|long|short|unsigned)"
    r"|(?P<number>num|float|double|decimal)|(?P<boolean>bool|binary)|(?P<array>arr|list|tuple|sequence|set)"
    r"|(?P<object>object|dict|map)|(?P<null>null|none)",
    re.IGNORECASE,
)
_LOOKS_LIKE_A_CODE = re.compile(r"\s*(?:\+|-?0\d)")  # a phone number or a postcode, not a quantity


class ExpansionBudget:
    """One definition may be referred to thousands of times, so the sum of what is expanded is limited."""

    def __init__(self) -> None:
        self._left = MAX_EXPANSION

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def charge(self, schema: Json) -> None:
        self._left -= len(compact(schema))


def alternatives_of(schema: Json) -> list[Any]:
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return options if is_list(options) else []


def allowed_values(schema: Json) -> list[Any] | None:
    if is_list(schema.get("enum")):
        return schema["enum"]
    return [schema["const"]] if "const" in schema else None


def declared_types(schema: Json) -> list[str]:
    """Its `type`, in JSON Schema's own names. Unknown names are left out."""
    declared = schema.get("type")
    matches = (_TYPE_NAMES.match(str(name).strip()) for name in (declared if is_list(declared) else [declared or ""]))
    types = [match.lastgroup for match in matches if match and match.lastgroup]
    if types and schema.get("nullable") is True:
        types.append("null")
    return list(dict.fromkeys(types))


def json_type(value: Any) -> str:
    return _JSON_TYPES.get(value.__class__, "null")


class Parameters:
    """The schema of one tool's arguments."""

    def __init__(self, root: Json, budget: ExpansionBudget | None = None) -> None:
        self.root = root
        self.budget = budget or ExpansionBudget()
        self.properties = self.properties_of(root)

    def resolve(self, schema: Any) -> Json:
        """The schema with its local `$ref` followed. Once the budget is spent, the `$ref` stays."""
        for _ in range(_MAX_REFERENCE_CHAIN):
            if not is_object(schema) or not isinstance(schema.get("$ref"), str) or self.budget.is_spent:
                break
            target = resolve(self.root, schema["$ref"])
            if not is_object(target):
                break
            self.budget.charge(target)
            schema = target | {key: value for key, value in schema.items() if key != "$ref"}
        return schema if is_object(schema) else {}

    def properties_of(self, schema: Any) -> Json:
        """An object's own properties, or else those of its alternatives."""
        schema = self.resolve(schema)
        if is_object(schema.get("properties")):
            return schema["properties"]
        merged: Json = {}
        for option in alternatives_of(schema)[:_MAX_ALTERNATIVES]:
            properties = self.resolve(option).get("properties")
            if is_object(properties):
                merged = properties | merged
        return merged

    def types_of(self, schema: Any, depth: int = _MAX_ALTERNATIVE_DEPTH) -> list[str]:
        """The JSON types that a schema allows. Empty if it doesn't say."""
        if isinstance(schema, str):  # {"days": "integer"}
            schema = {"type": schema}
        fields = self.resolve(schema)
        if types := declared_types(fields):
            return types
        values = allowed_values(fields)
        if values is not None:
            return list(dict.fromkeys(map(json_type, values)))
        if "properties" in fields:
            return ["object"]
        if "items" in fields:
            return ["array"]
        options = alternatives_of(fields)[:_MAX_ALTERNATIVES] if depth else []
        return list(dict.fromkeys(name for option in options for name in self.types_of(option, depth - 1)))

    def type_names(self, schema: Json) -> list[str]:
        """For a description of the tool. A type that is not JSON's, such as `date`, keeps its name."""
        return self.types_of(schema) or [str(schema.get("type") or "any")]

    def typed(self, name: str, text: str) -> Any:
        """The value of a parameter that was written without quotes."""
        return typed_value(text, self.types_of(self.properties.get(name)))


def typed_value(text: str, types: list[str]) -> Any:
    """If the text is no value of one of these types, it stays text."""
    may_be_text = not types or "string" in types
    if types == ["string"] or (may_be_text and _LOOKS_LIKE_A_CODE.match(text)):
        return text
    try:
        value = read_value(text)
        if isinstance(value, str) and not may_be_text:  # in quotes, though it is no string
            value = read_value(value)
    except Malformed:
        return text
    kind = json_type(value)
    if kind == "string":
        return text
    if kind == "null" and may_be_text and text.strip() not in ("null", "None"):
        return text
    if not types or kind in types or (kind == "integer" and "number" in types):
        return value
    if isinstance(value, float) and "integer" in types and value.is_integer():
        return int(value)
    if may_be_text:
        return text
    if kind == "integer" and "boolean" in types and value in (0, 1):
        return bool(value)
    return None if kind == "null" else text
