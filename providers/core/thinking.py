"""Carries a provider's thinking through a tool loop, for clients that keep only OpenAI's fields.

An entry is stored under the id of the first call of its turn. It is a list of `_Row`s, each written as a list that
leaves out the fields at its end that have their defaults.
"""

import hashlib
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import orjson

from ..pipeline.attempt import Attempt
from .errors import ApiError
from .events import CallStart, Event, Reasoning, Signature, Text
from .jsonio import compact
from .request import Block, Message, ProviderState, Request, Thinking, ToolCall
from .steps import Steps

_KIND = "thinking"
_COUNTED_ID = re.compile(r":\d+$")  # such as Kimi's `search:0`, which other conversations have too
_SIGNATURE_REFUSAL = re.compile(r"signature|thinking|invalid_encrypted_content", re.IGNORECASE)


class _Row(NamedTuple):
    data: Any  # in the provider's own form
    follows_text: bool
    calls_before: int
    kind: Literal["block", "call", "text"] = "block"  # signed thinking, the next call's state, or unsigned reasoning
    format: str | None = None  # the state's tag, if that is not the provider's usual one

    def as_list(self, usual_format: str) -> list[Any]:
        if self.kind == "block" and self.format == usual_format:
            return [self.data, self.follows_text, self.calls_before]
        return list(self)


def _entry_names(attempt: Attempt, call_ids: Iterable[str]) -> list[str]:
    model = f"{attempt.provider.settings.type}\n{attempt.job.model}\n"  # a signature is good only for its model
    return [hashlib.sha256((model + call_id).encode()).hexdigest()[:32] for call_id in call_ids]


class ThinkingRecorder:
    """A filter that notes a turn's thinking, and where in the turn it stood."""

    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._call_ids: list[str] = []
        self._saw_text = False
        self._unsigned = io.StringIO()  # the reasoning since the last signature

    def _add_row(self, state: ProviderState, kind: Literal["block", "call"]) -> None:
        self._rows.append(_Row(state.data, self._saw_text, len(self._call_ids), kind, state.format))

    def feed(self, events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is Text:
                self._saw_text = True
            elif type(event) is Reasoning:
                self._unsigned.write(event.text)
            elif type(event) is Signature:
                self._add_row(event.state, "block")
                self._unsigned = io.StringIO()
            elif type(event) is CallStart:
                if event.state:
                    self._add_row(event.state, "call")
                self._call_ids.append(event.id)
        return events

    def save(self, attempt: Attempt) -> Steps[None]:
        if not self._call_ids or _COUNTED_ID.search(self._call_ids[0]):
            return
        rows = self._rows
        if self._unsigned.tell():
            rows = [_Row(self._unsigned.getvalue(), False, 0, "text"), *rows]
        if rows:
            [name] = _entry_names(attempt, self._call_ids[:1])
            entry = compact([row.as_list(attempt.provider.state_format) for row in rows])
            with suppress(ApiError):  # the store logs its own failures, and providers accept a miss
                yield from attempt.store.put(_KIND, name, entry.encode())


def _with_rows(message: Message, rows: list[_Row], usual_format: str) -> Message:
    calls = list(message.calls)
    before_text: list[Block] = []
    after_calls: list[list[Block]] = [[] for _ in range(len(calls) + 1)]  # by how many calls came before
    for row in rows:
        state = ProviderState(row.format or usual_format, row.data)
        if row.kind == "text":
            before_text.append(Thinking(row.data))
        elif row.kind == "call":
            if row.calls_before < len(calls):
                calls[row.calls_before] = replace(calls[row.calls_before], state=state)
        elif row.follows_text or row.calls_before:
            after_calls[min(row.calls_before, len(calls))].append(Thinking("", state))
        else:
            before_text.append(Thinking("", state))
    blocks = [*before_text, *message.parts, *after_calls[0]]
    for call, following in zip(calls, after_calls[1:], strict=True):
        blocks += [call, *following]
    return replace(message, blocks=blocks)


def _first_unsigned_call(message: Message) -> ToolCall | None:
    """None if the message has no call, or if its caller has brought the provider's state back itself."""
    first_call = None
    for block in message.blocks:
        if type(block) is ToolCall:
            if block.state:
                return None
            first_call = first_call or block
        elif type(block) is Thinking and block.state:
            return None
    return first_call


def restore_thinking(attempt: Attempt, messages: list[Message]) -> Steps[list[Message] | None]:
    """A copy of the messages with the stored thinking of their calls, or None if none is stored."""
    call_ids: dict[int, str] = {}  # by their messages' places
    for at, message in enumerate(messages):
        call = _first_unsigned_call(message) if message.role == "assistant" else None
        if call:
            call_ids[at] = call.id
    if not call_ids:
        return None
    try:
        entries = yield from attempt.store.get(_KIND, _entry_names(attempt, call_ids.values()))
    except ApiError:
        return None
    if not any(entries):
        return None
    restored = list(messages)
    for at, entry in zip(call_ids, entries, strict=True):
        if entry:
            rows = [_Row(*fields) for fields in orjson.loads(entry)]
            restored[at] = _with_rows(messages[at], rows, attempt.provider.state_format)
    return restored


def with_stored_thinking(attempt: Attempt, request: Request) -> Steps[Request | None]:
    messages = yield from restore_thinking(attempt, request.messages)
    if messages is None:
        return None
    return replace(request, messages=messages, options=dict(request.options))


def _unsigned_blocks(message: Message) -> list[Block]:
    return [
        replace(block, state=None) if type(block) is ToolCall else block
        for block in message.blocks
        if type(block) is not Thinking
    ]


def without_thinking(request: Request) -> Request:
    messages = [replace(message, blocks=_unsigned_blocks(message)) for message in request.messages]
    return replace(request, messages=messages)


def is_signature_refusal(error: ApiError) -> bool:
    return error.upstream and error.status == 400 and bool(_SIGNATURE_REFUSAL.search(f"{error.code} {error.message}"))
