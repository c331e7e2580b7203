"""Embeds or reranks many texts in calls of the size that a provider takes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ..core.errors import bad_gateway, unintelligible
from ..core.jsonio import Json, read_count
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest
from ..core.settings import Settings
from ..core.steps import Call, Head, Steps, compute
from ..core.vectors import Vector, check
from ..text.openai_tokens import TextRequired
from ..wire.payloads import SHAPE_ERRORS, load_payload
from .job import Job


class Embedded(NamedTuple):
    vectors: Sequence[Vector]
    tokens: int | None


def split[T](inputs: Sequence[T], settings: Settings, limit: int) -> list[Sequence[T]]:
    """`limit` is the provider's most inputs in one call."""
    size = min(settings.batch_size or limit, limit)
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def _total(counts: Iterable[int | None]) -> int | None:
    """None if a batch was not counted."""
    listed = [read_count(count) for count in counts]
    return None if None in listed else sum(filter(None, listed))


def _call_each[T, R](
    job: Job, settings: Settings, batches: list[T], encode: Callable[[T], Call], decode: Callable[[bytes, Head], R]
) -> Steps[list[R]]:
    """Several calls run at once, and their results are in order."""
    unsent = deque(batches)
    running = deque[Call]()
    results: list[R] = []
    while unsent or running:
        while unsent and len(running) < settings.concurrency:
            call = encode(unsent.popleft())
            yield from job.start(call)
            running.append(call)
        call = running.popleft()
        head = yield from job.head(call)
        body = yield from job.body(call)
        try:
            results.append((yield from compute(len(body), partial(decode, body, head))))
        except SHAPE_ERRORS:
            raise unintelligible(body) from None
    return results


def embed_in_batches[T](
    job: Job,
    settings: Settings,
    inputs: Sequence[T],
    limit: int,
    encode: Callable[[Sequence[T]], Call],
    decode: Callable[[Json, Head], Embedded],
    load: Callable[[bytes, Head], Json] | None = None,
) -> Steps[Embedded]:
    """`load` is for a body that is not plain JSON."""

    def read(body: bytes, head: Head) -> Embedded:
        result = decode(load(body, head) if load else load_payload(body), head)
        for vector in result.vectors:
            check(vector)
        return result

    batches = split(inputs, settings, limit)
    results = yield from _call_each(job, settings, batches, encode, read)
    for batch, result in zip(batches, results, strict=True):
        if len(result.vectors) != len(batch):
            raise bad_gateway(f"The provider sent {len(result.vectors)} vectors for {len(batch)} inputs.")
    vectors = [vector for result in results for vector in result.vectors]
    return Embedded(vectors, _total(result.tokens for result in results))


def merged_scores(batches: list[Sequence[str]], results: list[Ranked], top_n: int) -> Ranked:
    """Each batch counts its documents from 0, and the whole counts them as the caller does."""
    scores: dict[int, float] = {}
    start = 0
    for batch, result in zip(batches, results, strict=True):
        if not all(type(index) is int and 0 <= index < len(batch) for index in result.scores):
            raise bad_gateway(f"The provider's scores do not fit the {len(batch)} documents that it was sent.")
        if len(result.scores) < min(top_n, len(batch)):
            raise bad_gateway(f"The provider sent {len(result.scores)} scores for {len(batch)} documents.")
        scores |= {start + index: score for index, score in result.scores.items()}
        start += len(batch)
    return Ranked(scores, _total(each.tokens for each in results), _total(each.searches for each in results))


def rerank_in_batches(
    job: Job,
    settings: Settings,
    request: RerankRequest,
    limit: int,
    encode: Callable[[Sequence[str]], Call],
    decode: Callable[[bytes, Head], Ranked],
) -> Steps[Ranked]:
    batches = split(request.documents, settings, limit)
    results = yield from _call_each(job, settings, batches, encode, decode)
    return merged_scores(batches, results, request.top_n)


def texts_of(request: EmbeddingRequest) -> list[str]:
    """For a provider that takes no token ids. The pipeline then decodes them, and asks again."""
    texts = [entry for entry in request.inputs if isinstance(entry, str)]
    if len(texts) < len(request.inputs):
        raise TextRequired
    return texts
