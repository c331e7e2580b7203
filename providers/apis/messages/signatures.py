"""The signatures of thinking blocks, which a caller of /v1/messages returns unchanged on the next turn.

Claude's own go to the caller as they are. Any other provider's state is packed into a signature of the proxy's, so
that it returns only to the provider that made it.
"""

from typing import NamedTuple

from ...core.jsonio import Json, is_object
from ...core.request import ProviderState, Thinking
from ..packed_state import is_packed, pack_state, unpack_state

CLAUDE_FORMAT = "messages"  # the tag of state that is one of Claude's own blocks
_STATELESS_FORMAT = "none"
_CALL_FORMAT = "call"

STATELESS_SIGNATURE = pack_state(ProviderState(_STATELESS_FORMAT, {}))


class CallState(NamedTuple):
    """State that belongs to a call. A `tool_use` block has no room for it, so a thinking block before it has it."""

    call_id: str
    state: ProviderState


def signature_for(state: ProviderState) -> str:
    own = state.data.get("signature") if state.format == CLAUDE_FORMAT else None
    return own if own and isinstance(own, str) else pack_state(state)


def signature_for_call(call_id: str, state: ProviderState) -> str:
    return pack_state(ProviderState(_CALL_FORMAT, {"id": call_id, "format": state.format, "data": state.data}))


def _call_state(fields: Json) -> CallState | None:
    call_id = fields.get("id")
    state_format = fields.get("format")
    data = fields.get("data")
    if isinstance(call_id, str) and isinstance(state_format, str) and is_object(data):
        return CallState(call_id, ProviderState(state_format, data))
    return None


def read_thinking(text: str, signature: str) -> Thinking | CallState:
    if signature and not is_packed(signature):
        block = {"type": "thinking", "thinking": text, "signature": signature}
        return Thinking(text, ProviderState(CLAUDE_FORMAT, block))
    state = unpack_state(signature)
    if state is None or state.format == _STATELESS_FORMAT:
        return Thinking(text)
    if state.format == _CALL_FORMAT:
        return _call_state(state.data) or Thinking(text)
    return Thinking(text, state)


def read_redacted_thinking(data: str) -> Thinking:
    return Thinking("", ProviderState(CLAUDE_FORMAT, {"type": "redacted_thinking", "data": data}))


def is_foreign_thinking(block: object) -> bool:
    """Whether this is a thinking block that Claude did not sign, and so would refuse."""
    if not is_object(block) or block.get("type") != "thinking":
        return False
    signature = block.get("signature")
    return not signature or (isinstance(signature, str) and is_packed(signature))
