"""Reads a record file's calls, of any version, whole and masked."""

import base64
import codecs
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from ...providers.apis import Match, find_recorded
from ...providers.apis.api import Api
from ...providers.apis.recorded import Answer, Prompt, read_answer
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, is_object, load_any, object_in, objects_in, text_in
from .credential_fields import credentials_in
from .deltas import differing_span
from .packing import MAX_FAMILY, VERSION, Bodies, Recent, size_of, unpack
from .recording import body_fields
from .secrets import Masker
from .stream_masking import array_events, deframer_for, mask_body

INCOMPLETE = "A body of this call is missing, because a line that it copies from is torn, edited or not in this file."
_MAX_CACHED = 16 * 1024 * 1024  # characters
_READ_SIZE = 2 * 1024 * 1024  # `readline` is slow on a line that crosses the buffer's end
_KEY_MARGIN = 256  # characters
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$|BEARER")


def _load(data: str | bytes, exact: bool) -> Any:
    """`exact` is slower, but keeps the digits of integers beyond 64 bits."""
    if exact:
        with suppress(ValueError, RecursionError):
            return json.loads(data)
    return load_any(data)


def _event_data(name: str, data: bytes, exact: bool) -> Any:
    payload = _load(data, exact)
    if name == "chunk" and is_object(payload):  # Bedrock wraps a model's own events
        payload = _load(base64.b64decode(str(payload.get("bytes"))), exact)
    return data.decode(errors="replace") if payload is None else payload


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class Message(_Part):
    method: str = ""
    url: str = ""
    status: int = 0
    headers: dict[str, str] = {}
    body: str = ""
    body_base64: str = ""
    omitted_bytes: int = 0

    @field_validator("body_base64")
    @classmethod
    def _decodes(cls, text: str) -> str:
        base64.b64decode(text, validate=True)
        return text

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.body_base64) or self.body.encode(errors="replace")

    @cached_property
    def document(self) -> Any:
        """The body as JSON, or None. Whoever reads it must leave it as it is."""
        return load_any(self.body.removeprefix("\ufeff"))

    def _events(self, exact: bool) -> list[tuple[str, Any, bytes]] | None:
        """Each with its bytes."""
        content = self.content
        framing = deframer_for(self.headers.get("content-type", ""), content)
        if framing is None:
            return None
        events: list[tuple[str, Any, bytes]] = []
        try:
            for name, data in framing.feed(content):
                events.append((name, _event_data(name, data, exact), data))
            for name, data in framing.end():
                events.append((name, _event_data(name, data, exact), data))
        except (ApiError, ValueError) as error:
            events.append(("error", {"error": str(error)}, b'"error"'))
        return events

    def events(self, exact: bool = False) -> list[tuple[str, Any]] | None:
        """Each event's name and data, parsed if it is JSON. None if the body is no stream."""
        events = self._events(exact)
        return None if events is None else [(name, payload) for name, payload, _ in events]

    def answer(self, api: Api, exact: bool = False) -> Answer:
        events = None if self.body_base64 else self._events(exact)
        if not events:
            return read_answer(api, self.payloads(exact))
        is_telling = api.facts.telling.search
        first = events[0][1]  # it names the reply
        telling = [payload for _, payload, data in events if payload is first or is_telling(data)]
        return read_answer(api, objects_in([payload for _, payload, _ in events]), objects_in(telling))

    def payloads(self, exact: bool = False) -> list[Json]:
        """The JSON objects of a stream's events, or the one of a whole body."""
        events = self.events(exact)
        if events is not None:
            return objects_in([data for _, data in events])
        if self.body.startswith("["):
            return array_events(self.body)[0]
        return objects_in([_load(self.body, exact)])


class Failure(_Part):
    status: int
    message: str
    code: str | None = None


