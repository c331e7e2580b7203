"""What a parsed request needs before a provider can encode it."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from ..backends.job import Job
from ..core.changes import Changes
from ..core.errors import ApiError, bad_request
from ..core.overflow import OVERFLOW_CODE
from ..core.request import MediaPart, Message, Request, in_call_order, text_message
from ..core.steps import Steps
from ..fitting.capabilities import Wants
from ..fitting.fit import Fitted, fit
from ..fitting.options import stops_to_send
from ..text.prompt_format import FROM_SERVERS_TEMPLATE, PromptFormat, prompt_format_for
from ..text.prompting import PromptedRequest, build_prompt
from .attempt import Attempt


def _fit_to_route(attempt: Attempt, request: Request) -> None:
    """Turn a prompt into a message if the model takes no prompts, and add the route's context."""
    if request.prompt is not None and not attempt.provider.takes_prompt(attempt.job.model):
        request.messages = [text_message("user", request.prompt)]
        request.prompt = None
    context = attempt.plan.context
    if context and request.prompt is None:
        request.messages.insert(0, text_message("system", context))
    elif context:
        request.prompt = f"{context}\n\n{request.prompt}"


def prepare(attempt: Attempt, request: Request) -> Steps[PromptFormat | None]:
    """Sets the job's capabilities. Returns how the conversation becomes text, unless the provider takes it as it is."""
    job = attempt.job
    provider = attempt.provider
    prompting = attempt.plan.prompting
    _fit_to_route(attempt, request)
    if prompting.needs_prompt and not provider.takes_prompt(job.model):
        raise bad_request(
            "model", f"this route's template or dialect makes a prompt, and {job.model} takes only messages."
        )
    wants = Wants(
        prompt=prompting.needs_prompt or request.prompt is not None,
        dialect=prompting.dialect is not None,
        tools=bool(request.tools) and prompting.dialect is None,
        tool_choice=request.tool_choice,
        effort=request.options.get("reasoning_effort"),
        media=lambda: any(type(part) is MediaPart for message in request.messages for part in message.parts),
    )
    job.capabilities = yield from provider.prepare(job, wants)
    if request.prompt is not None or not (wants.dialect or job.capabilities.format.is_prompt):
        return None
    if job.capabilities.needs_auto_dialect:
        prompting = FROM_SERVERS_TEMPLATE
    return (yield from prompt_format_for(prompting, job.capabilities, lambda: provider.chat_template(job), job.changes))


class Ready(NamedTuple):
    """A request as its provider is to get it."""

    fitted: Fitted
    prompted: PromptedRequest  # its stops and its parser are for the reply


def make_ready(job: Job, request: Request, prompt_format: PromptFormat | None, opener: str = "") -> Ready:
    """A prompt is written from the fitted conversation. A dialect's plain messages are fitted once they are written."""
    if prompt_format and prompt_format.as_prompt:
        fitted = fit(request, job.capabilities, job.changes)
        prompted = build_prompt(fitted.request, prompt_format, job.changes, opener)
        fitted = fitted._replace(request=prompted.request)
    else:
        prompted = PromptedRequest(request, request.stop)
        if prompt_format:
            prompted = build_prompt(request, prompt_format, job.changes, opener)
        fitted = fit(prompted.request, job.capabilities, job.changes, job.adds_cache_marks)
    fitted.request.stop = stops_to_send(fitted.request.stop, job.capabilities)
    return Ready(fitted, prompted)


def drop_oldest_turns(
    attempt: Attempt, request: Request, prompt_format: PromptFormat | None, limit: int
) -> list[int] | None:
    """Returns the caller's indices of the dropped messages, or None if all fit. It blocks.

    System messages and the last turn stay, and a call goes only with its results.
    """
    counter = attempt.plan.counter
    assert counter
    messages = in_call_order(request.messages)
    last_question = max((at for at, message in enumerate(messages) if message.role == "user"), default=-1)

    # Whole exchanges go first, as many templates insist on a user's turn at the start; then the last one's old calls.
    starts = [
        at
        for at, message in enumerate(messages)
        if message.role == "user" or (message.role == "assistant" and at > last_question)
    ] or [0]

    def stays(at: int, start: int) -> bool:
        return at >= start or at == last_question or messages[at].role == "system"

    def kept_from(start: int) -> list[Message]:
        return [message for at, message in enumerate(messages) if stays(at, start)]

    def tokens_from(start: int) -> int:
        shortened = replace(request, messages=kept_from(start))
        if prompt_format:
            shortened = build_prompt(shortened, prompt_format, Changes()).request  # a trial reports nothing
        return counter.count_request(shortened)

    if tokens_from(0) <= limit:
        return None
    first_fit = bisect_left(starts, True, key=lambda start: tokens_from(start) <= limit)
    if first_fit == len(starts):
        cause = f"the system messages and the last turn alone take {tokens_from(starts[-1])} tokens"
        message = f"max_prompt_tokens: {cause} ({OVERFLOW_CODE})."
        raise ApiError(400, message, param="max_prompt_tokens", code=OVERFLOW_CODE)
    start = starts[first_fit]
    request.messages = kept_from(start)
    return sorted(message.index for at, message in enumerate(messages) if not stays(at, start) and message.index >= 0)
