"""What runs each operation that an endpoint can name."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import orjson

from ..apis.base import Asked, CountingEndpoint, EmbeddingEndpoint, GenerationEndpoint, Operation, RerankingEndpoint
from ..core.errors import ApiError, bad_gateway, bad_request, unintelligible
from ..core.estimates import tokens_in
from ..core.events import Usage
from ..core.jsonio import Json
from ..core.outcome import TOKEN_COUNT_HEADER
from ..core.ranking import Ranked
from ..core.request import Request
from ..core.steps import HangUp, Offload, Steps, compute
from ..core.vectors import packed, shortened, size_of, unpacked
from ..text.openai_tokens import TextRequired, decode_token_arrays
from ..wire.payloads import SHAPE_ERRORS, load_payload
from .attempt import Attempt
from .estimates import estimated_tokens, media_tokens
from .filtering import filter_texts, filter_unanswerable
from .media import relay_media
from .passthrough import find_passage, native_call, pass_through
from .preparation import Ready, make_ready, prepare
from .translation import translate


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
        tokens = yield Offload(lambda: counter.count_request(request) + media_tokens(request))
        return tokens, "tokenizer"
    tokens = yield from attempt.job.compute(lambda: estimated_tokens(request))
    return tokens, "estimate"


def count_tokens(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    endpoint = asked.endpoint
    assert isinstance(endpoint, CountingEndpoint)
    source = "provider"
    reply = yield from _ask_natively(attempt, endpoint, asked)
    if reply is None:
        request = yield from job.compute(lambda: endpoint.parse(asked, attempt.way.history, job.changes))
        tokens, source = yield from _count(attempt, (yield from filter_unanswerable(attempt, request)))
        reply = endpoint.reply(tokens)
    attempt.outcome.headers[TOKEN_COUNT_HEADER] = source
    yield from attempt.answer(orjson.dumps(reply))


_BYTES_PER_NUMBER = 20  # in JSON, roughly


def _settle_usage(attempt: Attempt, reported: int | None, inputs: Sequence[str | list[int]]) -> Steps[int]:
    """Clients fail on a reply without usage, so the proxy counts where the provider does not."""
    outcome = attempt.outcome
    counter = attempt.plan.counter
    tokens = reported

    def count(measure: Callable[[str], int]) -> int:
        once = cache(measure)  # a query comes with each document
        return sum(once(entry) if isinstance(entry, str) else len(entry) for entry in inputs)

    if tokens is None:
        outcome.headers[TOKEN_COUNT_HEADER] = "tokenizer" if counter else "estimate"
        outcome.usage_is_estimate = counter is None
        if counter:
            tokens = yield Offload(lambda: count(counter.count))
        else:
            tokens = yield from attempt.job.compute(lambda: count(lambda text: tokens_in(len(text.encode()))))
    outcome.usage = Usage(tokens, 0)
    return tokens


def _pass_embeddings(attempt: Attempt, endpoint: EmbeddingEndpoint, asked: Asked, path: str) -> Steps[None]:
    job = attempt.job
    call = yield from job.compute(lambda: attempt.provider.call(path, asked.body | {"model": job.model}))
    yield from job.start(call)
    yield from job.head(call)
    body = yield from job.body(call)
    try:
        tokens = yield from compute(len(body), lambda: endpoint.tokens_in(load_payload(body)))
    except SHAPE_ERRORS:
        raise unintelligible(body) from None
    attempt.outcome.usage = None if tokens is None else Usage(tokens, 0)
    yield from attempt.answer(body)


def embed(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    endpoint = asked.endpoint
    assert isinstance(endpoint, EmbeddingEndpoint)
    native = yield from attempt.provider.native(job, endpoint.name, asked.body)
    if native and not attempt.filters:
        return (yield from _pass_embeddings(attempt, endpoint, asked, native.path))
    request = yield from job.compute(lambda: endpoint.parse(asked))
    job.changes.drop(endpoint.unread_fields(asked.body))
    request.inputs = yield from filter_texts(attempt, request.inputs, request.options, request.hints)
    try:
        vectors, reported_tokens = yield from attempt.provider.embed(job, request)
    except TextRequired:
        request.inputs = yield Offload(lambda: decode_token_arrays(asked.model, request.inputs), "model")
        vectors, reported_tokens = yield from attempt.provider.embed(job, request)
    job.changes.drop(request.options | request.hints)

    size = size_of(vectors[0])
    if any(size_of(vector) != size for vector in vectors):
        raise bad_gateway("The provider sent vectors of different lengths.")
    wanted_size = request.dimensions or size
    if wanted_size > size:
        raise bad_request("dimensions", f"the model's vectors have only {size}.")
    if wanted_size < size:
        job.changes.note("dimensions", "applied by the proxy, which cut each vector and normalised it")
    tokens = yield from _settle_usage(attempt, reported_tokens, request.inputs)

    def encode() -> bytes:
        sized = vectors if wanted_size == size else [shortened(vector, wanted_size) for vector in vectors]
        in_form = packed if request.base64 else unpacked
        return orjson.dumps(endpoint.reply(asked, request, [in_form(vector) for vector in sized], tokens))

    reply = yield from compute(_BYTES_PER_NUMBER * size * len(vectors), encode)
    yield from attempt.answer(reply)


def rerank(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    endpoint = asked.endpoint
    assert isinstance(endpoint, RerankingEndpoint)
    request = yield from job.compute(lambda: endpoint.parse(asked, job.changes))
    request.query, *request.documents = yield from filter_texts(
        attempt, [request.query, *request.documents], request.options, hints={}
    )
    scores, reported_tokens, searches = yield from attempt.provider.rerank(job, request)
    job.changes.drop(request.options)
    pairs = [request.query] * len(request.documents) + request.documents
    tokens = yield from _settle_usage(attempt, reported_tokens, pairs)

    def encode() -> bytes:
        best = sorted(scores.items(), key=lambda entry: (-entry[1], entry[0]))[: request.top_n]
        return orjson.dumps(endpoint.reply(asked, Ranked(dict(best), tokens, searches)))

    reply = yield from job.compute(encode)
    yield from attempt.answer(reply)


def generate(attempt: Attempt, asked: Asked) -> Steps[None]:
    endpoint = asked.endpoint
    assert isinstance(endpoint, GenerationEndpoint)
    passage = yield from find_passage(attempt, endpoint, asked)
    if passage:
        yield from pass_through(attempt, endpoint, asked, passage)
    elif own_answer := endpoint.own_answer(asked):
        yield from attempt.answer(orjson.dumps(own_answer))
    else:
        yield from translate(attempt, endpoint, asked)


OPERATIONS: dict[Operation, Callable[[Attempt, Asked], Steps[None]]] = {
    "generate": generate,
    "count": count_tokens,
    "embed": embed,
    "rerank": rerank,
    "media": relay_media,
}
