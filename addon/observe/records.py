"""The record file: JSON Lines, one call a line."""

import base64
import json
import logging
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from ...providers.apis import Match, find_recorded
from ...providers.apis.recorded import Answer, Prompt, read_answer
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, is_object, load_any, object_in, objects_in
from ...providers.wire.framing import framing_for
from .recording import VERSION
from .spool import Spool

logger = logging.getLogger("dragoman")

_MAX_WAITING_BYTES = 256 * 1024 * 1024


def _event_data(name: str, data: bytes) -> Any:
    payload = load_any(data)
    if name == "chunk" and is_object(payload):  # Bedrock wraps a model's own events
        payload = load_any(base64.b64decode(str(payload.get("bytes"))))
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

    def events(self) -> list[tuple[str, Any]] | None:
        """Each event's name and data, parsed if it is JSON. None if the body is no stream."""
        looks_like_events = self.body.startswith(("event:", "data:"))
        content = self.content
        framing = framing_for(self.headers.get("content-type", ""), looks_like_events, len(content) + 1024)
        if framing is None:
            return None
        events: list[tuple[str, Any]] = []
        try:
            for name, data in framing.feed(content):
                events.append((name, _event_data(name, data)))
            for name, data in framing.end():
                events.append((name, _event_data(name, data)))
        except (ApiError, ValueError) as error:
            events.append(("error", {"error": str(error)}))
        return events

    def payloads(self) -> list[Json]:
        """The JSON objects of a stream's events, or the one of a whole body."""
        events = self.events()
        return objects_in([load_any(self.body)] if events is None else [data for _, data in events])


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
        return Prompt(find_recorded(self.request.url, {}).api, object_in(load_any(self.request.body)))

    def answer(self) -> Answer:
        return read_answer(find_recorded(self.request.url, {}).api, self.response.payloads() if self.response else ())


class Record(_Part):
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

    @property
    def match(self) -> Match:
        return find_recorded(self.request.url, self.request.headers, self.endpoint)

    def prompt(self) -> Prompt:
        return Prompt(self.match.api, object_in(load_any(self.request.body.removeprefix("\ufeff"))))

    def answer(self) -> Answer:
        """As the caller got it."""
        return read_answer(self.match.api, self.reply.payloads() if self.reply else ())

    @property
    def answering_call(self) -> UpstreamCall | None:
        """The last call to a provider that was no look-up."""
        return next((call for call in reversed(self.upstream) if call.request.method != "GET"), None)


def parse_record(line: bytes) -> Record:
    """Raises `ValueError` with the reason."""
    fields = load_any(line)
    if not is_object(fields) or "version" not in fields:
        raise ValueError("it is torn, or no record")
    version = fields["version"]
    if version != VERSION:
        raise ValueError(f"it has version {str(version)[:20]!r}, and this Dragoman reads version {VERSION}")
    try:
        return Record.model_validate(fields)
    except ValidationError as error:
        raise ValueError(f"its field {error.errors()[0]['loc'][0]} is damaged") from None


class RecordReader:
    """Reads one file's lines. It moves the file's position."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def parse(self, line: bytes, offset: int) -> Record:
        """Give it each line in the file's order. Raises `ValueError` with the reason."""
        return parse_record(line)

    def at(self, offset: int) -> Record:
        """A line that was parsed before."""
        self._file.seek(offset)
        return parse_record(self._file.readline())


def read_records(path: Path, skipped: Callable[[str], object]) -> Iterator[tuple[int, Record]]:
    """Each record with its line's number, which is also the call's."""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield number, parse_record(line)
            except ValueError as error:
                skipped(f"{path}:{number}: skipped, because {error}")


class RecordFile:
    """Raises `OSError` if the file cannot be opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        if stat.S_ISREG(os.fstat(self._file).st_mode):
            os.chmod(path, 0o600)
        self._spool = Spool[Callable[[], Json]](self._write, _MAX_WAITING_BYTES)

    def add(self, make_record: Callable[[], Json], size: int) -> None:
        """`make_record` is called on the thread that writes."""
        self._spool.add(make_record, size)

    def flush(self, timeout: float = 5) -> None:
        self._spool.flush(timeout)

    def _ends_in_torn_line(self) -> bool:
        size = os.fstat(self._file).st_size
        if size == 0:
            return False
        os.lseek(self._file, size - 1, os.SEEK_SET)
        return os.read(self._file, 1) != b"\n"

    def _append(self, record: Json) -> None:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"  # ASCII, so `cat` shows no control character
        if self._ends_in_torn_line():
            line = b"\n" + line
        if os.write(self._file, line) < len(line):  # one write, so that workers' lines don't mix
            raise OSError("the disk is full")

    def _write(self, waiting: list[Callable[[], Json]], lost: int) -> None:
        if lost:
            logger.error("%d calls are missing from %s: the disk could not keep up.", lost, self._path)
        for make_record in waiting:
            try:
                self._append(make_record())
            except Exception as error:
                logger.error("A call is missing from %s: %r", self._path, error)
