"""Embeddings from an ONNX model, in this process."""

import importlib.util
import logging
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..errors import ApiError, bad_request, missing_extra
from ..job import Job
from ..jsonio import Json, load_object
from ..model_files import ModelFiles, Tokenizer
from ..request import EmbeddingRequest
from ..settings import Settings, lower
from ..steps import Offload, Steps
from .base import Embedded, Provider, texts_of

logger = logging.getLogger("dragoman")

_MOST_MODELS = 4
_TOKENS_A_BATCH = 8192  # padding included; this bounds the model's working memory
_TEXTS_A_STEP = 256
_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}


class OnnxSettings(Settings):
    pooling: Annotated[Literal["cls", "mean"], BeforeValidator(lower)] | None = None
    """The default comes from the model's pooling file; without one it is cls for BGE models and mean for others."""
    file: str | None = None
    """The model's file in its folder. The default is onnx/model.onnx or model.onnx."""
    max_length: Annotated[int, Field(ge=3)] | None = None
    """The most tokens of one input. The default comes from the model's files."""
    threads: Annotated[int, Field(ge=1)] | None = None
    """The default leaves one core to the proxy."""


class _Model:
    def __init__(self, files: ModelFiles, settings: OnnxSettings) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the library's own switch can come too late
        try:
            import numpy
            import onnxruntime
        except ImportError:
            raise missing_extra("type: onnx", "onnx") from None
        runtime: Any = onnxruntime
        self._numpy: Any = numpy

        names = [settings.file] if settings.file else ["onnx/model.onnx", "model.onnx"]
        was_loaded_before = files.at_hand(*names) is not None

        def read(name: str) -> Json:
            try:
                path = files.find(name)
            except ApiError as error:
                # The model's file is fetched last, so with it at hand, this one was found missing before.
                if not (error.upstream and was_loaded_before):
                    raise
                logger.warning("Hugging Face cannot be reached, so %s is taken to have no %s.", files.name, name)
                return {}
            return (path and load_object(path.read_bytes())) or {}

        limits = (
            read("tokenizer_config.json").get("model_max_length"),
            read("config.json").get("max_position_embeddings"),
        )
        self.max_length: int = settings.max_length or min((n for n in limits if n and n < 2**20), default=512)
        self._tokenizer = Tokenizer(files.require("tokenizer.json"), self.max_length + 1)
        self._cutter = Tokenizer(files.require("tokenizer.json"), self.max_length)
        modes = [flag for flag, on in read("1_Pooling/config.json").items() if flag.startswith("pooling_mode") and on]
        usual = "cls" if "bge" in Path(files.name).name.lower() else "mean"
        self._pooling = settings.pooling or (_POOLING_FLAGS.get(modes[0]) if modes else usual)
        path = files.require(*names)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = settings.threads or max((os.cpu_count() or 1) - 1, 1)
        try:
            self._session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise ApiError(500, f"The ONNX model {files.name} does not load: {error}") from None
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        if self._pooling is None and self._output != "sentence_embedding":
            raise ApiError(500, f"{files.name} asks for {modes[0]}; only cls and mean pooling are supported.")

    def tokenize(self, texts: list[str]) -> list[tuple[list[int], bool]]:
        """Each text's ids, and whether it was cut."""
        found = [self._tokenizer.ids(text) for text in texts]
        return [
            (self._cutter.ids(text), True) if len(ids) > self.max_length else (ids, False)
            for text, ids in zip(texts, found, strict=True)
        ]

    def run(self, rows: list[list[int]]) -> list[list[float]]:
        np, width = self._numpy, max(map(len, rows))
        ids = np.array([row + [0] * (width - len(row)) for row in rows])
        mask = np.arange(width) < np.array([len(row) for row in rows])[:, None]
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        feed = {
            each.name: given[each.name].astype(np.int32 if "int32" in each.type else np.int64)
            for each in self._session.get_inputs()
        }
        vectors = self._session.run([self._output], feed)[0].astype(np.float32)
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if self._pooling == "cls" else (vectors * mask[..., None]).sum(1)
        return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).tolist()


class Onnx(Provider[OnnxSettings]):
    settings_model = OnnxSettings

    def __init__(self, settings: OnnxSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._models: dict[str, _Model] = {}

    def address(self) -> str:
        return ""

    def problem(self) -> str | None:
        return None if importlib.util.find_spec("onnxruntime") else missing_extra("type: onnx", "onnx").message

    def list_models(self, job: Job) -> Steps[list[str]]:
        raise bad_request("model", "name the ONNX model in the route: a folder, or its name on Hugging Face.")

    def _load(self, job: Job) -> _Model:
        """Only ever runs on the one thread of the model lane."""
        if job.model not in self._models:
            model = _Model(ModelFiles(job.model, self.folder, trusted=not job.model_is_callers), self.settings)
            if len(self._models) >= _MOST_MODELS:
                del self._models[next(iter(self._models))]
            self._models[job.model] = model
        return self._models[job.model]

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        model: _Model = yield Offload(lambda: self._load(job), "model")
        rows: list[list[int]] = []
        for start in range(0, len(texts), _TEXTS_A_STEP):
            for ids, cut in (yield Offload(partial(model.tokenize, texts[start : start + _TEXTS_A_STEP]), "model")):
                if cut:
                    job.changes.note("input", f"entry {len(rows)} cut to {model.max_length} tokens, the model's limit")
                rows.append(ids)
        # Longest first, so that a batch holds texts of like length and little padding.
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        vectors: dict[int, list[float]] = {}
        while (done := len(vectors)) < len(rows):
            room = min(self.settings.batch_size or 32, max(_TOKENS_A_BATCH // max(len(rows[order[done]]), 1), 1))
            batch = order[done : done + room]
            found = yield Offload(partial(model.run, [rows[index] for index in batch]), "model")
            vectors.update(zip(batch, found, strict=True))
        return Embedded([vectors[index] for index in range(len(rows))], sum(map(len, rows)))
