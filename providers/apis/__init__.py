"""The APIs. Each is a folder, with its caller's side, its provider's side, and the words that both use."""

import re
from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import entry_points
from typing import NamedTuple, Never

from ..core.jsonio import Json
from .api import Api
from .base import Endpoint, ModelEndpoint, PathParts
from .chat import Chat
from .converse import ConverseApi, InvokeApi
from .gemini import CodeAssist, Gemini
from .media import Media
from .messages import MessagesApi
from .ollama import Ollama
from .rerank import RerankApi
from .responses import ResponsesApi

# The first that has a request's path takes it. Other packages' come before these.
APIS: tuple[Api, ...] = (
    *(entry.load()() for entry in entry_points(group="dragoman.apis")),
    InvokeApi(),
    ConverseApi(),
    MessagesApi(),
    Gemini(),
    CodeAssist(),
    Ollama(),
    ResponsesApi(),
    RerankApi(),
    Media(),
    Chat(),
)
ENDPOINTS = [(api, endpoint) for api in APIS for endpoint in api.endpoints]
KEY_HEADERS = tuple(dict.fromkeys(name for api in APIS for name in api.key_headers))
KEY_PARAMETERS = frozenset(name for api in APIS for name in api.key_parameters)
_MAX_CACHED_PATH = 500


class Match(NamedTuple):
    """What a request's head says that it is."""

    api: Api
    endpoint: Endpoint | None = None
    path: PathParts = PathParts()


class _HeadersWanted(Exception):
    pass


class _UnknownHeaders(Mapping[str, str]):
    def __getitem__(self, *_: str) -> Never:
        raise _HeadersWanted

    __iter__ = __len__ = __getitem__


@lru_cache(maxsize=256)
def _candidates(path: str, direct: bool) -> list[tuple[Api, Endpoint]]:
    """All but the endpoints that turn this path down without a look at the headers."""

    def may_match(endpoint: Endpoint) -> bool:
        try:
            return endpoint.match(path, _UnknownHeaders(), direct) is not None
        except _HeadersWanted:
            return True

    return [(api, endpoint) for api, endpoint in ENDPOINTS if may_match(endpoint)]


def find_endpoint(path: str, headers: Mapping[str, str], direct: bool) -> Match:
    for api, endpoint in _candidates(path, direct) if len(path) <= _MAX_CACHED_PATH else ENDPOINTS:
        parts = endpoint.match(path, headers, direct)
        if parts is not None:
            return Match(api, endpoint, parts)
    return find_api(path, headers)


def find_api(path: str, headers: Mapping[str, str]) -> Match:
    return Match(next((api for api in APIS if api.recognises(path, headers)), APIS[-1]))


def find_recorded(url: str, headers: Mapping[str, str], endpoint_name: str = "") -> Match:
    """A rule may have changed the path, so the name in the record counts for more."""
    match = find_endpoint(re.sub(r"^\w+://[^/]*|\?.*", "", url), headers, direct=False)
    if match.endpoint and match.endpoint.name == endpoint_name:
        return match
    return next((Match(api, endpoint) for api, endpoint in ENDPOINTS if endpoint.name == endpoint_name), match)


def guess_endpoint(body: Json) -> ModelEndpoint:
    candidates = [endpoint for _, endpoint in ENDPOINTS if isinstance(endpoint, ModelEndpoint)]
    chat = next(endpoint for endpoint in candidates if endpoint in Chat.endpoints)
    return next((endpoint for endpoint in candidates if endpoint.recognises(body)), chat)
