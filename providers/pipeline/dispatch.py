"""Chooses, for an endpoint and a provider, between passing a body through and translating it."""

from dataclasses import replace

from ..endpoints.base import CountingEndpoint, EmbeddingEndpoint, GenerationEndpoint, ModelEndpoint
from ..errors import ApiError
from ..jsonio import Json
from ..steps import HangUp, Steps
from .attempt import Attempt
from .counting import count_tokens
from .embedding import embed
from .passthrough import pass_through
from .translation import translate


def _with_first_model(attempt: Attempt) -> Steps[Attempt]:
    model = yield from attempt.provider.first_model(attempt.job)
    attempt.outcome.model = model
    return replace(attempt, job=replace(attempt.job, model=model))


def _generate(attempt: Attempt, endpoint: GenerationEndpoint, body: Json) -> Steps[None]:
    provider = attempt.provider
    history = yield from endpoint.load_history(body, attempt.store)
    speaks = provider.speaks(endpoint.name)
    path = None
    if history is None and speaks is not False and not attempt.plan.needs_translation:
        path = provider.native_path(attempt.job.model, endpoint.name)
    if path is None:
        yield from translate(attempt, endpoint, body, history)
        return
    try:
        yield from pass_through(attempt, endpoint, path, body)
    except ApiError as error:
        if speaks or attempt.reply.started or not error.lacks_endpoint:
            raise
    else:
        provider.learn(endpoint.name, spoken=True)
        return
    yield HangUp()
    yield from translate(attempt, endpoint, body, history)
    provider.learn(endpoint.name, spoken=False)


def _serve(attempt: Attempt, endpoint: ModelEndpoint, body: Json) -> Steps[None]:
    if attempt.job.model == "auto" and not attempt.job.model_is_callers:
        attempt = yield from _with_first_model(attempt)
    if isinstance(endpoint, GenerationEndpoint):
        yield from _generate(attempt, endpoint, body)
    elif isinstance(endpoint, CountingEndpoint):
        yield from count_tokens(attempt, endpoint, body)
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
