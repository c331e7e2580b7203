"""The ids of translated responses. An item's id contains its response's, so that it needs no entry in the store."""

import re

from ...core.ids import new_id

_RESPONSE_PREFIX = "resp_"
_OWN_RESPONSE_PREFIX = _RESPONSE_PREFIX + "dgm"
_OWN_ITEM_ID = re.compile(r"[a-z]{2,4}_(dgm[0-9a-f]{24})[0-9a-z]+")


def new_response_id() -> str:
    return new_id(_OWN_RESPONSE_PREFIX)


def is_own_response_id(response_id: str) -> bool:
    return response_id.startswith(_OWN_RESPONSE_PREFIX)


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}{response_id.removeprefix(_RESPONSE_PREFIX)}{index}"


def response_id_in(own_item_id: str) -> str | None:
    """None if the item is not one of the proxy's."""
    found = _OWN_ITEM_ID.fullmatch(own_item_id)
    return _RESPONSE_PREFIX + found[1] if found else None
