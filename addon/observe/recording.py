"""Keeps the four messages of one call, within a limit, and makes its record. The manual has the format."""

import base64
import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, without_none
from ...providers.core.steps import Call, Head, KeepAlive, Read, ReadHead, Respond, Step, Steps, Write, compute, through
from ..compression import Decompressor, is_encoded
from .credential_fields import credentials_in_body
from .secrets import Masker
from .stream_masking import deframer_for, mask_body
from .trace import Trace, milliseconds

VERSION = 1  # a record with whole bodies; `packing` makes version 2 of it
_MAX_CALLS = 10_000
_MAX_CHANGES = 200
_BLOCK_SIZE = 64 * 1024
_MESSAGE_SIZE = 1024  # without its body, roughly
_OVERLAP = 2048  # bytes kept beyond a cut until it is masked, so that no half of a key survives


def fingerprint(call: Call) -> str:
    """What a replay knows a call by. The host is left out, so that a record outlives a change of address."""
    digest = hashlib.sha256(f"{call.method} {call.path}\n".encode(errors="replace"))
    digest.update(call.body)
    return digest.hexdigest()[:32]


@dataclass(slots=True)
class _Budget:
    """The bytes that may still be kept. Several messages may share one."""

    left: int


_all_replies = _Budget(512 * 1024 * 1024)  # of a process: those that are arriving, or wait to be written


def body_fields(body: bytes, errors: str = "strict") -> dict[str, str]:
    try:
        return {"body": body.decode(errors=errors)}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(body).decode()}


class _Message:
    """A whole body is kept without a copy. One that arrives in pieces is kept in blocks, and a stream's shrink."""

    def __init__(self, budget: _Budget, headers: Mapping[str, str], body: bytes = b"", **first_line: Any) -> None:
        self._blocks: list[bytes] = []
        self._first_line = first_line
        self._headers = dict(headers)
        self._budget = budget
        self._size = self._kept_size = 0
        self._whole = self._take(body)
        self._newest = bytearray()
        self.is_on_the_wire = False  # so it may have a content-encoding

    def __del__(self) -> None:
        _all_replies.left += sum(map(len, self._blocks))

    def _take(self, data: bytes) -> bytes:
        is_cut = self._size > self._kept_size
        taken = b"" if is_cut else data[: self._budget.left]
        self._budget.left -= len(taken)
        self._kept_size += len(taken)
        self._size += len(data)
        return taken

    def add(self, data: bytes) -> None:
        if self._blocks and _all_replies.left <= 0:
            self.skip(len(data))
            return
        self._newest += self._take(data)
        if len(self._newest) >= _BLOCK_SIZE:
            is_stream = deframer_for(self._headers.get("content-type", ""), b"") is not None
            self._blocks.append(zlib.compress(self._newest, 1 if is_stream else 0))
            _all_replies.left -= len(self._blocks[-1])
            self._newest = bytearray()

    def skip(self, size: int) -> None:
        self._size += size

    @property
    def memory(self) -> int:
        return _MESSAGE_SIZE + len(self._whole) + sum(map(len, self._blocks)) + len(self._newest)

    def content(self, limit: int) -> tuple[bytes, int]:
        """What was kept, decompressed, and how many bytes were not."""
        body = b"".join(filter(None, [self._whole, *map(zlib.decompress, self._blocks), bytes(self._newest)]))
        encoding = self._headers.get("content-encoding", "")
        if self.is_on_the_wire and is_encoded(encoding):
            try:
                body = Decompressor(encoding, limit).feed(body)
            except ValueError:
                return b"", self._size  # what cannot be read cannot be masked
        return body, self._size - self._kept_size

    def fields(self, masker: Masker, limit: int) -> Json:
        fields: Json = self._first_line | {"headers": masker.headers(self._headers)}
        if "url" in fields:
            fields["url"] = masker.url(fields["url"])
        body, omitted = self.content(limit)
        content_type = self._headers.get("content-type", "")
        body = mask_body(body, masker, is_request="status" not in fields, content_type=content_type)
        if not omitted:
            return fields | body_fields(body)
        fields["omitted_bytes"] = omitted + len(body[-_OVERLAP:])
        is_text = b"\0" not in body  # it may end in half a character
        return fields | body_fields(body[:-_OVERLAP], "ignore" if is_text else "strict")


@dataclass(slots=True)
class _UpstreamCall:
    request: _Message
    facts: Json
    response: _Message | None = None
    error: Json | None = None

    def fields(self, masker: Masker, limit: int) -> Json:
        parts = {
            "error": self.error and self.error | {"message": masker.content(masker.message(self.error["message"]))},
            "request": self.request.fields(masker, limit),
            "response": self.response and self.response.fields(masker, limit),
        }
        return without_none(self.facts | parts)


