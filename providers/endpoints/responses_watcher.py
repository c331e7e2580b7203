"""Watches an untranslated reply of /v1/responses."""

from ..changes import Changes
from ..errors import ApiError, cut_short, error_from_payload
from ..jsonio import Json
from ..payloads import load_payload, openai_usage, raise_if_error_event
from ..steps import Steps
from ..store import CallerStore
from .responses_writer import failed_event
from .stored import save_response
from .watcher import ReplyWatcher

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesWatcher(ReplyWatcher):
    def __init__(self, store: CallerStore, changes: Changes) -> None:
        super().__init__()
        self._store = store
        self._changes = changes
        self._response: Json = {}  # as last seen
        self._next_sequence_number = 0
        self._is_complete = False

    def _saw_response(self, response: Json) -> None:
        if not self._response:
            self.has_unsaved_id = isinstance(response.get("id"), str) and response.get("store") is not False
        self._response = response

    def whole(self, reply: Json) -> None:
        self._saw_response({"id": reply["id"], "output": reply["output"], "store": reply.get("store")})
        self.usage = openai_usage(reply.get("usage"))

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if data == b"[DONE]":
            return True
        if not data:
            return False
        event = load_payload(data)
        if event["type"] == "error":
            raise error_from_payload(event)
        if event.get("response"):
            self._saw_response(event["response"])
        self._next_sequence_number = event.get("sequence_number", self._next_sequence_number) + 1
        if event["type"] in _LAST_EVENTS:
            self._is_complete = True
            self.usage = openai_usage(self._response.get("usage"))
        if event["type"] == "response.failed":
            self.relayed_error = error_from_payload(self._response.get("error"))
        self._pass_on(name, data)
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def save_id(self, provider: str) -> Steps[None]:
        self.has_unsaved_id = False
        yield from save_response(self._store, self._response["id"], {"provider": provider}, self._changes)

    def failure(self, error: ApiError) -> bytes:
        return failed_event(self._response, error, self._next_sequence_number)
