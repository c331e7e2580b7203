"""A recorded call's messages, for a person to read."""

import json
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from ...providers.core.jsonio import is_list, is_object, load_any
from ...providers.core.outcome import Outcome
from ..observe.records import Message, Record
from ..observe.secrets import printable
from .listing import call_lines
from .reassembly import reassemble
from .summaries import CallSummary, summarize

_LINE_WIDTH = 76
_MAX_BLOB_LENGTH = 1000  # of a text without spaces, such as an image
_BLOB_EXCERPT_LENGTH = 200
_MAX_NUMBERS = 16
_MAX_DEPTH = 40
_BINARY_EXCERPT_LENGTH = 2000


class Side(IntEnum):
    FROM_CLIENT = 0
    TO_PROVIDER = 1
    FROM_PROVIDER = 2
    TO_CLIENT = 3


class Section(NamedTuple):
    side: Side
    title: str
    message: Message | None = None
    note: str = ""  # in place of a message


def _inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text_lines(text: str, label: str, depth: int) -> Iterator[str]:
    if len(text) > _MAX_BLOB_LENGTH and " " not in text and "\n" not in text and not text.startswith("{"):
        text = f"{text[:_BLOB_EXCERPT_LENGTH]}... ({len(text)} characters)"
    inner = load_any(text) if text.startswith("{") and depth < _MAX_DEPTH else None
    if inner:
        yield from _lines(inner, f"{label.removesuffix(':')} (JSON text):", depth + 1)
    elif "\n" in text.strip():
        yield f"{label} |"
        yield from (f"  {line}" for line in text.split("\n"))
    else:
        yield f"{label} {_inline(text)}"


def _lines(value: Any, label: str, depth: int = 0) -> Iterator[str]:
    """Like YAML: short values on one line, and prompts with their real line breaks."""
    if isinstance(value, str):
        yield from _text_lines(value, label, depth)
        return
    children: list[tuple[str, Any]] = []
    if is_object(value):
        children = [(f"{key}:", child) for key, child in value.items()]
    elif is_list(value):
        if len(value) > _MAX_NUMBERS and all(isinstance(child, float) for child in value):
            yield f"{label} [{', '.join(map(str, value[:4]))}, ... {len(value)} numbers]"
            return
        children = [("-", child) for child in value]
    text = _inline(value)
    fits = len(text) + len(label) + 2 * depth < _LINE_WIDTH and "\\n" not in text and '\\"' not in text
    if fits or depth > _MAX_DEPTH or not children:
        yield f"{label} {text}"
        return
    lines = [f"  {line}" for name, child in children for line in _lines(child, name, depth + 1)]
    if label == "-":  # an item's first field shares the line with its dash
        lines[0] = "-" + lines[0][1:]
    else:
        yield label
    yield from lines


def raw_events(events: list[tuple[str, Any]]) -> Iterator[str]:
    return (f"{name} {_inline(payload)}".strip() for name, payload in events)


def assembled_events(events: list[tuple[str, Any]]) -> Iterator[str]:
    yield f"(a stream of {len(events)} events, put together)"
    for label, value in reassemble(events):
        yield from _lines(value, f"{label}:")


def describe_binary(message: Message) -> str:
    content = message.content
    return f"({len(content)} bytes that are not UTF-8) {content[:_BINARY_EXCERPT_LENGTH]!r}"


def _body(message: Message, raw: bool) -> Iterator[str]:
    events = message.events()
    document = None if raw or events is not None else load_any(message.body)
    if events is not None:
        yield from raw_events(events) if raw else assembled_events(events)
    elif is_object(document):
        for key, value in document.items():
            yield from _lines(value, f"{key}:")
    elif message.body_base64:
        yield describe_binary(message)
    elif message.body:
        yield from message.body.split("\n")
    if message.omitted_bytes:
        yield f"({message.omitted_bytes} more bytes were not kept: they were beyond max_record_size, or in a lost line)"


def first_line(message: Message) -> str:
    return f"{message.method} {message.url}" if message.method else f"status {message.status}"


def render_message(title: str, message: Message, raw: bool = False) -> str:
    headers = (f"{name}: {value}" for name, value in message.headers.items())
    lines = [f"  {line}".rstrip(" ") for line in (first_line(message), *headers, "", *_body(message, raw))]
    return printable("\n".join([f"== {title}", *lines]).rstrip())


def render_changes(changed: dict[str, str]) -> list[str]:
    return [printable(f"changed {name}: {reason}") for name, reason in changed.items()]


def sections(record: Record) -> Iterator[Section]:
    """The four messages in their order. Retries and look-ups make more of the middle two."""
    yield Section(Side.FROM_CLIENT, "From the client", record.request)
    for call in record.upstream:
        attempt = f"attempt {call.attempt}, " if record.attempts > 1 else ""
        ended = f"{call.last_ms or 0:.0f} ms"
        yield Section(Side.TO_PROVIDER, f"To the provider ({attempt}at {call.sent_ms:.0f} ms)", call.request)
        if call.response:
            yield Section(Side.FROM_PROVIDER, f"From the provider ({call.head_ms or 0:.0f} to {ended})", call.response)
        if call.error:
            yield Section(Side.FROM_PROVIDER, f"The call failed (at {ended})", note=call.error.message)
    if record.omitted_calls:
        yield Section(Side.TO_PROVIDER, f"{record.omitted_calls} more calls to the provider were not kept")
    yield Section(Side.TO_CLIENT, "To the client" if record.reply else "The client got no reply", record.reply)


def render(record: Record, raw: bool = False, summary: CallSummary | None = None) -> str:
    """Without `summary`, the warnings that compare calls or quote them are left out."""
    head = [*call_lines(summary or summarize(0, record, {}, Outcome())), *render_changes(record.changed)]
    if record.rules:
        head.append(f"rules: {', '.join(map(str, record.rules))}")
    parts = ["\n".join(head)]
    for _, title, message, note in sections(record):
        parts.append(render_message(title, message, raw) if message else printable(f"== {title}\n  {note}".rstrip()))
    return "\n\n".join(parts)
