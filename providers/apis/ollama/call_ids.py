"""Keeps the ids of calls for Ollama's clients, which drop them. A provider's signed thinking is stored by those ids.

A turn is known again by its calls, and by the text of the message before it.
"""

import hashlib
from contextlib import suppress
from typing import Any

import orjson

from ...core.errors import ApiError
from ...core.jsonio import Json, is_list, object_in, objects_in
from ...core.steps import Steps
from ...core.store import CallerStore

_KIND = "call ids"


def _entry_name(message_before: Any, calls: list[Json]) -> str:
    functions = [object_in(call.get("function")) for call in calls]
    essence = [object_in(message_before).get("content"), [(f.get("name"), f.get("arguments")) for f in functions]]
    try:
        return hashlib.sha256(orjson.dumps(essence, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
    except TypeError:  # an integer of more than 64 bits
        return hashlib.sha256(ascii(essence).encode()).hexdigest()[:32]


def save_call_ids(store: CallerStore, message_before: Any, calls: list[Json]) -> Steps[None]:
    with suppress(ApiError):  # the store logs its own failures, and providers accept a miss
        yield from store.put(_KIND, _entry_name(message_before, calls), orjson.dumps([call["id"] for call in calls]))


def with_call_ids(store: CallerStore, messages: Any) -> Steps[list[Json] | None]:
    """A copy of the unchecked messages with the stored ids, or None if none is stored."""
    if not is_list(messages):
        return None
    turns = {at: objects_in(object_in(message).get("tool_calls")) for at, message in enumerate(messages) if at}
    turns = {at: calls for at, calls in turns.items() if calls and not calls[0].get("id")}
    try:
        entries = yield from store.get(_KIND, [_entry_name(messages[at - 1], calls) for at, calls in turns.items()])
    except ApiError:
        return None
    if not any(entries):
        return None
    restored = list(messages)
    used: set[bytes] = set()
    # A turn that repeats an earlier one has replaced its entry, and no id may stand for two calls.
    for (at, calls), entry in reversed(list(zip(turns.items(), entries, strict=True))):
        if entry and entry not in used:
            used.add(entry)
            with_ids = [call | {"id": call_id} for call, call_id in zip(calls, orjson.loads(entry), strict=True)]
            restored[at] = messages[at] | {"tool_calls": with_ids}
    return restored
