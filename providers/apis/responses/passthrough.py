"""The body for a provider that speaks Responses: without the proxy's own state, or a way to another caller's."""

import hashlib
from typing import Any

from ...core.changes import Changes
from ...core.errors import ApiError, bad_request
from ...core.jsonio import Json, is_list, is_object
from ...core.steps import Steps
from ...core.store import CallerStore
from ...fitting.reasoning import nearest_effort
from ...quirks.model import EFFORTS, Quirks
from ...wire.json_paths import value_at, with_value
from ..fields import with_context
from ..packed_state import is_packed
from ..passage import Passage, fit_common_fields, fit_raw, fit_raw_tools
from .compaction import summary_text
from .objects import response_id_in
from .references import is_reference
from .storage import find_responses

_MAX_CONVERSATION_ID_LENGTH = 256
_FOLLOW_REASONING = ("message", "function_call", "custom_tool_call")
# An item with one of these holds all that it says. A provider may fill in any other from its own store, by the id.
_SELF_CONTAINED_FIELDS = ("content", "encrypted_content", "call_id", "arguments", "tools")


def _claim_conversation(body: Json, store: CallerStore) -> Steps[None]:
    """Conversations are made at the provider, unseen by the proxy. Each is the first key's that uses it."""
    conversation = body["conversation"]
    name = conversation.get("id") if is_object(conversation) else conversation
    if not isinstance(name, str) or len(name) > _MAX_CONVERSATION_ID_LENGTH:
        raise bad_request("conversation", "should be a conversation's id.")
    if not (yield from store.claim("conversation", name)):
        message = f"conversation: No conversation {name!r} is known for this key."
        raise ApiError(404, message, param="conversation", code="conversation_not_found")


def _looked_up_id(item: Any) -> str | None:
    """The id by which a provider might fill in this item, if it is no mere reference."""
    if not is_object(item) or not isinstance(item.get("id"), str) or is_reference(item):
        return None
    # Beside its text, reasoning has a hidden part, which only `encrypted_content` stands in for.
    fields = ("encrypted_content",) if item.get("type") == "reasoning" else _SELF_CONTAINED_FIELDS
    return None if any(item.get(field) for field in fields) else item["id"]


def _with_unknown_ids_replaced(items: list[Any], store: CallerStore, changes: Changes) -> Steps[list[Any]]:
    """An id that the caller was never sent may be another caller's. The provider finds nothing under the new one."""
    item_ids = [_looked_up_id(item) for item in items]
    known = yield from find_responses(store, list(filter(None, item_ids)))
    replaced = list(items)
    for index, item_id in enumerate(item_ids):
        if item_id and item_id not in known:
            prefix = item_id.partition("_")[0][:8]
            replaced[index] = items[index] | {"id": f"{prefix}_{hashlib.sha256(item_id.encode()).hexdigest()[:48]}"}
            if not items[index].get("content"):  # or else it lacks nothing
                changes.inform("input.id", "replaced: the item is not stored for this key")
    return replaced


def _without_own_state(items: list[Any], changes: Changes) -> list[Any]:
    """A conversation may have been translated before. A provider would refuse the ids and state that the proxy made."""
    kept: list[Any] = []
    for index, item in enumerate(items):
        if not is_object(item):
            kept.append(item)
            continue
        item_id = item.get("id")
        content = item.get("encrypted_content")
        has_own_id = isinstance(item_id, str) and response_id_in(item_id)
        if not (has_own_id or (isinstance(content, str) and is_packed(content))):
            kept.append(item)
        elif item.get("type") == "compaction":
            kept.append({"type": "message", "role": "user", "content": summary_text(item, f"input[{index}]")})
        elif item.get("type") == "reasoning":
            changes.omit("input.reasoning", "left out: it came from another provider")
        else:
            kept.append({name: value for name, value in item.items() if name != "id"})
    return kept


def body_for_provider(body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Steps[Json]:
    """Most bodies come out as they were."""
    if store.caller and body.get("conversation"):
        yield from _claim_conversation(body, store)
    if history is not None:
        body = {name: value for name, value in body.items() if name != "previous_response_id"} | {"input": history}
    if not is_list(body.get("input")):
        return body
    items = _without_own_state(body["input"], changes)
    if store.caller and history is None:
        items = yield from _with_unknown_ids_replaced(items, store, changes)
    return body | {"input": items}


def _fit_body(body: Json, quirks: Quirks, changes: Changes) -> Json:
    body = fit_common_fields(body, quirks, changes)
    fit_raw_tools(body, quirks, changes)
    effort = value_at(body, "reasoning", "effort")
    if effort in EFFORTS and quirks.thinking == "none":
        del body["reasoning"]
        changes.lose("reasoning", "dropped: the model has no such setting")
    elif effort in EFFORTS and quirks.efforts:
        body["reasoning"] = body["reasoning"] | {"effort": nearest_effort(effort, quirks, changes)}
    return body


def _without_reasoning(items: list[Any]) -> list[Any]:
    """By a call's or a message's id, the provider would know that it had reasoning, and ask for that."""
    kept = [item for item in items if value_at(item, "type") != "reasoning"]
    if len(kept) == len(items):
        return items
    return [with_value(item, ("id",), None) if value_at(item, "type") in _FOLLOW_REASONING else item for item in kept]


def native_body(body: Json, passage: Passage) -> Json:
    if passage.drops_thinking and is_list(body.get("input")):
        body = body | {"input": _without_reasoning(body["input"])}
    if not passage.native.keeps_state:
        if body.get("previous_response_id"):  # the host might answer without the history
            message = "previous_response_id: No such response is stored: it expired, was deleted or was never stored."
            raise ApiError(400, message, param="previous_response_id", code="previous_response_not_found")
        if body.get("store"):  # the proxy stores the response itself
            body = with_value(body, ("store",), None)
    return fit_raw(with_context(body, "instructions", passage.context), passage, _fit_body)
