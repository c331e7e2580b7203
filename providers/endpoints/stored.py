"""Stored responses, and /v1/responses/{id}.

An entry is {"response", "items"}, with the whole conversation so far in `items`. For a response that a
provider keeps itself, it is {"provider": its name}.
"""

import re
from collections.abc import Mapping
from urllib.parse import quote

import orjson

from ..changes import Changes
from ..errors import ApiError
from ..jsonio import Json
from ..steps import Steps, compute
from ..store import CallerStore
from .base import BASE_URL_PREFIX, EndpointMatch, ProviderResource, ResourceEndpoint, ResourceRequest

OWN_ID_PREFIX = "resp_dgm"
_KIND = "response"
_PATH = re.compile(rf"{BASE_URL_PREFIX}/responses/(?P<rest>.+)")
_PROVIDER_ACTIONS = (("GET", ""), ("GET", "input_items"), ("POST", "cancel"), ("DELETE", ""))


def load_response(store: CallerStore, response_id: str) -> Steps[Json | None]:
    [found] = yield from store.get(_KIND, [response_id])
    return orjson.loads(found) if found else None


def save_response(store: CallerStore, response_id: str, entry: Json, changes: Changes) -> Steps[bool]:
    """The answer is worth having even if it cannot be kept, so a failure is reported and not raised."""
    estimated_size = 1024 * len(entry.get("items", ()))
    try:
        value = yield from compute(estimated_size, lambda: orjson.dumps(entry))
        yield from store.put(_KIND, response_id, value)
    except ApiError as error:
        changes.inform("store", f"not stored: {error.message}")
        return False
    return True


def unknown_response(response_id: str, param: str | None = None) -> ApiError:
    message = f"No response {response_id[:100]!r} is stored for this key: it expired, was deleted or was never stored."
    if param:
        return ApiError(400, f"{param}: {message}", param=param, code="previous_response_not_found")
    return ApiError(404, message, code="response_not_found")


def _own_response(request: ResourceRequest, response: Json) -> Steps[Json]:
    if "/" in request.rest or request.method not in ("GET", "DELETE"):
        raise ApiError(404, "A translated response can be fetched and deleted, and no more.", code="unknown_url")
    if request.method == "GET":
        return response
    yield from request.store.delete(_KIND, response["id"])
    return {"id": response["id"], "object": "response", "deleted": True}


def _providers_response(request: ResourceRequest, provider: str) -> ProviderResource:
    response_id, _, action = request.rest.partition("/")
    if (request.method, action) not in _PROVIDER_ACTIONS or re.search(r"stream=true|[^!-~]", request.query):
        raise ApiError(404, "A stored response can be fetched whole, listed, cancelled or deleted.", code="unknown_url")

    def forget_if_deleted() -> Steps[None]:
        if request.method == "DELETE":
            yield from request.store.delete(_KIND, response_id)

    path = f"responses/{quote(response_id)}"
    return ProviderResource(provider, f"{path}/{action}" if action else path, forget_if_deleted)


class StoredResponses(ResourceEndpoint):
    name = "responses"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> EndpointMatch | None:
        found = _PATH.fullmatch(path)
        return EndpointMatch(self, rest=found["rest"]) if found else None

    def answer(self, request: ResourceRequest) -> Steps[Json | ProviderResource | None]:
        response_id = request.rest.partition("/")[0]
        entry = None
        if response_id not in ("input_tokens", "compact"):  # these are no ids, and need no store
            entry = yield from load_response(request.store, response_id)
        if entry is None:
            if request.direct or response_id.startswith(OWN_ID_PREFIX):
                raise unknown_response(response_id)
            return None
        request.check_access()
        if "response" in entry:
            return (yield from _own_response(request, entry["response"]))
        return _providers_response(request, entry["provider"])
