"""A record file's calls, grouped and checked. It keeps few bodies: a call is read again when it is wanted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO, NamedTuple

from ...providers.apis.base import ModelEndpoint
from ...providers.apis.recorded import Answer, Prompt
from ...providers.apis.sessions import find_session
from ...providers.apis.transcript import Block
from ...providers.core.jsonio import load_any
from ...providers.core.outcome import Outcome
from ..observe.call_warnings import DROPPED_FIELDS
from ..observe.records import Record, RecordReader
from ..observe.trace import CALLER_LEFT
from .differences import Difference
from .findings import all_differences, cache_warning, cacheable_tokens, reads_less_than, reply_warnings
from .grouping import CallRequest, Conversation, Grouper
from .pairing import paired_blocks
from .summaries import CallSummary, summarize

_MAX_CALLS_BACK = 20  # to find one that has usage
_MAX_DIFFERENCES = 20
_MAX_TOOL_NAMES = 32
_MAX_LISTED_SKIPS = 20
_KEPT_RECORDS = 2
_ROUNDED_INTEGER = re.compile(r"\de\+?\d\d")  # what the fast parser makes of one beyond 64 bits


@dataclass(slots=True)
class _Entry:
    summary: CallSummary
    offset: int
    added: list[int]  # the indexes of the items that it added to its conversation
    departure: str = ""


class Turn(NamedTuple):
    """What a call added to its conversation."""

    edits: list[Difference]  # of the system prompt, which is too long to show again
    sent: list[Block]
    reply: list[Block]
    calls: dict[int, Block]  # the earlier calls that results answer, by the results' positions in `sent`
    departure: str  # says so if the conversation branched, or its history was edited


def _asks_model_to_write(record: Record) -> bool:
    endpoint = record.match.endpoint
    return record.request.method == "POST" and isinstance(endpoint, ModelEndpoint) and endpoint.operation == "generate"


def _is_system(blocks: list[Block]) -> bool:
    return bool(blocks) and blocks[0].role == "system"


class RecordIndex:
    """`skipped` is told the number of each line that is no record, and why."""

    def __init__(self, file: BinaryIO, skipped: Callable[[int, str], object]) -> None:
        self._file = file
        self._reader = RecordReader(file)
        self._skipped = skipped
        self._grouper = Grouper()
        self._entries: dict[int, _Entry] = {}
        self._recent: dict[int, Record] = {}
        self._last_differences: tuple[int, list[Difference]] = (0, [])  # a turn and its details both need them
        self._last_reply: tuple[int, list[Block]] = (0, [])  # putting a stream together is most of the work
        self._line_number = 1  # of the next line, which is also its call's number
        self.offset = 0  # how far the file has been read
        self.calls: list[CallSummary] = []
        self.listed: list[CallSummary] = []  # the same calls, as a person's list has them
        self._told_of_drops: set[tuple[str | None, str]] = set()  # a conversation and a warning
        self.conversations: dict[str, Conversation] = {}
        self.skipped_count = 0
        self.first_skipped: list[tuple[int, str]] = []  # lines' numbers, with the reasons
        self.has_partial_line = False

    def read_on(self, is_growing: bool = False) -> Iterator[CallSummary]:
        """Takes in the lines that follow. The last line of a growing file may be half written, and then waits."""
        while True:
            self._file.seek(self.offset)
            line = self._file.readline()
            is_complete = line.endswith(b"\n")
            self.has_partial_line = bool(line) and is_growing and not is_complete and load_any(line) is None
            if not line or self.has_partial_line:
                return
            number = self._line_number
            offset = self.offset
            self.offset += len(line)
            if is_complete:
                self._line_number += 1
            if line.isspace():
                continue
            try:
                record = self._reader.parse(line, offset)
            except ValueError as error:
                self._skip(number, str(error))
                continue
            yield self._add(number, self._keep(number, record), offset)

    def _skip(self, number: int, reason: str) -> None:
        self.skipped_count += 1
        if len(self.first_skipped) < _MAX_LISTED_SKIPS:
            self.first_skipped.append((number, reason))
        self._skipped(number, reason)

    def _add(self, number: int, record: Record, offset: int) -> CallSummary:
        is_generation = _asks_model_to_write(record)
        prompt = record.prompt() if is_generation else Prompt(record.match.api, {})
        answer = record.answer() if is_generation or record.status >= 400 else Answer([], Outcome())
        entry = _Entry(summarize(number, record, prompt.body, answer.facts), offset, added=[])
        self._entries[number] = entry
        self._last_reply = number, answer.blocks
        if is_generation:
            self._place(entry, record, prompt, answer)
        self.calls.append(entry.summary)
        self.listed.append(self._without_repeats(entry.summary))
        return entry.summary

    def _without_repeats(self, summary: CallSummary) -> CallSummary:
        """An agent sends the same fields with every call, and one warning about them is enough."""
        told = self._told_of_drops
        warnings = [warning for warning in summary.warnings if (summary.conversation, warning) not in told]
        told.update((summary.conversation, warning) for warning in warnings if warning.startswith(DROPPED_FIELDS))
        return summary if warnings == summary.warnings else replace(summary, warnings=warnings)

    def _place(self, entry: _Entry, record: Record, prompt: Prompt, answer: Answer) -> None:
        summary = entry.summary
        request = CallRequest(
            number=summary.number,
            caller=record.caller,
            session=find_session(record.request.headers, prompt.body),
            logged_id=record.conversation,
            prompt=prompt,
            is_cut=record.request.omitted_bytes > 0,
        )
        # After a rerun call, the history goes on from the original's answer.
        placement = self._grouper.place(request, record.original.answer() if record.original else answer)
        self.conversations[placement.conversation.id] = placement.conversation
        entry.added = placement.added
        entry.departure = placement.departure
        summary.conversation = placement.conversation.id
        summary.previous = placement.previous
        summary.tool_calls = [block.name for block in answer.blocks if block.kind == "call"][:_MAX_TOOL_NAMES]
        was_abandoned = record.status == CALLER_LEFT or not (summary.finish_reason or summary.error)
        is_whole = prompt.body and record.reply and not record.reply.omitted_bytes
        if is_whole and not was_abandoned:
            blocks = answer.blocks
            if summary.error and not blocks and record.answering_call:  # the proxy refused what the model wrote
                blocks = record.answering_call.answer().blocks
            summary.warnings += reply_warnings(prompt, blocks)
        if warning := self._cache_warning(summary, record):
            summary.warnings.append(warning)

    def _cache_warning(self, summary: CallSummary, record: Record) -> str | None:
        usage = summary.usage
        if usage is None or summary.usage_is_estimate:
            return None
        earlier = summary
        for _ in range(_MAX_CALLS_BACK):
            if earlier.previous is None:
                break
            earlier = self._entries[earlier.previous].summary
            earlier_usage = earlier.usage
            if earlier_usage and not earlier.usage_is_estimate:
                if reads_less_than(usage, cacheable_tokens(earlier_usage)):
                    return cache_warning(earlier.number, self.record(earlier.number), earlier_usage, record, usage)
                break
        return None

    def __contains__(self, number: int) -> bool:
        return number in self._entries

    def summary(self, number: int) -> CallSummary:
        return self._entries[number].summary

    def departure(self, number: int) -> str:
        return self._entries[number].departure

    def record(self, number: int) -> Record:
        return self._keep(number, self._recent.get(number) or self._reader.at(self._entries[number].offset))

    def _keep(self, number: int, record: Record) -> Record:
        """A call is mostly compared with the one just before it."""
        self._recent[number] = record
        if len(self._recent) > _KEPT_RECORDS:
            del self._recent[next(iter(self._recent))]
        return record

    def differences(self, number: int, record: Record) -> list[Difference]:
        """From the call before it."""
        previous = self.summary(number).previous
        if previous is None:
            return []
        if self._last_differences[0] != number:
            found = all_differences(self.record(previous), record)
            self._last_differences = number, list(islice(found, _MAX_DIFFERENCES))
        return self._last_differences[1]

    def turn(self, number: int, record: Record) -> Turn:
        entry = self._entries[number]
        if entry.summary.conversation is None:
            return Turn([], [], [], {}, "")
        turn = self._turn(entry, record, exact=False)
        blocks = [*turn.sent, *turn.calls.values(), *turn.reply]
        if any(block.text[:1] in "{[" and _ROUNDED_INTEGER.search(block.text) for block in blocks):
            return self._turn(entry, record, exact=True)
        return turn

    def _turn(self, entry: _Entry, record: Record, exact: bool) -> Turn:
        number = entry.summary.number
        prompt = record.prompt(exact)
        systems = {prompt.place(index): index for index in entry.added if _is_system(prompt.blocks(index))}
        edits = [each for each in self.differences(number, record) if each.place in systems] if systems else []
        added = set(entry.added) - {systems[edit.place] for edit in edits}
        previous = entry.summary.previous
        stored = self.record(previous).answer(exact).blocks if previous and prompt.continued_id else []
        sent, calls = paired_blocks(prompt, added, stored)
        last_number, reply = self._last_reply
        if exact or last_number != number:
            reply = record.answer(exact).blocks
        return Turn(edits, sent, reply, calls, entry.departure)
