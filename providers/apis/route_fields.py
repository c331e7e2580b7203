"""Lays a route's `defaults` and `overrides` over a request, under the names that its endpoint has for them."""

from typing import Any

from ..core.changes import Changes
from ..core.jsonio import Json, is_object
from .base import ModelEndpoint


def _get(body: Json, path: tuple[str, ...]) -> Any:
    value: Any = body
    for name in path:
        value = value.get(name) if is_object(value) else None
    return value


def _with_value(body: Json, path: tuple[str, ...], value: Any) -> Json:
    """A copy with this value, or without the field if it is None. Later attempts need the body as it was."""
    name = path[0]
    copy = {key: each for key, each in body.items() if key != name}
    if len(path) > 1:
        inner: Json = body[name] if is_object(body.get(name)) else {}
        value = _with_value(inner, path[1:], value) or None
    if value is not None:
        copy[name] = value
    return copy


def with_route_fields(endpoint: ModelEndpoint, body: Json, defaults: Json, overrides: Json, changes: Changes) -> Json:
    edited = body
    for name, value in defaults.items():
        if endpoint.takes_route_field(name):
            path = endpoint.route_field_paths(name, edited)[0]
            if _get(edited, path) is None:
                edited = _with_value(edited, path, value)
    for name, value in overrides.items():
        if endpoint.takes_route_field(name):
            paths = endpoint.route_field_paths(name, edited)
            for path in paths:
                if _get(body, path) not in (None, value):
                    changes.inform(path[0], "replaced by the route's overrides")
                edited = _with_value(edited, path, None)
            edited = _with_value(edited, paths[0], value)
    return edited
