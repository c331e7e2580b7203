"""What a rule can change in a message: its headers, its path and query, and its JSON body."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from ...providers.apis.base import Endpoint
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, is_object, object_in
from ...providers.wire.json_paths import value_at
from ..config.rule_schema import CallChanges, HeaderChanges
from .captures import Captures, fill_header, fill_json, fill_path, fill_query, fill_text
from .credentials import parameter_name

type HeaderEdits = dict[str, str | None]  # None removes

_ABSENT = object()


def edited(headers: dict[str, str], edits: HeaderEdits) -> dict[str, str]:
    if not edits:
        return headers
    return {name: value for name, value in (headers | edits).items() if value is not None}


def header_edits(changes: HeaderChanges, captures: Captures) -> HeaderEdits:
    edits: HeaderEdits = dict.fromkeys(changes.remove_headers)
    for name, template in changes.set_headers.items():
        edits[name] = fill_header(template, captures)
    return edits


def _without(parameters: list[str], names: Collection[str]) -> list[str]:
    return [each for each in parameters if parameter_name(each) not in names]


def _joined(path: str, parameters: list[str]) -> str:
    return f"{path}?{'&'.join(parameters)}" if parameters else path


def without_parameters(target: str, names: Collection[str]) -> str:
    path, _, query = target.partition("?")
    return _joined(path, _without(query.split("&"), names)) if names and query else target


def edited_target(target: str, changes: CallChanges, captures: Captures) -> str:
    """`target` is a path with its query."""
    if not (changes.path or changes.set_query or changes.remove_query):
        return target
    path, _, query = target.partition("?")
    parameters = query.split("&") if query else []
    if changes.path:
        path_template, _, query_template = changes.path.partition("?")
        path = fill_path(path_template, captures)
        if query_template:
            parameters.append(fill_query(query_template, captures))
    parameters = _without(parameters, {*changes.set_query, *changes.remove_query})
    for name, template in changes.set_query.items():
        value = fill_text(template, captures)
        parameters.append(f"{quote(name, safe='')}={quote(value, safe='')}")
    return _joined(path, parameters)


class BodyEdit(NamedTuple):
    field: str  # at the body's top level
    reason: str | None  # None if the field was only added, so that nothing was lost


def _remove_field(body: Json, path: Sequence[str]) -> Any:
    """Returns the old value."""
    *parents, name = path
    return object_in(value_at(body, *parents)).pop(name, _ABSENT)


def _set_field(body: Json, path: Sequence[str], value: Any, rule_number: int) -> Any:
    """Returns the old value."""
    *parents, name = path
    holder = body
    for parent in parents:
        if holder.get(parent) is None:
            holder[parent] = {}
        if not is_object(holder[parent]):
            message = f"{parent}: should be an object, as rule {rule_number} sets {'.'.join(path)}."
            raise ApiError(400, message, param=parent)
        holder = holder[parent]
    old = holder.get(name, _ABSENT)
    holder[name] = value
    return old


def edit_body(
    body: Json, changes: CallChanges, captures: Captures, rule_number: int, endpoint: Endpoint | None = None
) -> list[BodyEdit]:
    """Changes `body` in place."""
    edits: list[BodyEdit] = []

    def path_of(dotted_name: str) -> Sequence[str]:
        names = dotted_name.split(".")
        return endpoint.field_path(body, names) if endpoint else names

    def note(dotted_name: str, old: Any, verb: str) -> None:
        had_value = old is not _ABSENT and old is not None
        edits.append(BodyEdit(dotted_name.partition(".")[0], f"{verb} by rule {rule_number}" if had_value else None))

    for name in changes.remove_body:
        while (old := _remove_field(body, path_of(name))) is not _ABSENT:  # it may be there in each spelling
            note(name, old, "removed")
    for name, template in changes.set_body.items():
        value = fill_json(template, captures)
        old = _set_field(body, path_of(name), value, rule_number)
        if old != value:
            note(name, old, "replaced")
    return edits
