"""Stands in for the network, with the provider's bytes from a record.

A call is found by the bytes that go upstream. Those change between releases, and some are random, so a call that
is not found that way is found by the caller's request.
"""

import hashlib
import re
from collections import deque
from collections.abc import Iterable, Mapping
from os.path import commonprefix
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import orjson

from ...providers.apis import find_recorded
from ...providers.apis.transcript import Transcript
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, is_object, load_object, objects_in
from ...providers.core.steps import Call, Head, Offload, Read, ReadHead, Sleep, Step, Steps
from ..compression import decompress, is_encoded
from .credential_fields import credentials_in_body
from .recording import fingerprint
from .records import Record, UpstreamCall
from .secrets import Masker
from .stream_masking import mask_body

_EXCERPT_LENGTH = 120
_MAX_REQUEST_SIZE = 256 * 1024 * 1024
# A replay makes new ids for responses, items and calls, which the caller then sends back.
_PROXYS_ID = re.compile(rb"\b(resp|msg|rs|fc|ctc|tsc|cmp|call)_(?:dgm)?[0-9a-f]{24}[0-9a-z]{0,8}\b")
# An app makes these anew in each run, and they cannot affect the answer.
_LABELS = ("client_metadata", "metadata", "prompt_cache_key", "safety_identifier", "user")
_LABELS_OF_AN_ITEM = ("id", "internal_chat_message_metadata_passthrough")
_BY_SHAPE = Masker([])  # version 1 kept the keys that it did not know

type Result = Head | bytes | ApiError


