"""Carries a provider's signed thinking through a tool loop, for clients that keep only OpenAI's fields.

An entry is stored under the id of the first call of its turn. It is a list of [block, after_text, after_calls]: a
block of thinking in the provider's own form, whether text came before it, and how many calls did.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace

import orjson

from ..errors import ApiError
from ..events import CallStart, Event, Signature, Text
from ..jsonio import Json
from ..request import Block, Message, ProviderState, Request, Thinking
from ..steps import Steps
from .attempt import Attempt

_KIND = "thinking"

type _Row = tuple[Json, bool, int]


def _entry_name(attempt: Attempt, call_id: str) -> str:
    # A signature is good only for the model that made it.
    name = f"{attempt.provider.settings.type}\n{attempt.job.model}\n{call_id}"
    return hashlib.sha256(name.encode()).hexdigest()[:32]


class ThinkingRecorder:
    """A filter that notes each signed block, and where in its turn it stood."""

    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._call_ids: list[str] = []
        self._saw_text = False

    def feed(self, events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is Text:
                self._saw_text = True
            elif type(event) is Signature:
                self._rows.append((event.state.data, self._saw_text, len(self._call_ids)))
            elif type(event) is CallStart:
                self._call_ids.append(event.id)
        return events

    def save(self, attempt: Attempt) -> Steps[None]:
        if self._rows and self._call_ids:
            with suppress(ApiError):  # the store logs its own failures, and providers accept a miss
                yield from attempt.store.put(_KIND, _entry_name(attempt, self._call_ids[0]), orjson.dumps(self._rows))


def _with_rows(message: Message, rows: list[_Row], state_format: str) -> Message:
    calls = message.calls
    before_text: list[Block] = []
    after_calls: list[list[Block]] = [[] for _ in range(len(calls) + 1)]  # by how many calls came before
    for data, follows_text, call_count in rows:
        thinking = Thinking("", ProviderState(state_format, data))
        if follows_text or call_count:
            after_calls[min(call_count, len(calls))].append(thinking)
        else:
            before_text.append(thinking)
    blocks = [*before_text, *message.parts, *after_calls[0]]
    for call, following in zip(calls, after_calls[1:], strict=True):
        blocks += [call, *following]
    return replace(message, blocks=blocks)


def with_stored_thinking(attempt: Attempt, request: Request) -> Steps[Request | None]:
    """A copy of the request with the thinking of its earlier calls, or None if none is stored."""
    first_calls = {
        at: message.calls[0]
        for at, message in enumerate(request.messages)
        if message.calls and not any(thinking.state for thinking in message.thinking)
    }
    if not first_calls:
        return None
    try:
        entries = yield from attempt.store.get(_KIND, [_entry_name(attempt, call.id) for call in first_calls.values()])
    except ApiError:
        return None
    if not any(entries):
        return None
    messages = list(request.messages)
    for at, entry in zip(first_calls, entries, strict=True):
        if entry:
            messages[at] = _with_rows(messages[at], orjson.loads(entry), attempt.provider.state_format)
    return replace(request, messages=messages, options=dict(request.options))


def without_thinking(request: Request) -> Request:
    messages = [
        replace(message, blocks=[block for block in message.blocks if type(block) is not Thinking])
        for message in request.messages
    ]
    return replace(request, messages=messages)


def is_signature_refusal(error: ApiError) -> bool:
    return error.upstream and error.status == 400 and ("signature" in error.message or "thinking" in error.message)
