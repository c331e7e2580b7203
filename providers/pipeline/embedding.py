"""An embeddings request, on any provider."""

import math

import orjson

from ..apis.base import EmbeddingEndpoint
from ..core.errors import bad_request
from ..core.events import Usage
from ..core.jsonio import Json
from ..core.request import EmbeddingRequest
from ..core.steps import Offload, Steps, compute
from ..text.openai_tokens import TextRequired, decode_token_arrays
from ..text.token_counter import TokenCounter
from .attempt import Attempt

_BYTES_PER_NUMBER = 20  # in JSON, roughly


def _shortened(vector: list[float], size: int) -> list[float]:
    start = vector[:size]
    length = math.hypot(*start) or 1
    return [value / length for value in start]


def _count_tokens(counter: TokenCounter, request: EmbeddingRequest) -> int:
    return sum(counter.count(entry) if isinstance(entry, str) else len(entry) for entry in request.inputs)


def embed(attempt: Attempt, endpoint: EmbeddingEndpoint, body: Json) -> Steps[None]:
    job = attempt.job
    request = yield from job.compute(lambda: endpoint.parse(body))
    try:
        vectors, tokens = yield from attempt.provider.embed(job, request)
    except TextRequired:
        request.inputs = yield Offload(lambda: decode_token_arrays(body["model"], request.inputs), "model")
        vectors, tokens = yield from attempt.provider.embed(job, request)
    job.changes.drop(request.options)

    size = len(vectors[0])
    wanted_size = request.dimensions or size
    if wanted_size > size:
        raise bad_request("dimensions", f"the model's vectors have only {size}.")
    if wanted_size < size:
        job.changes.note("dimensions", "applied by the proxy, which cut each vector and normalised it")

    counter = attempt.plan.counter
    if tokens is None and counter:
        tokens = yield Offload(lambda: _count_tokens(counter, request))
    if tokens is not None:
        attempt.outcome.usage = Usage(tokens, 0)

    def encode() -> bytes:
        sized = vectors if wanted_size == size else [_shortened(vector, wanted_size) for vector in vectors]
        return orjson.dumps(endpoint.reply(body, request, sized, tokens))

    reply = yield from compute(_BYTES_PER_NUMBER * size * len(vectors), encode)
    yield from attempt.answer(reply)
