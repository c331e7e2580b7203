"""Finds the credentials that a request carries for others, such as the token of an MCP server."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from ...providers.core.jsonio import is_list, is_object, load_any
from .secrets import is_secret_name

_NAMES = frozenset(
    {"authorization", "authorization_token", "api_key", "apiKey", "apiKeyString", "accessToken", "connection_string"}
    | {"aws_secret_access_key", "aws_session_token"}
)
_HOLDERS = ("headers", "extra_headers", "authentication")  # in these, a value's own name tells
_ADDRESSES = ("url", "server_url")
# What a person or a model wrote is not searched, nor is a tool's schema.
_PROSE = frozenset({"messages", "contents", "input", "function", "properties"})
_MAX_DEPTH = 8
_MAX_COMMAS = 2_000_000  # parsing more values takes too much memory


def _values(value: Any, name: str = "", holder: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        if name in _NAMES or (holder in _HOLDERS and is_secret_name(name)):
            yield value.rpartition(" ")[2]  # after a scheme, such as "Bearer"
        elif name in _ADDRESSES:
            yield from (each for key, each in parse_qsl(value.partition("?")[2]) if is_secret_name(key))
    elif depth < _MAX_DEPTH and name not in _PROSE:
        if is_object(value) and "description" not in value:  # that is a tool or a schema
            for key, child in value.items():
                yield from _values(child, key, name, depth + 1)
        elif is_list(value):
            for child in value:
                yield from _values(child, name, holder, depth + 1)


def credentials_in(document: Any) -> list[str]:
    return list(_values(document))


def document_in(body: bytes) -> Any:
    is_too_large = len(body) > _MAX_COMMAS and body.count(b",") > _MAX_COMMAS
    return None if is_too_large else load_any(body)


def credentials_in_body(body: bytes) -> list[str]:
    return credentials_in(document_in(body))
