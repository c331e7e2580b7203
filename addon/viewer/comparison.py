"""Whether another model did what the first one did."""

import json
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

from ...providers.apis.transcript import Block
from ...providers.core.jsonio import is_object
from ..observe.records import Record

FAILED = "failed"
NO_FIRST_ANSWER = "no first answer"


def _calls(blocks: list[Block]) -> list[Block]:
    return sorted((block for block in blocks if block.kind == "call"), key=attrgetter("name"))


def _words(blocks: list[Block]) -> list[str]:
    """A reply without any, such as a picture, is compared as it is."""
    words = "".join(block.text for block in blocks if block.kind == "text").split()
    return words or [block.text for block in blocks if block.kind in ("image", "other")]


def _number(digits: str) -> float:
    number = float(digits)
    return int(number) if number.is_integer() else number


def _arguments(call: Block) -> Any:
    """Each in one spelling, so that neither spaces nor the order of fields count. As values, true would equal 1."""
    with suppress(ValueError, RecursionError):
        if not call.free_form and is_object(parsed := json.loads(call.text or "{}", parse_float=_number)):
            return {name: json.dumps(value, sort_keys=True) for name, value in parsed.items()}
    return call.text


def _unmatched(before: list[Block], now: list[Block]) -> list[tuple[Block, Block]]:
    """Pairs of calls of one tool that differ. The order of parallel calls means nothing."""
    left: list[Block] = []
    others = [(call.name, _arguments(call)) for call in now]
    now = now.copy()
    for call in before:
        if (key := (call.name, _arguments(call))) in others:
            position = others.index(key)
            del others[position], now[position]
        else:
            left.append(call)
    return list(zip(left, now, strict=False))


def has_answer(record: Record) -> bool:
    is_whole = record.reply is not None and not record.reply.omitted_bytes
    was_abandoned = record.usage_is_estimate and not record.finish_reason
    return is_whole and record.status < 400 and not record.error and not was_abandoned


def verdict(original: Record, again: Record) -> str:
    if not has_answer(again):
        return FAILED
    if not has_answer(original):
        return NO_FIRST_ANSWER
    before, now = original.answer(exact=True).blocks, again.answer(exact=True).blocks
    calls_before, calls_now = _calls(before), _calls(now)
    if not calls_before and not calls_now:
        return "same text" if _words(before) == _words(now) else "other text"
    if not calls_before or not calls_now:
        return "text in place of calls" if calls_before else "calls in place of text"
    if [call.name for call in calls_before] != [call.name for call in calls_now]:
        return "other tools"
    return "other arguments" if _unmatched(calls_before, calls_now) else "same calls"


def other_arguments(original: Record, again: Record) -> Iterator[str]:
    """Each as TOOL.ARGUMENT."""
    for before, now in _unmatched(*(_calls(record.answer(exact=True).blocks) for record in (original, again))):
        old, new = _arguments(before), _arguments(now)
        if is_object(old) and is_object(new):
            yield from (f"{now.name}.{name}" for name in old | new if old.get(name, ...) != new.get(name, ...))
        else:
            yield now.name
