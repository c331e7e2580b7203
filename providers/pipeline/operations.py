"""What runs each operation that an endpoint can name."""

import math
from collections.abc import Callable
from functools import partial

import orjson

from ..apis.base import Asked, CountingEndpoint, EmbeddingEndpoint, GenerationEndpoint, Operation
from ..core.errors import ApiError, bad_request
from ..core.estimates import TOKENS_PER_MEDIA_PART, tokens_in
from ..core.events import Usage
from ..core.jsonio import Json
from ..core.request import EmbeddingRequest, MediaPart, Request
from ..core.steps import HangUp, Offload, Steps, compute
from ..text.openai_tokens import TextRequired, decode_token_arrays
from ..text.token_counter import TokenCounter, request_text
from .attempt import Attempt
from .passthrough import find_passage, native_call, pass_through
from .preparation import Ready, make_ready, prepare
from .translation import translate

_TOKENS_PER_MESSAGE = 4  # for its role and separators


def _media_tokens(request: Request) -> int:
    parts = (part for message in request.messages for part in message.parts)
    return TOKENS_PER_MEDIA_PART * sum(type(part) is MediaPart for part in parts)


def _estimate(request: Request) -> int:
    text_tokens = tokens_in(len(request_text(request).encode()))  # bytes, as other scripts take more tokens
    return text_tokens + _TOKENS_PER_MESSAGE * len(request.messages) + _media_tokens(request)


def _unless_unserved[T](asking: Steps[T]) -> Steps[T | None]:
    """None if the host does not serve the path. Many that copy an API leave its counting out."""
    try:
        return (yield from asking)
    except ApiError as error:
        if not error.lacks_endpoint:
            raise
    yield HangUp()
    return None


def _ask_natively(attempt: Attempt, endpoint: CountingEndpoint, asked: Asked) -> Steps[Json | None]:
    """The provider's own answer to this very body, if it has the endpoint."""
    if attempt.way.history is not None or attempt.plan.context:
        return None
    passage = yield from find_passage(attempt, endpoint, asked)
    if passage is None:
        return None
    call = yield from native_call(attempt, endpoint, asked, passage)
    return (yield from _unless_unserved(attempt.job.fetch(call)))


def _count(attempt: Attempt, given: Request) -> Steps[tuple[int, str]]:
    """The count, and where it comes from."""
    prompt_format = yield from prepare(attempt, given)
    work = partial(make_ready, attempt.job, given, prompt_format)
    ready: Ready = (yield Offload(work, "template")) if prompt_format else (yield from attempt.job.compute(work))
    request = ready.fitted.request
    tokens = yield from _unless_unserved(attempt.provider.count_tokens(attempt.job, request))
    if tokens is not None:
        return tokens, "provider"
    counter = attempt.plan.counter
    if counter:
        tokens = yield Offload(lambda: counter.count_request(request) + _media_tokens(request))
        return tokens, "tokenizer"
    tokens = yield from attempt.job.compute(lambda: _estimate(request))
    return tokens, "estimate"


def count_tokens(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    endpoint = asked.endpoint
    assert isinstance(endpoint, CountingEndpoint)
    source = "provider"
    reply = yield from _ask_natively(attempt, endpoint, asked)
    if reply is None:
        request = yield from job.compute(lambda: endpoint.parse(asked, attempt.way.history, job.changes))
        tokens, source = yield from _count(attempt, request)
        reply = endpoint.reply(tokens)
    attempt.outcome.headers["x-dragoman-token-count"] = source
    yield from attempt.answer(orjson.dumps(reply))


_BYTES_PER_NUMBER = 20  # in JSON, roughly


def _shortened(vector: list[float], size: int) -> list[float]:
    start = vector[:size]
    length = math.hypot(*start) or 1
    return [value / length for value in start]


def _count_tokens(counter: TokenCounter, request: EmbeddingRequest) -> int:
    return sum(counter.count(entry) if isinstance(entry, str) else len(entry) for entry in request.inputs)


def embed(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    endpoint = asked.endpoint
    assert isinstance(endpoint, EmbeddingEndpoint)
    request = yield from job.compute(lambda: endpoint.parse(asked))
    try:
        vectors, tokens = yield from attempt.provider.embed(job, request)
    except TextRequired:
        request.inputs = yield Offload(lambda: decode_token_arrays(asked.model, request.inputs), "model")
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
        return orjson.dumps(endpoint.reply(asked, request, sized, tokens))

    reply = yield from compute(_BYTES_PER_NUMBER * size * len(vectors), encode)
    yield from attempt.answer(reply)


def generate(attempt: Attempt, asked: Asked) -> Steps[None]:
    endpoint = asked.endpoint
    assert isinstance(endpoint, GenerationEndpoint)
    passage = yield from find_passage(attempt, endpoint, asked)
    if passage:
        yield from pass_through(attempt, endpoint, asked, passage)
    else:
        yield from translate(attempt, endpoint, asked)


OPERATIONS: dict[Operation, Callable[[Attempt, Asked], Steps[None]]] = {
    "generate": generate,
    "count": count_tokens,
    "embed": embed,
}
