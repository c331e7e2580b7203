"""An ONNX model with its tokenizer, to embed or to rerank. All of it blocks: use it off the loop."""

import codecs
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from ..core.errors import ApiError, bad_request, missing_extra
from ..core.jsonio import Json, load_object, text_in
from ..core.settings import Settings, lower
from ..text.model_files import ModelFiles, Tokenizer
from ..wire.json_paths import value_at

logger = logging.getLogger("dragoman")

_MAX_CHARACTERS_PER_TOKEN = 256  # on average over a text; ordinary text has about 4
_DEFAULT_MAX_LENGTH = 512
_NO_LIMIT = 2**20  # tokenizers without a limit give a huge number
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


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]  # which text of a pair each is from
    was_cut: bool
    exceeds_capacity: bool  # the model could not have read it all, even past its published length


class _PairTokenizer(Tokenizer):
    def ids_and_types(self, first: str, *second: str) -> tuple[list[int], list[int]]:
        [encoding] = self._loaded.encode_batch([(first, *second) if second else first])
        return list(encoding.ids), list(encoding.type_ids)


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


def _wants_sigmoid(read: Callable[[str], Json]) -> bool:
    """As sentence-transformers decides it: a score is between 0 and 1, unless the model's files ask for it raw."""
    config = read("config.json")
    is_classifier = "Classification" in str(config.get("architectures"))  # spares an embedder the look-up
    named = (
        (is_classifier and read("config_sentence_transformers.json").get("activation_fn"))
        or value_at(config, "sentence_transformers", "activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return not text_in(named).endswith("Identity")


class OnnxModel:
    def __init__(self, files: ModelFiles, settings: OnnxSettings) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the library's own switch can come too late
        try:
            import numpy
            import onnxruntime
        except ImportError:
            raise missing_extra("type: onnx", "onnx") from None
        runtime: Any = onnxruntime
        self._numpy: Any = numpy
        self._name = files.name

        model_names = [settings.file] if settings.file else ["onnx/model.onnx", "model.onnx"]
        read = partial(_read_json, files, was_downloaded=files.at_hand(*model_names) is not None)
        published_length, capacity = _token_limits(read)
        self.max_length = settings.max_length or published_length
        self._capacity = settings.max_length or capacity
        self._measuring_tokenizer = _PairTokenizer(files.require("tokenizer.json"), self._capacity + 1)
        self._cutting_tokenizer = _PairTokenizer(files.require("tokenizer.json"), self.max_length)
        self._pooling = settings.pooling or _published_pooling(files.name, read("1_Pooling/config.json"))
        self._wants_sigmoid = _wants_sigmoid(read)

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

    def _tokens(self, texts: tuple[str, ...]) -> Tokens:
        # The tokenizer works through a whole text before it cuts it, and takes far more memory than the text.
        starts = tuple(text[: self._capacity * _MAX_CHARACTERS_PER_TOKEN] for text in texts)
        ids, types = self._measuring_tokenizer.ids_and_types(*starts)
        exceeds_capacity = len(ids) > self._capacity or starts != texts
        if exceeds_capacity or len(ids) > self.max_length:
            return Tokens(*self._cutting_tokenizer.ids_and_types(*starts), True, exceeds_capacity)
        return Tokens(ids, types, False, False)

    def tokenize(self, inputs: list[tuple[str, ...]]) -> list[Tokens]:
        """Each input is a text, or a pair of them."""
        return [self._tokens(texts) for texts in inputs]

    def _run(self, rows: list[Tokens]) -> tuple[Any, Any]:
        """The output, and the mask of what is not padding."""
        np = self._numpy
        width = max(len(row.ids) for row in rows)
        mask = np.arange(width) < np.array([len(row.ids) for row in rows])[:, None]
        tensors = {
            "input_ids": np.array([row.ids + [0] * (width - len(row.ids)) for row in rows]),
            "token_type_ids": np.array([row.types + [0] * (width - len(row.ids)) for row in rows]),
            "attention_mask": mask,
        }
        inputs = {
            each.name: tensors[each.name].astype(np.int32 if "int32" in each.type else np.int64)
            for each in self._session.get_inputs()
        }
        output = self._session.run([self._output], inputs)[0].astype(np.float32)
        return output, mask

    def _finite(self, numbers: Any) -> list[Any]:
        if not self._numpy.isfinite(numbers).all():
            raise ApiError(500, f"The ONNX model {self._name} gave numbers that are not finite.")
        return numbers.tolist()

    def vectors(self, rows: list[Tokens]) -> list[list[float]]:
        np = self._numpy
        vectors, mask = self._run(rows)
        if vectors.size == len(rows):
            raise bad_request("model", f"{self._name} gives scores, not vectors: it is for rerank.")
        if vectors.ndim == 3:  # a vector for each token
            vectors = vectors[:, 0] if self._pooling == "cls" else (vectors * mask[..., None]).sum(1)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return self._finite(vectors / np.maximum(lengths, 1e-12))

    def scores(self, rows: list[Tokens]) -> list[float]:
        np = self._numpy
        logits, _ = self._run(rows)
        if logits.size != len(rows):
            raise bad_request("model", f"{self._name} is no reranker: it does not give one score for a pair of texts.")
        logits = logits.reshape(-1).astype(np.float64)
        return self._finite(np.exp(-np.logaddexp(0, -logits)) if self._wants_sigmoid else logits)
