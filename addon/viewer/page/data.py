"""What the page asks for: the list of calls, each call's turn, and each call's details."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from ....providers.apis.transcript import Block
from ....providers.core.jsonio import Json, is_list, load_any, object_in, objects_in, text_in
from ...observe.records import Message, Record
from ..comparison import verdict
from ..context import split_context
from ..differences import Difference
from ..index import RecordIndex
from ..render import assembled_events, describe_binary, first_line, raw_events, sections
from ..summaries import summarize

type Packer = Callable[[str], Any]  # gives a long text in the form that goes into the page's data


def _fields(value: Any) -> Json:
    """Of a dataclass. `asdict` would copy each of them, which is slow."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def overview(index: RecordIndex, start: int = 0) -> Json:
    """The calls from that position on, and their conversations."""
    calls = index.listed[start:]
    conversations = {call.conversation: index.conversations[call.conversation] for call in calls if call.conversation}
    return {
        "calls": [_fields(call) | {"departure": index.departure(call.number)} for call in calls],
        "skipped": {"count": index.skipped_count, "first": index.first_skipped, "is_partial": index.has_partial_line},
        "conversations": {
            name: {"title": each.title, "is_subagent": each.is_subagent} for name, each in conversations.items()
        },
    }


def _difference(difference: Difference, pack: Packer) -> Json:
    lines = difference.lines()
    return {
        "place": difference.place,
        "lines": pack("\n".join(f"{line.sign} {line.text}" for line in lines)),
        "changed": {position: line.changed for position, line in enumerate(lines) if line.changed},
    }


def _block(block: Block, pack: Packer) -> Json:
    return _fields(block) | {"text": pack(block.text)}


def _sent(blocks: list[Block], calls: dict[int, Block], pack: Packer) -> Iterator[Json]:
    for position, block in enumerate(blocks):
        if block.kind == "text" and block.role in ("system", "user"):
            context, own_words = split_context(block.text) if block.role == "user" else (block.text, "")
            if context:
                yield _block(replace(block, text=context), pack) | {"is_context": True}
            if own_words:
                yield _block(replace(block, text=own_words), pack)
        elif position in calls:
            yield _block(block, pack) | {"call": _block(calls[position], pack)}
        else:
            yield _block(block, pack)


def _original(original: Record, rerun: Record, pack: Packer) -> Json:
    answer = original.answer(exact=True)
    return {
        "call": _fields(summarize(rerun.original_number, original, {}, answer.facts)),
        "reply": [_block(block, pack) for block in answer.blocks],
        "verdict": verdict(original, rerun),
    }


def turn(index: RecordIndex, number: int, record: Record, pack: Packer = str) -> Json:
    found = index.turn(number, record)
    return {
        "is_cut": record.request.omitted_bytes > 0,
        "edits": [_difference(edit, pack) for edit in found.edits],
        "sent": list(_sent(found.sent, found.calls, pack)),
        "reply": [_block(block, pack) for block in found.reply],
        "original": record.original and _original(record.original, record, pack),
    }


def _rendered_prompt(record: Record) -> str:
    """The one text that a text model was given."""
    call = record.answering_call
    if call is None or not any(word in call.request.body for word in ('"prompt"', '"text_input"')):
        return ""
    body = object_in(load_any(call.request.body))
    tensors = [each.get("data") for each in objects_in(body.get("inputs")) if each.get("name") == "text_input"]
    prompt: Any = body.get("prompt") or body.get("text_input") or next(iter(tensors), None)
    if is_list(prompt):
        return "".join(map(text_in, prompt))
    return text_in(prompt) or text_in(object_in(prompt).get("prompt_string"))


def _message(message: Message, pack: Packer) -> Json:
    events = message.events()
    body = message.body
    if message.body_base64:
        body = "\n".join(raw_events(events)) if events else describe_binary(message)
    return {
        "first_line": first_line(message),
        "headers": pack("\n".join(f"{name}: {value}" for name, value in message.headers.items())),
        "body": pack(body),
        "assembled": None if events is None else pack("\n".join(assembled_events(events))),
        "omitted_bytes": message.omitted_bytes,
    }


def details(index: RecordIndex, number: int, record: Record, pack: Packer = str) -> Json:
    return {
        "sections": [
            {"side": side, "title": title, "note": note, "message": message and _message(message, pack)}
            for side, title, message, note in sections(record)
        ],
        "prompt": pack(_rendered_prompt(record)),
        "changed": record.changed,
        "rules": record.rules,
        "differences": [_difference(each, pack) for each in index.differences(number, record)],
    }
