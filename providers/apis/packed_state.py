"""Carries a provider's opaque state through a caller, in a text field that the caller returns unchanged.

The text is packed, not encrypted. Its tag keeps it from being sent to a provider that did not make it.
"""

import base64

import orjson

from ..core.jsonio import is_object, load_object
from ..core.request import ProviderState

_PREFIX = "dgm1_"


def is_packed(text: str) -> bool:
    return text.startswith(_PREFIX)


def pack_state(state: ProviderState) -> str:
    return _PREFIX + base64.urlsafe_b64encode(orjson.dumps(state._asdict())).decode()


def unpack_state(text: str) -> ProviderState | None:
    """None if the text is another service's, or damaged."""
    if not is_packed(text):
        return None
    try:
        fields = load_object(base64.urlsafe_b64decode(text.removeprefix(_PREFIX))) or {}
    except ValueError:
        return None
    if not isinstance(fields.get("format"), str) or not is_object(fields.get("data")):
        return None
    return ProviderState(fields["format"], fields["data"])
