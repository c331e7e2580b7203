"""Loads what a request refers to by id: a previous response, or items. Each is only its owner's to use."""

import re
from typing import Any

from ...core.errors import ApiError, bad_request
from ...core.jsonio import Json, is_list, is_object
from ...core.steps import Steps
from ...core.store import CallerStore, Pin
from .objects import is_own_response_id, response_id_in
from .storage import find_responses, has_content, load_input, load_outputs, load_response, pin_of

_NOT_STORED = "is stored for this key: it expired, was deleted or was never stored."
# How hosts refuse an id that they have not kept. llama.cpp does not know an item_reference's type.
_NOT_KEPT = re.compile(r"previous[_ ]response|item_reference|type of 'item'|not found", re.IGNORECASE)


def unknown_response(response_id: str, param: str | None = None) -> ApiError:
    message = f"No response {response_id[:100]!r} {_NOT_STORED}"
    if param:
        return ApiError(400, f"{param}: {message}", param=param, code="previous_response_not_found")
    return ApiError(404, message, code="response_not_found")


def unknown_item(item_id: object, param: str) -> ApiError:
    return ApiError(400, f"{param}: No item {str(item_id)[:100]!r} {_NOT_STORED}", param=param, code="item_not_found")


def input_items(body: Json) -> list[Any]:
    given = body.get("input")
    if is_list(given):
        return given
    return [{"role": "user", "content": given}] if given else []


def is_reference(item: Any) -> bool:
    if not is_object(item):
        return False
    kind = item.get("type")
    if kind is None:
        return "id" in item and "role" not in item
    return kind == "item_reference"


def _references(items: list[Any]) -> dict[str, int]:
    """The place of each item_reference, by its id."""
    places: dict[str, int] = {}
    for index, item in enumerate(items):
        if not is_reference(item):
            continue
        item_id = item.get("id")
        if not isinstance(item_id, str):
            raise bad_request(f"input[{index}].id", "should be a text.")
        if item_id in places:
            raise bad_request(f"input[{index}].id", f"the item {item_id[:100]!r} is referred to twice.")
        places[item_id] = index
    return places


def _previous_id(body: Json) -> str | None:
    previous = body.get("previous_response_id")
    return previous if previous and isinstance(previous, str) else None


def _load_previous(store: CallerStore, response_id: str, uses_copies: bool) -> Steps[list[Json] | None]:
    """The conversation up to the end of this response. None if it is a provider that has it."""
    entry = yield from load_response(store, response_id)
    if entry is None:
        # With client keys, an id that isn't in the store might be another caller's.
        if store.caller or is_own_response_id(response_id):
            raise unknown_response(response_id, "previous_response_id")
        return None
    if not has_content(entry, uses_copies):
        return None
    items = yield from load_input(store, entry)
    if items is None:
        raise unknown_response(response_id, "previous_response_id")
    return items + entry["response"]["output"]


def _load_referred(store: CallerStore, places: dict[str, int], uses_copies: bool) -> Steps[dict[str, Json]]:
    """Those of the items that the proxy has. The others are a provider's."""
    own: dict[str, str] = {}  # the response of each item that the proxy named
    for item_id in places:
        response_id = response_id_in(item_id)
        if response_id:
            own[item_id] = response_id
    named_by_provider = yield from find_responses(store, [item_id for item_id in places if item_id not in own])
    response_ids = list(dict.fromkeys([*own.values(), *named_by_provider.values()]))
    stored = yield from load_outputs(store, response_ids, uses_copies)
    for item_id, index in places.items():
        is_lost = item_id in own and item_id not in stored
        may_be_anothers = store.caller and item_id not in own and item_id not in named_by_provider
        if is_lost or may_be_anothers:
            raise unknown_item(item_id, f"input[{index}].id")
    yield from store.renew("item", list(named_by_provider))
    return {item_id: stored[item_id] for item_id in places if item_id in stored}


def load_conversation(body: Json, store: CallerStore, uses_copies: bool = False) -> Steps[list[Json] | None]:
    """The whole conversation, with all that the body refers to. None if the proxy has no part of it.

    With `uses_copies`, the proxy's copy of a provider's response counts as its own.
    """
    items = input_items(body)
    previous_id = _previous_id(body)
    places = _references(items)
    earlier = None
    if previous_id:
        earlier = yield from _load_previous(store, previous_id, uses_copies)
    referred: dict[str, Json] = {}
    if places:
        referred = yield from _load_referred(store, places, uses_copies)
    if earlier is None and not referred:
        return None
    if previous_id and earlier is None:
        raise bad_request("input", "it refers to items that the proxy has, after a response that a provider has.")
    resolved = list(items)
    for item_id, index in places.items():
        if item_id not in referred:
            raise unknown_item(item_id, f"input[{index}].id")
        resolved[index] = referred[item_id]
    return (earlier or []) + resolved


def _refers_to_history(body: Json) -> bool:
    return bool(_previous_id(body)) or any(map(is_reference, input_items(body)))


def load_copy(body: Json, store: CallerStore) -> Steps[list[Json] | None]:
    """The whole conversation, also where a provider should have it. None if the proxy lacks any of it."""
    if body.get("conversation"):
        return None
    if not _refers_to_history(body):
        return input_items(body)
    try:
        return (yield from load_conversation(body, store, uses_copies=True))
    except ApiError:
        return None


def load_copy_after_refusal(body: Json, error: ApiError, store: CallerStore) -> Steps[list[Json] | None]:
    """The conversation, if the provider's refusal shows that it has not kept what the body refers to."""
    is_refusal = error.upstream and error.status in (400, 404, 422, 501)
    is_about_history = error.lacks_endpoint or _NOT_KEPT.search(f"{error.param} {error.message}")
    if not (is_refusal and is_about_history and _refers_to_history(body)):
        return None
    return (yield from load_copy(body, store))


def find_pin(body: Json, store: CallerStore) -> Steps[Pin | None]:
    """Where a provider keeps the previous response, or else the last of its items that the body refers to."""
    response_id = _previous_id(body)
    try:
        if response_id is None:
            item_ids = [item_id for item_id in _references(input_items(body)) if not response_id_in(item_id)]
            responses = yield from find_responses(store, item_ids[-1:])
            response_id = next(iter(responses.values()), None)
        if response_id is None or is_own_response_id(response_id):
            return None
        entry = yield from load_response(store, response_id)
    except ApiError:
        return None  # loading the conversation will meet the same error
    return pin_of(entry) if entry else None
