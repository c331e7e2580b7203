"""Embeds many texts in calls of the size that a provider takes."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..core.errors import bad_gateway, unintelligible
from ..core.jsonio import Json, read_count
from ..core.request import EmbeddingRequest
from ..core.settings import Settings
from ..core.steps import Call, Head, Steps, compute
from ..text.openai_tokens import TextRequired
from ..wire.payloads import SHAPE_ERRORS, load_payload
from .job import Job


class Embedded(NamedTuple):
    vectors: list[list[float]]
    tokens: int | None


def embed_in_batches[T](
    job: Job,
    settings: Settings,
    inputs: Sequence[T],
    limit: int,
    encode: Callable[[Sequence[T]], Call],
    decode: Callable[[Json, Head], Embedded],
    load: Callable[[bytes, Head], Json] | None = None,
) -> Steps[Embedded]:
    """`limit` is the provider's most inputs in one call. `load` is for a body that is not plain JSON."""

    def read_batch(head: Head, body: bytes, count: int) -> Embedded:
        try:
            batch = decode(load(body, head) if load else load_payload(body), head)
            for vector in batch.vectors:
                sum(vector, vector[0])  # raises unless it is a list of numbers
        except SHAPE_ERRORS:
            raise unintelligible(body) from None
        if len(batch.vectors) != count:
            raise bad_gateway(f"The provider sent {len(batch.vectors)} vectors for {count} inputs.")
        return Embedded(batch.vectors, read_count(batch.tokens))

    batch_size = min(settings.batch_size or limit, limit)
    unsent = deque(inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))
    running: deque[tuple[Call, int]] = deque()
    vectors: list[list[float]] = []
    tokens: int | None = 0
    while unsent or running:
        while unsent and len(running) < settings.concurrency:
            texts = unsent.popleft()
            call = encode(texts)
            yield from job.start(call)
            running.append((call, len(texts)))
        call, count = running.popleft()
        head = yield from job.head(call)
        body = yield from job.body(call)
        batch = yield from compute(len(body), partial(read_batch, head, body, count))
        vectors += batch.vectors
        tokens = None if tokens is None or batch.tokens is None else tokens + batch.tokens
    return Embedded(vectors, tokens)


def texts_of(request: EmbeddingRequest) -> list[str]:
    """For a provider that takes no token ids. The pipeline then decodes them, and asks again."""
    texts = [entry for entry in request.inputs if isinstance(entry, str)]
    if len(texts) < len(request.inputs):
        raise TextRequired
    return texts
