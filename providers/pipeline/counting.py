"""Answers a request to count tokens. It never has the model generate."""

import orjson

from ..apis.base import CountingEndpoint
from ..core.errors import ApiError
from ..core.estimates import TOKENS_PER_MEDIA_PART, tokens_in
from ..core.jsonio import Json
from ..core.request import MediaPart, Request
from ..core.steps import HangUp, Offload, Steps
from ..text.prompting import build_prompt
from ..text.token_counter import request_text
from .attempt import Attempt
from .preparation import prepare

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


def _ask_natively(attempt: Attempt, endpoint: CountingEndpoint, body: Json) -> Steps[Json | None]:
    """The provider's own answer to this very body, if it has the endpoint."""
    job = attempt.job
    provider = attempt.provider
    if provider.speaks(endpoint.name) is False or attempt.plan.needs_translation or attempt.plan.context:
        return None
    path = provider.native_path(job.model, endpoint.name)
    if path is None:
        return None
    body = yield from endpoint.resolve_references(body, None, attempt.store, job.changes)
    sent = endpoint.passthrough_body(body) | {"model": job.model}
    call = yield from job.compute(lambda: provider.passthrough_call(job, endpoint.name, path, sent))
    call.headers |= attempt.callers_headers(endpoint.passthrough_headers)
    return (yield from _unless_unserved(job.fetch(call)))


def _count(attempt: Attempt, request: Request) -> Steps[tuple[int, str]]:
    """The count, and where it comes from."""
    attempt, prompt_format = yield from prepare(attempt, request)
    if prompt_format:
        prompted = yield Offload(lambda: build_prompt(attempt, request, prompt_format), "template")
        request = prompted.request
    tokens = yield from _unless_unserved(attempt.provider.count_tokens(attempt.job, request))
    if tokens is not None:
        return tokens, "provider"
    counter = attempt.plan.counter
    if counter:
        tokens = yield Offload(lambda: counter.count_request(request) + _media_tokens(request))
        return tokens, "tokenizer"
    tokens = yield from attempt.job.compute(lambda: _estimate(request))
    return tokens, "estimate"


def count_tokens(
    attempt: Attempt, endpoint: CountingEndpoint, body: Json, history: list[Json] | None = None
) -> Steps[None]:
    reply = None
    source = "provider"
    if history is None:
        reply = yield from _ask_natively(attempt, endpoint, body)
    if reply is None:
        request = yield from attempt.job.compute(lambda: endpoint.parse(body, history, attempt.job.changes))
        tokens, source = yield from _count(attempt, request)
        reply = endpoint.reply(tokens)
    attempt.outcome.headers["x-dragoman-token-count"] = source
    yield from attempt.answer(orjson.dumps(reply))
