"""NVIDIA Triton: the generate extension for text, /infer or the vLLM backend for embeddings, and /infer to rerank."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import orjson
from pydantic import AfterValidator, BeforeValidator, Field

from ..apis.decoder import Decoder
from ..apis.triton.embeddings import InferEmbedder, find_embedder, rows_of, vllm_request, vllm_vector
from ..apis.triton.encode import SAMPLING, TRITON, LoraAdapter, TritonInfo
from ..apis.triton.models import (
    CURRENT_MODELS,
    JsonParameter,
    TextModel,
    as_shipped,
    backend_of,
    configured,
    input_names,
    step_names,
)
from ..apis.triton.rerank import InferReranker, find_reranker
from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Section, Settings, lower
from ..core.steps import Call, Head, Steps
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.refusal_wordings import Mend
from ..wire.payloads import usage_from_counts
from .base import Provider
from .batches import Embedded, embed_in_batches, rerank_in_batches, texts_of
from .job import Job
from .triton_errors import may_refuse_schema, may_refuse_schemas_key, refused_sampling, with_true_status

# Triton does not percent-decode names, so they are checked instead of escaped.
_MODEL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+@:=,~-]{0,254}")
_SCHEMA_KEYS = (b"structured_outputs", b"guided_decoding")
_UNHELD_CALL = Mend(
    "tool_choice", "the call is not held to its schema", {"strict_tools": False}, lasts=False, keeps_meaning=True
)
_MAX_VLLM_MODELS = 256
_MAX_STEPS = 8  # of an ensemble, whose configurations are read


def _path_template(template: str) -> str:
    if not re.fullmatch(r"/(?:\{model\}|\{version\}|[^{}\s#])*", template, re.ASCII) or not template.isascii():
        raise ValueError("should start with / and hold no placeholders but {model} and {version}")
    return template


type _Path = Annotated[str, AfterValidator(_path_template)] | None


class Paths(Section):
    metadata: _Path = None
    config: _Path = None
    ready: _Path = None
    generate: _Path = None
    generate_stream: _Path = None
    infer: _Path = None


class Adapter(Section):
    id: Annotated[int, Field(ge=0, lt=2**63)]
    """The number by which the engine caches it: the ensemble's lora_task_id, or the LLM API's lora_id."""
    path: str | None = None
    """Its folder on the server, for the LLM API model."""


class TritonSettings(Settings):
    redundant_path = "/v1|/v2|/v2/models"

    version: Annotated[int, Field(ge=1)] | None = None
    """The model version. The default is the server's newest."""
    backend: Annotated[
        Literal["auto", "vllm", "tensorrt-llm", "tensorrt-llm-api", "generic"], BeforeValidator(lower)
    ] = "auto"
    """By default the model's metadata tells. Naming a backend other than generic skips that look-up."""
    cumulative: bool | None = None
    """Whether each streamed event repeats the text so far. The default follows from the model."""
    json_parameter: Annotated[JsonParameter, BeforeValidator(lower)] | None = None
    """How the vLLM backend takes a JSON schema. The default follows from the model."""
    adapters: dict[str, Adapter] = Field({})
    """TensorRT-LLM's LoRA adapters, by the name that a request gives as lora_name. vLLM knows its own."""
    paths: Paths = Paths.model_construct()
    """Path templates under base_url, with {model} and {version}."""
    input_tensor: str | None = None
    """The texts to embed, or the documents to rerank. The default is the model's only text input, besides a query."""
    query_tensor: str | None = None
    """For a reranker with two text inputs. The default is the one that is named like a query."""
    output_tensor: str | None = None
    """The vectors or the scores. The default is the model's only output of floats."""


def _is_temporary(error: ApiError) -> bool:
    status = with_true_status(error).status
    return status >= 500 or status in (408, 429)


