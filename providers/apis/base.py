"""What an endpoint defines. The rest of the proxy knows only these classes, never a particular endpoint."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from ..core.changes import Changes
from ..core.errors import ApiError
from ..core.jsonio import Json, is_list, is_object
from ..core.pins import Pin
from ..core.request import EmbeddingRequest, Request
from ..core.steps import Steps, immediately
from ..core.store import CallerStore
from .watcher import ReplyWatcher
from .writer import Writer

_AZURE_DEPLOYMENT = r"/openai/deployments/(?P<deployment>[^/]+)"
BASE_URL_PREFIX = rf"(?:/v1|/openai|/openai/v1|{_AZURE_DEPLOYMENT})?"
_ANY_PREFIX = rf"(?:{_AZURE_DEPLOYMENT}|.*?)"  # each intercepted host has a prefix of its own

_MAX_KEY_LENGTH = 16384
_ASKING_ROLES = ("system", "developer", "user")

TOKEN_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
EMBEDDING_FIELDS = frozenset({"dimensions", "encoding_format", "input_type", "truncate"})


class EndpointMatch(NamedTuple):
    """An endpoint, and what a request's path says beyond that."""

    endpoint: "Endpoint"
    model: str | None = None  # as in Azure's deployment paths
    rest: str = ""  # what follows the endpoint's own path, such as an id


class Endpoint(ABC):
    name: str  # its path below /v1, and its label in logs and metrics
    has_websocket = False  # its API also takes requests through a WebSocket on the same path

    @abstractmethod
    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> EndpointMatch | None:
        """`direct` says that the proxy is the caller's base URL, and not its way to another host."""

    def error_status(self, error: ApiError) -> int:
        return error.status

    def error_body(self, error: ApiError) -> Json:
        return error.body()

    def reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        """A reply's headers under the names that this API has for them."""
        return headers

    def keep_alive(self, headers: Mapping[str, str]) -> bytes:
        """What a caller with these headers is sent while its stream is silent."""
        return b": waiting\n\n"


class ModelInfo(NamedTuple):
    name: str
    provider: str


class Catalog(Protocol):
    """The models that one caller may use. None means that the host which the caller addressed should answer."""

    def models(self) -> list[ModelInfo] | None: ...
    def model(self, name: str) -> ModelInfo | None: ...


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    method: str
    rest: str
    query: str
    direct: bool
    store: CallerStore
    catalog: Catalog
    check_access: Callable[[], None]  # raises if the request may not touch the caller's stored data


class ProviderResource(NamedTuple):
    """Something that a provider keeps, so that the request must go there."""

    provider: str  # its name in the configuration
    path: str  # below the provider's /v1
    after_success: Callable[[bytes], Steps[None]]  # gets the reply's body
    pin: Pin | None = None


class ResourceEndpoint(Endpoint):
    """Reads or deletes something. It has no body, and names no model to run."""

    @abstractmethod
    def answer(self, request: ResourceRequest) -> Steps[Json | ProviderResource | None]:
        """None leaves the request to the host that it was meant for."""


