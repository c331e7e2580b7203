"""`dragoman rerun`: sends recorded calls to another model, and compares the answers. It runs no tool."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...providers.core.estimates import prompt_tokens
from ...providers.core.jsonio import Json
from ..config.document import ConfigError
from ..exchange.setup import Setup
from ..observe.record_file import RecordFile
from ..observe.records import Record, RecordReader
from ..observe.secrets import printable
from ..viewer.comparison import FAILED, NO_FIRST_ANSWER, other_arguments, verdict
from ..viewer.listing import call_lines
from ..viewer.summaries import summarize
from .own_calls import own_caller
from .proxy import Launch
from .resending import NotSendable, Resender
from .show import open_record, skip_reporter
from .totals import Totals, table

_MANY_CALLS = 20  # beyond either of these, a person at a terminal is asked first
_MANY_TOKENS = 200_000
_MAX_FAILURES_IN_A_ROW = 5
_EXCERPT_LENGTH = 300


class _Planned(NamedTuple):
    number: int
    offset: int
    tokens: int


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _plan(path: Path, reader: RecordReader, resender: Resender, numbers: set[int]) -> list[_Planned]:
    plan: list[_Planned] = []
    left_out = Counter[str]()
    for number, offset, record in reader.read_all(skip_reporter(path)):
        resender.see(offset, record)
        if numbers and number not in numbers:
            continue
        try:
            resender.request(offset, record)
        except NotSendable as reason:
            if numbers:
                raise ConfigError(f"Call {number} cannot be sent again: {reason}.") from None
            left_out[str(reason)] += 1
        else:
            plan.append(_Planned(number, offset, record.prompt_tokens or prompt_tokens(record.prompt().body)))
    if missing := numbers.difference(call.number for call in plan):
        raise ConfigError(f"{path} holds no call {min(missing)}; `dragoman show --list {path}` lists them.")
    for reason, count in left_out.items():
        _tell(f"{count} left out ({reason}).")
    if not plan:
        raise ConfigError(f"{path} holds no call that can be sent again.")
    return plan


def _may_send(plan: list[_Planned], destination: str | None, asks: bool) -> bool:
    tokens = sum(call.tokens for call in plan)
    calls = "1 call" if len(plan) == 1 else f"{len(plan)} calls"
    _tell(f"About to send {calls}, with about {tokens:,} prompt tokens, to {destination}.")
    if not (asks and sys.stdin.isatty() and (len(plan) > _MANY_CALLS or tokens > _MANY_TOKENS)):
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _side(label: str, record: Record, totals: Totals | None) -> Iterator[str]:
    answer = record.answer()
    summary = summarize(0, record, {}, answer.facts)
    if totals:
        totals.add(summary)
    facts, *warnings = call_lines(summary)
    yield f"  {label:<6}  {facts}"
    said = [block for block in answer.blocks if block.kind in ("text", "call")]
    for line in (*warnings, *(f"{block.name or 'text'}: {block.text}" for block in said)):
        line = " ".join(line.split())
        yield f"          {line[:_EXCERPT_LENGTH]}{'...' if len(line) > _EXCERPT_LENGTH else ''}"


@dataclass(slots=True)
class _Comparison:
    verdicts: Counter[str] = field(default_factory=Counter[str])
    before: Totals = field(default_factory=Totals)  # of the calls that both models answered, and likewise `now`
    now: Totals = field(default_factory=Totals)

    def add(self, title: str, original: Record, again: Record) -> str:
        found = verdict(original, again)
        self.verdicts[found] += 1
        counts = found not in (FAILED, NO_FIRST_ANSWER)
        detail = f" ({', '.join(other_arguments(original, again))})" if found == "other arguments" else ""
        before = _side("before", original, self.before if counts else None)
        now = _side("now", again, self.now if counts else None)
        print(printable("\n".join([f"{title}: {found}{detail}", *before, *now, ""])), flush=True)
        return found

    def print_totals(self) -> None:
        if self.verdicts:
            print("In all:", ", ".join(f"{count} {name}" for name, count in self.verdicts.most_common()))
        if self.now.calls:
            print(table("Answered by both", [("before", self.before), ("now", self.now)]))


def _with_original(again: Record, number: int, original: Record) -> Json:
    """So that the new record can show both answers by itself."""
    first: Json = original.whole_fields() | {"upstream": [], "request": {"method": "POST", "url": original.request.url}}
    first.pop("original", None)
    return again.whole_fields() | {"original_number": number, "original": first}


async def _send_all(
    setup: Setup, plan: list[_Planned], reader: RecordReader, resender: Resender, new: RecordFile | None
) -> bool:
    """Returns whether all were answered. They go one after another, as the prompt cache and the times need that."""
    comparison = _Comparison()
    failures_in_a_row = 0
    try:
        async with own_caller(setup) as caller:
            for position, (number, offset, _) in enumerate(plan, 1):
                original = reader.at(offset)
                again = await caller.post(*resender.request(offset, original))
                if new:
                    new.add(_with_original(again, number, original).copy, 2 * len(again.request.body))
                found = comparison.add(f"[{position}/{len(plan)}] Call {number}", original, again)
                failures_in_a_row = failures_in_a_row + 1 if found == FAILED else 0
                if failures_in_a_row == _MAX_FAILURES_IN_A_ROW and position < len(plan):
                    _tell(f"Stopped after {failures_in_a_row} failures in a row; {len(plan) - position} were not sent.")
                    break
    finally:  # also after Ctrl-C
        comparison.print_totals()
        if new:
            new.flush()
    return not comparison.verdicts[FAILED] and not (new and new.missing)


def rerun(setup: Setup, path: Path, numbers: list[int], new_path: Path | None, asks: bool) -> int:
    with open_record(path) as file:
        reader = RecordReader(file)
        resender = Resender(reader)
        plan = _plan(path, reader, resender, set(numbers))
        if not _may_send(plan, setup.source.to, asks):
            _tell("Nothing was sent.")
            return 1
        is_complete = asyncio.run(_send_all(setup, plan, reader, resender, Launch(new_path).open_records()))
    if new_path:
        _tell(f"`dragoman view {new_path}` shows the answers side by side.")
    return 0 if is_complete else 1
