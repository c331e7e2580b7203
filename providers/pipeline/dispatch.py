"""Chooses, for an endpoint and a provider, between passing a body through and translating it."""

from dataclasses import replace
from functools import partial

from ..apis.base import CountingEndpoint, EmbeddingEndpoint, GenerationEndpoint, ModelEndpoint
from ..apis.chat.thinking import carry_chat_thinking
from ..core.errors import ApiError
from ..core.jsonio import Json
from ..core.steps import HangUp, Reserve, Steps, memory_for
from .attempt import Attempt
from .counting import count_tokens
from .embedding import embed
from .passthrough import pass_through
from .recovery import mend_refusals
from .translation import translate


def _with_first_model(attempt: Attempt) -> Steps[Attempt]:
    model = yield from attempt.provider.first_model(attempt.job)
    attempt.outcome.model = model
    return replace(attempt, job=replace(attempt.job, model=model))


def _with_history_size(attempt: Attempt) -> Steps[Attempt]:
    """A stored history takes memory and time just as if the caller had sent it."""
    size = attempt.store.bytes_read
    yield Reserve(memory_for(size))
    return replace(attempt, job=replace(attempt.job, size=attempt.job.size + size))


def _native_path(attempt: Attempt, endpoint: GenerationEndpoint, body: Json, has_history: bool) -> str | None:
    """Where the body can go as it is. None if it must be translated."""
    provider = attempt.provider
    if provider.speaks(endpoint.name) is False or attempt.plan.needs_translation:
        return None
    # A provider that keeps its own responses did not make this conversation, which was translated so far.
    if has_history and provider.keeps_responses:
        return None
    if not provider.passes_through(attempt.job, endpoint.name, body):
        return None
    return provider.native_path(attempt.job.model, endpoint.name)


def _generate(attempt: Attempt, endpoint: GenerationEndpoint, body: Json, history: list[Json] | None) -> Steps[None]:
    provider = attempt.provider
    path = _native_path(attempt, endpoint, body, has_history=history is not None)
    if path is None:
        yield from translate(attempt, endpoint, body, history)
        return
    is_known_to_speak = provider.speaks(endpoint.name)
    resolved = yield from endpoint.resolve_references(body, history, attempt.store, attempt.job.changes)
    try:
        yield from carry_chat_thinking(attempt, resolved, partial(pass_through, attempt, endpoint, path))
    except ApiError as error:
        if attempt.reply.started:
            raise
        copied_history = yield from endpoint.history_after_refusal(body, error, attempt.store)
        if copied_history is None and (is_known_to_speak or not error.lacks_endpoint):
            raise
    else:
        provider.learn(endpoint.name, spoken=True)
        return
    yield HangUp()
    if copied_history is not None:
        attempt = yield from _with_history_size(attempt)
        yield from translate(attempt, endpoint, body, copied_history)
        return
    yield from translate(attempt, endpoint, body, history)
    provider.learn(endpoint.name, spoken=False)


def _serve(attempt: Attempt, endpoint: ModelEndpoint, body: Json) -> Steps[None]:
    if attempt.job.model == "auto" and not attempt.job.model_is_callers:
        attempt = yield from _with_first_model(attempt)
    history = yield from endpoint.load_history(body, attempt.store)
    if history is not None:
        attempt = yield from _with_history_size(attempt)
    if isinstance(endpoint, GenerationEndpoint):
        generate = partial(_generate, endpoint=endpoint, body=body, history=history)
        yield from mend_refusals(attempt, endpoint.name, body, generate)
    elif isinstance(endpoint, CountingEndpoint):
        yield from count_tokens(attempt, endpoint, body, history)
    else:
        assert isinstance(endpoint, EmbeddingEndpoint)
        yield from embed(attempt, endpoint, body)


def serve(attempt: Attempt, endpoint: ModelEndpoint, body: Json) -> Steps[None]:
    try:
        yield from _serve(attempt, endpoint, body)
    except ApiError as error:
        if not error.upstream:
            raise
        raise attempt.provider.interpret_error(error) from None
