"""NVIDIA Triton: the generate extension for text, and /infer for embeddings."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

import orjson
from pydantic import AfterValidator, BeforeValidator, Field

from ..errors import ApiError, bad_request
from ..formats.decoder import Decoder
from ..formats.triton import STANDARD, TextModel, TritonDecoder, tensors
from ..job import Job
from ..jsonio import Json
from ..request import EmbeddingRequest, Request
from ..settings import Section, Settings, lower
from ..steps import Call, Head, Steps
from .base import Embedded, Provider, texts_of

# Triton does not percent-decode names, so they are checked instead of escaped.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+@:=,~-]{0,254}")


def _path_template(template: str) -> str:
    if not re.fullmatch(r"/(?:\{model\}|\{version\}|[^{}\s#])*", template, re.ASCII) or not template.isascii():
        raise ValueError("should start with / and hold no placeholders but {model} and {version}")
    return template


type _Path = Annotated[str, AfterValidator(_path_template)] | None


class Paths(Section):
    metadata: _Path = None
    config: _Path = None
    generate: _Path = None
    generate_stream: _Path = None
    infer: _Path = None


class TritonSettings(Settings):
    redundant_path = "/v1|/v2|/v2/models"

    version: Annotated[int, Field(ge=1)] | None = None
    """The model version. The default is the server's newest."""
    backend: Annotated[
        Literal["auto", "vllm", "tensorrt-llm", "tensorrt-llm-api", "generic"], BeforeValidator(lower)
    ] = "auto"
    """Naming a backend other than generic skips the look-up and assumes its current inputs."""
    cumulative: bool | None = None
    """Whether each streamed event repeats the text so far. The default follows from the model."""
    paths: Paths = Paths.model_construct()
    """Path templates under base_url, with {model} and {version}."""
    input_tensor: str | None = None
    """For embeddings. The default is the model's only text input."""
    output_tensor: str | None = None
    """For embeddings. The default is the model's only output of floats."""


class Triton(Provider[TritonSettings]):
    settings_model = TritonSettings
    default_url = "http://localhost:8000"

    def address(self) -> str:
        if self.settings.version is None and "{version}" in self.settings.paths.model_dump_json():
            raise ValueError("a path uses {version}, so set version too")
        return super().address()

    def takes_messages(self, model: str) -> bool:
        return False

    def takes_prompt(self, model: str) -> bool:
        return True

    def _path(self, model: str, action: str, versioned: bool = True) -> str:
        if not _NAME.fullmatch(model):
            raise bad_request("model", f"{model[:100]!r} cannot be the name of a Triton model.")
        version = self.settings.version
        if template := getattr(self.settings.paths, action):
            return template.format(model=model, version=version)
        path = f"/v2/models/{model}/versions/{version}" if version and versioned else f"/v2/models/{model}"
        return path if action == "metadata" else f"{path}/{action}"

    def _describe(self, job: Job, action: str, required: bool) -> Steps[Json]:
        try:
            try:
                return (yield from job.fetch(self.call(self._path(job.model, action))))
            except ApiError as error:
                if error.status != 404 or not self.settings.version:
                    raise
                # All versions share one configuration, and gateways often expose only this path.
                return (yield from job.fetch(self.call(self._path(job.model, action, versioned=False))))
        except ApiError as error:
            if required or error.status >= 500 or not error.upstream:
                raise
            return {}

    def _inspect(self, job: Job) -> Steps[TextModel]:
        backend = self.settings.backend
        metadata = yield from self._describe(job, "metadata", required=backend == "auto")
        if not metadata:
            return STANDARD["generic"]
        model = TextModel.described(metadata, generic=backend == "generic")
        if "text_input" not in model.inputs:
            found = ", ".join(sorted(model.inputs))
            raise bad_request(
                "model", f"the Triton model {job.model} has no text_input to generate from, only: {found}."
            )
        if model.backend.startswith("tensorrt-llm"):
            model.configure((yield from self._describe(job, "config", required=False)))
        return model

    def prepare(self, job: Job, uses_tools: bool) -> Steps[TextModel]:
        backend = self.settings.backend
        usual = "vllm" if backend == "auto" else backend
        if backend in ("auto", "generic") and not job.assumes(f"the model's metadata shows the {usual} inputs"):
            return (yield from self.look_up(f"text model {job.model}", lambda: self._inspect(job)))
        return STANDARD[usual]

    def enforces_json(self, job: Job) -> bool:
        return job.model_info.enforces_json

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        model: TextModel = job.model_info
        body, limit = tensors(model, request, job.changes)
        cumulative = model.cumulative if self.settings.cumulative is None else self.settings.cumulative
        call = self.call(self._path(job.model, "generate_stream" if request.stream else "generate"), body)
        token_an_event = request.stream and model.streams and model.backend == "tensorrt-llm"
        return call, TritonDecoder(cumulative, limit, token_an_event, model.echoes)

    def list_models(self, job: Job) -> Steps[list[str]]:
        yield from job.start(call := self.call("/v2/repository/index", {"ready": True}))
        yield from job.head(call)
        return [entry["name"] for entry in orjson.loads((yield from job.body(call)))]

    def _inspect_embedder(self, job: Job) -> Steps[tuple[Json, str, int]]:
        metadata = yield from self._describe(job, "metadata", required=True)
        config = yield from self._describe(job, "config", required=False)
        optional = {tensor["name"] for tensor in config.get("input", ()) if tensor.get("optional")}
        texts = [t for t in metadata["inputs"] if t["datatype"] == "BYTES"]
        floats = [t for t in metadata["outputs"] if t["datatype"].startswith("FP")]

        def only(found: list[Json], likely: list[Json], setting: str) -> Json:
            named = getattr(self.settings, setting)
            match [t for t in found if t["name"] == named] if named else found if len(found) == 1 else likely:
                case [tensor]:
                    return tensor
                case _:
                    names = ", ".join(t["name"] for t in found) or "none of the right type"
                    raise bad_request("model", f"set the provider's {setting}; {job.model} has: {names}.")

        source = only(texts, [t for t in texts if t["name"] not in optional], "input_tensor")
        target = only(floats, [t for t in floats if t["name"] == "sentence_embedding"], "output_tensor")
        unbatched = 32 if source["shape"][0] == -1 else 1
        return source, target["name"], config.get("max_batch_size") or unbatched

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        source, target, limit = yield from self.look_up(f"embedder {job.model}", lambda: self._inspect_embedder(job))

        def encode(batch: Sequence[str]) -> Call:
            shape = [len(batch), *[1] * (len(source["shape"]) - 1)]
            tensor = {"name": source["name"], "datatype": "BYTES", "shape": shape, "data": batch}
            return self.call(self._path(job.model, "infer"), {"inputs": [tensor], "outputs": [{"name": target}]})

        def decode(reply: Json, head: Head) -> Embedded:
            [output] = [each for each in reply["outputs"] if each["name"] == target]
            data, width = output["data"], output["shape"][-1]
            if len(data) % width:
                raise ValueError("ragged output")
            return Embedded([data[at : at + width] for at in range(0, len(data), width)], None)

        return (yield from self.embed_in_batches(job, texts, limit, encode, decode))
