"""Keeps the four messages of one call, within a limit, and makes its record. docs/debugging.md has the format."""

import base64
import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, without_none
from ...providers.core.steps import Call, Head, KeepAlive, Read, ReadHead, Respond, Step, Steps, Write, compute, through
from ..compression import Decompressor, is_encoded
from .secrets import Masker
from .trace import Trace, milliseconds

VERSION = 1
_MAX_CALLS = 512
_MAX_CHANGES = 200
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


class _Message:
    def __init__(self, budget: _Budget, headers: Mapping[str, str], body: bytes = b"", **first_line: Any) -> None:
        self._first_line = first_line
        self._headers = dict(headers)
        self._budget = budget
        self._kept = bytearray()
        self._allowed = 0  # how much of `_kept` goes into the record
        self._size = 0
        self.add(body)

    def add(self, data: bytes) -> None:
        taken = min(len(data), self._budget.left)
        self._budget.left -= taken
        self._allowed += taken
        self._size += len(data)
        self._kept += data[: self._allowed + _OVERLAP - len(self._kept)]

    def skip(self, size: int) -> None:
        self._size += size

    def decompress(self, limit: int) -> None:
        encoding = self._headers.get("content-encoding", "")
        if not is_encoded(encoding):
            return
        try:
            plain = Decompressor(encoding, limit).feed(bytes(self._kept))
        except ValueError:
            plain = b""  # what cannot be read cannot be masked
        else:
            self._size += len(plain) - len(self._kept)
        self._kept = bytearray(plain)
        self._allowed = len(plain)

    def _masked_body(self, masker: Masker) -> bytes:
        masked = masker.data(bytes(self._kept))
        overlap = len(self._kept) - self._allowed
        return masked[: max(len(masked) - overlap, 0)]

    def fields(self, masker: Masker) -> Json:
        fields: Json = self._first_line | {"headers": masker.headers(self._headers)}
        if "url" in fields:
            fields["url"] = masker.url(fields["url"])
        body = self._masked_body(masker)
        omitted = self._size - self._allowed
        is_cut_text = omitted and b"\0" not in body  # it may end in half a character
        try:
            fields["body"] = body.decode(errors="ignore" if is_cut_text else "strict")
        except UnicodeDecodeError:
            fields["body_base64"] = base64.b64encode(body).decode()
        if omitted:
            fields["omitted_bytes"] = omitted
        return fields


@dataclass(slots=True)
class _UpstreamCall:
    request: _Message
    facts: Json
    response: _Message | None = None
    error: Json | None = None

    def fields(self, masker: Masker) -> Json:
        parts = {
            "error": self.error and self.error | {"message": masker.message(self.error["message"])},
            "request": self.request.fields(masker),
            "response": self.response and self.response.fields(masker),
        }
        return without_none(self.facts | parts)


class Recording:
    """Each of the four sides has a quarter of `limit`."""

    def __init__(self, trace: Trace, limit: int) -> None:
        self._trace = trace
        self._quarter = limit // 4
        self._time = datetime.now(UTC)
        self._sent = _Budget(self._quarter)
        self._received = _Budget(self._quarter)
        self._request = _Message(_Budget(0), {})
        self._reply: _Message | None = None
        self._calls: list[_UpstreamCall] = []
        self._calls_by_id: dict[int, _UpstreamCall] = {}  # not by the `Call` itself, which would keep its whole body
        self._omitted_calls = 0
        self._maybe_compressed: list[_Message] = []  # those that were seen as they are on the wire
        self._decompressing = threading.Lock()  # the record's file and the spans each have a thread
        self.rules: list[int] = []

    @property
    def size(self) -> int:
        """Roughly: the caller's two messages are taken to be as large as the provider's."""
        upstream = 2 * self._quarter - self._sent.left - self._received.left
        return 4096 + 2 * upstream

    def _now(self) -> float | None:
        return milliseconds(self._trace.elapsed())

    def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._request = _Message(_Budget(self._quarter), headers, body, method=method, url=url)
        self._maybe_compressed.append(self._request)
        declared_size = headers.get("content-length", "")
        if not body and declared_size.isdecimal():
            self._request.skip(int(declared_size[:20]))  # it was refused or passed on unread

    def call(self, call: Call, known_by: str) -> None:
        self._calls_by_id.pop(id(call), None)  # Python uses a freed object's id again
        if len(self._calls) >= _MAX_CALLS:
            self._omitted_calls += 1
            return
        request = _Message(self._sent, call.headers, call.body, method=call.method, url=call.url)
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
            if on_the_wire:
                self._maybe_compressed += [upstream.request, upstream.response]
        elif upstream.response:
            upstream.response.add(result)

    def reply(self, step: Respond | Write) -> None:
        if isinstance(step, Respond):
            self._reply = _Message(_Budget(self._quarter), step.headers, step.body or b"", status=step.status)
            self._maybe_compressed.append(self._reply)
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
        with self._decompressing:
            while self._maybe_compressed:
                self._maybe_compressed.pop().decompress(self._quarter)
        trace = self._trace
        fields: Json = {"version": VERSION, "time": self._time.isoformat(timespec="milliseconds")}
        for name, value in trace.fields().items():
            fields[name] = masker.text(value) if isinstance(value, str) else value
        changes = islice(trace.changed.items(), _MAX_CHANGES)
        fields |= {
            "prompt": None,  # the request has all of it
            "changed": {masker.text(name): masker.text(reason) for name, reason in changes},
            "warnings": [masker.text(warning) for warning in trace.warnings or ()],
            "rules": self.rules,
            "omitted_calls": self._omitted_calls or None,
            "request": self._request.fields(masker),
            "upstream": [call.fields(masker) for call in self._calls],
            "reply": self._reply and self._reply.fields(masker),
        }
        return without_none(fields)
