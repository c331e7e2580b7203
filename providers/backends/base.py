"""What a provider must do, with defaults for what most have in common."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urlsplit

import orjson

from ..apis.decoder import Decoder
from ..core.errors import ApiError, bad_gateway, bad_request, unintelligible
from ..core.jsonio import Json
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, Head, Origin, Sleep, Steps, compute, immediately
from ..text.openai_tokens import TextRequired
from ..wire.payloads import SHAPE_ERRORS, load_payload, read_count
from .job import Job

_MAX_LOOKUPS = 256
_LOOKUP_POLL_INTERVAL = 0.02  # seconds
_MAX_LOOKUP_POLLS = 100  # after these, a request asks for itself: one stalled look-up must not hold up all


class Embedded(NamedTuple):
    vectors: list[list[float]]
    tokens: int | None


class Provider[S: Settings]:
    """One configured provider. It must override `encode`, `embed` or both."""

    settings_model: ClassVar[type[Settings]] = Settings
    default_url: str | None = None
    key_variable: str | None = None  # where its key is usually kept
    prefers_prompt = False  # with a dialect, send a rendered prompt even if messages would do
    adds_bos = False
    constrains_calls = False  # a named call's arguments may be held to their schema, as a JSON answer is
    signs_thinking = False  # it wants its thinking back with each call, so the proxy stores that for callers
    keeps_responses = True  # if it speaks Responses: it stores them, and so honours previous_response_id
    usage_per_choice = False  # a reply with several choices has the usage of single choices, and no total
    publishes_template = False  # `chat_template` works, so a route needs no `template`
    state_format = ""  # the tag on the state that its decoders report

    def __init__(self, settings: S, folder: Path = Path()) -> None:
        self.settings = settings
        self.folder = folder  # the configuration file's
        self._lookups: dict[str, Any] = {}
        self._pending_lookups: set[str] = set()
        address = urlsplit(self.address())
        tls = address.scheme == "https"
        port = address.port or (443 if tls else 80)
        self.origin = Origin(tls, address.hostname or "", port, settings.ca_file, settings.http2)
        self.base_path = address.path

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        """The settings to use when there is no configuration file, if the environment has what it takes."""
        return {"type": kind} if cls.key_variable is None or os.environ.get(cls.key_variable) else None

    def address(self) -> str:
        url = self.settings.base_url or self.default_url
        if not url:
            raise ValueError("this type of provider needs a base_url")
        return url

    @property
    def at_vendor(self) -> bool:
        """Whether the address is the vendor's own, and not a gateway or a look-alike."""
        return self.default_url is None or urlsplit(self.default_url).hostname == self.origin.host

    @cached_property
    def keys(self) -> list[str]:
        """A vendor's usual variable is only ever sent to that vendor."""
        usual = os.environ.get(self.key_variable or "", "").strip() if self.at_vendor else ""
        return self.settings.api_key or ([usual] if usual else [])

    def call(self, path: str, body: Json | None = None) -> Call:
        if body is None:
            return Call(self.origin, "GET", self.base_path + path)
        return Call(self.origin, "POST", self.base_path + path, orjson.dumps(body))

    def key_header(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def problem(self) -> str | None:
        """What is known beforehand to make its calls fail."""
        if self.key_variable and self.at_vendor and not (self.keys or self.settings.headers):
            return f"Dragoman has no key for {self.origin.host}. Set {self.key_variable}, or api_key in mitm.conf."
        return None

    def authorize(self, job: Job, call: Call) -> Steps[None]:
        if job.key:
            call.headers |= self.key_header(job.key)
        elif not (job.offline or job.headers):
            problem = self.problem()
            if problem:
                raise ApiError(401, problem, code="provider_key_missing", upstream=True)
        return immediately(None)

    @property
    def embeds(self) -> bool:
        """Whether a subclass has written `embed`."""
        return any("embed" in vars(each) for each in type(self).__mro__ if each is not Provider)

    def takes_messages(self, model: str) -> bool:
        return True

    def takes_prompt(self, model: str) -> bool:
        return False

    def default_template(self, model: str) -> str | None:
        """The built-in template that this model must have, whatever its dialect's is."""
        return None

    def default_dialect(self, model: str) -> str | None:
        return None

    def enforces_json(self, job: Job) -> bool:
        """If not, a conversation that becomes a prompt asks for JSON in words."""
        return True

    def adds_first_token(self, job: Job) -> bool:
        """Whether the server puts the tokenizer's first token (BOS) before a prompt."""
        return self.adds_bos

    def enforces_calls(self, job: Job) -> bool:
        """Whether the server can hold a forced call to its schema, as it does a JSON answer."""
        return self.constrains_calls

    def keeps_special_tokens(self, job: Job) -> bool:
        """Whether `Request.special_tokens` will be in the output. If not, a dialect's markers may be missing."""
        return True

    def takes_images(self, job: Job) -> bool:
        """Whether a prompt may come with `Request.images`."""
        return False

    def interpret_error(self, error: ApiError) -> ApiError:
        """The provider's error with the status that says whose fault it is. That decides on retries and fallbacks."""
        return error

    def chat_template(self, job: Job) -> Steps[Json]:
        """The model's own template, in the form of a tokenizer_config.json."""
        return immediately({})

    def wants_thinking_back(self, job: Job) -> bool:
        """`signs_thinking`, for a host on which that depends on the model."""
        return self.signs_thinking

    def passes_through(self, job: Job, endpoint: str, body: Json) -> bool:
        """False if this body must be translated after all, as when the proxy has to cut its stop strings."""
        return True

    def native_path(self, model: str, endpoint: str) -> str | None:
        """The path at which the provider serves the endpoint with this name, if it `speaks` it."""
        return None

    def speaks(self, endpoint: str) -> bool | None:
        """Whether a body for this endpoint can go to `native_path` as it is. None: not known until it is tried."""
        if endpoint == "responses":
            return self.speaks_responses()
        return endpoint in ("chat/completions", "completions")

    def learn(self, endpoint: str, spoken: bool) -> None:
        """Called with the outcome of that try."""
        if endpoint == "responses":
            self.learn_responses(spoken)

    def speaks_responses(self) -> bool | None:
        """A shorthand for `speaks`: this is the endpoint on which OpenAI-compatible hosts differ."""
        return False

    def learn_responses(self, spoken: bool) -> None:
        """The same shorthand for `learn`."""

    def passthrough_call(self, job: Job, endpoint: str, path: str, body: Json) -> Call:
        """The call for a caller's body that is not translated. A host may drop here what it is known to refuse."""
        return self.call(path, body)

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        """Have the provider count a request's tokens, without generating. None if it cannot."""
        return immediately(None)

    def context_window(self, job: Job) -> Steps[int | None]:
        """The most tokens that the model takes, if the server says."""
        return immediately(None)

    def readiness_paths(self, model: str) -> list[str]:
        """Paths that answer a GET with 200 when this address can serve the model. Empty if there are none."""
        return []

    def prepare(self, job: Job, uses_tools: bool) -> Steps[Any]:
        """Look up whatever `encode` needs to know. It finds the result in `job.model_info`."""
        return immediately(None)

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        """Runs on another thread when the request is large."""
        raise bad_request("model", f"a provider of type {self.settings.type} does not generate text.")

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        raise bad_request("model", f"a provider of type {self.settings.type} has no embeddings; add a route for them.")

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call("/v1/models"))
        return [entry["id"] for entry in listing["data"]]

    def first_model(self, job: Job) -> Steps[str]:
        def fetch() -> Steps[str]:
            names = yield from self.list_models(job)
            if not names:
                raise bad_gateway("The route asks for the provider's first model, but it lists none.")
            return names[0]

        if job.assumes("the model `auto` stands for the first one that the server lists"):
            return immediately(job.model)
        return self.look_up("first model", fetch)

    def look_up[T](self, key: str, fetch: Callable[[], Steps[T]]) -> Steps[T]:
        """Ask once, however many requests want the answer at the same time. Failures are not remembered."""
        for _ in range(_MAX_LOOKUP_POLLS):
            if key not in self._pending_lookups:
                break
            yield Sleep(_LOOKUP_POLL_INTERVAL)
        if key in self._lookups:
            return self._lookups[key]
        self._pending_lookups.add(key)
        try:
            found = yield from fetch()
        except SHAPE_ERRORS as error:
            raise bad_gateway(f"The provider's answer about {key} has an unknown shape ({error!r}).") from None
        finally:
            self._pending_lookups.discard(key)
        if len(self._lookups) >= _MAX_LOOKUPS:
            del self._lookups[next(iter(self._lookups))]
        self._lookups[key] = found
        return found

    def forget(self, model: str) -> None:
        """The server says that it has no such model, so what was looked up about it may be stale."""
        self._lookups = {key: value for key, value in self._lookups.items() if model not in (value, key.split()[-1])}

    def embed_in_batches[T](
        self,
        job: Job,
        inputs: Sequence[T],
        limit: int,
        encode: Callable[[Sequence[T]], Call],
        decode: Callable[[Json, Head], Embedded],
        load: Callable[[bytes, Head], Json] | None = None,
    ) -> Steps[Embedded]:
        """`limit` is the provider's most inputs in one call. `load` is for a body that is not plain JSON."""

        def read_batch(head: Head, body: bytes, count: int) -> Embedded:
            try:
                batch = decode(load(body, head) if load else load_payload(body), head)
                for vector in batch.vectors:
                    sum(vector, vector[0])  # raises unless it is a list of numbers
            except SHAPE_ERRORS:
                raise unintelligible(body) from None
            if len(batch.vectors) != count:
                raise bad_gateway(f"The provider sent {len(batch.vectors)} vectors for {count} inputs.")
            return Embedded(batch.vectors, read_count(batch.tokens))

        batch_size = min(self.settings.batch_size or limit, limit)
        unsent = deque(inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))
        running: deque[tuple[Call, int]] = deque()
        vectors: list[list[float]] = []
        tokens: int | None = 0
        while unsent or running:
            while unsent and len(running) < self.settings.concurrency:
                texts = unsent.popleft()
                call = encode(texts)
                yield from job.start(call)
                running.append((call, len(texts)))
            call, count = running.popleft()
            head = yield from job.head(call)
            body = yield from job.body(call)
            batch = yield from compute(len(body), partial(read_batch, head, body, count))
            vectors += batch.vectors
            tokens = None if tokens is None or batch.tokens is None else tokens + batch.tokens
        return Embedded(vectors, tokens)


def texts_of(request: EmbeddingRequest) -> list[str]:
    """For a provider that takes no token ids. The pipeline then decodes them, and asks again."""
    texts = [entry for entry in request.inputs if isinstance(entry, str)]
    if len(texts) < len(request.inputs):
        raise TextRequired
    return texts


def path_segment(model: str) -> str:
    if not model.strip("."):
        raise bad_request("model", f"{model!r} is not a model's name.")
    return quote(model, safe="")