class Triton(Provider[TritonSettings]):
    settings_model = TritonSettings
    default_url = "http://localhost:8000"

    def __init__(self, settings: TritonSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._vllm_models: deque[str] = deque(maxlen=_MAX_VLLM_MODELS)  # whose release their metadata told

    def address(self) -> str:
        if self.settings.version is None and "{version}" in self.settings.paths.model_dump_json():
            raise ValueError("a path uses {version}, so set version too")
        return super().address()

    def _path(self, model: str, action: str, versioned: bool = True) -> str:
        if not _MODEL_NAME.fullmatch(model):
            raise bad_request("model", f"{model[:100]!r} cannot be the name of a Triton model.")
        version = self.settings.version
        template: str | None = getattr(self.settings.paths, action)
        if template:
            return template.format(model=model, version=version)
        path = f"/v2/models/{model}"
        if version and versioned:
            path += f"/versions/{version}"
        return path if action == "metadata" else f"{path}/{action}"

    def readiness_paths(self, model: str) -> list[str]:
        paths = self.settings.paths
        if not paths.ready and (paths.generate or paths.generate_stream or paths.infer):
            return []  # a gateway with paths of its own is unlikely to have Triton's
        if model == "auto" or not _MODEL_NAME.fullmatch(model):
            return [] if paths.ready else ["/v2/health/ready"]
        # Not the server's own readiness, which fails as long as any of its models is not ready.
        return [self._path(model, "ready")]

    def interpret_error(self, error: ApiError) -> ApiError:
        if refused_sampling(error):
            # The server may have been replaced by another release since it was looked up.
            while self._vllm_models:
                self.lookups.forget(self._vllm_models.pop())
        return with_true_status(error)

    def list_models(self, job: Job) -> Steps[list[str]]:
        call = self.call("/v2/repository/index", {"ready": True})
        yield from job.start(call)
        yield from job.head(call)
        body = yield from job.body(call)
        return [entry["name"] for entry in orjson.loads(body)]

    # Looking models up

    def _describe(self, job: Job, action: Literal["metadata", "config"]) -> Steps[Json]:
        try:
            return (yield from job.fetch(self.call(self._path(job.model, action))))
        except ApiError as error:
            if error.status != 404 or not self.settings.version:
                raise
        # All versions share one configuration, and gateways often expose only this path.
        return (yield from job.fetch(self.call(self._path(job.model, action, versioned=False))))

    @staticmethod
    def _if_exposed(description: Steps[Json]) -> Steps[Json]:
        """Empty if the server doesn't offer it. A failure that may pass is raised, so that it is not remembered."""
        try:
            return (yield from description)
        except ApiError as error:
            if not error.upstream or _is_temporary(error):
                raise
            return {}

    def _from_metadata(self, job: Job) -> Steps[TextModel]:
        is_generic = self.settings.backend == "generic"
        description = self._describe(job, "metadata")
        metadata = yield from (self._if_exposed(description) if is_generic else description)
        if not metadata:
            return CURRENT_MODELS["generic"]
        inputs = input_names(metadata)
        if "text_input" not in inputs:
            cause = f"the Triton model {job.model} has no text_input to generate from, only: "
            raise bad_request("model", f"{cause}{', '.join(sorted(inputs))}.")
        model = as_shipped("generic" if is_generic else backend_of(inputs), inputs)
        if model.backend == "vllm":
            self._vllm_models.append(job.model)
        return model

    def _with_config(self, job: Job, model: TextModel) -> Steps[TextModel]:
        config = yield from self._if_exposed(self._describe(job, "config"))
        inputs = input_names(config)
        if self.settings.backend != "auto" and "text_input" in inputs:
            model = as_shipped(model.backend, inputs)
        steps: list[Json] = []
        for name in step_names(config)[:_MAX_STEPS]:
            if _MODEL_NAME.fullmatch(name):
                call = self.call(self._path(name, "config", versioned=False))
                steps.append((yield from self._if_exposed(job.fetch(call))))
        return configured(model, config, steps)

    def _text_model(self, job: Job) -> Steps[TextModel]:
        backend = self.settings.backend
        assumed = "vllm" if backend == "auto" else backend
        model = CURRENT_MODELS[assumed]
        if backend in ("auto", "generic") and not job.assumes(f"the model's metadata shows the {assumed} inputs"):
            model = yield from self.lookups.get(f"text model {job.model}", lambda: self._from_metadata(job))
        if not model.is_tensorrt or job.assumes("the model is decoupled, and has NVIDIA's default settings"):
            return model
        try:
            return (yield from self.lookups.get(f"the settings of {job.model}", lambda: self._with_config(job, model)))
        except ApiError as error:
            if not error.upstream:
                raise
            return model  # the call itself may still work, and the next request asks again

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        model = yield from self._text_model(job)
        quirks = self._quirks(job, TRITON.rows)
        if self.settings.cumulative is not None:
            model = replace(model, cumulative=self.settings.cumulative)
        json_parameter = quirks.json_parameter or self.settings.json_parameter
        if json_parameter and model.backend == "vllm":
            model = model.with_json_parameter(json_parameter)
        return Capabilities(
            TRITON,
            quirks if model.enforces_json else quirks.model_copy(update={"structured_output": False}),
            model_info=TritonInfo(model, self._adapters, forces_call=wants.tool_choice == "required"),
            adds_bos=model.adds_first_token,
            enforces_calls=model.enforces_json,
            keeps_special_tokens=model.keeps_special_tokens,
            takes_images=model.backend == "vllm" and "image" in model.inputs,
        )

    def remedies(self, job: Job, error: ApiError, refused: Call, callers_body: Json) -> list[list[Mend]]:
        """For a JSON schema: vLLM's other key for it, if the key was only assumed, and then a forced call without."""
        if not (may_refuse_schema(error) and any(key in refused.body for key in _SCHEMA_KEYS)):
            return []
        info: TritonInfo = job.capabilities.model_info
        remedies: list[list[Mend]] = []
        if self.settings.backend == "vllm" and not self.settings.json_parameter and may_refuse_schemas_key(error):
            other = "guided_decoding" if info.model.json_parameter == "structured_outputs" else "structured_outputs"
            remedies.append([Mend("json_parameter", f"sent as {other}", {"json_parameter": other}, is_ours=True)])
        return [*remedies, [_UNHELD_CALL]] if info.forces_call else remedies

    # Generating text

    def takes_messages(self, model: str) -> bool:
        return False

    def takes_prompt(self, model: str) -> bool:
        return True

    @cached_property
    def _adapters(self) -> dict[str, LoraAdapter]:
        return {name: LoraAdapter(adapter.id, adapter.path) for name, adapter in self.settings.adapters.items()}

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body, decoder = job.encode(request)
        if self.settings.backend != "auto" and job.capabilities.model_info.model.is_tensorrt:
            # A named backend promises the usual sampling inputs, so a strict route doesn't refuse these.
            for name in request.take(*SAMPLING):
                job.changes.omit(name, "dropped: the model has no input for it")
        path = self._path(job.model, "generate_stream" if request.stream else "generate")
        return self.call(path, body), decoder

    # Embeddings

    def _find_embedder(self, job: Job) -> Steps[InferEmbedder | None]:
        """None for a model on the vLLM backend."""
        description = self._describe(job, "metadata")
        metadata = yield from (self._if_exposed(description) if self.settings.backend == "vllm" else description)
        inputs = input_names(metadata)
        if not metadata or "embedding_request" in inputs:
            return None
        if backend_of(inputs) == "vllm":
            raise bad_request("model", f"{job.model} is on a vLLM backend before 25.11, which has no embeddings.")
        config = yield from self._if_exposed(self._describe(job, "config"))
        return find_embedder(job.model, metadata, config, self.settings.input_tensor, self.settings.output_tensor)

    def _embed_on_vllm(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        path = self._path(job.model, "generate")

        def encode(batch: Sequence[str | list[int]]) -> Call:
            return self.call(path, vllm_request(batch[0]))

        def decode(reply: Json, head: Head) -> Embedded:
            usage = usage_from_counts(reply.get("num_input_tokens"), 0)
            return Embedded([vllm_vector(reply)], usage.prompt if usage else None)

        return embed_in_batches(job, self.settings, request.inputs, 1, encode, decode)

    def _embed_by_infer(self, job: Job, request: EmbeddingRequest, embedder: InferEmbedder) -> Steps[Embedded]:
        path = self._path(job.model, "infer")

        def encode(batch: Sequence[str]) -> Call:
            return self.call(path, embedder.request(batch))

        def decode(tensor: Json, head: Head) -> Embedded:
            return Embedded(rows_of(tensor), None)

        return embed_in_batches(
            job, self.settings, texts_of(request), embedder.batch_size, encode, decode, embedder.output.load
        )

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        embedder = yield from self.lookups.get(f"embedder {job.model}", lambda: self._find_embedder(job))
        if embedder is None:
            return (yield from self._embed_on_vllm(job, request))
        return (yield from self._embed_by_infer(job, request, embedder))

    # Reranking

    def _find_reranker(self, job: Job) -> Steps[InferReranker]:
        metadata = yield from self._describe(job, "metadata")
        config = yield from self._if_exposed(self._describe(job, "config"))
        named = self.settings
        return find_reranker(job.model, metadata, config, named.query_tensor, named.input_tensor, named.output_tensor)

    def rerank(self, job: Job, request: RerankRequest) -> Steps[Ranked]:
        reranker = yield from self.lookups.get(f"reranker {job.model}", lambda: self._find_reranker(job))
        path = self._path(job.model, "infer")

        def encode(batch: Sequence[str]) -> Call:
            return self.call(path, reranker.request(request.query, batch))

        def decode(body: bytes, head: Head) -> Ranked:
            scores: list[float] = reranker.output.load(body, head)["data"]
            return Ranked(dict(enumerate(scores)))

        # Scores are known only by their order, so none may be missing.
        every_score = replace(request, top_n=len(request.documents))
        return (yield from rerank_in_batches(job, self.settings, every_score, reranker.batch_size, encode, decode))
