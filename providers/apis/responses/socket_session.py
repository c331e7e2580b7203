"""Responses over a WebSocket: each message becomes the body of a POST, and that POST's reply becomes messages."""

import time
from typing import NamedTuple

import orjson

from ...core.errors import ApiError, bad_gateway, bad_request, cut_short
from ...core.events import Usage
from ...core.jsonio import Json, is_list, is_object, load_object, objects_in
from ...wire.framing import ServerSentEvents
from ..sockets import SocketSession, SocketTurn
from .facts import LAST_EVENTS
from .objects import new_response, usage_object
from .references import input_items

_ENVELOPE = ("type", "stream_id", "generate")
_MAX_LANE_NAME = 256
_MAX_HELD = 64  # responses
_TOLD_HEADERS = ("x-dragoman-", "retry-after")


class _History(NamedTuple):
    """A conversation that no store has. As JSON, it takes a fraction of its objects' memory."""

    after: str | None  # the stored response that it continues
    items: bytes  # with commas between them


def _joined(earlier: bytes, items: list[Json]) -> bytes:
    return b",".join(filter(None, (earlier, orjson.dumps(items)[1:-1])))


def _self_contained(output: list[Json]) -> list[Json]:
    """A host would look in vain for bare reasoning that it has not stored, and for the items that follow it."""
    kept = [
        item
        for item in output
        if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    if len(kept) == len(output):
        return output
    return [{name: value for name, value in item.items() if name != "id"} for item in kept]


def _error_message(status: int, error: Json, fields: Json) -> bytes:
    return orjson.dumps({"type": "error", "status": status, "error": error} | fields)


class ResponsesSession(SocketSession):
    """Holds each lane's latest response, so that `previous_response_id` works under `store: false`."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[str, _History]] = {}  # by lane, oldest first

    @property
    def size(self) -> int:
        return sum(len(history.items) for _, history in self._held.values())

    def shrink_to(self, size: int) -> None:
        while self._held and (self.size > size or len(self._held) > _MAX_HELD):
            del self._held[next(iter(self._held))]

    def hold(self, lane: str, response_id: str, history: _History) -> None:
        self._held.pop(lane, None)
        self._held[lane] = response_id, history

    def history_of(self, response_id: str | None) -> _History:
        found = (history for name, history in list(self._held.values()) if name == response_id)
        return next(found, _History(response_id, b""))

    def turn(self, message: Json, max_event_size: int) -> "ResponsesTurn":
        return ResponsesTurn(self, message, max_event_size)


class ResponsesTurn(SocketTurn):
    def __init__(self, session: ResponsesSession, message: Json, max_event_size: int) -> None:
        lane = message.get("stream_id")
        self.lane = lane if isinstance(lane, str) and len(lane) <= _MAX_LANE_NAME else ""
        self._session = session
        self._message = message
        self._envelope: Json = {"stream_id": self.lane} if self.lane else {}
        self._history = _History(None, b"")
        self._max_size = max_event_size
        self._events: ServerSentEvents | None = None  # if the reply is a stream
        self._whole = bytearray()  # if it is not
        self._status = 0
        self._headers: Json = {}  # until the first message has told them
        self._done_items: list[Json] = []  # some hosts leave them out of the last event
        self._is_over = False

    def _check(self) -> None:
        message = self._message
        if message.get("type") != "response.create":
            raise bad_request("type", f"should be 'response.create', not {str(message.get('type'))[:100]!r}.")
        if (message.get("stream_id") or "") != self.lane:
            raise bad_request("stream_id", f"should be a text of up to {_MAX_LANE_NAME} characters.")
        if not isinstance(message.get("previous_response_id"), str | None):
            raise bad_request("previous_response_id", "should be a text.")
        if not isinstance(message.get("generate"), bool | None):
            raise bad_request("generate", "should be true or false.")
        if not (is_list(message.get("input")) or isinstance(message.get("input"), str | None)):
            raise bad_request("input", "should be a text or a list of items.")
        if message.get("generate") is False and not isinstance(message.get("model"), str):
            raise bad_request("model", "is required, as a text.")

    def request(self) -> bytes | None:
        self._check()
        message = self._message
        previous = message.get("previous_response_id") or None
        earlier = self._session.history_of(previous)
        self._history = _History(earlier.after, _joined(earlier.items, input_items(message)))
        if message.get("generate") is False:
            return None
        body = {name: value for name, value in message.items() if name not in _ENVELOPE} | {"stream": True}
        if earlier.after != previous:
            body["input"] = orjson.Fragment(b"[%b]" % self._history.items)
            del body["previous_response_id"]
            if earlier.after:
                body["previous_response_id"] = earlier.after
        return orjson.dumps(body)

    def own_answer(self) -> list[bytes]:
        """A warm-up asks only for an id to continue from."""
        response = new_response({"model": self._message["model"], "store": False})
        ending = {"status": "completed", "completed_at": int(time.time()), "usage": usage_object(Usage(0, 0))}
        return [
            self._event({"type": "response.created", "sequence_number": 0, "response": response}),
            self._event({"type": "response.completed", "sequence_number": 1, "response": response | ending}),
        ]

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self._status = status
        self._headers = {name: value for name, value in headers.items() if name.startswith(_TOLD_HEADERS)}
        if status == 200 and "json" not in headers.get("content-type", ""):
            self._events = ServerSentEvents(self._max_size)

    def feed(self, data: bytes) -> list[bytes]:
        if self._events is None:
            self._whole += data[: self._max_size - len(self._whole)]
            return []
        messages: list[bytes] = []
        for name, payload in self._events.feed(data):
            if self._is_over:
                break
            if name.endswith(".delta") and not self._envelope:  # a token, which needs no change
                messages.append(payload)
            elif event := load_object(payload):
                messages.append(self._event(event))
        return messages

    def _event(self, event: Json) -> bytes:
        kind = event.get("type")
        response = event.get("response")
        if kind == "response.output_item.done":
            self._done_items += objects_in([event.get("item")])
        elif kind == "error" or (kind is None and "error" in event):
            self._is_over = True
            error = event.get("error")
            event = {"status": 502} | (event if is_object(error) else {"error": event}) | {"type": "error"}
        elif is_object(response):
            response["previous_response_id"] = self._message.get("previous_response_id")
            if kind in LAST_EVENTS and kind != "response.failed":
                self._remember(response)
        self._is_over |= kind in LAST_EVENTS
        return orjson.dumps(event | self._extra_fields())

    def _extra_fields(self) -> Json:
        headers = self._headers
        self._headers = {}
        return self._envelope | {"headers": headers} if headers else self._envelope

    def _remember(self, response: Json) -> None:
        is_stored = response.get("store") is True and self._message.get("store") is not False
        if not is_stored and isinstance(response.get("id"), str):
            output = _self_contained(objects_in(response.get("output")) or self._done_items)
            history = self._history._replace(items=_joined(self._history.items, output))
            self._session.hold(self.lane, response["id"], history)

    def end(self) -> list[bytes]:
        if self._events:
            return self.feed(b"\n\n") + self.failure(cut_short())
        body = load_object(bytes(self._whole)) or {}
        if self._status == 200 and (kind := f"response.{body.get('status')}") in LAST_EVENTS:
            return [self._event({"type": kind, "sequence_number": 0, "response": body})]
        if self._status >= 400 and is_object(body.get("error")):
            return [_error_message(self._status, body["error"], self._extra_fields())]
        text = self._whole[:500].decode(errors="replace")
        error = bad_gateway(f"The reply, with status {self._status}, is no response: {text}")
        return self.failure(ApiError(self._status, error.message) if self._status >= 400 else error)

    def failure(self, error: ApiError) -> list[bytes]:
        if self._is_over:
            return []
        self._is_over = True
        return [_error_message(error.status, error.body()["error"], self._extra_fields())]
