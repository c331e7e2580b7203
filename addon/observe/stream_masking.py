"""Masks a body whose keys may be cut across a stream's events.

It knows no API. Texts that stand at the same place in their events, under the same indexes, are read as one text.
"""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from ...providers.core.errors import ApiError
from ...providers.core.jsonio import compact_bytes, is_list, is_object, load_any, object_in, objects_in
from ...providers.wire.framing import AwsEventStream, Deframer, framing_for
from .credential_fields import document_in
from .secrets import Masker, masked_pieces

_INDEXES = frozenset({"index", "output_index", "content_index", "summary_index", "contentBlockIndex", "thought"})
_ARGUMENTS = frozenset({"args", "arguments"})  # as an object they come whole, and no later call's go on from them
_LABELS = frozenset({"id", "item_id", "type", "object", "model", "role", "system_fingerprint", "obfuscation", "p"})
_SCORES = frozenset({"logprobs", "logprobsResult", "completion_probabilities"})
_EVENT_STARTS = (b"event:", b"data:", b"id:", b"retry:", b":", b"\xef\xbb\xbfevent:", b"\xef\xbb\xbfdata:")
_NEXT_ELEMENT = re.compile(r"\s*[\[,]\s*(?=\{)")
_MAX_DEPTH = 10
_PRELUDE_SIZE = 12  # of an AWS event: its length, its headers' length, and their checksum
_FIELD_SIZE = 4

type _Piece = tuple[int, Any, Any]  # an event's number, the object or list that holds a text, and its key there
type _Channels = defaultdict[tuple[Any, ...], list[_Piece]]


def deframer_for(content_type: str, body: bytes) -> Deframer | None:
    """None if a recorded body is no stream."""
    return framing_for(content_type, body[:32].lstrip().startswith(_EVENT_STARTS), len(body) + 1024)


def array_events(text: str) -> tuple[list[Any], str]:
    """Of a stream that is one JSON array, which may have broken off: its whole events, and the text after them."""
    decoder = json.JSONDecoder()
    events: list[Any] = []
    at = 0
    with suppress(ValueError, RecursionError):
        while start := _NEXT_ELEMENT.match(text, at):
            event, at = decoder.raw_decode(text, start.end())
            events.append(event)
    return events, text[at:]


def _collect(channels: _Channels, number: int, holder: Any, place: tuple[Any, ...], depth: int = 0) -> None:
    children: Any = enumerate(holder)
    is_named = is_object(holder)
    if is_named:
        children = holder.items()
        if not _INDEXES.isdisjoint(holder):
            place = (*place, *[f"{name} {holder[name]}" for name in _INDEXES if holder.get(name)])  # 0 may be left out
    for key, child in children:
        if isinstance(child, str):
            if key not in _LABELS:
                channels[place, is_named and key].append((number, holder, key))
        elif isinstance(child, dict | list) and depth < _MAX_DEPTH and key not in _ARGUMENTS:
            _collect(channels, number, child, (*place, key) if is_named else place, depth + 1)


def _empty_scores(value: Any, depth: int = 0) -> None:
    """They spell each token again: as bytes, as an id, and among its alternatives."""
    if is_object(value):
        for name in _SCORES.intersection(value):
            value[name] = [] if is_list(value[name]) else None
        value = list(value.values())
    if is_list(value) and depth < _MAX_DEPTH:
        for child in value:
            _empty_scores(child, depth + 1)


def _mask_events(events: list[Any], masker: Masker) -> set[int]:
    """In place. Returns the numbers of those that changed."""
    channels: _Channels = defaultdict(list)
    for number, event in enumerate(events):
        if is_object(event):
            _collect(channels, number, event, ())
    changed: set[int] = set()
    for pieces in channels.values():
        texts = [holder[key] for _, holder, key in pieces]
        if spans := masker.spans("".join(texts)):
            for (number, holder, key), text in zip(pieces, masked_pieces(texts, spans), strict=True):
                if text != holder[key]:
                    holder[key] = text
                    changed.add(number)
    for number in changed:
        _empty_scores(events[number])
    return changed


def _mask_payloads(payloads: list[bytes], masker: Masker) -> dict[int, bytes]:
    """Those that changed, by their numbers."""
    events = [load_any(payload) for payload in payloads]
    return {number: compact_bytes(events[number]) for number in _mask_events(events, masker)}


