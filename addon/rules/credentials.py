"""Finds the credentials in a request, so that each stays with the host that it is for."""

import re
from urllib.parse import unquote_plus

from ..observe.secrets import is_secret_name

PROTOCOLS = "sec-websocket-protocol"

_NOT_CREDENTIALS = re.compile(r"sec-websocket-key|idempotency|page|continuation|next|keyword", re.IGNORECASE)


def is_credential(name: str) -> bool:
    return (is_secret_name(name) or name == "sig") and not _NOT_CREDENTIALS.search(name)


def parameter_names(query: str) -> list[str]:
    return [unquote_plus(each.partition("=")[0]) for each in query.split("&") if each]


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