class UpstreamCall(_Part):
    attempt: int
    fingerprint: str
    sent_ms: float
    head_ms: float | None = None
    last_ms: float | None = None
    request: Message
    response: Message | None = None
    error: Failure | None = None

    def prompt(self) -> Prompt:
        return Prompt(find_recorded(self.request.url, {}).api, object_in(self.request.document))

    def answer(self) -> Answer:
        return (self.response or Message()).answer(find_recorded(self.request.url, {}).api)


class Record(_Part):
    model_config = ConfigDict(extra="allow")  # an export keeps them

    time: str
    endpoint: str
    status: int
    asked: str = ""
    route: str = ""
    provider: str = ""
    model: str = ""
    ttft_ms: float | None = None
    total_ms: float
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    attempts: int = 0
    changed: dict[str, str] = {}
    error: str = ""
    rules: list[int] = []
    omitted_calls: int = 0
    request: Message
    upstream: list[UpstreamCall]
    reply: Message | None = None
    # The first release wrote none of these.
    id: str = ""
    caller: str = ""
    conversation: str = ""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    usage_is_estimate: bool = False
    cost: float | None = None
    finish_reason: str = ""
    warnings: list[str] = []
    # Only `dragoman rerun` writes these: the call that was sent again, with its reply but not its request's body.
    original: "Record | None" = None
    original_number: int = 0
    is_incomplete: bool = False  # a body needs a line that is lost

    @cached_property
    def match(self) -> Match:
        return find_recorded(self.request.url, self.request.headers, self.endpoint)

    def prompt(self, exact: bool = False) -> Prompt:
        request = self.request
        body = _load(request.body.removeprefix("\ufeff"), exact) if exact else request.document
        return Prompt(self.match.api, object_in(body))

    def answer(self, exact: bool = False) -> Answer:
        """As the caller got it."""
        return (self.reply or Message()).answer(self.match.api, exact)

    def whole_fields(self) -> Json:
        """As a line of version 1 has them."""
        return {"version": 1} | self.model_dump(exclude_unset=True, exclude={"version"})

    @property
    def answering_call(self) -> UpstreamCall | None:
        """The last call to a provider that was no look-up."""
        return next((call for call in reversed(self.upstream) if call.request.method != "GET"), None)


def _load_line(line: bytes) -> Json:
    fields = load_any(line)
    if not is_object(fields) or "version" not in fields:
        raise ValueError("it is torn, or no record")
    version = fields["version"]
    if version not in (1, VERSION):
        raise ValueError(f"it has version {str(version)[:20]!r}, and this Dragoman reads up to version {VERSION}")
    return fields


def _validated(fields: Json) -> Record:
    try:
        return Record.model_validate(fields)
    except ValidationError as error:
        raise ValueError(f"its field {error.errors()[0]['loc'][0]} is damaged") from None


@cache
def _environments_masker() -> Masker:
    return Masker([]).knowing(value for name, value in os.environ.items() if _KEY_VARIABLE.search(name))


def _mask_errors(record: Record) -> None:
    if record.error:
        record.error = _environments_masker().content(record.error)
    for call in record.upstream:
        if call.error:
            call.error.message = _environments_masker().content(call.error.message)


def _may_hold_key(text: str, clean: str, masker: Masker) -> bool:
    """Most of a request repeats the one before, so only what `clean` lacks is searched, with a margin."""
    start, end = differing_span(text, clean)
    news = text[max(start - _KEY_MARGIN, 0) : end + _KEY_MARGIN]
    may_be_cut = '"parts"' in news and masker.may_find_any(news)
    return may_be_cut or masker.content(news) != news