def _mask_lines(body: bytes, deframer: Deframer, masker: Masker) -> bytes:
    """All other bytes stay as they were."""
    payloads: list[bytes] = []
    with suppress(ApiError):  # it broke off
        payloads.extend(data for _, data in deframer.feed(body))
        payloads.extend(data for _, data in deframer.end())
    changed = _mask_payloads(payloads, masker)
    if not changed:
        return body
    parts: list[bytes] = []
    at = 0
    for number, payload in enumerate(payloads):
        replacement = changed.get(number)
        for line in payload.splitlines():  # an event's data may take several
            start = body.find(line, at)
            if start >= 0:
                parts += body[at:start], line if replacement is None else replacement
                replacement = replacement and b""
                at = start + len(line)
    return b"".join([*parts, body[at:]])


class _AwsEvent(NamedTuple):
    whole: bytes
    headers: bytes
    payload: bytes
    is_wrapped: bool  # the payload is a model's own event, which came in base64

    def with_payload(self, payload: bytes) -> bytes:
        if payload == self.payload:
            return self.whole
        if self.is_wrapped:
            payload = b'{"bytes":"%b"}' % base64.b64encode(payload)
        size = _PRELUDE_SIZE + len(self.headers) + len(payload) + _FIELD_SIZE
        prelude = _checked(size.to_bytes(_FIELD_SIZE) + len(self.headers).to_bytes(_FIELD_SIZE))
        return _checked(prelude + self.headers + payload)


def _checked(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_FIELD_SIZE)


def _aws_events(body: bytes) -> Iterator[_AwsEvent]:
    """Unlike `AwsEventStream`, this keeps each event's headers, and goes on after one that reports an error."""
    at = 0
    while True:
        size = int.from_bytes(body[at : at + _FIELD_SIZE])
        if not _PRELUDE_SIZE < size <= len(body) - at:
            return
        whole = body[at : at + size]
        headers_end = _PRELUDE_SIZE + int.from_bytes(whole[_FIELD_SIZE : 2 * _FIELD_SIZE])
        event = _AwsEvent(whole, whole[_PRELUDE_SIZE:headers_end], whole[headers_end:-_FIELD_SIZE], False)
        if b'"bytes"' in event.payload:
            with suppress(ValueError, LookupError, TypeError):
                event = event._replace(payload=base64.b64decode(load_any(event.payload)["bytes"]), is_wrapped=True)
        yield event
        at += size


def _mask_aws_events(body: bytes, masker: Masker) -> bytes:
    events = list(_aws_events(body))
    changed = _mask_payloads([event.payload for event in events], masker)
    masked = [event.with_payload(masker.data(changed.get(n, event.payload))) for n, event in enumerate(events)]
    rest = body[sum(len(event.whole) for event in events) :]
    return b"".join(masked) + masker.data(rest)


def mask_across_events(body: bytes, content_type: str, masker: Masker) -> bytes:
    """`Masker.data` masks the keys that are whole. A body that is no stream, and has no scores, comes back as it is."""
    deframer = deframer_for(content_type, body)
    if isinstance(deframer, AwsEventStream):
        return _mask_aws_events(body, masker)
    if deframer:
        return _mask_lines(body, deframer, masker) if masker.may_find_any(body.decode("latin-1")) else body
    if body.startswith(b"["):  # a stream may also be one JSON array
        events, rest = array_events(body.decode(errors="replace"))
        if _mask_events(events, masker):
            return compact_bytes(events).removesuffix(b"]") + rest.encode()
    elif b'"logprob' in body or b'"parts"' in body:  # a whole reply may have its text in tokens or in pieces too
        return _mask_payloads([body], masker).get(0, body)
    return body


def _mask_across_turns(body: bytes, masker: Masker) -> bytes:
    """Of a request. Google's SDK keeps each event of a stream as a turn of its history."""
    if b'"parts"' not in body:
        return body
    document = object_in(document_in(body))
    turns = objects_in(object_in(document.get("request", document)).get("contents"))
    runs = groupby(turns, lambda turn: turn.get("role"))
    changed = [_mask_events(list(run), masker) for role, run in runs if role == "model"]
    return compact_bytes(document) if any(changed) else body


def mask_body(body: bytes, masker: Masker, *, is_request: bool, content_type: str = "") -> bytes:
    """As a record has it: without keys, whole or cut."""
    if is_request:
        return masker.data(_mask_across_turns(body, masker))
    return masker.data(mask_across_events(body, content_type, masker))
