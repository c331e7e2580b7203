"""Fits JSON Schemas to what Claude and Bedrock can enforce.

The rules are from platform.claude.com, "Structured outputs schema rules".
"""

import re
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ..core.jsonio import Json, compact, is_list, is_object
from .schemas import map_schemas, move_to_description, properties_of, required_names, resolve

# Claude's limits on all the enforced schemas of a request together.
MAX_STRICT_TOOLS = 20
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNION_PROPERTIES = 16
# The proxy's own, on objects and lists, which bounds its work. No provider compiles nearly so many.
MAX_SCHEMA_OBJECTS = 20_000

_UNENFORCED = frozenset(
    {
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
        *("maxItems", "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
        *("minProperties", "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas", "not", "if", "then", "else"),
    }
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
# Look-around, back-references, word boundaries, Unicode classes, and large counts.
_UNCOMPILED_REGEX = re.compile(r"\(\?[=!<P]|(?<!\\)\\[1-9kbBpP]|[{,]\d{4,9}\}")
_GIVE_A_TYPE = frozenset({"type", "anyOf", "$ref", "enum", "const", "properties"})
_MAY_STAND_BESIDE_ANY_OF = frozenset(
    {"anyOf", "title", "description", "default", "examples", "deprecated", "$defs", "definitions", "$schema"}
)


class _NotEnforceable(Exception):
    pass


@dataclass(slots=True)
class EnforcedSchema:
    schema: Json = field(default_factory=dict[str, Any])
    loosened: set[str] = field(default_factory=set[str])  # the keywords that no longer hold as given
    optional_count: int = 0
    union_count: int = 0


def _has_cycle(schema: Json) -> bool:
    """Each object or list depends on its children, and on what its `$ref` points to."""
    needs: dict[int, list[int]] = {}
    has_references = False
    waiting: list[Any] = [schema]
    while waiting:
        value = waiting.pop()
        inside = value.values() if is_object(value) else value
        children: list[Any] = [each for each in inside if is_object(each) or is_list(each)]
        waiting += children
        needs[id(value)] = [id(child) for child in children]
        if is_object(value) and "$ref" in value:
            has_references = True
            needs[id(value)].append(id(resolve(schema, value["$ref"])))
    if not has_references:
        return False
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return True
    return False


def _is_enforced(keyword: str, value: Any) -> bool:
    match keyword:
        case "minItems":
            return value in (0, 1)
        case "format":
            return value in _FORMATS
        case "pattern":
            return isinstance(value, str) and not _UNCOMPILED_REGEX.search(value)
        case "enum":
            return is_list(value) and bool(value) and not any(is_object(each) or is_list(each) for each in value)
        case "const":
            return not (is_object(value) or is_list(value))
        case _:
            return keyword not in _UNENFORCED


def _with_plain_union(schema: Json, loosened: set[str]) -> Json:
    """The only union that compiles is an `anyOf` with nothing but annotations beside it."""
    if "oneOf" in schema:
        if "anyOf" in schema:
            raise _NotEnforceable
        loosened.add("oneOf")
        schema = {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in schema.items()}
    beside = schema.keys() - _MAY_STAND_BESIDE_ANY_OF
    if "anyOf" not in schema or not beside:
        return schema
    branches = schema["anyOf"]
    if not (is_list(branches) and all(map(is_object, branches))):
        raise _NotEnforceable
    if beside == {"type"} and isinstance(schema["type"], str):
        typed = [each if "$ref" in each else {"type": schema["type"]} | each for each in branches]
        return {keyword: value for keyword, value in schema.items() if keyword != "type"} | {"anyOf": typed}
    if "type" not in schema or any("properties" in each or "$ref" in each for each in branches):
        raise _NotEnforceable  # without its branches it would allow too little, or anything
    loosened.add("anyOf")
    return move_to_description(schema, ["anyOf"])


def _closed(schema: Json, enforced: EnforcedSchema) -> Json:
    properties = properties_of(schema)
    others = schema.get("additionalProperties")
    if is_object(others) or (others is not False and not properties):
        raise _NotEnforceable  # a map; closed, it could only be empty
    if others:
        enforced.loosened.add("additionalProperties")
    enforced.optional_count += len(properties.keys() - required_names(schema))
    return schema | {"additionalProperties": False}


def _without_all_of(schema: Json) -> Json:
    """Older generators wrap a `$ref` in an `allOf` of one, to put a description beside it."""
    while "allOf" in schema:
        branches = schema["allOf"]
        if not (is_list(branches) and len(branches) == 1 and is_object(branches[0])):
            raise _NotEnforceable  # closed, its objects would rule each other out
        beside = {keyword: value for keyword, value in schema.items() if keyword != "allOf"}
        only: Json = branches[0]
        if (beside.keys() & only.keys()) - {"title", "description"}:
            raise _NotEnforceable
        schema = only | beside
    return schema


def _fit(schema: Json, enforced: EnforcedSchema) -> Json:
    schema = _without_all_of(schema)
    if "prefixItems" in schema or is_list(schema.get("items")):
        raise _NotEnforceable  # a tuple
    if not str(schema.get("$ref", "#")).startswith("#"):
        raise _NotEnforceable
    if schema.get("patternProperties") and not schema.get("properties"):
        raise _NotEnforceable
    unenforced = [keyword for keyword, value in schema.items() if not _is_enforced(keyword, value)]
    enforced.loosened.update(unenforced)
    schema = _with_plain_union(move_to_description(schema, unenforced), enforced.loosened)
    if _GIVE_A_TYPE.isdisjoint(schema):
        raise _NotEnforceable  # it allows any value
    if "enum" in schema and is_list(schema.get("type")):  # litellm#37881: refused, and the values say it all
        schema = {keyword: value for keyword, value in schema.items() if keyword != "type"}
    kind = schema.get("type")
    if "anyOf" in schema or (is_list(kind) and len(kind) > 1):
        enforced.union_count += 1
    if kind == "object" or (is_list(kind) and "object" in kind) or "properties" in schema:
        return _closed(schema, enforced)
    return schema


def enforceable(schema: Json) -> EnforcedSchema | None:
    """None if no form of the schema can be enforced."""
    if _has_cycle(schema):
        return None
    enforced = EnforcedSchema()
    try:
        enforced.schema = map_schemas(schema, lambda inner: _fit(inner, enforced))
    except _NotEnforceable:
        return None
    return enforced


class CompilerBudget:
    """What is left of the limits for one request."""

    def __init__(self) -> None:
        self._tools = MAX_STRICT_TOOLS
        self._optional = MAX_OPTIONAL_PROPERTIES
        self._unions = MAX_UNION_PROPERTIES
        self._objects = MAX_SCHEMA_OBJECTS

    def has_room_for(self, schema: Json) -> bool:
        text = compact(schema)
        count = text.count("{") + text.count("[")
        if count > self._objects:
            return False
        self._objects -= count
        return True

    def admit(self, enforced: EnforcedSchema, is_tool: bool) -> bool:
        is_too_large = enforced.optional_count > self._optional or enforced.union_count > self._unions
        if is_too_large or (is_tool and not self._tools):
            return False
        self._optional -= enforced.optional_count
        self._unions -= enforced.union_count
        if is_tool:
            self._tools -= 1
        return True