class Recording:
    """Each of the four sides has a quarter of `limit`."""

    def __init__(self, trace: Trace, limit: int) -> None:
        self._trace = trace
        self._quarter = limit // 4 + _OVERLAP
        self._time = datetime.now(UTC)
        self._sent = _Budget(self._quarter)
        self._received = _Budget(self._quarter)
        self._request = _Message(_Budget(0), {})
        self._reply: _Message | None = None
        self._calls: list[_UpstreamCall] = []
        self._calls_by_id: dict[int, _UpstreamCall] = {}  # not by the `Call` itself, which would keep its whole body
        self._omitted_calls = 0
        self._last_body = b""  # that was sent and kept
        self.rules: list[int] = []

    @property
    def size(self) -> int:
        """The memory that it holds, roughly."""
        upstream = [message for call in self._calls for message in (call.request, call.response)]
        return sum(message.memory for message in (self._request, self._reply, *upstream) if message)

    def _now(self) -> float | None:
        return milliseconds(self._trace.elapsed())

    def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._request = _Message(_Budget(self._quarter), headers, body, method=method, url=url)
        self._request.is_on_the_wire = True
        declared_size = headers.get("content-length", "")
        if not body and declared_size.isdecimal():
            self._request.skip(int(declared_size[:20]))  # it was refused or passed on unread

    def call(self, call: Call, known_by: str) -> None:
        self._calls_by_id.pop(id(call), None)  # Python uses a freed object's id again
        if len(self._calls) >= _MAX_CALLS:
            self._omitted_calls += 1
            return
        body = call.body
        budget = self._sent
        if body == self._last_body:  # a retry takes no more room
            body = self._last_body
            budget = _Budget(len(body))
        elif 0 < len(body) <= budget.left:
            self._last_body = body
        request = _Message(budget, call.headers, body, method=call.method, url=call.url)
        request.is_on_the_wire = True
        facts = {"attempt": self._trace.attempts, "fingerprint": known_by, "sent_ms": self._now()}
        upstream = _UpstreamCall(request, facts)
        self._calls.append(upstream)
        self._calls_by_id[id(call)] = upstream

    def outcome(self, call: Call, result: Head | bytes | ApiError, on_the_wire: bool = False) -> None:
        upstream = self._calls_by_id.get(id(call))
        if upstream is None:
            return
        upstream.facts["last_ms"] = self._now()
        if isinstance(result, ApiError):
            upstream.error = {"status": result.status, "message": result.message, "code": result.code}
        elif isinstance(result, Head):
            upstream.facts["head_ms"] = self._now()
            upstream.response = _Message(self._received, result.headers, status=result.status)
            upstream.response.is_on_the_wire = on_the_wire
        elif upstream.response:
            upstream.response.add(result)

    def reply(self, step: Respond | Write) -> None:
        if isinstance(step, Respond):
            self._reply = _Message(_Budget(self._quarter), step.headers, step.body or b"", status=step.status)
            self._reply.is_on_the_wire = True
        elif self._reply:
            self._reply.add(step.data)

    def watch(self, step: Step) -> Steps[Any]:
        if isinstance(step, Call):
            known_by = yield from compute(len(step.body), lambda: fingerprint(step))
            self.call(step, known_by)
        elif isinstance(step, Respond | Write):
            self.reply(step)
        elif isinstance(step, KeepAlive):
            beat = step.beat
            return (yield KeepAlive(lambda: through(beat(), self.watch)))
        elif isinstance(step, ReadHead | Read):
            try:
                result = yield step
            except ApiError as error:
                self.outcome(step.call, error)
                raise
            self.outcome(step.call, result)
            return result
        return (yield step)

    def record(self, masker: Masker) -> Json:
        limit = self._quarter
        request, _ = self._request.content(limit)
        masker = masker.knowing(credentials_in_body(request))
        trace = self._trace
        fields: Json = {"version": VERSION, "time": self._time.isoformat(timespec="milliseconds")}
        for name, value in trace.fields().items():
            fields[name] = masker.content(value) if isinstance(value, str) else value
        changes = islice(trace.changed.items(), _MAX_CHANGES)
        fields |= {
            "prompt": None,  # the request has all of it
            "changed": {masker.content(name): masker.content(reason) for name, reason in changes},
            "warnings": [masker.content(warning) for warning in trace.warnings or ()],
            "rules": self.rules,
            "omitted_calls": self._omitted_calls or None,
            "request": self._request.fields(masker, limit),
            "upstream": [call.fields(masker, limit) for call in self._calls],
            "reply": self._reply and self._reply.fields(masker, limit),
        }
        return without_none(fields)
