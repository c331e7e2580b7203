"""Embeddings from an ONNX model, in this process."""

import codecs
import importlib.util
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from cachetools import LRUCache
from pydantic import BeforeValidator, Field

from ..core.errors import ApiError, bad_request, missing_extra
from ..core.jsonio import Json, load_object
from ..core.request import EmbeddingRequest
from ..core.settings import Settings, lower
from ..core.steps import Offload, Steps
from ..text.model_files import ModelFiles, Tokenizer
from .base import Provider
from .batches import Embedded, texts_of
from .job import Job

logger = logging.getLogger("dragoman")

_MAX_MODELS = 4
_MAX_BATCH_TOKENS = 8192  # padding included; this bounds the model's working memory
_MAX_CHARACTERS_PER_TOKEN = 256  # on average over a text; ordinary text has about 4
_DEFAULT_BATCH_SIZE = 32
_DEFAULT_MAX_LENGTH = 512
_NO_LIMIT = 2**20  # tokenizers without a limit give a huge number
_TEXTS_PER_STEP = 256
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


class _Tokens(NamedTuple):
    ids: list[int]
    was_cut: bool
    exceeds_capacity: bool  # the model could not have read it all, even past its published length


def _read_json(files: ModelFiles, name: str, was_downloaded: bool) -> Json:
    """Empty if the model has no such file."""
    try:
        path = files.find(name)
    except ApiError as error:
        # A model that is all here must load without a network.
        if not (error.upstream and was_downloaded):
            raise
        logger.warning("Hugging Face cannot be reached, so %s is taken to have no %s.", files.name, name)
        return {}
    if path is None:
        return {}
    content = load_object(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    if content is None:
        logger.warning("%s of %s is not a JSON object, and is ignored.", name, files.name)
    return content or {}


def _length(config: Json, key: str) -> int | None:
    value = config.get(key)
    if isinstance(value, int | float) and 0 < value < _NO_LIMIT:
        return int(value)
    return None


def _token_limits(read: Callable[[str], Json]) -> tuple[int, int]:
    """The length that the model is published for, and the most tokens that it can take."""
    positions = _length(read("config.json"), "max_position_embeddings")
    tokenizers_limit = _length(read("tokenizer_config.json"), "model_max_length")
    capacity = min(filter(None, (positions, tokenizers_limit)), default=_DEFAULT_MAX_LENGTH)
    published = _length(read("sentence_bert_config.json"), "max_seq_length") or capacity
    if positions:
        published = min(published, positions)
    return published, max(published, capacity)


def _published_pooling(name: str, config: Json) -> str:
    """`cls`, `mean`, or the flag of a mode that is not supported."""
    for flag, is_on in config.items():
        if flag.startswith("pooling_mode") and is_on:
            return _POOLING_FLAGS.get(flag, flag)
    return "cls" if "bge" in Path(name).name.lower() else "mean"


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

        model_names = [settings.file] if settings.file else ["onnx/model.onnx", "model.onnx"]
        read = partial(_read_json, files, was_downloaded=files.at_hand(*model_names) is not None)
        published_length, capacity = _token_limits(read)
        self.max_length = settings.max_length or published_length
        self._capacity = settings.max_length or capacity
        self._measuring_tokenizer = Tokenizer(files.require("tokenizer.json"), self._capacity + 1)
        self._cutting_tokenizer = Tokenizer(files.require("tokenizer.json"), self.max_length)
        self._pooling = settings.pooling or _published_pooling(files.name, read("1_Pooling/config.json"))

        path = files.require(*model_names)  # last, so that having it means having all the rest
        options = runtime.SessionOptions()
        options.intra_op_num_threads = settings.threads or max((os.cpu_count() or 1) - 1, 1)
        try:
            self._session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise ApiError(500, f"The ONNX model {files.name} does not load: {error}") from None
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        if self._pooling not in ("cls", "mean") and self._output != "sentence_embedding":
            raise ApiError(500, f"{files.name} asks for {self._pooling}; only cls and mean pooling are supported.")

    def _tokens(self, text: str) -> _Tokens:
        # The tokenizer works through a whole text before it cuts it, and takes far more memory than the text.
        start = text[: self._capacity * _MAX_CHARACTERS_PER_TOKEN]
        ids = self._measuring_tokenizer.ids(start)
        exceeds_capacity = len(ids) > self._capacity or len(start) < len(text)
        if exceeds_capacity or len(ids) > self.max_length:
            return _Tokens(self._cutting_tokenizer.ids(start), True, exceeds_capacity)
        return _Tokens(ids, False, False)

    def tokenize(self, texts: list[str]) -> list[_Tokens]:
        return [self._tokens(text) for text in texts]

    def run(self, rows: list[list[int]]) -> list[list[float]]:
        np = self._numpy
        width = max(map(len, rows))
        ids = np.array([row + [0] * (width - len(row)) for row in rows])
        mask = np.arange(width) < np.array([len(row) for row in rows])[:, None]
        tensors = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {
            each.name: tensors[each.name].astype(np.int32 if "int32" in each.type else np.int64)
            for each in self._session.get_inputs()
        }
        vectors = self._session.run([self._output], inputs)[0].astype(np.float32)
        if vectors.ndim == 3:  # a vector for each token
            vectors = vectors[:, 0] if self._pooling == "cls" else (vectors * mask[..., None]).sum(1)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors / np.maximum(lengths, 1e-12)).tolist()


class Onnx(Provider[OnnxSettings]):
    settings_model = OnnxSettings

    def __init__(self, settings: OnnxSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._models = LRUCache[str, _Model](_MAX_MODELS)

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
            self._models[job.model] = model
        return self._models[job.model]

    def _tokenize(self, job: Job, model: _Model, texts: list[str]) -> Steps[list[list[int]]]:
        rows: list[list[int]] = []
        for start in range(0, len(texts), _TEXTS_PER_STEP):
            some_texts = texts[start : start + _TEXTS_PER_STEP]
            tokenized: list[_Tokens] = yield Offload(partial(model.tokenize, some_texts), "model")
            for tokens in tokenized:
                if tokens.was_cut:
                    report = job.changes.note if tokens.exceeds_capacity else job.changes.inform
                    report("input", f"entry {len(rows)} cut to {model.max_length} tokens, the model's limit")
                rows.append(tokens.ids)
        return rows

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        model: _Model = yield Offload(lambda: self._load(job), "model")
        rows = yield from self._tokenize(job, model, texts)
        # Longest first, so that a batch holds texts of like length and little padding.
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        vectors: dict[int, list[float]] = {}
        while len(vectors) < len(rows):
            done = len(vectors)
            width = max(len(rows[order[done]]), 1)
            batch_size = min(self.settings.batch_size or _DEFAULT_BATCH_SIZE, max(_MAX_BATCH_TOKENS // width, 1))
            batch = order[done : done + batch_size]
            batch_vectors = yield Offload(partial(model.run, [rows[index] for index in batch]), "model")
            vectors.update(zip(batch, batch_vectors, strict=True))
        return Embedded([vectors[index] for index in range(len(rows))], sum(map(len, rows)))
