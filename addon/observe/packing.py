"""Version 2 of a record's line, whose bodies copy from earlier ones. The manual has the format."""

import base64
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...providers.core.jsonio import Json, is_object, object_in, objects_in, text_in
from .deltas import Copy, apply_delta, delta
from .stream_masking import deframer_for

VERSION = 2
MAX_FAMILY = 25  # the lines that rest on one whole line, itself included. No lost line costs more calls.
_MIN_LENGTH = 256  # a shorter body stays as it is, and nothing copies from it
_SHORTEST_REQUEST_COPY = 64
_SHORTEST_REPLY_COPY = 1024  # events' envelopes are left to compression
_MIN_COMPRESSED_LENGTH = 4096
_MAX_LENGTH = 2**30
_MAX_REMEMBERED = 64 * 1024 * 1024  # characters
_ENTRY_SIZE = 1024
_MAX_BRANCHES = 8  # of one conversation: subagents and side calls may share its name

type Bodies = dict[int, str]  # the latest of each side, from 0 for the caller's request to 3 for its reply


def _messages(line: Json) -> Iterator[tuple[int, Json]]:
    """Each with its side, in the order in which they are packed."""
    found = [(0, line.get("request"))]
    for call in objects_in(line.get("upstream")):
        found += (1, call.get("request")), (2, call.get("response"))
    found.append((3, line.get("reply")))
    return ((side, message) for side, message in found if is_object(message))


def _text(message: Json) -> str:
    """Of a binary body, each byte is a character."""
    if "body_base64" in message:
        return base64.b64decode(message["body_base64"]).decode("latin-1")
    return text_in(message.get("body"))


def _sources(bodies: Bodies, side: int) -> tuple[str, str]:
    return bodies.get(side, ""), bodies.get(side - 1, "")


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _pack(message: Json, text: str, side: int, bodies: Bodies) -> None:
    rest = text
    rounds: list[list[Copy]] = []
    for source in _sources(bodies, side):
        rest, copies = delta(rest, source, _SHORTEST_REQUEST_COPY if side < 2 else _SHORTEST_REPLY_COPY)
        rounds.append(copies)
    is_binary = "body_base64" in message
    content_type = message["headers"].get("content-type", "")
    is_stream = side >= 2 and (text.startswith("[") or deframer_for(content_type, text[:8].encode()) is not None)
    packed: Json = {"length": len(text), "crc32": _checksum(text), "copies": rounds}
    if is_binary or (is_stream and len(rest) >= _MIN_COMPRESSED_LENGTH):
        data = zlib.compress(rest.encode("latin-1" if is_binary else "utf-8"), 6 if is_stream else 1)
        packed["zlib"] = base64.b64encode(data).decode()
    elif any(rounds):
        packed["text"] = rest
    else:
        return
    del message["body_base64" if is_binary else "body"]
    message["packed_binary" if is_binary else "packed"] = packed


def _unpack(packed: Json, is_binary: bool, sources: tuple[str, str]) -> str:
    """Empty if it copies from what is lost, or is damaged."""
    try:
        length = min(packed["length"], _MAX_LENGTH)
        text = packed.get("text")
        if text is None:
            data = zlib.decompressobj().decompress(base64.b64decode(packed["zlib"]), 4 * length + 1)
            text = data.decode("latin-1" if is_binary else "utf-8")
        for copies, source in reversed(list(zip(packed["copies"], sources, strict=True))):
            if sum(abs(gap) + abs(size) for gap, _, size in copies) > length:
                return ""
            text = apply_delta(text, copies, source)
        return text if _checksum(text) == packed["crc32"] else ""
    except (LookupError, TypeError, ValueError, zlib.error):
        return ""


def unpack(line: Json, base: Bodies) -> tuple[Bodies, bool]:
    """Gives a line its bodies, in place. Returns those that later lines may copy from, and whether all are whole."""
    bodies = dict(base)
    is_whole = True
    for side, message in _messages(line):
        is_binary = "packed_binary" in message
        packed = object_in(message.pop("packed_binary" if is_binary else "packed", None))
        text = _unpack(packed, is_binary, _sources(bodies, side)) if packed else text_in(message.get("body"))
        if packed and not text:
            is_whole = False
            message |= {"body": "", "omitted_bytes": packed.get("length") or 1}
        elif is_binary:
            message["body_base64"] = base64.b64encode(text.encode("latin-1")).decode()
        elif packed:
            message["body"] = text
        if packed or len(text) >= _MIN_LENGTH:
            bodies[side] = text
    return bodies, is_whole


class Recent[Key, Value]:
    """Forgets the oldest when the sizes add up to more than `limit`, but never the newest."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._entries = OrderedDict[Key, tuple[Value, int]]()

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Key, value: Value, size: int) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key)[1]
        self._entries[key] = value, size + _ENTRY_SIZE
        self._room -= size + _ENTRY_SIZE
        while self._room < 0 and len(self._entries) > 1:
            _, (_, freed) = self._entries.popitem(last=False)
            self._room += freed


def size_of(bodies: Bodies) -> int:
    return sum(map(len, bodies.values()))


@dataclass(slots=True)
class _Family:
    lines: int = 0


class _Written(NamedTuple):
    id: str
    bodies: Bodies
    family: _Family


class Packer:
    """For the lines that one process appends to one file."""

    def __init__(self) -> None:
        self._branches = Recent[str, list[_Written]](_MAX_REMEMBERED)  # by conversation; the newest is first
        self._newest: list[_Written] = []  # a new conversation may share its system prompt and tools

    def _nearest(self, request: str, candidates: list[_Written]) -> tuple[_Written | None, int]:
        """The line whose request has most of this one, and how much that is."""
        nearest = None
        most = _MIN_LENGTH
        for candidate in candidates:
            rest, _ = delta(request, candidate.bodies[0], _SHORTEST_REQUEST_COPY)
            if (shared := len(request) - len(rest)) > most:
                nearest, most = candidate, shared
            if len(rest) < len(request) // 8:
                break
        return nearest, most

    def pack(self, line: Json) -> Json:
        """Changes the messages of `line`."""
        conversation = line.get("conversation") or line["endpoint"]
        branches = self._branches.get(conversation) or []
        request = _text(line["request"])
        newest = [each for each in self._newest if each not in branches]
        nearest, shared = self._nearest(request, branches + newest)
        base = nearest if nearest and nearest.family.lines < MAX_FAMILY else None
        written = _Written(line["id"], dict(base.bodies) if base else {}, base.family if base else _Family())
        written.family.lines += 1
        for side, message in _messages(line):
            text = _text(message)
            if len(text) >= _MIN_LENGTH:
                _pack(message, text, side, written.bodies)
                written.bodies[side] = text
        if 0 in written.bodies:
            is_continued = nearest and shared > len(nearest.bodies[0]) * 3 // 4
            others = [each for each in branches if not (is_continued and each is nearest)]
            branches = [written, *others][:_MAX_BRANCHES]
            while len(branches) > 1 and sum(size_of(each.bodies) for each in branches) > _MAX_REMEMBERED:
                branches.pop()
            self._branches.put(conversation, branches, sum(size_of(each.bodies) for each in branches))
            self._newest = [written]
        return line | {"version": VERSION} | ({"base": base.id} if base else {})
