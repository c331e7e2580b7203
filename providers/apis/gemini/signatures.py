"""Carries another provider's thinking in `thoughtSignature`, the one thing that every client of Gemini returns.

Gemini CLI drops thoughts and rewrites the ids of calls. Google's SDKs decode a signature, so it must be base64.
"""

import base64
from typing import Any, NamedTuple

from ...core.jsonio import Json, is_object, objects_in, text_in
from ...core.request import ProviderState, Thinking
from ..packed_state import pack_state, unpack_state

GEMINI_STATE = "gemini"  # the tag on a signature of the Gemini API's own
_SKIP_VALIDATION = "skip_thought_signature_validator"
# Google's stand-in for the signature of a call that another model made.
PLACEHOLDER_SIGNATURE = base64.b64encode(_SKIP_VALIDATION.encode()).decode()
_OWN_START = "ZGdtMV"  # of a packed state, in base64
_TO_STANDARD = str.maketrans("-_", "+/", "\r\n")


class Carried(NamedTuple):
    """What a part's signature stands for."""

    before_text: list[Thinking]  # the thinking that opened the turn
    before_part: list[Thinking]
    call_id: str = ""
    call_state: ProviderState | None = None


def standard_base64(text: str) -> str:
    """Google also takes the URL-safe alphabet, and needs no padding."""
    if "-" in text or "_" in text or "\n" in text:
        text = text.translate(_TO_STANDARD)
    return text + "=" * (-len(text) % 4)


def is_own_signature(signature: Any) -> bool:
    return isinstance(signature, str) and signature.startswith(_OWN_START)


def _packed_thinking(blocks: list[Thinking]) -> list[Json]:
    return [block.state._asdict() if block.state else {"text": block.text} for block in blocks]


def sign(carried: Carried) -> str:
    fields = {
        "opening": _packed_thinking(carried.before_text),
        "later": _packed_thinking(carried.before_part),
        "id": carried.call_id,
        "call": carried.call_state and carried.call_state._asdict(),
    }
    state = ProviderState("part", {name: value for name, value in fields.items() if value})
    return base64.b64encode(pack_state(state).encode()).decode()


def _state(fields: Any) -> ProviderState | None:
    if is_object(fields) and isinstance(fields.get("format"), str) and is_object(fields.get("data")):
        return ProviderState(fields["format"], fields["data"])
    return None


def _thinking(entries: Any) -> list[Thinking]:
    return [Thinking(text_in(entry.get("text")), _state(entry)) for entry in objects_in(entries)]


def read_signature(signature: str | None) -> Carried:
    """A damaged one stands for nothing."""
    if not signature or signature in (PLACEHOLDER_SIGNATURE, _SKIP_VALIDATION):
        return Carried([], [])
    if not is_own_signature(signature):
        return Carried([], [], call_state=ProviderState(GEMINI_STATE, {"thoughtSignature": signature}))
    try:
        packed = unpack_state(base64.b64decode(standard_base64(signature)).decode())
    except ValueError:
        packed = None
    fields = packed.data if packed else {}
    opening = _thinking(fields.get("opening"))
    return Carried(opening, _thinking(fields.get("later")), text_in(fields.get("id")), _state(fields.get("call")))
