"""OpenAI, Azure, and every host that speaks OpenAI's API."""

import base64
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field

from ..formats.decoder import Decoder
from ..formats.openai_chat import OpenAIDecoder, encode_openai
from ..job import Job
from ..jsonio import Json, without_none
from ..request import EmbeddingRequest, Request
from ..settings import Settings
from ..steps import Call, Head, Steps
from .base import Embedded, Provider, path_segment, texts_of
from .presets import PRESETS, Preset

_MOST_TOKENS_A_CALL = 300_000
_RESPONSES_EXTRAS = ("responses/compact", "responses/input_tokens")  # not every host of Responses has these


class OpenAISettings(Settings):
    redundant_path = r"(?<=/v1)/v1|/chat/completions"

    responses: bool | None = None
    """Whether the host speaks /responses itself. By default a preset knows, and any other host is tried once."""


class OpenAICompatible[S: OpenAISettings](Provider[S]):
    settings_model = OpenAISettings
    preset: ClassVar[Preset] = Preset(None)

    def __init__(self, settings: S, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self.keeps_responses = self.preset.keeps_responses
        self._learnt: dict[str, bool] = {}  # whether the host has an endpoint that was tried

    def address(self) -> str:
        url = super().address()
        if not urlsplit(url).path and self.settings.type != "openai":
            return url + urlsplit(self.default_url or "").path  # a preset knows where its API is
        return url

    def takes_prompt(self, model: str) -> bool:
        return True

    def path(self, model: str, endpoint: str) -> str:
        return f"/{endpoint}"

    def native_path(self, model: str, endpoint: str) -> str | None:
        return self.path(model, endpoint)

    def speaks_responses(self) -> bool | None:
        for known in (self.settings.responses, self._learnt.get("responses")):
            if known is not None:
                return known
        return None if self.preset.responses and not self.at_vendor else self.preset.responses

    def speaks(self, endpoint: str) -> bool | None:
        if endpoint not in _RESPONSES_EXTRAS:
            return super().speaks(endpoint)
        if self.speaks_responses() is False:
            return False
        return self._learnt.get(endpoint)

    def learn(self, endpoint: str, spoken: bool) -> None:
        self._learnt[endpoint] = spoken

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call(self.path("", "models")))
        return [entry["id"] for entry in listing["data"]]

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        limit_field = self.preset.limit_field if self.at_vendor else "max_tokens"
        body = {"model": job.model} | encode_openai(request, job.changes, limit_field)
        path = self.path(job.model, "chat/completions" if request.prompt is None else "completions")
        return self.call(path, body), OpenAIDecoder()

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        inputs: Sequence[Any] = request.inputs if self.preset.token_ids else texts_of(request)
        fields: Json = {"model": job.model, **request.options} | without_none({"dimensions": request.dimensions})
        request.options = {}
        fields["encoding_format"] = "base64" if request.base64 and self.preset.token_ids else "float"

        def encode(batch: Sequence[Any]) -> Call:
            return self.call(self.path(job.model, "embeddings"), fields | {"input": batch})

        def decode(reply: Json, head: Head) -> Embedded:
            entries = sorted(reply["data"], key=lambda entry: entry.get("index") or 0)
            usage: Json = reply.get("usage") or {}
            tokens = usage.get("prompt_tokens", usage.get("total_tokens"))
            return Embedded([_vector(entry["embedding"]) for entry in entries], tokens)

        # A token is at least a character, and no input that the host accepts has more than 8192.
        longest = min(max(map(len, inputs)), 8192)
        limit = min(self.preset.batch_size, _MOST_TOKENS_A_CALL // longest)
        return self.embed_in_batches(job, inputs, self.settings.batch_size or limit, encode, decode)


def _vector(embedding: str | list[float]) -> list[float]:
    if not isinstance(embedding, str):
        return embedding
    packed = base64.b64decode(embedding)
    if len(packed) % 4:
        raise ValueError("not packed floats")
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


def with_preset(name: str) -> type[Provider[Any]]:
    known = PRESETS[name]

    class PresetHost(OpenAICompatible[OpenAISettings]):
        preset, default_url, key_variable = known, known.url, known.key_variable

    return PresetHost


class AzureSettings(OpenAISettings):
    redundant_path = "/openai/v1|/openai|/v1"

    api_version: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """With a version, calls go to deployment paths; without one, to /openai/v1."""


class Azure(OpenAICompatible[AzureSettings]):
    settings_model = AzureSettings
    key_variable = "AZURE_OPENAI_API_KEY"
    preset = PRESETS["openai"]

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        url, version = os.environ.get("AZURE_OPENAI_ENDPOINT"), os.environ.get("OPENAI_API_VERSION") or None
        return {"type": kind, "base_url": url, "api_version": version} if url else None

    def key_header(self, key: str) -> dict[str, str]:
        return {"api-key": key}

    def path(self, model: str, endpoint: str) -> str:
        if self.settings.api_version is None or endpoint.startswith(("responses", "models")):
            return f"/openai/v1/{endpoint}"
        return f"/openai/deployments/{path_segment(model)}/{endpoint}?api-version={self.settings.api_version}"
