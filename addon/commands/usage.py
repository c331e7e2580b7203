"""`dragoman usage`: adds up records and JSON logs."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from ...providers.core.jsonio import is_object, load_any, text_in
from ..config.document import ConfigError
from ..observe.records import parse_record
from ..observe.secrets import printable
from ..viewer.summaries import CallSummary, summarize
from .show import open_record
from .totals import Totals, table


class _Call(BaseModel, allow_inf_nan=False):
    """What a log's line and a record's have in common."""

    time: str
    status: int
    endpoint: str
    id: str | None = None
    caller: str | None = None
    asked: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    usage_is_estimate: bool = False
    cost: float | None = None
    total_ms: float = 0
    error: str | None = None


def _warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _read_line(path: Path, line: bytes) -> _Call | CallSummary | None:
    """None for a log's line about something else. Raises `ValueError`."""
    fields = load_any(line)
    if not is_object(fields):
        raise ValueError
    if "version" in fields and "id" not in fields:  # the first release left usage and cost in the messages
        record = parse_record(line)
        return summarize(0, record, record.prompt().body, record.answer().facts)
    if "message" not in fields:
        return _Call.model_validate(fields)
    if "log lines were lost" in text_in(fields["message"]):
        _warn(f"{path}: the totals may lack calls: {fields['message']}")
    return None


def _read(path: Path) -> Iterator[_Call | CallSummary]:
    unread: list[int] = []
    has_lines = False
    with open_record(path) as file:
        file.seek(0)
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                call = _read_line(path, line)
            except ValueError:
                unread.append(number)
                continue
            has_lines = True
            if call and (call.asked or call.model or call.prompt_tokens):  # not a list of models, say
                yield call
    if unread and not has_lines:
        raise ConfigError(f"{path} is no record and no JSON log. Make one with --record or `--log-format json`.")
    if unread:
        more = f", and so are {len(unread) - 1} more lines" if len(unread) > 1 else ""
        _warn(f"{path}:{unread[0]}: skipped, because it is torn or tells of no call{more}")


def usage(paths: list[Path], by: str, compact: bool) -> int:
    groups = defaultdict[str | None, Totals](Totals)
    everything = Totals()
    seen: set[str] = set()  # a call may be in both a log and a record
    for path in paths:
        without_ids: set[str] = set()  # from the first release. In one file, two that look alike are two calls.
        for call in _read(path):
            name = call.id or f"{call.time} {call.total_ms} {call.asked} {call.prompt_tokens}"
            if name in seen:
                continue
            (seen if call.id else without_ids).add(name)
            groups[call.time[:10] if by == "day" else getattr(call, by)].add(call)
            everything.add(call)
        seen |= without_ids
    rows = sorted(groups.items(), key=lambda row: (row[0] is None, row[0]))
    if compact:
        for name, totals in rows:
            print(json.dumps({by: name} | asdict(totals)))
    else:
        print(table(by, [*((name or "(none)", totals) for name, totals in rows), ("total", everything)]))
    return 0
