"""A translated request: from an endpoint's parser, through a provider, to the endpoint's writer."""

from functools import partial

from ..apis.base import Asked, GenerationEndpoint, Translation
from ..apis.reply_io import Writer
from ..apis.token_ids import TokenIdsGiven
from ..core.errors import bad_request
from ..core.events import Event
from ..core.request import Message, Request
from ..core.steps import Offload, Steps
from ..core.thinking import restore_thinking, said_to_model, without_thinking
from ..fitting.refused_media import without_media
from ..text.prompt_format import PromptFormat
from .attempt import Attempt, Unchanged
from .choices import Choices
from .filtering import AnsweredChoices, FilteredChoices, filter_requests
from .preparation import drop_oldest_turns, prepare

MAX_TOOLS = 2048
MAX_STOP_STRINGS = 256
MAX_STOP_LENGTH = 1024
_MAX_INDICES_IN_HEADER = 200  # the body has them all


def _check_limits(request: Request) -> None:
    if len(request.tools) > MAX_TOOLS:
        raise bad_request("tools", f"a translated request may offer at most {MAX_TOOLS} tools.")
    if len(request.stop) > MAX_STOP_STRINGS or any(len(stop) > MAX_STOP_LENGTH for stop in request.stop):
        limit = f"{MAX_STOP_STRINGS} stop strings, of up to {MAX_STOP_LENGTH} characters each"
        raise bad_request("stop", f"a translated request may have at most {limit}.")


def _apply_prompt_limit(
    attempt: Attempt, request: Request, prompt_format: PromptFormat | None, writer: Writer
) -> Steps[None]:
    changes = attempt.job.changes
    if not attempt.plan.counter or request.prompt is not None:
        changes.drop(request.take("max_prompt_tokens"), "it takes messages, and a route with a tokenizer")
        return
    limit = request.options.pop("max_prompt_tokens")
    dropped: list[int] | None = yield Offload(
        lambda: drop_oldest_turns(attempt, request, prompt_format, limit), "template"
    )
    if dropped is not None:
        changes.omit("messages", "dropped the oldest turns to fit max_prompt_tokens")
        attempt.outcome.headers["x-dragoman-discarded-messages"] = ", ".join(map(str, dropped[:_MAX_INDICES_IN_HEADER]))
        writer.add_fields({"statistics": {"discarded_messages": dropped}})


def _stream_reply(attempt: Attempt, choices: Choices, writer: Writer) -> Steps[None]:
    attempt.expect_stream(writer)
    yield from choices.start()
    if writer.requires_usage and choices.lacks_usage and not attempt.plan.counter:
        attempt.outcome.mark_as_estimate()
    events = yield from choices.next()
    while not choices.finished:
        if events:
            yield from attempt.send(writer.stream(events), writer)
        if attempt.reply.started:
            yield from choices.relay(writer.stream)
        events = yield from choices.next()
    last_piece = yield from writer.conclude(events, stream=True)
    yield from attempt.send(attempt.remark_on_usage() + last_piece, writer)


def _write_whole_reply(attempt: Attempt, choices: Choices, writer: Writer) -> Steps[None]:
    yield from choices.start()
    events: list[Event] = []
    while not choices.finished:
        events += yield from choices.next()
    body = yield from writer.conclude(events, stream=False)
    yield from attempt.answer(body)


def _with_thinking(attempt: Attempt, messages: list[Message]) -> Steps[list[Message]]:
    state_format = attempt.job.capabilities.state_format
    restored = yield from restore_thinking(attempt.thinking, messages, state_format, said_to_model(messages))
    return restored or messages


def _parse(attempt: Attempt, endpoint: GenerationEndpoint, asked: Asked) -> Steps[Translation]:
    job = attempt.job
    try:
        return (yield from job.compute(lambda: endpoint.parse(asked, attempt.way.history, attempt.store, job.changes)))
    except TokenIdsGiven as given:
        if attempt.plan.counter is None:
            raise
        body = yield Offload(partial(given.decoded_body, attempt.plan.counter.decode))
    return (yield from _parse(attempt, endpoint, asked._replace(body=body)))


def _drop_media(attempt: Attempt, request: Request) -> None:
    """Only for an agent, which would send the same history again on every later turn."""
    kinds = attempt.way.drops_media
    messages = without_media(request.messages, kinds)
    if not request.tools or messages == request.messages:
        raise Unchanged
    attempt.job.changes.lack("messages", f"left out each earlier {' and '.join(kinds)}, which the model refuses")
    request.messages = messages


def translate(attempt: Attempt, endpoint: GenerationEndpoint, asked: Asked) -> Steps[None]:
    job = attempt.job
    way = attempt.way
    first, writer, others = yield from _parse(attempt, endpoint, asked)
    _check_limits(first)
    writer.reasoning_field = attempt.plan.reasoning_field or writer.reasoning_field
    requests = [first, *others]
    job.size *= len(requests)  # the work grows with the number of choices, and the size decides what goes to a thread
    reply = _stream_reply if first.stream else _write_whole_reply
    if attempt.filters:
        filtered = yield from filter_requests(attempt.filters, requests)
        if isinstance(filtered, str):
            return (yield from reply(attempt, AnsweredChoices(attempt, filtered, len(requests), writer), writer))
        requests = filtered
    prompt_format = None
    for request in requests:
        if way.drops_media:
            _drop_media(attempt, request)
        prompt_format = yield from prepare(attempt, request)
        if "max_prompt_tokens" in request.options:
            yield from _apply_prompt_limit(attempt, request, prompt_format, writer)
        if way.drops_thinking:
            request.messages = without_thinking(request.messages)
        elif request.tools and prompt_format is None and job.capabilities.wants_thinking_back:
            request.messages = yield from _with_thinking(attempt, request.messages)

    kind = FilteredChoices if attempt.filters and attempt.filters.sees_events else Choices
    choices = kind(attempt, requests, prompt_format, writer)
    try:
        yield from reply(attempt, choices, writer)
    finally:  # also when the caller hangs up: the provider bills for what it has done
        attempt.outcome.output_size = choices.output_size()
        attempt.outcome.is_cut_short = not choices.finished
        if not choices.finished:
            attempt.outcome.usage = choices.early_usage()
