"""A translated request: from an endpoint's parser, through a provider, to the endpoint's writer."""

from dataclasses import replace

from ..apis.base import GenerationEndpoint
from ..apis.writer import Writer
from ..core.errors import ApiError, bad_request
from ..core.estimates import estimate_usage
from ..core.events import Event
from ..core.jsonio import Json
from ..core.request import Request, Thinking, ToolCall
from ..core.steps import Delegate, HangUp, Offload, Steps
from ..core.thinking import is_signature_refusal, with_stored_thinking, without_thinking
from ..text.prompt_format import PromptFormat
from .attempt import Attempt
from .choices import Choices
from .preparation import prepare
from .schema_fallback import with_schema_fallback
from .truncation import drop_oldest_turns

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
        changes.inform("messages", "dropped the oldest turns to fit max_prompt_tokens")
        attempt.outcome.headers["x-dragoman-discarded-messages"] = ", ".join(map(str, dropped[:_MAX_INDICES_IN_HEADER]))
        writer.add_fields({"statistics": {"discarded_messages": dropped}})


def _conclude(attempt: Attempt, choices: Choices, writer: Writer, events: list[Event], streams: bool) -> Steps[bytes]:
    attempt.outcome.usage = choices.usage
    attempt.outcome.finish_reason = choices.finish_reason
    return writer.conclude(events, streams)


def _stream_reply(attempt: Attempt, choices: Choices, writer: Writer) -> Steps[None]:
    attempt.expect_stream(writer)
    yield from choices.start()
    events = yield from choices.next()
    while not choices.finished:
        if events:
            yield from attempt.send(writer.stream(events), writer)
        if attempt.reply.started:
            yield Delegate(choices.relay(writer.stream))
        events = yield from choices.next()
    last_piece = yield from _conclude(attempt, choices, writer, events, streams=True)
    yield from attempt.send(last_piece, writer)


def _write_whole_reply(attempt: Attempt, choices: Choices, writer: Writer) -> Steps[None]:
    yield from choices.start()
    events: list[Event] = []
    while not choices.finished:
        events += yield from choices.next()
    body = yield from _conclude(attempt, choices, writer, events, streams=False)
    yield from attempt.answer(body)


def _answer(
    attempt: Attempt, body: Json, requests: list[Request], prompt_format: PromptFormat | None, writer: Writer
) -> Steps[None]:
    outcome = attempt.outcome
    choices = Choices(attempt, requests, prompt_format, writer.wants_usage)
    try:
        if requests[0].stream:
            yield from _stream_reply(attempt, choices, writer)
        else:
            yield from _write_whole_reply(attempt, choices, writer)
    finally:  # also when the caller hangs up: the provider bills for what it has done
        outcome.output_size = choices.output_size()
        if not choices.finished and (outcome.output_size or choices.early_usage()):
            outcome.usage = estimate_usage(body, outcome.output_size, choices.early_usage())
            outcome.usage_is_estimate = True


def _has_provider_state(request: Request) -> bool:
    blocks = (block for message in request.messages for block in message.blocks)
    return any(isinstance(block, Thinking | ToolCall) and block.state for block in blocks)


def translate(attempt: Attempt, endpoint: GenerationEndpoint, body: Json, history: list[Json] | None) -> Steps[None]:
    changes = attempt.job.changes
    store = attempt.store
    first, writer, others = yield from attempt.job.compute(lambda: endpoint.parse(body, history, store, changes))
    _check_limits(first)
    if others:  # the work grows with the number of choices, and the size decides what goes to a thread
        attempt = replace(attempt, job=replace(attempt.job, size=attempt.job.size * (1 + len(others))))

    requests: list[Request] = []
    prompt_format = None
    for request in (first, *others):
        attempt, prompt_format = yield from prepare(attempt, request)
        if "max_prompt_tokens" in request.options:
            yield from _apply_prompt_limit(attempt, request, prompt_format, writer)
        if request.tools and prompt_format is None and attempt.provider.wants_thinking_back(attempt.job):
            request = (yield from with_stored_thinking(attempt, request)) or request
        requests.append(request)

    def answer(each: Attempt) -> Steps[None]:
        return _answer(each, body, requests, prompt_format, writer)

    try:
        yield from with_schema_fallback(attempt, requests[0], answer)
        return
    except ApiError as error:
        if attempt.reply.started or not is_signature_refusal(error) or not _has_provider_state(requests[0]):
            raise
    # The app has changed what came before a signature. The thinking is lost, but not the request.
    changes.inform("reasoning_content", "dropped earlier thinking, whose signature the provider refused")
    yield HangUp()
    yield from _answer(attempt, body, [without_thinking(request) for request in requests], prompt_format, writer)
