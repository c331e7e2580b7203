"""Carries a provider's thinking through a tool loop, for clients that keep only OpenAI's fields.

An entry is stored under the id of the first call of its turn. It is a list of `_Row`s, each written as a list.
An id that merely counts the calls is joined by a digest of what was said to the model before that turn.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import orjson

from .errors import ApiError
from .events import CallStart, Event, Reasoning, Signature, Text
from .jsonio import compact
from .request import Block, Message, ProviderState, Thinking, ToolCall
from .steps import Steps
from .store import CallerStore

_KIND = "thinking"
_END = -1  # the place of a turn that is being written
_COUNTED_ID = re.compile(r":\d+$")  # such as Kimi's `search:0`, which other conversations have too


class _Row(NamedTuple):
    data: Any  # in the provider's own form
    follows_text: bool
    calls_before: int
    kind: Literal["block", "call", "text"] = "block"  # signed thinking, the next call's state, or unsigned reasoning
    format: str | None = None  # the state's tag. An entry without it is of the provider's usual format.


class ThinkingStore(NamedTuple):
    """One caller's entries for one model, since a signature is good for no other."""

    store: CallerStore
    provider_type: str
    model: str

    def entry_names(self, call_ids: Iterable[str]) -> list[str]:
        scope = f"{self.provider_type}\n{self.model}\n"
        return [hashlib.sha256((scope + call_id).encode()).hexdigest()[:32] for call_id in call_ids]


def said_to_model(messages: Iterable[Message]) -> Iterator[str]:
    return ("" if message.role == "assistant" else message.text for message in messages)


def _digests(said: Iterable[str]) -> list[str]:
    """For each place in a conversation, up to its end, a digest of what was said before it."""
    digest = hashlib.sha256()
    digests = [digest.hexdigest()]
    for text in said:
        digest.update(text.encode(errors="replace") + b"\0")
        digests.append(digest.hexdigest())
    return digests


def _unique_ids(call_ids: dict[int, str], said: Iterable[str]) -> list[str]:
    """The ids are by their messages' places. `said` has a text for each message, and is read only if need be."""
    if not any(map(_COUNTED_ID.search, call_ids.values())):
        return list(call_ids.values())
    digests = _digests(said)
    return [call_id + digests[at] if _COUNTED_ID.search(call_id) else call_id for at, call_id in call_ids.items()]


class ThinkingRecorder:
    """A stage that notes a turn's thinking, and where in the turn it stood."""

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

    def save(self, thinking: ThinkingStore, said: Iterable[str]) -> Steps[None]:
        if not self._call_ids:
            return
        rows = self._rows
        if self._unsigned.tell():
            rows = [_Row(self._unsigned.getvalue(), False, 0, "text"), *rows]
        if rows:
            [name] = thinking.entry_names(_unique_ids({_END: self._call_ids[0]}, said))
            entry = compact([list(row) for row in rows])
            with suppress(ApiError):  # the store logs its own failures, and providers accept a miss
                yield from thinking.store.put(_KIND, name, entry.encode())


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


def restore_thinking(
    thinking: ThinkingStore, messages: list[Message], usual_format: str, said: Iterable[str]
) -> Steps[list[Message] | None]:
    """A copy of the messages with the stored thinking of their calls, or None if none is stored."""
    call_ids: dict[int, str] = {}  # by their messages' places
    for at, message in enumerate(messages):
        call = _first_unsigned_call(message) if message.role == "assistant" else None
        if call:
            call_ids[at] = call.id
    if not call_ids:
        return None
    try:
        entries = yield from thinking.store.get(_KIND, thinking.entry_names(_unique_ids(call_ids, said)))
    except ApiError:
        return None
    if not any(entries):
        return None
    restored = list(messages)
    for at, entry in zip(call_ids, entries, strict=True):
        if entry:
            rows = [_Row(*fields) for fields in orjson.loads(entry)]
            restored[at] = _with_rows(messages[at], rows, usual_format)
    return restored


def _unsigned_blocks(message: Message) -> list[Block]:
    return [
        replace(block, state=None) if type(block) is ToolCall else block
        for block in message.blocks
        if type(block) is not Thinking
    ]


def without_thinking(messages: list[Message]) -> list[Message]:
    return [replace(message, blocks=_unsigned_blocks(message)) for message in messages]