class ModelEndpoint(Endpoint):
    """Takes a POST that names a model, and so has a route."""

    embeds = False  # it needs a provider with embeddings
    limit_field: str | None = None  # its only name for the token limit, if it has just one
    passthrough_headers: tuple[str, ...] = ()  # the caller's headers that belong to a body that passes through

    @cached_property
    def _direct_path(self) -> re.Pattern[str]:
        return re.compile(rf"{BASE_URL_PREFIX}/{self.name}/?")

    @cached_property
    def _intercepted_path(self) -> re.Pattern[str]:
        return re.compile(rf"{_ANY_PREFIX}/{self.name}/?")

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> EndpointMatch | None:
        found = (self._direct_path if direct else self._intercepted_path).fullmatch(path)
        if found is None:
            return None
        deployment = found["deployment"]
        return EndpointMatch(self, deployment and unquote(deployment))

    def model_name(self, match: EndpointMatch, body: Json | None) -> object:
        """Unchecked: the caller may have left it out, or sent something that is no text."""
        return match.model or (body and body.get("model"))

    def conversation_key(self, body: Json) -> bytes:
        """What stays the same through a conversation: the caller's name for it, or else its first question."""
        name = body.get("prompt_cache_key")
        if isinstance(name, str) and name:
            return name.encode()
        turns = body.get("messages") or body.get("input") or body.get("prompt")
        if is_list(turns):
            turns = next((turn.get("content") for turn in turns if is_object(turn) and turn.get("role") == "user"), "")
        if is_list(turns):  # only the text, since a cache mark moves on with each turn
            turns = "".join(str(part.get("text", "")) for part in turns if is_object(part))
        return str(turns)[-_MAX_KEY_LENGTH:].encode()

    def continues_conversation(self, body: Json) -> bool:
        """Whether the model has had a turn, so that a server may hold the start of this request in its cache."""
        if body.get("previous_response_id"):
            return True
        turns = body.get("messages") or body.get("input")
        return is_list(turns) and any(is_object(turn) and turn.get("role") not in _ASKING_ROLES for turn in turns)

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        """The whole conversation, if the body refers to earlier turns that the proxy keeps."""
        return immediately(None)

    def history_after_refusal(self, body: Json, error: ApiError, store: CallerStore) -> Steps[list[Json] | None]:
        """The whole conversation, if the provider lacks the earlier turns and the proxy has a copy of them."""
        return immediately(None)

    def pinned_to(self, body: Json, store: CallerStore) -> Steps[Pin | None]:
        """Where a provider keeps the state that the body refers to. The request must go to that key and replica."""
        return immediately(None)

    def resolve_references(
        self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes
    ) -> Steps[Json]:
        """Before a body passes through: write out what only the proxy knows, and refuse another caller's state."""
        return immediately(body)

    def recognises(self, body: Json) -> bool:
        """Whether a body looks like one of this endpoint's. `dragoman explain` goes by this if it is given no path."""
        return False

    def takes_route_field(self, name: str) -> bool:
        """Whether a field in a route's `defaults` or `overrides` applies. One route may serve every endpoint."""
        return name not in EMBEDDING_FIELDS

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        """Where such a field stands in this body. The first path is the one to set; the others mean the same."""
        if name not in TOKEN_LIMIT_FIELDS:
            return [(name,)]
        present = [(field,) for field in TOKEN_LIMIT_FIELDS if body.get(field) is not None]
        usual = self.limit_field or ("max_tokens" if name == "max_output_tokens" else name)
        return present or [(usual,)]


class Translation(NamedTuple):
    request: Request
    writer: Writer
    other_requests: Sequence[Request] = ()  # for the choices after the first


class GenerationEndpoint(ModelEndpoint):
    """Has a model write. Its body passes through to a provider that speaks it, and is translated for any other."""

    @abstractmethod
    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        """Raises a 400 that names the field. It runs on another thread when the body is large."""

    @abstractmethod
    def passthrough_body(self, body: Json, context: str | None) -> Json:
        """The body for a provider that speaks this endpoint, with the route's context put before the conversation."""

    @abstractmethod
    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ReplyWatcher:
        """For the reply to that body."""

    def per_choice_watcher(self, body: Json, store: CallerStore, changes: Changes) -> ReplyWatcher:
        """Likewise, from a host that reports usage for each choice by itself."""
        return self.watcher(body, store, changes)


class CountingEndpoint(ModelEndpoint):
    """Counts the tokens of a request that is not run."""

    def takes_route_field(self, name: str) -> bool:
        return False

    def passthrough_body(self, body: Json) -> Json:
        return body

    @abstractmethod
    def parse(self, body: Json, history: list[Json] | None, changes: Changes) -> Request: ...

    @abstractmethod
    def reply(self, tokens: int) -> Json: ...


class EmbeddingEndpoint(ModelEndpoint):
    embeds = True

    def takes_route_field(self, name: str) -> bool:
        return name in EMBEDDING_FIELDS or name == "user"

    @abstractmethod
    def parse(self, body: Json) -> EmbeddingRequest: ...

    @abstractmethod
    def reply(self, body: Json, request: EmbeddingRequest, vectors: list[list[float]], tokens: int | None) -> Json: ...
