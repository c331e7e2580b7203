"""Drops and renames the fields of a finished body, in any format. The body itself is never altered."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..core.changes import Changes
from ..core.jsonio import Json, is_list, is_object
from ..quirks.model import Quirks

type _Tree = dict[str, "_Tree | str"]  # by a field's name: the fields to drop inside it, or its own path if it goes

_REFUSED = "the provider refuses it"


@lru_cache(maxsize=256)
def _tree(paths: tuple[str, ...]) -> _Tree:
    root: _Tree = {}
    for path in paths:
        *parents, name = path.split(".")
        branch: _Tree | str = root
        for parent in parents:
            if isinstance(branch, dict):
                branch = branch.setdefault(parent, {})
        if isinstance(branch, dict):
            branch[name] = path
    return root


def _without(value: Any, tree: _Tree, dropped: Json) -> Any:
    """`dropped` gets a value for each path that had one."""
    if is_list(value):
        return [_without(each, tree, dropped) for each in value]
    if not is_object(value) or tree.keys().isdisjoint(value):
        return value
    kept: Json = {}
    for name, each in value.items():
        branch = tree.get(name)
        if branch is None:
            kept[name] = each
        elif isinstance(branch, dict):
            kept[name] = _without(each, branch, dropped)
        elif each not in (None, "", [], {}):
            dropped[branch] = each
    return kept


def drop_fields(body: Json, paths: Sequence[str], changes: Changes) -> Json:
    if not paths:
        return body
    dropped: Json = {}
    kept = _without(body, _tree(tuple(paths)), dropped)
    for path, value in dropped.items():
        outer, _, inner = path.partition(".")
        if inner:
            changes.omit(outer, f"dropped {inner}: {_REFUSED}")
        else:
            changes.drop({path: value}, _REFUSED)
    return kept


def rename_fields(body: Json, names: dict[str, str], changes: Changes) -> Json:
    if names.keys().isdisjoint(body):
        return body
    renamed = {name: value for name, value in body.items() if name not in names}
    for name, new_name in names.items():
        value = body.get(name)
        if value is None:
            continue
        if renamed.get(new_name) not in (None, value):
            changes.lose(new_name, f"dropped in favour of {name}")
        renamed[new_name] = value
    return renamed


def without_refused_fields(body: Json, quirks: Quirks, changes: Changes) -> Json:
    refused = quirks.drop_fields
    if quirks.field_values:
        refused = refused + [name for name, values in quirks.field_values.items() if body.get(name) not in values]
    return drop_fields(body, refused, changes)


def fit_fields(body: Json, quirks: Quirks, changes: Changes) -> Json:
    return rename_fields(without_refused_fields(body, quirks, changes), quirks.rename_fields, changes)
