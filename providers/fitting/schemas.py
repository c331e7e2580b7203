"""Restates JSON Schemas for providers that refuse parts of them. The given schema is never altered."""

import re
from collections.abc import Callable, Collection, Set
from typing import Any
from urllib.parse import unquote

from ..core.jsonio import Json, compact, is_list, is_object
from .names import safe_name

UNIONS = ("anyOf", "oneOf", "allOf")

_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_INNER_SCHEMAS = frozenset({*UNIONS, "items", "prefixItems", "additionalProperties"})
_ANNOTATIONS = frozenset({"$schema", "$id", "$comment", "title"})  # they constrain nothing
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def map_schemas(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a schema, and then to each schema inside the result."""
    if is_list(schema):
        return [map_schemas(each, change) for each in schema]
    if not is_object(schema):
        return schema
    changed = dict(change(schema))
    for keyword, value in changed.items():
        if keyword in _NAMED_SCHEMAS and is_object(value):
            changed[keyword] = {name: map_schemas(each, change) for name, each in value.items()}
        elif keyword in _INNER_SCHEMAS:
            changed[keyword] = map_schemas(value, change)
    return changed


def resolve(root: Json, reference: Any) -> Any:
    """What a `$ref` points to. None if that is not in this schema."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        if is_object(found):
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        elif is_list(found) and step.isdecimal() and len(step) < 9 and int(step) < len(found):
            found = found[int(step)]
        else:
            return None
    return found


def _described(schema: Json, remark: str) -> Json:
    return schema | {"description": f"{schema.get('description') or ''} {remark}".strip()}


def move_to_description(schema: Json, keywords: Collection[str]) -> Json:
    """The model can still read what the provider won't take as a keyword."""
    if not keywords:
        return schema
    kept = {keyword: value for keyword, value in schema.items() if keyword not in keywords}
    moved = {keyword: schema[keyword] for keyword in keywords if keyword not in _ANNOTATIONS}
    return _described(kept, compact(moved)) if moved else kept


def without_keywords(
    schema: Json, keywords: Set[str], restate: Callable[[Json], Json] | None = None
) -> tuple[Json, set[str]]:
    """Returns the schema with these keywords moved into descriptions, and those of them that it had.

    `restate` may first put each schema inside it into other keywords.
    """
    found: set[str] = set()

    def move(inner: Json) -> Json:
        if restate:
            inner = restate(inner)
        if keywords.isdisjoint(inner):
            return inner
        present = [keyword for keyword in inner if keyword in keywords]
        found.update(present)
        return move_to_description(inner, present)

    return map_schemas(schema, move), found


def required_names(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if is_list(names) else []


def properties_of(schema: Json) -> Json:
    properties = schema.get("properties")
    return properties if is_object(properties) else {}


def _branches(root: Json, union: Any) -> list[Json]:
    """Only references to whole definitions are followed, each once, so that nothing is copied many times."""
    branches: dict[int, Json] = {}
    for branch in union if is_list(union) else ():
        if not is_object(branch):
            continue
        if "$ref" in branch and str(branch["$ref"]).count("/") == 2:
            target = resolve(root, branch["$ref"])
            branch = target if is_object(target) else branch
        branches[id(branch)] = branch
    return list(branches.values())


def without_root_union(schema: Json) -> Json:
    """One object with the properties of every branch. Which of them go together is left to the description."""
    unions = [keyword for keyword in UNIONS if keyword in schema]
    variants: dict[str, dict[str, Any]] = {}  # of each property, by their JSON
    required = required_names(schema)
    for keyword in unions:
        branches = _branches(schema, schema[keyword])
        for branch in filter(None, branches):
            for name, each in properties_of(branch).items():
                variants.setdefault(name, {})[compact(each)] = each
        if keyword == "allOf":
            required += [name for branch in branches for name in required_names(branch)]
        elif branches:
            shared = set(required_names(branches[0])).intersection(*map(required_names, branches))
            required += [name for name in required_names(branches[0]) if name in shared]

    properties = dict(properties_of(schema))
    for name, by_text in variants.items():
        choices = list(by_text.values())
        properties.setdefault(name, choices[0] if len(choices) == 1 else {"anyOf": choices})
    merged = move_to_description(schema, unions) | {"properties": properties}
    if required:
        merged["required"] = list(dict.fromkeys(required))
    return merged


def has_safe_properties(schema: Json) -> bool:
    """Whether Claude takes the names of this schema's own properties."""
    for name in properties_of(schema):
        is_identifier = name.isascii() and name.isidentifier() and len(name) <= 64  # quicker than the pattern
        if not (is_identifier or _PROPERTY_NAME.fullmatch(name)):
            return False
    return True


def with_safe_properties(schema: Json, at_any_depth: bool, new_names: dict[str, str]) -> Json:
    """Renames the properties that Claude refuses. `new_names` gets each, by the caller's name for it."""

    def rename(inner: Json) -> Json:
        if has_safe_properties(inner):
            return inner
        given = properties_of(inner)
        names = {name: safe_name(name) for name in given if not _PROPERTY_NAME.fullmatch(name)}
        new_names.update(names)
        properties: Json = {}
        for name, each in given.items():
            is_renamed = name in names and is_object(each)
            properties[names.get(name, name)] = _described(each, f"(Stands for {name}.)") if is_renamed else each
        renamed = inner | {"properties": properties}
        if "required" in inner:
            renamed["required"] = [names.get(name, name) for name in required_names(inner)]
        return renamed

    return map_schemas(schema, rename) if at_any_depth else rename(schema)
