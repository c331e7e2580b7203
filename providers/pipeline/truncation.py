"""Shortens a conversation to the caller's max_prompt_tokens."""

from bisect import bisect_left
from dataclasses import replace

from ..core.changes import Changes
from ..core.errors import ApiError
from ..core.request import Message, Request, in_call_order
from ..text.prompt_format import PromptFormat
from ..text.prompting import build_prompt
from .attempt import Attempt


def drop_oldest_turns(
    attempt: Attempt, request: Request, prompt_format: PromptFormat | None, limit: int
) -> list[int] | None:
    """Returns the caller's indices of the dropped messages, or None if all fit. It blocks.

    System messages and the last turn stay, and a call goes only with its results.
    """
    counter = attempt.plan.counter
    assert counter
    trial = replace(attempt, job=replace(attempt.job, changes=Changes()))  # what a trial changes is not reported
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
            shortened = build_prompt(trial, shortened, prompt_format).request
        return counter.count_request(shortened)

    if tokens_from(0) <= limit:
        return None
    first_fit = bisect_left(starts, True, key=lambda start: tokens_from(start) <= limit)
    if first_fit == len(starts):
        cause = f"the system messages and the last turn alone take {tokens_from(starts[-1])} tokens."
        raise ApiError(400, f"max_prompt_tokens: {cause}", param="max_prompt_tokens", code="context_length_exceeded")
    start = starts[first_fit]
    request.messages = kept_from(start)
    return sorted(message.index for at, message in enumerate(messages) if not stays(at, start) and message.index >= 0)
