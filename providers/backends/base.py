"""What a provider must do, with defaults for what most have in common."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

import orjson

from ..apis.decoder import Decoder
from ..apis.passage import Native
from ..core.errors import ApiError, bad_gateway, bad_request
from ..core.jsonio import Json
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, Origin, Steps, immediately
from ..fitting.capabilities import PLAIN_MESSAGES, PLAIN_PROMPT, Capabilities, Wants
from ..quirks.learnt import Learnt
from ..quirks.model import Quirks, Rows, quirks_for
from ..quirks.refusal_wordings import Mend
from ..quirks.refusals import mends_for
from ..quirks.statuses import with_usual_status
from .batches import Embedded
from .job import Job
from .lookups import Lookups

# A provider can do each of these if it has written the method.
_METHODS = {
    "generate": "encode",
    "count": "encode",
    "embed": "embed",
    "rerank": "rerank",
    "media": "media_path",
    "template": "chat_template",
}


class Provider[S: Settings]:
    """One configured provider. It overrides at least one of `encode`, `embed`, `rerank` and `media_path`."""

    settings_model: ClassVar[type[Settings]] = Settings
    default_url: str | None = None
    key_variable: str | None = None  # where its key is usually kept

    def __init__(self, settings: S, folder: Path = Path()) -> None:
        self.settings = settings
        self.folder = folder  # the configuration file's
        self.lookups = Lookups()
        self.learnt = Learnt()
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
        is_its_host = self.default_url is None or (self.at_vendor and self.origin.port == 443)
        usual = os.environ.get(self.key_variable or "", "").strip() if is_its_host else ""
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

    @cached_property
    def operations(self) -> frozenset[str]:
        kind = type(self)
        return frozenset(
            name for name, method in _METHODS.items() if getattr(kind, method) is not getattr(Provider, method)
        )

    def takes_messages(self, model: str) -> bool:
        return True

    def takes_prompt(self, model: str) -> bool:
        return False

    def _quirks(self, job: Job, rows: Rows) -> Quirks:
        return quirks_for(rows, f"{self.settings.type}/{job.quirks.get('like') or job.model}", job.quirks)

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        """Choose the format, and look up whatever `encode` needs to know. It finds the result in `job.capabilities`."""
        plain = PLAIN_PROMPT if wants.prompt or not self.takes_messages(job.model) else PLAIN_MESSAGES
        return immediately(Capabilities(plain, self._quirks(job, plain.rows)))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        """How it takes a body of the endpoint with this name as it is. None if that must be translated."""
        return immediately(None)

    def remedies(self, job: Job, error: ApiError, refused: Call, callers_body: Json) -> list[list[Mend]]:
        """The ways in which a refused call might be mended, the likeliest first. A large one runs on a thread."""
        return [mends_for(error, refused.body, callers_body)]

    def interpret_error(self, error: ApiError) -> ApiError:
        """The provider's error with the status that says whose fault it is. That decides on retries and fallbacks."""
        return with_usual_status(error)

    def chat_template(self, job: Job) -> Steps[Json]:
        """The model's own template, in the form of a tokenizer_config.json. With it, a route needs no `template`."""
        return immediately({})

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        """Have the provider count a request's tokens, without generating. None if it cannot."""
        return immediately(None)

    def context_window(self, job: Job) -> Steps[int | None]:
        """The most tokens that the model takes, if the server says."""
        return immediately(None)

    def readiness_paths(self, model: str) -> list[str]:
        """Paths that answer a GET with 200 when this address can serve the model. Empty if there are none."""
        return []

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        """The request has been fitted to the model's quirks. A large one is encoded on another thread."""
        raise bad_request("model", f"a provider of type {self.settings.type} does not generate text.")

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        raise bad_request("model", f"a provider of type {self.settings.type} has no embeddings; add a route for them.")

    def rerank(self, job: Job, request: RerankRequest) -> Steps[Ranked]:
        raise self.lacks("rerank")

    def media_path(self, job: Job, endpoint: str) -> str:
        """Where it serves this endpoint of OpenAI's for audio, images or moderation."""
        raise self.lacks(endpoint)

    def lacks(self, endpoint: str) -> ApiError:
        cause = f"a provider of type {self.settings.type} does not support {endpoint}; add a route to one that does."
        return bad_request("model", cause)

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call("/v1/models"))
        return [entry["id"] for entry in listing["data"]]


def first_model(provider: Provider[Any], job: Job) -> Steps[str]:
    """What the model `auto` stands for."""

    def fetch() -> Steps[str]:
        names = yield from provider.list_models(job)
        if not names:
            raise bad_gateway("The route asks for the provider's first model, but it lists none.")
        return names[0]

    if job.assumes("the model `auto` stands for the first one that the server lists"):
        return immediately(job.model)
    return provider.lookups.get("first model", fetch)


def path_segment(model: str) -> str:
    if not model.strip("."):
        raise bad_request("model", f"{model!r} is not a model's name.")
    return quote(model, safe="")
