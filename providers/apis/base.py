"""What an endpoint defines. The rest of the proxy knows only these classes, never a particular endpoint."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol
from urllib.parse import unquote

from ..core.changes import Changes
from ..core.errors import ApiError, bad_request
from ..core.events import Usage
from ..core.jsonio import Json, is_list, is_object, text_in
from ..core.ranking import Ranked, RerankRequest
from ..core.reply import SERVER_SENT_EVENTS, Framing
from ..core.request import TOKEN_LIMIT_FIELDS, EmbeddingRequest, Request
from ..core.steps import Steps, immediately
from ..core.store import CallerStore, Pin
from ..quirks.model import Quirks
from ..wire.json_paths import value_at
from .facts import Facts
from .passage import COMMON_QUIRKS, Passage, fit_common_fields, fit_raw
from .reply_io import ReplyWatcher, Writer
from .sockets import SocketSession

_AZURE_DEPLOYMENT = r"/openai/deployments/(?P<deployment>[^/]+)"
BASE_URL_PREFIX = rf"(?:/v1|/openai|/openai/v1|{_AZURE_DEPLOYMENT})?"
_ANY_PREFIX = rf"(?:{_AZURE_DEPLOYMENT}|.*?)"  # each intercepted host has a prefix of its own

type Operation = Literal["generate", "count", "embed", "rerank", "media"]

_NUMBER_FIELDS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_MAX_OPTION_LENGTH = 32
_MAX_KEY_LENGTH = 16384
_ASKING_ROLES = ("system", "developer", "user")

EMBEDDING_FIELDS = frozenset({"dimensions", "encoding_format", "input_type", "truncate"})
_GENERATION_FIELDS = frozenset(
    {*_NUMBER_FIELDS, *TOKEN_LIMIT_FIELDS, "stop", "reasoning", "reasoning_effort", "thinking", "store", "service_tier"}
)


class PathParts(NamedTuple):
    """What a request's path says beyond its endpoint."""

    model: str | None = None
    rest: str = ""  # what follows the endpoint's own path, such as an id


class Endpoint(ABC):
    name: str  # its label in logs and metrics. At OpenAI and Anthropic, that is its path below /v1.
    takes_form = False  # its body may be a multipart form, in place of JSON
    socket_session: type[SocketSession] | None = None  # if a WebSocket on the same path takes requests too

    @abstractmethod
    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        """`direct` says that the proxy is the caller's base URL, and not its way to another host."""

    def usual_paths(self, parts: PathParts) -> list[str]:
        """As its API's documentation writes them, and so as rules do."""
        return [f"/v1/{self.name}/{parts.rest}".removesuffix("/")]

    def field_path(self, body: Json, names: list[str]) -> Sequence[str]:
        """Where this body has a field that a rule names, if its API has several spellings."""
        return names


class ModelInfo(NamedTuple):
    name: str
    provider: str
    context_window: int | None = None  # `Catalog.window` finds it


class Catalog(Protocol):
    """The models that one caller may use. None means that the host which the caller addressed should answer."""

    def models(self) -> list[ModelInfo] | None: ...
    def model(self, name: str) -> ModelInfo | None: ...
    def window(self, name: str) -> Steps[int | None]: ...


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    method: str
    rest: str
    query: str
    direct: bool
    store: CallerStore
    catalog: Catalog
    check_access: Callable[[], None]  # raises if the request may not touch the caller's stored data
    body: Json | None = None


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


class Asked(NamedTuple):
    """A request for a model. Only its endpoint looks into `body`."""

    endpoint: "ModelEndpoint"
    model: str  # empty if the caller left it out, or sent something that is no text
    stream: bool
    body: Json
    headers: Mapping[str, str]
    framing: Framing = SERVER_SENT_EVENTS


