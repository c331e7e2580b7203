"""Lays a route's `defaults` and `overrides` over a request, under the names that its endpoint has for them."""

from ..core.changes import Changes
from ..core.jsonio import Json
from ..wire.json_paths import value_at, with_value
from .base import ModelEndpoint


def with_route_fields(endpoint: ModelEndpoint, body: Json, defaults: Json, overrides: Json, changes: Changes) -> Json:
    edited = body
    for name, value in defaults.items():
        if endpoint.takes_route_field(name):
            path = endpoint.route_field_paths(name, edited)[0]
            if value_at(edited, *path) is None:
                edited = with_value(edited, path, value)
    for name, value in overrides.items():
        if endpoint.takes_route_field(name):
            paths = endpoint.route_field_paths(name, edited)
            for path in paths:
                if value_at(body, *path) not in (None, value):
                    changes.inform(path[0], "replaced by the route's overrides")
                edited = with_value(edited, path, None)
            edited = with_value(edited, paths[0], value)
    return edited
