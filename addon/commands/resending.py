"""Makes a recorded request fit to be sent again."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...providers.apis import find_endpoint
from ...providers.apis.base import ModelEndpoint
from ...providers.core.jsonio import Json, compact_bytes, is_list, object_in, objects_in, text_in
from ...providers.core.steps import Origin
from ..observe.records import Record, RecordReader
from ..observe.secrets import MASK
from ..viewer.summaries import origin_of

# These were about the first connection, not about the call.
_STALE_HEADERS = frozenset(
    {"host", "origin", "connection", "upgrade", "expect", "content-length", "content-encoding", "transfer-encoding"}
)


class NotSendable(Exception):
    """The message is the reason."""


class Resent(NamedTuple):
    target: str
    body: bytes
    headers: dict[str, str]
    host: Origin | None  # if its path means something only on the host that it was meant for


def _stored_items(record: Record) -> list[Json]:
    """Of a reply, as a server that stores it adds them to the history."""
    payloads = record.reply.payloads() if record.reply else []
    finished = {payload.get("output_index"): payload["item"] for payload in payloads if "item" in payload}
    whole = object_in(payloads[-1].get("response") or payloads[-1]) if payloads else {}
    return objects_in(whole.get("output")) or objects_in(list(finished.values()))


def _input_items(body: Json) -> list[Any]:
    given: Any = body.get("input") or []
    return given if is_list(given) else [{"role": "user", "content": given}]


class Resender:
    """A request may name stored replies, which the new model's host lacks. They are taken from the record."""

    def __init__(self, reader: RecordReader) -> None:
        self._reader = reader
        self._offsets: dict[str, int] = {}  # by the ids of replies and of their items

    def see(self, offset: int, record: Record) -> None:
        """Give it each call in the file's order."""
        if items := _stored_items(record):
            self._offsets |= {text_in(item.get("id")): offset for item in items}
        if response_id := record.answer().facts.response_id:
            self._offsets[response_id] = offset

    def _earlier(self, stored_id: str, offset: int) -> tuple[int, Record]:
        found = self._offsets.get(stored_id, offset)
        record = self._reader.at(found) if found < offset else None
        if record is None or record.request.omitted_bytes or not record.reply or record.reply.omitted_bytes:
            raise NotSendable("it continues a stored reply that is not in the record")
        return found, record

    def _resolved(self, item: Any, offset: int) -> Any:
        if object_in(item).get("type") != "item_reference":
            return item
        _, record = self._earlier(text_in(item.get("id")), offset)
        return next((each for each in _stored_items(record) if each.get("id") == item.get("id")), item)

    def _whole_body(self, offset: int, record: Record) -> bytes:
        prompt = record.prompt(exact=True)
        body = prompt.body
        if body.get("conversation") or prompt.continued_id != prompt.previous_response_id:
            raise NotSendable("it would add to a conversation that its provider keeps")
        if not prompt.previous_response_id and '"item_reference"' not in record.request.body:
            return record.request.content
        history = _input_items(body)
        earlier_offset = offset
        while prompt.previous_response_id:
            earlier_offset, earlier = self._earlier(prompt.previous_response_id, earlier_offset)
            prompt = earlier.prompt(exact=True)
            history = [*_input_items(prompt.body), *_stored_items(earlier), *history]
        body.pop("previous_response_id", None)
        return compact_bytes(body | {"input": [self._resolved(item, offset) for item in history]})

    def request(self, offset: int, record: Record) -> Resent:
        """Raises `NotSendable`."""
        request = record.request
        endpoint = record.match.endpoint
        if request.method != "POST" or not isinstance(endpoint, ModelEndpoint) or endpoint.operation != "generate":
            raise NotSendable("it asks no model to write")
        if request.omitted_bytes or not record.prompt().body:
            raise NotSendable("the record lacks its whole request")
        headers = {name: value for name, value in request.headers.items() if value != MASK}
        headers = {name: value for name, value in headers.items() if name not in _STALE_HEADERS}
        url = urlsplit(request.url)
        query = "&".join(parameter for parameter in url.query.split("&") if not parameter.endswith(MASK))
        is_direct = find_endpoint(url.path, headers, direct=True).endpoint is endpoint
        return Resent(
            target=f"{url.path}?{query}" if query else url.path,
            body=self._whole_body(offset, record),
            headers=headers,
            host=None if is_direct else origin_of(request.url),
        )
