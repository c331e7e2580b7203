"""/v1/responses/{id}: fetches, lists and deletes a stored response, be it the proxy or a provider that has it."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote

from ...core.errors import ApiError, bad_request
from ...core.jsonio import Json, load_object
from ...core.steps import Steps, compute
from ...core.store import Pin
from ..base import BASE_URL_PREFIX, PathParts, ProviderResource, ResourceEndpoint, ResourceRequest
from .objects import is_own_response_id, listed_item
from .references import unknown_response
from .storage import delete_copy, delete_response, load_input, load_response, pin_of, save_item_ids
from .watch import output_item_ids

_DIRECT_PATH = re.compile(rf"{BASE_URL_PREFIX}/responses/(?P<rest>.+)")
_INTERCEPTED_PATH = re.compile(r".*?/responses/(?P<rest>.+)")  # each host has a prefix of its own
_PROVIDER_ACTIONS = (("GET", ""), ("GET", "input_items"), ("POST", "cancel"), ("DELETE", ""))
_DEFAULT_PAGE_SIZE = 20
_MAX_PAGE_SIZE = 100


def _page_of(items: list[Json], query: dict[str, str]) -> Json:
    limit = query.get("limit", str(_DEFAULT_PAGE_SIZE))
    if not re.fullmatch("[0-9]{1,3}", limit) or not 1 <= int(limit) <= _MAX_PAGE_SIZE:
        raise bad_request("limit", f"should be a number from 1 to {_MAX_PAGE_SIZE}.")
    listed = [listed_item(item, f"item_{index}") for index, item in enumerate(items)]
    if query.get("order") != "asc":
        listed.reverse()
    if "after" in query:
        places = {str(item["id"]): place for place, item in enumerate(listed)}
        if query["after"] not in places:
            raise bad_request("after", "is the id of no item of this response.")
        listed = listed[places[query["after"]] + 1 :]
    page = listed[: int(limit)]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
        "has_more": len(page) < len(listed),
    }


def _own_response(request: ResourceRequest, response_id: str, action: str, entry: Json) -> Steps[Json]:
    match request.method, action:
        case "GET", "":
            return entry["response"]
        case "GET", "input_items":
            items = yield from load_input(request.store, entry)
            if items is None:
                raise unknown_response(response_id)
            query = dict(parse_qsl(request.query))
            return (yield from compute(request.store.bytes_read, lambda: _page_of(items, query)))
        case "DELETE", "":
            yield from delete_response(request.store, response_id, entry)
            return {"id": response_id, "object": "response", "deleted": True}
        case _:
            raise ApiError(404, "This response can be fetched, listed and deleted, and no more.", code="unknown_url")


def _providers_response(request: ResourceRequest, response_id: str, action: str, pin: Pin) -> ProviderResource:
    if (request.method, action) not in _PROVIDER_ACTIONS or re.search(r"stream=true|[^!-~]", request.query):
        raise ApiError(404, "A stored response can be fetched whole, listed, cancelled or deleted.", code="unknown_url")

    def update_store(reply: bytes) -> Steps[None]:
        if request.method == "DELETE":
            yield from delete_response(request.store, response_id, {})
        elif not action:  # the items of a response made in the background are first seen here
            item_ids = yield from compute(len(reply), lambda: output_item_ids(load_object(reply) or {}))
            yield from save_item_ids(request.store, response_id, item_ids)

    path = f"responses/{quote(response_id)}"
    return ProviderResource(pin.provider, f"{path}/{action}" if action else path, update_store, pin)


class StoredResponses(ResourceEndpoint):
    name = "responses"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if "/responses/" not in path:
            return None
        found = (_DIRECT_PATH if direct else _INTERCEPTED_PATH).fullmatch(path)
        return PathParts(rest=found["rest"]) if found else None

    def answer(self, request: ResourceRequest) -> Steps[Json | ProviderResource | None]:
        response_id, _, action = request.rest.partition("/")
        entry = yield from load_response(request.store, response_id)
        if entry is None:
            if request.direct or is_own_response_id(response_id):
                raise unknown_response(response_id)
            return None
        request.check_access()
        pin = pin_of(entry)
        if pin is None:
            return (yield from _own_response(request, response_id, action, entry))
        resource = _providers_response(request, response_id, action, pin)
        if request.method == "DELETE":  # whatever the provider answers: one that keeps nothing cannot delete it
            yield from delete_copy(request.store, response_id, entry, pin)
        return resource
