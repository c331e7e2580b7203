"""OpenAI, Azure, and every host that speaks OpenAI's API."""

import base64
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field

from ..apis.chat.encode import STATE_FORMAT, OpenAIDecoder, encode_openai
from ..apis.chat.passthrough import fit_chat_body, fit_responses_body
from ..apis.decoder import Decoder
from ..apis.responses.encode import encode_responses
from ..core.changes import Changes
from ..core.errors import ApiError
from ..core.jsonio import Json, is_object, without_none
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, Head, Steps
from ..fitting.body_fields import drop_fields
from ..quirks.hosts import NO_QUIRKS, compatible_quirks
from ..quirks.learnt import HostedProvider
from ..quirks.model import Quirks
from ..quirks.openai import needs_responses, responses_quirks
from ..wire.payloads import is_prompt_list, read_count
from .base import Embedded, Provider, path_segment, texts_of
from .job import Job
from .presets import PRESETS, Preset

_MAX_TOKENS_PER_CALL = 300_000  # of embedding inputs, at OpenAI
_MAX_TOKENS_PER_INPUT = 8192
_COUNTED_FIELDS = ("input", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text")
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")  # in a list of models
_OPENAI_TYPES = ("openai", "azure")
_RESPONSES_EXTRAS = ("responses/compact", "responses/input_tokens")  # not every host of Responses has these


class OpenAISettings(Settings):
    redundant_path = r"(?<=/v1)/v1|/chat/completions"

    responses: bool | None = None
    """Whether the host speaks /responses itself. By default a preset knows, and any other host is tried once."""
    keeps_responses: bool | None = None
    """Whether the host honours previous_response_id. If not, the proxy keeps the history. By default a preset knows."""
    api: Literal["chat", "responses"] | None = None
    """Which of the host's APIs generates. By default chat, except for OpenAI's models that need Responses."""


class OpenAICompatible[S: OpenAISettings](HostedProvider[S]):
    settings_model = OpenAISettings
    preset: ClassVar[Preset] = Preset(None)
    state_format = STATE_FORMAT

    def __init__(self, settings: S, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self.keeps_responses = self._is_taken_to_keep_responses()
        self._has_endpoint: dict[str, bool] = {}  # for those that were tried

    def _is_taken_to_keep_responses(self) -> bool:
        if self.settings.keeps_responses is not None:
            return self.settings.keeps_responses
        if self.settings.responses and not self.preset.responses:  # the preset knows nothing of that API here
            return True
        return self.preset.keeps_responses

    def address(self) -> str:
        url = super().address()
        if not urlsplit(url).path and self.settings.type != "openai":
            return url + urlsplit(self.default_url or "").path  # a preset knows where its API is
        return url

    def takes_prompt(self, model: str) -> bool:
        return self.settings.api != "responses"

    def path(self, model: str, endpoint: str) -> str:
        return f"/{endpoint}"

    def native_path(self, model: str, endpoint: str) -> str | None:
        return self.path(model, endpoint)

    def speaks_responses(self) -> bool | None:
        if self.settings.api == "responses":
            return True
        for known in (self.settings.responses, self._has_endpoint.get("responses")):
            if known is not None:
                return known
        if self.preset.responses and not self.at_vendor:
            return None
        return self.preset.responses

    def speaks(self, endpoint: str) -> bool | None:
        if endpoint not in _RESPONSES_EXTRAS:
            return super().speaks(endpoint)
        if self.speaks_responses() is False:
            return False
        return self._has_endpoint.get(endpoint)

    def learn(self, endpoint: str, spoken: bool) -> None:
        self._has_endpoint[endpoint] = spoken

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call(self.path("", "models")))
        return [entry["id"] for entry in listing["data"]]

    def context_window(self, job: Job) -> Steps[int | None]:
        if self.settings.type in _OPENAI_TYPES and self.at_vendor:  # their lists don't say
            return None
        listing = yield from job.fetch(self.call(self.path("", "models")))
        entries = [entry for entry in listing["data"] if entry["id"] == job.model]
        sizes = (read_count(entry.get(name)) for entry in entries for name in _WINDOW_FIELDS)
        return next(filter(None, sizes), None)

    def _table_name(self, job: Job, is_translated: bool) -> str | None:
        """The name by which the tables know this host and model. None if they are to leave its bodies alone."""
        kind = self.settings.type
        like = job.quirks.get("like")
        if like in PRESETS:
            return f"{like}/{job.model}"
        if like:
            return like if like.partition("/")[0] in PRESETS else f"{kind}/{like}"
        if kind in _OPENAI_TYPES and not (is_translated and self.at_vendor):
            return None
        return f"{kind}/{job.model}"

    def _quirks(self, job: Job, is_translated: bool = False) -> Quirks:
        return compatible_quirks(self._table_name(job, is_translated), job.quirks)

    def thinking_field(self, job: Job) -> str | None:
        return self._quirks(job).thinking_field

    def _uses_responses(self, job: Job, has_tools: bool, effort: object) -> bool:
        api = self._quirks(job).api or self.settings.api
        if api:
            return api == "responses"
        may_choose = self.settings.type in _OPENAI_TYPES and self.speaks_responses() is not False
        return may_choose and needs_responses(job.quirks.get("like") or job.model, has_tools, effort)

    def is_guess(self, call: Call) -> bool:
        return call.path.endswith("/responses") and self.speaks_responses() is None

    def wants_thinking_back(self, job: Job) -> bool:
        return self.thinking_field(job) is not None or self._uses_responses(job, has_tools=True, effort="medium")

    def passes_through(self, job: Job, endpoint: str, body: Json) -> bool:
        if endpoint.startswith("responses"):
            return True
        has_tools = bool(body.get("tools") or body.get("functions"))
        if self._uses_responses(job, has_tools, body.get("reasoning_effort")):
            return False
        quirks = self._quirks(job)
        if body.get("stop") and not quirks.stop_sequences:
            return False
        wants_several = body.get("n") not in (None, 1) or is_prompt_list(body.get("prompt"))
        return quirks.several_choices or not wants_several

    def passthrough_call(self, job: Job, endpoint: str, path: str, body: Json) -> Call:
        if endpoint.startswith("responses"):
            return self.call(path, self._fit_responses_body(job, body))
        quirks = self._quirks(job)
        options: Any = body.get("stream_options") or {}
        if body.get("stream") is True and quirks.stream_options and is_object(options):  # so that it can be counted
            body = body | {"stream_options": options | {"include_usage": True}}
        return self.call(path, _fitted(body, fit_chat_body, quirks, job))

    def _fit_responses_body(self, job: Job, body: Json) -> Json:
        if body.get("previous_response_id") and not self.keeps_responses:  # the host might answer without the history
            message = "previous_response_id: No such response is stored: it expired, was deleted or was never stored."
            raise ApiError(400, message, param="previous_response_id", code="previous_response_not_found")
        if body.get("store") and not self.keeps_responses:  # the proxy stores the response itself
            body = {name: value for name, value in body.items() if name != "store"}
        quirks = compatible_quirks(self._table_name(job, is_translated=False), job.quirks, is_responses=True)
        return _fitted(body, fit_responses_body, quirks, job)

    def _goes_to_responses(self, job: Job, request: Request) -> bool:
        effort = request.options.get("reasoning_effort")
        return request.prompt is None and self._uses_responses(job, bool(request.tools), effort)

    def _responses_fields(self, job: Job, request: Request) -> tuple[Json, Decoder]:
        host = compatible_quirks(self._table_name(job, is_translated=False), {}, is_responses=True)
        overrides = {"drop_fields": host.drop_fields} | job.quirks if host.drop_fields else job.quirks
        return encode_responses(request, responses_quirks(job.model, overrides), job.changes)

    def _count_call(self, job: Job, request: Request) -> Call:
        fields, _ = self._responses_fields(job, request)
        counted = {name: fields[name] for name in _COUNTED_FIELDS if name in fields}
        return self.call(self.path(job.model, "responses/input_tokens"), {"model": job.model} | counted)

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        if not self._goes_to_responses(job, request):
            return None
        call = yield from job.compute(lambda: self._count_call(job, request))
        reply = yield from job.fetch(call)
        return read_count(reply.get("input_tokens"))

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        if self._goes_to_responses(job, request):
            fields, decoder = self._responses_fields(job, request)
            return self.call(self.path(job.model, "responses"), {"model": job.model} | fields), decoder
        quirks = self._quirks(job, is_translated=True)
        limit_field = self.preset.limit_field if self.at_vendor else "max_tokens"
        body = {"model": job.model} | encode_openai(request, quirks, job.changes, limit_field)
        path = self.path(job.model, "chat/completions" if request.prompt is None else "completions")
        return self.call(path, _fitted(body, fit_chat_body, quirks, job)), OpenAIDecoder()

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        inputs: Sequence[Any] = request.inputs if self.preset.token_ids else texts_of(request)
        options = drop_fields(request.options, self._quirks(job).drop_fields, job.changes)
        request.options = {}
        fields: Json = {"model": job.model, **options} | without_none({"dimensions": request.dimensions})
        fields["encoding_format"] = "base64" if request.base64 and self.preset.token_ids else "float"

        def encode(batch: Sequence[Any]) -> Call:
            return self.call(self.path(job.model, "embeddings"), fields | {"input": batch})

        def decode(reply: Json, head: Head) -> Embedded:
            entries = sorted(reply["data"], key=lambda entry: entry.get("index") or 0)
            usage: Json = reply.get("usage") or {}
            tokens = usage.get("prompt_tokens", usage.get("total_tokens"))
            return Embedded([_vector(entry["embedding"]) for entry in entries], tokens)

        # A token is at least a character, and no input that the host accepts is above its limit.
        longest = min(max(map(len, inputs)), _MAX_TOKENS_PER_INPUT)
        limit = min(self.preset.batch_size, _MAX_TOKENS_PER_CALL // longest)
        return self.embed_in_batches(job, inputs, self.settings.batch_size or limit, encode, decode)


def _fitted(body: Json, fit: Callable[[Json, Quirks, Changes], Json], quirks: Quirks, job: Job) -> Json:
    if quirks is NO_QUIRKS:
        return body
    try:
        return fit(body, quirks, job.changes)
    except ApiError:
        # A strict route allows no change. But a table may be stale, so it is for the host to refuse the body.
        if job.quirks:
            raise
        return body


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
        preset = known
        default_url = known.url
        key_variable = known.key_variable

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
        url = os.environ.get("AZURE_OPENAI_ENDPOINT")
        if not url:
            return None
        return {"type": kind, "base_url": url, "api_version": os.environ.get("OPENAI_API_VERSION") or None}

    def key_header(self, key: str) -> dict[str, str]:
        return {"api-key": key}

    def path(self, model: str, endpoint: str) -> str:
        if self.settings.api_version is None or endpoint.startswith(("responses", "models")):
            return f"/openai/v1/{endpoint}"
        return f"/openai/deployments/{path_segment(model)}/{endpoint}?api-version={self.settings.api_version}"
