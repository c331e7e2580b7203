"""Google Cloud's Vertex AI. It serves Gemini in Gemini's format, and Claude in Anthropic's."""

import importlib.util
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated
from urllib.parse import quote

from pydantic import BeforeValidator, Field

from ..apis.decoder import Decoder
from ..apis.gemini.embeddings import embedding_options, predict_body, read_embeddings, single_body
from ..apis.gemini.encode import GEMINI, generate_action, native_action
from ..apis.messages.encode import MESSAGES
from ..apis.messages.vertex import COUNTING_MODEL
from ..apis.passage import Native
from ..core.errors import ApiError, bad_request, missing_extra
from ..core.jsonio import Json
from ..core.request import EmbeddingRequest, Request
from ..core.settings import ExistingFile, lower
from ..core.steps import Call, Head, Steps, immediately
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.model import NO_QUIRKS, with_overrides
from .batches import Embedded, embed_in_batches, texts_of
from .claude_host import ClaudeHost, ClaudeHostSettings
from .google_credentials import GoogleCredentials
from .job import Job

_ANTHROPIC_VERSION = {"anthropic_version": "vertex-2023-10-16"}  # the later one refuses any temperature
_GEMINI_STATE_FORMAT = "vertex-gemini"  # Vertex and the Gemini API refuse each other's signatures
_MULTI_REGIONS = ("us", "eu")
_MAX_TEXTS_PER_PREDICTION = 8  # a call may hold 20,000 tokens, and a text 2,048
_CLAUDES_ENDPOINTS = ("messages", "messages/count_tokens")
_COUNTED_GEMINI_FIELDS = ("contents", "systemInstruction", "tools")
_COUNTED_CLAUDE_FIELDS = ("messages", "system", "tools", "tool_choice", "thinking")


class VertexSettings(ClaudeHostSettings):
    redundant_path = "/v1beta1|/v1"

    project: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None
    """The default is GOOGLE_CLOUD_PROJECT. With an API key, Gemini needs none."""
    location: Annotated[str, Field(pattern=r"^[a-z0-9-]+$"), BeforeValidator(lower)] | None = None
    """The default is GOOGLE_CLOUD_LOCATION, or else `global`."""
    credentials_file: ExistingFile | None = None
    """A service account's key file, in place of Google's application default credentials."""


def _is_claude(job: Job) -> bool:
    return "claude" in (job.quirks.get("like") or job.model).lower()


class Vertex(ClaudeHost[VertexSettings]):
    settings_model = VertexSettings

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        return {"type": kind} if os.environ.get("GOOGLE_CLOUD_PROJECT") else None

    @cached_property
    def _project(self) -> str | None:
        return self.settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT")

    @cached_property
    def _location(self) -> str:
        return self.settings.location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"

    @cached_property
    def _credentials(self) -> GoogleCredentials:
        return GoogleCredentials(self.settings.credentials_file)

    def address(self) -> str:
        if not (self._project or self.settings.api_key):
            raise ValueError("Vertex needs a project, like `project: my-project`")
        if self.settings.base_url:
            return self.settings.base_url
        if self._location == "global":
            return "https://aiplatform.googleapis.com"
        if self._location in _MULTI_REGIONS:
            return f"https://aiplatform.{self._location}.rep.googleapis.com"
        return f"https://{self._location}-aiplatform.googleapis.com"

    @property
    def _has_own_credentials(self) -> bool:
        return bool(self.keys) or "authorization" in self.settings.headers

    def problem(self) -> str | None:
        if self._has_own_credentials or (
            importlib.util.find_spec("google") and importlib.util.find_spec("google.auth")
        ):
            return None
        return missing_extra("Vertex without an API key", "vertex").message

    def authorize(self, job: Job, call: Call) -> Steps[None]:
        if job.key:
            call.headers["x-goog-api-key"] = job.key
        elif not (job.offline or self._has_own_credentials):
            headers = yield from self._credentials.headers()
            job.secrets.append(headers["authorization"].removeprefix("Bearer "))
            call.headers |= headers

    def takes_prompt(self, model: str) -> bool:
        return False

    def list_models(self, job: Job) -> Steps[list[str]]:
        raise bad_request("model", "name the Vertex model in the route.")

    def _path(self, publisher: str, model: str, action: str) -> str:
        model = model.rpartition("/")[2]  # Google's lists write `publishers/google/models/NAME` or `google/NAME`
        version = "v1" if publisher == "anthropic" else "v1beta1"
        place = f"/projects/{self._project}/locations/{self._location}" if self._project else ""
        return f"/{version}{place}/publishers/{publisher}/models/{quote(model, safe='@')}:{action}"

    def _publisher_call(self, publisher: str, model: str, action: str, body: Json) -> Call:
        return self.call(self._path(publisher, model, action), body)

    def _native_claude(self, job: Job, endpoint: str, body: Json) -> Native | None:
        """Only a body that was written for Vertex passes, since Vertex lacks some of what Anthropic's callers send."""
        if not (endpoint in _CLAUDES_ENDPOINTS and "anthropic_version" in body and self._project):
            return None
        model = job.model if endpoint == "messages" else COUNTING_MODEL
        path = self._path("anthropic", model, "streamRawPredict" if body.get("stream") else "rawPredict")
        return Native(path, with_overrides(NO_QUIRKS, job.quirks))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        if _is_claude(job):
            return immediately(self._native_claude(job, endpoint, body))
        action = native_action(endpoint)
        if action is None:
            return immediately(None)
        return immediately(Native(self._path("google", job.model, action), self._quirks(job, GEMINI.rows)))

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        if not _is_claude(job):
            quirks = self._quirks(job, GEMINI.rows)
            return immediately(Capabilities(GEMINI, quirks, _GEMINI_STATE_FORMAT, wants_thinking_back=True))
        if not self._project:
            raise ApiError(500, "Claude on Vertex needs the provider's `project` in mitm.conf.")
        return immediately(self._capabilities(job, MESSAGES))

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body, decoder = job.encode(request)
        if not _is_claude(job):
            return self._publisher_call("google", job.model, generate_action(request), body), decoder
        body = _ANTHROPIC_VERSION | body
        if request.stream:
            return self._publisher_call("anthropic", job.model, "streamRawPredict", body | {"stream": True}), decoder
        return self._publisher_call("anthropic", job.model, "rawPredict", body), decoder

    def _count_call(self, job: Job, request: Request) -> Call:
        if _is_claude(job):
            counted = _ANTHROPIC_VERSION | job.counted_fields(request, *_COUNTED_CLAUDE_FIELDS)
            return self._publisher_call("anthropic", COUNTING_MODEL, "rawPredict", counted | {"model": job.model})
        counted = job.counted_fields(request, *_COUNTED_GEMINI_FIELDS)
        return self._publisher_call("google", job.model, "countTokens", counted)

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        return job.count(lambda: self._count_call(job, request), "input_tokens" if _is_claude(job) else "totalTokens")

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        options = embedding_options(request)
        is_gemini = "gemini" in job.model

        def encode(batch: Sequence[str]) -> Call:
            if is_gemini:
                return self._publisher_call("google", job.model, "embedContent", single_body(batch[0], options))
            return self._publisher_call("google", job.model, "predict", predict_body(batch, options))

        def decode(reply: Json, head: Head) -> Embedded:
            return Embedded(*read_embeddings(reply, is_shortened=request.dimensions is not None))

        return embed_in_batches(
            job, self.settings, texts, 1 if is_gemini else _MAX_TEXTS_PER_PREDICTION, encode, decode
        )
