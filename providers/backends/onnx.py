"""Embeddings and reranking from an ONNX model, in this process."""

import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cachetools import LRUCache

from ..core.errors import bad_request, missing_extra
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest
from ..core.steps import Offload, Steps
from ..text.model_files import ModelFiles
from .base import Provider
from .batches import Embedded, texts_of
from .job import Job
from .onnx_models import OnnxModel, OnnxSettings, Tokens

_MAX_MODELS = 4
_MAX_BATCH_TOKENS = 8192  # padding included; this bounds the model's working memory
_DEFAULT_BATCH_SIZE = 32
_TEXTS_PER_STEP = 256


def _tokenize(job: Job, model: OnnxModel, inputs: list[tuple[str, ...]], field: str) -> Steps[list[Tokens]]:
    rows: list[Tokens] = []
    for start in range(0, len(inputs), _TEXTS_PER_STEP):
        rows += yield Offload(partial(model.tokenize, inputs[start : start + _TEXTS_PER_STEP]), "model")
    for index, row in enumerate(rows):
        if row.was_cut:
            report = job.changes.note if row.exceeds_capacity else job.changes.inform
            report(field, f"entry {index} cut to {model.max_length} tokens, the model's limit")
    return rows


class Onnx(Provider[OnnxSettings]):
    settings_model = OnnxSettings

    def __init__(self, settings: OnnxSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._models = LRUCache[str, OnnxModel](_MAX_MODELS)

    def address(self) -> str:
        return ""

    def problem(self) -> str | None:
        return None if importlib.util.find_spec("onnxruntime") else missing_extra("type: onnx", "onnx").message

    def list_models(self, job: Job) -> Steps[list[str]]:
        raise bad_request("model", "name the ONNX model in the route: a folder, or its name on Hugging Face.")

    def _load(self, job: Job) -> OnnxModel:
        """Only ever runs on the one thread of the model lane."""
        if job.model not in self._models:
            model = OnnxModel(ModelFiles(job.model, self.folder, trusted=not job.model_is_callers), self.settings)
            self._models[job.model] = model
        return self._models[job.model]

    def _run[T](self, run: Callable[[list[Tokens]], list[T]], rows: list[Tokens]) -> Steps[list[T]]:
        # Longest first, so that a batch holds texts of like length and little padding.
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index].ids))
        results: dict[int, T] = {}
        while len(results) < len(rows):
            done = len(results)
            width = max(len(rows[order[done]].ids), 1)
            batch_size = min(self.settings.batch_size or _DEFAULT_BATCH_SIZE, max(_MAX_BATCH_TOKENS // width, 1))
            batch = order[done : done + batch_size]
            batch_results = yield Offload(partial(run, [rows[index] for index in batch]), "model")
            results.update(zip(batch, batch_results, strict=True))
        return [results[index] for index in range(len(rows))]

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        model: OnnxModel = yield Offload(lambda: self._load(job), "model")
        rows = yield from _tokenize(job, model, [(text,) for text in texts], "input")
        vectors = yield from self._run(model.vectors, rows)
        return Embedded(vectors, sum(len(row.ids) for row in rows))

    def rerank(self, job: Job, request: RerankRequest) -> Steps[Ranked]:
        model: OnnxModel = yield Offload(lambda: self._load(job), "model")
        rows = yield from _tokenize(job, model, [(request.query, text) for text in request.documents], "documents")
        limit = request.options.get("max_tokens_per_doc")
        if type(limit) is int and all(len(row.ids) <= limit for row in rows):
            del request.options["max_tokens_per_doc"]  # Haystack always sends it
        scores = yield from self._run(model.scores, rows)
        return Ranked(dict(enumerate(scores)), sum(len(row.ids) for row in rows))
