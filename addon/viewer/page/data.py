"""What the page asks for: the list of calls, each call's turn, and each call's details."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ....providers.core.jsonio import Json, is_list, load_any, object_in, objects_in, text_in
from ...observe.records import Message, Record
from ..differences import Difference
from ..index import RecordIndex
from ..render import assembled_events, describe_binary, first_line, raw_events, sections

type Packer = Callable[[str], Any]  # gives a long text in the form that goes into the page's data


def overview(index: RecordIndex, start: int = 0) -> Json:
    """The calls from that position on, and their conversations."""
    calls = index.listed[start:]
    conversations = {call.conversation: index.conversations[call.conversation] for call in calls if call.conversation}
    return {
        "calls": [asdict(call) for call in calls],
        "conversations": {
            name: {"title": each.title, "is_subagent": each.is_subagent} for name, each in conversations.items()
        },
    }


def _differences(found: list[Difference], pack: Packer) -> list[Json]:
    return [{"place": each.place, "lines": pack("\n".join(each.lines()))} for each in found]


def turn(index: RecordIndex, number: int, record: Record, pack: Packer = str) -> Json:
    edits, sent, reply = index.turn(number, record)
    return {
        "is_cut": record.request.omitted_bytes > 0,
        "edits": _differences(edits, pack),
        "sent": [asdict(block) | {"text": pack(block.text)} for block in sent],
        "reply": [asdict(block) | {"text": pack(block.text)} for block in reply],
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
        "differences": _differences(index.differences(number, record), pack),
    }
