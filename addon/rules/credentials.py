"""Finds the credentials in a request, so that each stays with the host that it is for."""

import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import unquote_plus

from ..config.rule_schema import CallChanges
from ..observe.secrets import is_secret_name

type Credential = tuple[Literal["header", "query"], str]  # where it stands, and its name

PROTOCOLS = "sec-websocket-protocol"

_NOT_CREDENTIALS = re.compile(r"sec-websocket-key|idempotency|page|continuation|next|keyword", re.IGNORECASE)


def is_credential(name: str) -> bool:
    is_secret = is_secret_name(name) or name == "sig" or "jwt" in name.lower()
    return is_secret and not _NOT_CREDENTIALS.search(name)


def parameter_name(parameter: str) -> str:
    return unquote_plus(parameter.partition("=")[0])


def credentials_in(headers: Iterable[str], query: str) -> list[Credential]:
    in_headers: list[Credential] = [("header", name) for name in headers if is_credential(name)]
    in_query: list[Credential] = [
        ("query", name) for name in map(parameter_name, query.split("&")) if is_credential(name)
    ]
    return in_headers + in_query


def credentials_set_by(changes: CallChanges) -> list[Credential]:
    found = credentials_in(changes.set_headers, "&".join([(changes.path or "").partition("?")[2], *changes.set_query]))
    protocols = changes.set_headers.get(PROTOCOLS, "").replace(" ", "")
    has_key = protocols != (protocols_without_keys(protocols) or "").replace(" ", "")
    return [*found, ("header", PROTOCOLS)] if has_key else found


def protocols_without_keys(protocols: str) -> str | None:
    """A browser can send a WebSocket's key only as a protocol: inside one's name, or as the one after `bearer`."""
    kept: list[str] = []
    key_follows = False
    for name in map(str.strip, protocols.split(",")):
        announces_key = is_secret_name(name) or "bearer" in name.lower()
        if not (key_follows or announces_key):
            kept.append(name)
        key_follows = announces_key and name.replace("_", "").replace("-", "").isalpha() and not key_follows
    return ", ".join(kept) or None
