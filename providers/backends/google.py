"""The Gemini API, in Gemini's own format. The type `gemini` is its OpenAI-compatible endpoint."""

import os
from collections.abc import Sequence
from functools import cached_property

from ..apis.decoder import Decoder
from ..apis.gemini.embeddings import batch_body, embedding_options, read_embeddings
from ..apis.gemini.encode import GEMINI, generate_action, native_action
from ..apis.gemini.signatures import GEMINI_STATE
from ..apis.passage import Native
from ..core.jsonio import Json, read_count
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, Head, Steps, immediately
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.model import Quirks, quirks_for
from .base import Provider, path_segment
from .batches import Embedded, embed_in_batches, texts_of
from .job import Job

_KEY_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY")  # in the order of Google's SDK
_MODELS_PATH = "/v1beta/models"  # v1 lacks the -latest aliases
_MAX_TEXTS_PER_CALL = 100


class GoogleSettings(Settings):
    redundant_path = "/v1beta/models|/v1beta|/v1"


def _usual_key() -> str:
    keys = (os.environ.get(name, "").strip() for name in _KEY_VARIABLES)
    return next(filter(None, keys), "")


def _bare_name(job: Job) -> str:
    """Google's own lists put `models/` before each name."""
    return job.model.removeprefix("models/")


def _model_path(job: Job) -> str:
    return f"{_MODELS_PATH}/{path_segment(_bare_name(job))}"


def _quirks_of(job: Job) -> Quirks:
    return quirks_for(GEMINI.rows, f"google/{job.quirks.get('like') or _bare_name(job)}", job.quirks)


class Google(Provider[GoogleSettings]):
    settings_model = GoogleSettings
    default_url = "https://generativelanguage.googleapis.com"
    key_variable = "GEMINI_API_KEY"

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        return {"type": kind} if _usual_key() else None

    @cached_property
    def keys(self) -> list[str]:
        if self.settings.api_key or not (self.at_vendor and _usual_key()):
            return self.settings.api_key
        return [_usual_key()]

    def key_header(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def _model_call(self, job: Job, action: str, body: Json) -> Call:
        return self.call(f"{_model_path(job)}:{action}", body)

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        return immediately(Capabilities(GEMINI, _quirks_of(job), GEMINI_STATE, wants_thinking_back=True))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        action = native_action(endpoint)
        return immediately(Native(f"{_model_path(job)}:{action}", _quirks_of(job)) if action else None)

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body, decoder = job.encode(request)
        return self._model_call(job, generate_action(request), body), decoder

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        def count_call() -> Call:
            body, _ = job.encode(request)
            counted = {"model": f"models/{_bare_name(job)}"} | body
            return self._model_call(job, "countTokens", {"generateContentRequest": counted})

        return job.count(count_call, "totalTokens")

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        options = embedding_options(request)

        def encode(batch: Sequence[str]) -> Call:
            return self._model_call(job, "batchEmbedContents", batch_body(_bare_name(job), batch, options))

        def decode(reply: Json, head: Head) -> Embedded:
            return Embedded(*read_embeddings(reply, is_shortened=request.dimensions is not None))

        return embed_in_batches(job, self.settings, texts, _MAX_TEXTS_PER_CALL, encode, decode)

    def context_window(self, job: Job) -> Steps[int | None]:
        model = yield from job.fetch(self.call(_model_path(job)))
        return read_count(model.get("inputTokenLimit"))

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call(_MODELS_PATH))
        return [entry["name"].removeprefix("models/") for entry in listing["models"]]
