"""OpenAI, Azure, and every host that speaks OpenAI's API."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field

from ..apis.chat.encode import CHAT, COMPLETIONS
from ..apis.chat.thinking import CHAT_STATE, takes_thinking
from ..apis.decoder import Decoder
from ..apis.passage import Native
from ..apis.responses.decode import RESPONSES_STATE
from ..apis.responses.encode import RESPONSES
from ..core.errors import ApiError
from ..core.jsonio import Json, is_list, read_count, without_none
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, Head, Steps, immediately
from ..fitting.body_fields import drop_fields
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.hosts import LLAMA_SERVER, RAW_CHAT_ROWS
from ..quirks.model import Quirks, Rows, quirks_for
from ..quirks.openai import RAW_RESPONSES_ROWS, needs_responses
from ..quirks.refusal_wordings import USE_CHAT, Mend
from .base import Provider, path_segment
from .batches import Embedded, embed_in_batches, texts_of
from .job import Job
from .presets import PRESETS, Preset
from .rerankers import rerank_at_host

_MAX_TOKENS_PER_CALL = 300_000  # of embedding inputs, at OpenAI
_MAX_TOKENS_PER_INPUT = 8192
_COUNTED_FIELDS = ("input", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text")
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")  # in a list of models
_ENDPOINTS = {CHAT.name: "chat/completions", COMPLETIONS.name: "completions", RESPONSES.name: "responses"}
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


class OpenAICompatible[S: OpenAISettings](Provider[S]):
    settings_model = OpenAISettings
    preset: ClassVar[Preset] = Preset(None)

    def __init__(self, settings: S, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        if settings.type == "openai" and not self.at_vendor:
            self.learnt.server = ""  # its first reply tells

    @property
    def _is_llama_server(self) -> bool:
        return self.learnt.server == LLAMA_SERVER or self.settings.type == "llamacpp"

    def _keeps_responses(self) -> bool:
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

    def _path(self, model: str, endpoint: str) -> str:
        return f"/{endpoint}"

    def _speaks_responses(self) -> bool | None:
        """None: not known until it is tried."""
        if self.settings.api == "responses":
            return True
        for known in (self.settings.responses, self.learnt.endpoints.get("responses")):
            if known is not None:
                return known
        if self._is_llama_server:  # its streams lack fields that OpenAI's SDK needs
            return False
        if self.preset.responses and not self.at_vendor:
            return None
        return self.preset.responses

    def _speaks(self, endpoint: str) -> bool | None:
        if endpoint == "responses":
            return self._speaks_responses()
        if endpoint in _RESPONSES_EXTRAS:
            return self._speaks_responses() is not False and self.learnt.endpoints.get(endpoint)
        return endpoint in ("chat/completions", "completions") or endpoint.startswith("responses/")

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call(self._path("", "models")))
        return [entry["id"] for entry in listing["data"]]

    def context_window(self, job: Job) -> Steps[int | None]:
        if self.settings.type in _OPENAI_TYPES and self.at_vendor:  # their lists don't say
            return None
        listing = yield from job.fetch(self.call(self._path("", "models")))
        entries = [entry for entry in listing["data"] if entry["id"] == job.model]
        sizes = (read_count(entry.get(name)) for entry in entries for name in _WINDOW_FIELDS)
        return next(filter(None, sizes), None)

    def _table_name(self, job: Job) -> str:
        """The name by which the tables know this host and model. `like` may be a preset, a model, or both."""
        like = job.quirks.get("like")
        if like in PRESETS:
            return f"{like}/{job.model}"
        if like and like.partition("/")[0] in PRESETS:
            return like
        return f"{'llamacpp' if self._is_llama_server else self.settings.type}/{like or job.model}"

    def _chat_quirks(self, job: Job, rows: Rows) -> Quirks:
        """OpenAI's own rows are only for bodies that the proxy writes for OpenAI itself."""
        is_left_alone = self.settings.type in _OPENAI_TYPES and (rows is RAW_CHAT_ROWS or not self.at_vendor)
        is_unknown = is_left_alone and not (job.quirks.get("like") or self._is_llama_server)
        return quirks_for(rows, f"compatible/{job.model}" if is_unknown else self._table_name(job), job.quirks)

    def _uses_responses(self, job: Job, quirks: Quirks, has_tools: bool, effort: object) -> bool:
        api = quirks.api or self.settings.api
        if api:
            return api == "responses"
        may_choose = self.settings.type in _OPENAI_TYPES and self._speaks_responses() is not False
        return may_choose and needs_responses(
            quirks_for(RESPONSES.rows, self._table_name(job), job.quirks), has_tools, effort
        )

    @property
    def _state_format(self) -> str:
        """One host cannot read another's reasoning items."""
        return RESPONSES_STATE if self.settings.type in _OPENAI_TYPES else f"{RESPONSES_STATE}:{self.settings.type}"

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        if wants.prompt:
            return immediately(Capabilities(COMPLETIONS, self._chat_quirks(job, COMPLETIONS.rows)))
        quirks = self._chat_quirks(job, CHAT.rows)
        if self._uses_responses(job, quirks, wants.tools, wants.effort):
            quirks = quirks_for(RESPONSES.rows, self._table_name(job), job.quirks)
            return immediately(Capabilities(RESPONSES, quirks, self._state_format, wants_thinking_back=True))
        limit_field = self.preset.limit_field if self.at_vendor else "max_tokens"
        return immediately(Capabilities(CHAT, quirks, CHAT_STATE, takes_thinking(quirks), model_info=limit_field))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        speaks = self._speaks(endpoint)
        if speaks is False:
            return immediately(None)
        path = self._path(job.model, endpoint)
        if endpoint.startswith("responses"):
            host = self._table_name(job).partition("/")[0]  # such callers know what their model takes
            quirks = quirks_for(RAW_RESPONSES_ROWS, f"{host}/", job.quirks)
            settings = self.settings
            is_stranger = not (self.at_vendor or settings.responses or settings.keeps_responses)
            return immediately(Native(path, quirks, speaks is None, self._keeps_responses(), is_stranger))
        quirks = self._chat_quirks(job, RAW_CHAT_ROWS)
        has_tools = bool(body.get("tools") or body.get("functions"))
        needs_translation = self._uses_responses(job, quirks, has_tools, body.get("reasoning_effort"))
        if needs_translation:
            return immediately(None)
        return immediately(_on_llama_server(job, body, path, quirks) if self._is_llama_server else Native(path, quirks))

    def remedies(self, job: Job, error: ApiError, refused: Call, callers_body: Json) -> list[list[Mend]]:
        if error.lacks_endpoint and refused.path.endswith("/responses") and self._speaks_responses() is None:
            return [[USE_CHAT]]
        return super().remedies(job, error, refused, callers_body)

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        def count_call() -> Call:
            counted = job.counted_fields(request, *_COUNTED_FIELDS)
            return self.call(self._path(job.model, "responses/input_tokens"), {"model": job.model} | counted)

        return job.count(count_call, "input_tokens") if job.capabilities.format is RESPONSES else immediately(None)

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        fields, decoder = job.encode(request)
        path = self._path(job.model, _ENDPOINTS[job.capabilities.format.name])
        return self.call(path, {"model": job.model} | fields), decoder

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        inputs: Sequence[Any] = request.inputs if self.preset.token_ids else texts_of(request)
        options = drop_fields(request.options, self._chat_quirks(job, RAW_CHAT_ROWS).drop_fields, job.changes)
        request.options = {}
        fields: Json = {"model": job.model, **options} | without_none({"dimensions": request.dimensions})
        fields["encoding_format"] = "base64" if request.base64 and self.preset.token_ids else "float"

        def encode(batch: Sequence[Any]) -> Call:
            return self.call(self._path(job.model, "embeddings"), fields | {"input": batch})

        def decode(reply: Json, head: Head) -> Embedded:
            entries = sorted(reply["data"], key=lambda entry: entry.get("index") or 0)
            usage: Json = reply.get("usage") or {}
            tokens = usage.get("prompt_tokens", usage.get("total_tokens"))
            return Embedded([entry["embedding"] for entry in entries], tokens)

        # A token is at least a character, and no input that the host accepts is above its limit.
        longest = min(max(map(len, inputs)), _MAX_TOKENS_PER_INPUT)
        limit = min(self.preset.batch_size, _MAX_TOKENS_PER_CALL // longest)
        return embed_in_batches(job, self.settings, inputs, self.settings.batch_size or limit, encode, decode)

    def rerank(self, job: Job, request: RerankRequest) -> Steps[Ranked]:
        return rerank_at_host(self, job, request, self._path(job.model, "rerank"))

    def media_path(self, job: Job, endpoint: str) -> str:
        return self._path(job.model, endpoint)


def _on_llama_server(job: Job, body: Json, path: str, quirks: Quirks) -> Native | None:
    if body.get("echo"):  # it would ignore that
        return None
    prompt = body.get("prompt")
    has_token_ids = is_list(prompt) and not all(isinstance(each, str) for each in prompt)
    if (has_token_ids or body.get("logprobs")) and "several_choices" not in job.quirks:  # parallel calls have neither
        quirks = quirks.model_copy(update={"several_choices": True})
    return Native(path, quirks, usage_per_choice=True)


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

    def _path(self, model: str, endpoint: str) -> str:
        if self.settings.api_version is None or endpoint.startswith(("responses", "models")):
            return f"/openai/v1/{endpoint}"
        return f"/openai/deployments/{path_segment(model)}/{endpoint}?api-version={self.settings.api_version}"