class ModelEndpoint(Endpoint):
    """Takes a POST that names a model, and so has a route."""

    operation: Operation
    limit_field: str | None = None  # its only name for the token limit, if it has just one

    @cached_property
    def _direct_path(self) -> re.Pattern[str]:
        return re.compile(rf"{BASE_URL_PREFIX}/{self.name}/?")

    @cached_property
    def _intercepted_path(self) -> re.Pattern[str]:
        return re.compile(rf"{_ANY_PREFIX}/{self.name}/?")

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if self.name not in path:
            return None
        found = (self._direct_path if direct else self._intercepted_path).fullmatch(path)
        if found is None:
            return None
        deployment = found["deployment"]
        return PathParts(deployment and unquote(deployment))

    def model_name(self, path: PathParts, body: Json | None) -> str:
        return path.model or text_in(body and body.get("model"))

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        """It never raises, since the request may be another host's to judge."""
        if path.model:
            body = body | {"model": path.model}
        return Asked(self, self.model_name(path, body), body.get("stream") is True, body, headers)

    def check(self, asked: Asked) -> None:
        """Raises a 400 for what `read` had to overlook. It is called once a route takes the request."""
        if not isinstance(asked.body.get("stream"), bool | None):
            raise bad_request("stream", "should be true or false.")

    def keep_alive(self, asked: Asked) -> bytes:
        """What the caller is sent while its stream is silent."""
        return asked.framing.comment("waiting")

    def price_options(self, body: Json) -> tuple[tuple[str, str], ...]:
        """What the price depends on, besides the model."""
        if "service_tier" not in body and "speed" not in body:
            return ()
        return tuple((name, text_in(body.get(name))[:_MAX_OPTION_LENGTH]) for name in ("service_tier", "speed"))

    def settings(self, body: Json) -> Json:
        """For traces, by OpenTelemetry's names. The values are unchecked."""
        stop = body.get("stop") or body.get("stop_sequences")
        return {name: body.get(name) for name in (*_NUMBER_FIELDS, "seed")} | {
            "max_tokens": next(filter(None, map(body.get, TOKEN_LIMIT_FIELDS)), None),
            "choice.count": body.get("n"),
            "stop_sequences": stop if is_list(stop) else [stop],
            "reasoning.level": body.get("reasoning_effort") or value_at(body, "reasoning", "effort"),
        }

    def routine_losses(self, body: Json) -> tuple[str, ...]:
        """Fields that the app sends without its user's asking, so that their loss deserves no warning."""
        return ()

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

    def lasting_key(self, body: Json, store: CallerStore) -> Steps[bytes]:
        """`conversation_key`, also for a body that only refers to its earlier turns."""
        return immediately(self.conversation_key(body))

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


class PassingEndpoint(ModelEndpoint):
    """Its body passes through to a provider that speaks it, and is translated for any other."""

    passthrough_headers: tuple[str, ...] = ()  # the caller's headers that belong to such a body
    passthrough_quirks = COMMON_QUIRKS  # those that `passthrough_body` applies

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        """False if this body must be translated after all, as when the proxy has to cut its stop strings."""
        return True

    def with_stored_state(self, body: Json, history: list[Json] | None, passage: Passage) -> Steps[Json]:
        """Before a body passes through: write out what only the proxy knows, and refuse another caller's state."""
        return immediately(body)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        """With the provider's name for the model, the route's context and the quirks. A large one runs on a thread."""
        return fit_raw(body, passage, fit_common_fields)


class Translation(NamedTuple):
    request: Request
    writer: Writer
    other_requests: Sequence[Request] = ()  # for the choices after the first


class GenerationEndpoint(PassingEndpoint):
    """Has a model write."""

    operation = "generate"

    @abstractmethod
    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        """Raises a 400 that names the field. It runs on another thread when the body is large."""

    def own_answer(self, asked: Asked) -> Json | None:
        """The reply to a request that needs no model, such as one to load it."""
        return None

    def watcher(self, asked: Asked, passage: Passage) -> ReplyWatcher:
        """For the reply to a body that passed through."""
        raise NotImplementedError(f"No provider speaks {self.name}.")


class CountingEndpoint(PassingEndpoint):
    """Counts the tokens of a request that is not run."""

    operation = "count"

    def takes_route_field(self, name: str) -> bool:
        return False

    @abstractmethod
    def parse(self, asked: Asked, history: list[Json] | None, changes: Changes) -> Request: ...

    @abstractmethod
    def reply(self, tokens: int) -> Json: ...


class EmbeddingEndpoint(ModelEndpoint):
    operation = "embed"

    def takes_route_field(self, name: str) -> bool:
        return name in EMBEDDING_FIELDS or name == "user"

    def tokens_in(self, reply: Json) -> int | None:
        """Of a reply that passed through."""
        return None

    def unread_fields(self, body: Json) -> Json:
        """Those that `parse` leaves out, and that no other API has."""
        return {}

    @abstractmethod
    def parse(self, asked: Asked) -> EmbeddingRequest: ...

    @abstractmethod
    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[Any], tokens: int) -> Json:
        """Each vector is a list of floats, or else text if the request asks for base64."""


class _OtherEndpoint(ModelEndpoint):
    """Neither generates text nor embeds it."""

    def takes_route_field(self, name: str) -> bool:
        return name not in _GENERATION_FIELDS and name not in EMBEDDING_FIELDS

    def conversation_key(self, body: Json) -> bytes:
        return b""

    def continues_conversation(self, body: Json) -> bool:
        return False


class RerankingEndpoint(_OtherEndpoint):
    operation = "rerank"

    @abstractmethod
    def parse(self, asked: Asked, changes: Changes) -> RerankRequest: ...

    @abstractmethod
    def reply(self, asked: Asked, best: Ranked) -> Json:
        """The scores are those that the caller asked for, and the best is first."""


class MediaEndpoint(_OtherEndpoint):
    """Its body goes as it is to a provider that has the endpoint."""

    operation = "media"
    facts: type[Facts]
    answers_in_audio = False

    def answers_in_json(self, body: Json) -> bool:
        """Unless it streams."""
        return True

    def estimate_usage(self, body: Json, reply_size: int) -> Usage | None:
        """For a reply without usage. Plain text and audio have no place for it."""
        return None
