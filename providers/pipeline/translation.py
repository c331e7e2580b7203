"""A translated request: from an endpoint's parser, through a provider, to the endpoint's writer."""

from ..endpoints.base import GenerationEndpoint
from ..endpoints.writer import Writer
from ..errors import ApiError
from ..events import Event, Finish
from ..jsonio import Json
from ..request import Request
from ..steps import HangUp, Offload, Steps
from .attempt import Attempt
from .generation import Generation, is_finished
from .preparation import prepare
from .prompting import PromptFormat
from .thinking import is_signature_refusal, with_stored_thinking, without_thinking
from .truncation import drop_oldest_turns

_MAX_INDICES_IN_HEADER = 200  # the body has them all


def _apply_prompt_limit(
    attempt: Attempt, request: Request, prompt_format: PromptFormat | None, writer: Writer
) -> Steps[None]:
    changes = attempt.job.changes
    if not attempt.plan.counter or request.prompt is not None:
        changes.drop(request.take("max_prompt_tokens"), "it takes messages, and a route with a tokenizer")
        return
    limit = request.options.pop("max_prompt_tokens")
    dropped: list[int] | None = yield Offload(lambda: drop_oldest_turns(attempt, request, prompt_format, limit))
    if dropped is not None:
        changes.inform("messages", "dropped the oldest turns to fit max_prompt_tokens")
        attempt.outcome.headers["x-dragoman-discarded-messages"] = ", ".join(map(str, dropped[:_MAX_INDICES_IN_HEADER]))
        writer.add_fields({"statistics": {"discarded_messages": dropped}})


def _write_reply(attempt: Attempt, request: Request, prompt_format: PromptFormat | None, writer: Writer) -> Steps[None]:
    generation = Generation(attempt, request, prompt_format, writer.wants_usage)
    yield from generation.start()
    events: list[Event] = []
    while not is_finished(events):
        if request.stream:
            piece = writer.stream(events) if events else b""
            events = []
            yield from attempt.send(piece, writer)
        events += yield from generation.next()
    finish = events[-1]
    assert type(finish) is Finish
    attempt.outcome.usage = finish.usage
    attempt.outcome.finish_reason = finish.reason
    last_piece = yield from writer.conclude(events, request.stream)
    if request.stream:
        yield from attempt.send(last_piece, writer)
    else:
        yield from attempt.answer(last_piece)


def translate(attempt: Attempt, endpoint: GenerationEndpoint, body: Json, history: list[Json] | None) -> Steps[None]:
    changes = attempt.job.changes
    store = attempt.store
    request, writer = yield from attempt.job.compute(lambda: endpoint.parse(body, history, store, changes))
    attempt, prompt_format = yield from prepare(attempt, request)
    if "max_prompt_tokens" in request.options:
        yield from _apply_prompt_limit(attempt, request, prompt_format, writer)

    with_thinking = None
    if attempt.provider.signs_thinking and request.tools and prompt_format is None:
        with_thinking = yield from with_stored_thinking(attempt, request)
    if with_thinking:
        try:
            yield from _write_reply(attempt, with_thinking, prompt_format, writer)
            return
        except ApiError as error:
            if attempt.reply.started or not is_signature_refusal(error):
                raise
        # The app has changed what came before the signature. The thinking is lost, but not the request.
        changes.inform("reasoning_content", "dropped earlier thinking, whose signature the provider refused")
        yield HangUp()
        request = without_thinking(request)
    yield from _write_reply(attempt, request, prompt_format, writer)