def _mask_older(record: Record, clean: dict[bool, str]) -> bool:
    """Version 1 was written with keys left in it. Returns whether it had any.

    `clean` keeps the last request without keys, by whether it was the caller's.
    """
    had_keys = False
    credentials = credentials_in(record.request.document)
    masker = _environments_masker().knowing(credentials)
    upstream = [message for call in record.upstream for message in (call.request, call.response)]
    for message in filter(None, (record.request, *upstream, record.reply)):
        is_callers = message is record.request
        is_plain_request = message.method and message.body and not credentials
        if is_plain_request and not _may_hold_key(message.body, clean.get(is_callers, ""), masker):
            clean[is_callers] = message.body
            continue
        content = message.content
        content_type = message.headers.get("content-type", "")
        masked = mask_body(content, masker, is_request=bool(message.method), content_type=content_type)
        if masked != content:
            [(name, body)] = body_fields(masked).items()
            setattr(message, name, body)
            with suppress(AttributeError):
                del message.document
            had_keys = True
        elif is_plain_request:
            clean[is_callers] = message.body
    return had_keys


class RecordReader:
    """Reads one file's lines, of any version, as whole and masked records. It moves the file's position."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}  # by the calls' ids
        self._bodies = Recent[int, Bodies](_MAX_CACHED)  # by offset
        self._without_keys: set[int] = set()  # the offsets of older lines that need no masking
        self._clean_requests: dict[bool, str] = {}

    def parse(self, line: bytes, offset: int) -> Record:
        """Give it each line in the file's order. Raises `ValueError` with the reason."""
        fields = _load_line(line)
        if fields["version"] != VERSION:
            record = _validated(fields)
            _mask_errors(record)
            if offset not in self._without_keys and not _mask_older(record, self._clean_requests):
                self._without_keys.add(offset)
            return record
        self._offsets.setdefault(text_in(fields.get("id")), offset)
        _, is_whole = self._unpack(fields, offset, MAX_FAMILY)
        record = _validated(fields)
        if not is_whole:
            record.is_incomplete = True
            record.warnings = [*record.warnings, INCOMPLETE]
        return record

    def at(self, offset: int) -> Record:
        """A line that was parsed before."""
        return self.parse(self._line_at(offset), offset)

    def read_all(self, skipped: Callable[[int, str], object]) -> Iterator[tuple[int, int, Record]]:
        """Each record after its line's number, which is also the call's, and its offset."""
        offset = 0
        for number in count(1):
            line = self._line_at(offset)
            if not line:
                return
            try:
                if line.strip():
                    yield number, offset, self.parse(line, offset)
            except ValueError as error:
                skipped(number, str(error))
            offset += len(line)

    def _line_at(self, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.readline()

    def _unpack(self, fields: Json, offset: int, lines_back: int) -> tuple[Bodies, bool]:
        base_offset = self._offsets.get(text_in(fields.pop("base", None)) or "none", offset)
        base = self._bodies.get(base_offset) if base_offset < offset and lines_back else {}
        if base is None:
            base, _ = self._unpack(_load_line(self._line_at(base_offset)), base_offset, lines_back - 1)
        bodies, is_whole = unpack(fields, base)
        self._bodies.put(offset, bodies, size_of(bodies))
        return bodies, is_whole


def parse_record(line: bytes) -> Record:
    """A line by itself. Raises `ValueError` with the reason."""
    return RecordReader(io.BytesIO()).parse(line, 0)


def open_seekable(path: Path) -> BinaryIO:
    """A pipe, as from zcat, is copied to a temporary file. So is UTF-16, which PowerShell's `>` writes."""
    file = io.BufferedReader(io.FileIO(path), _READ_SIZE)
    is_utf_16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if file.seekable() and not is_utf_16:
        return file
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with file:
        if is_utf_16:
            copy.writelines(map(str.encode, io.TextIOWrapper(file, "utf-16", "replace", newline="\n")))
        else:
            shutil.copyfileobj(file, copy)
    return copy


def read_records(path: Path, skipped: Callable[[str], object]) -> Iterator[tuple[int, Record]]:
    """Each record with its line's number, which is also the call's."""
    with open_seekable(path) as file:
        calls = RecordReader(file).read_all(lambda number, why: skipped(f"{path}:{number}: skipped, because {why}"))
        for number, _, record in calls:
            if record.is_incomplete:
                skipped(f"{path}:{number}: {INCOMPLETE}")
            yield number, record
