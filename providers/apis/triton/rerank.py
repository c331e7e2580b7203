"""A cross-encoder on Triton. It takes one tensor of pairs, or a query beside its documents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import bad_request
from ...core.jsonio import Json
from .tensors import DEFAULT_BATCH_SIZE, FloatOutput, choose_tensor, find_output, text_inputs, text_tensor

_QUERY_NAME = re.compile(r"quer(y|ies)|question|^q$|^(text|sentence)_?[1a]$", re.IGNORECASE)
_SCORE_NAMES = ("score", "scores", "relevance_score", "relevance_scores")


@dataclass(frozen=True, slots=True)
class _Input:
    name: str
    shape: list[int]  # -1 only where the documents are counted

    def holding(self, texts: Sequence[str], count: int) -> Json:
        return text_tensor(self.name, [count if size == -1 else size for size in self.shape], texts)


@dataclass(frozen=True, slots=True)
class InferReranker:
    query: _Input | None  # None if `documents` takes pairs
    documents: _Input
    output: FloatOutput
    batch_size: int

    def request(self, query: str, documents: Sequence[str]) -> Json:
        count = len(documents)
        if self.query is None:
            pairs = [text for document in documents for text in (query, document)]
            return self.output.request(self.documents.holding(pairs, count))
        queries = [query] * (count if -1 in self.query.shape else 1)
        return self.output.request(self.query.holding(queries, count), self.documents.holding(documents, count))


def _counted_along(axis: int | None, name: str, shape: list[int]) -> _Input:
    return _Input(name, [1 if size == -1 and at != axis else size for at, size in enumerate(shape)])


def _shape_of_pairs(model: str, tensor: Json) -> list[int]:
    *outer, last = tensor["shape"]
    if last != 2 and not (outer and last == -1):
        raise bad_request("model", f"{model} is no reranker: it needs an input of text pairs, or two inputs of text.")
    return [*outer, 2]


def find_reranker(
    model: str, metadata: Json, config: Json, query_name: str | None, input_name: str | None, output_name: str | None
) -> InferReranker:
    texts, required = text_inputs(metadata, config)
    queries = [tensor for tensor in texts if _QUERY_NAME.search(tensor["name"])]
    query = None
    if query_name or len(required) > 1 or (queries and len(texts) > 1):
        query = choose_tensor(model, "query_tensor", query_name, texts, queries)
        texts = [tensor for tensor in texts if tensor is not query]
        required = [tensor for tensor in required if tensor is not query]
    source = choose_tensor(model, "input_tensor", input_name, texts, required)
    shape: list[int] = source["shape"] if query else _shape_of_pairs(model, source)

    # The innermost axis of any length counts the documents. The query is repeated if it has that axis too.
    axis = max((at for at, size in enumerate(shape) if size == -1), default=None)
    rows = config.get("max_batch_size") if axis == 0 else None
    return InferReranker(
        query=_counted_along(axis, query["name"], query["shape"]) if query else None,
        documents=_counted_along(axis, source["name"], shape),
        output=find_output(model, metadata, output_name, _SCORE_NAMES),
        batch_size=1 if axis is None else rows or DEFAULT_BATCH_SIZE,
    )