class CallersRequest(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes


def _without(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _essence(transcript: Transcript, item: Any) -> Any:
    """Of an entry of a history. A caller sends earlier replies back, and each release writes those in its own way."""
    if not is_object(item) or item.get("type") == "item_reference":
        return item
    blocks = transcript.read(item)
    if blocks and blocks[0].role == "assistant":
        said = [block for block in blocks if block.kind != "thinking"]
        return [(block.name, block.call_id, load_object(block.text.encode()) or block.text) for block in said]
    return _without(item, _LABELS_OF_AN_ITEM)


def _request_key(method: str, url: str, body: bytes) -> bytes:
    """The same for any host, however the JSON is laid out, and whatever the caller's labels on it are."""
    document = load_object(body)
    if document is not None:
        document = _without(document, _LABELS)
        transcript = find_recorded(url, {}).api.transcript
        for name in transcript.history_fields:
            if objects_in(document.get(name)):
                document[name] = [essence for item in document[name] if (essence := _essence(transcript, item))]
        body = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
    parts = urlsplit(url)
    first_line = f"{method} {parts.path}?{parts.query}\n".encode(errors="replace")
    return hashlib.sha256(first_line + _PROXYS_ID.sub(rb"\1", body)).digest()


def _live_request_key(request: CallersRequest, masker: Masker) -> bytes:
    """The request is first made as a record would have it: decompressed and masked."""
    body = request.body
    encoding = request.headers.get("content-encoding", "")
    if is_encoded(encoding):
        try:
            body = decompress(body, encoding, _MAX_REQUEST_SIZE)
        except ValueError:
            return b""
    masker = masker.knowing(credentials_in_body(body))
    return _request_key(request.method, masker.url(request.url), mask_body(body, masker, is_request=True))


def _destination(method: str, url: str, body: bytes) -> tuple[str, str, Any]:
    """What must stay the same, so that one model's answer never passes for another's."""
    return method, urlsplit(url).path, (load_object(body) or {}).get("model")


def _take[T](queue: deque[T]) -> T:
    """Each in its turn, and then the last one again."""
    return queue.popleft() if len(queue) > 1 else queue[0]


def _has_failed(recorded: UpstreamCall) -> bool:
    return recorded.response is None or recorded.response.status >= 400


def _results(recorded: UpstreamCall) -> deque[Result]:
    results = deque[Result]()
    if response := recorded.response:
        if response.omitted_bytes:
            message = "The record has only a part of this reply: max_record_size cut it, or a line is lost."
            raise ApiError(404, message, code="replay_miss")
        results.append(Head(response.status, response.headers))
        if content := response.content:
            results.append(content)
    if error := recorded.error:
        results.append(ApiError(error.status, error.message, code=error.code, upstream=True))
    return results


class Replay:
    """All the answers in a record. Equal calls get theirs in the recorded order."""

    def __init__(self, records: Iterable[tuple[int, Record]]) -> None:
        self._by_fingerprint: dict[str, deque[UpstreamCall]] = {}
        self._by_request: dict[bytes, deque[list[UpstreamCall]]] = {}
        self._numbered: list[tuple[int, UpstreamCall]] = []
        for number, record in records:
            answered = [call for call in record.upstream if call.response or call.error]
            for call in answered:
                self._by_fingerprint.setdefault(call.fingerprint, deque()).append(call)
                self._numbered.append((number, call))
            request = record.request
            if answered and not request.omitted_bytes:
                key = _request_key(request.method, request.url, _BY_SHAPE.data(request.content))
                self._by_request.setdefault(key, deque()).append(answered)

    def __len__(self) -> int:
        return len(self._numbered)

    def take_call(self, call: Call) -> UpstreamCall | None:
        answers = self._by_fingerprint.get(fingerprint(call))
        return _take(answers) if answers else None

    def take_exchange(self, request_key: bytes) -> list[UpstreamCall]:
        exchanges = self._by_request.get(request_key)
        return _take(exchanges) if exchanges else []

    def miss(self, call: Call) -> ApiError:
        """Names the nearest recording, and where it differs."""

        def text(url: str, body: bytes) -> str:
            return f"{urlsplit(url).path} {body.decode(errors='replace')}"

        sent = text(call.url, call.body)
        sent_backwards = sent[::-1]

        def likeness(numbered: tuple[int, str]) -> int:
            _, other = numbered
            return len(commonprefix([sent, other])) + len(commonprefix([sent_backwards, other[::-1]]))

        recorded = ((number, text(each.request.url, each.request.content)) for number, each in self._numbered)
        number, nearest = max(recorded, key=likeness)
        start = max(len(commonprefix([sent, nearest])) - _EXCERPT_LENGTH // 4, 0)
        excerpt = slice(start, start + _EXCERPT_LENGTH)
        message = (
            f"No recording matches {call.method} {call.path}. The nearest is call {number}, "
            f"which has `{nearest[excerpt]}` where this request has `{sent[excerpt]}`."
        )
        return ApiError(404, message, code="replay_miss")


class ReplayedExchange:
    """Answers the upstream calls of one exchange."""

    def __init__(self, replay: Replay, request: CallersRequest, masker: Masker) -> None:
        self._replay = replay
        self._request = request
        self._masker = masker
        self._recorded: list[UpstreamCall] | None = None  # the calls that the same request made; found when needed
        self._used: set[int] = set()  # by their ids
        self._under_way = WeakKeyDictionary[Call, deque[Result]]()

    def _find_by_request(self, call: Call) -> Steps[UpstreamCall | None]:
        """Retries, batches and parallel calls to one destination get their answers in the recorded order."""
        if self._recorded is None:
            key = yield Offload(lambda: _live_request_key(self._request, self._masker))
            self._recorded = self._replay.take_exchange(key)
        recorded = self._recorded

        def find() -> UpstreamCall | None:
            wanted = _destination(call.method, call.url, call.body)
            last = None
            for each in recorded:
                if id(each) in self._used and not _has_failed(each):
                    last = None
                elif _destination(each.request.method, each.request.url, each.request.content) == wanted:
                    if id(each) not in self._used:
                        return each
                    last = each
            return last  # a failure, which goes on for as long as the call is retried

        return (yield Offload(find))

    def _start(self, call: Call) -> Steps[None]:
        recorded = self._replay.take_call(call) or (yield from self._find_by_request(call))
        if recorded:
            self._used.add(id(recorded))
            self._under_way[call] = _results(recorded)
            return
        error: ApiError = yield Offload(lambda: self._replay.miss(call))
        if call.method != "GET":
            raise error
        # It may be a look-up that is newer than the record. Providers can do without a page that a server lacks.
        head = Head(error.status, {"content-type": "application/json"})
        self._under_way[call] = deque[Result]([head, orjson.dumps(error.body())])

    def answer(self, step: Step) -> Steps[Any]:
        if isinstance(step, Call):
            return (yield from self._start(step))
        if isinstance(step, ReadHead | Read):
            results = self._under_way[step.call]
            result = results.popleft() if results else b""
            if isinstance(result, ApiError):
                raise result
            return result
        return (yield Sleep(0) if isinstance(step, Sleep) else step)
