"""Watches an untranslated reply of /v1/responses."""

from ...core.errors import ApiError, cut_short, error_from_payload
from ...core.jsonio import Json, is_list, is_object
from ...core.overflow import OVERFLOW_CODE
from ...core.steps import Offload, Steps
from ...wire.payloads import load_payload, raise_if_error_event
from ..passage import Passage
from ..reply_io import ReplyWatcher
from .facts import LAST_EVENTS, ResponsesFacts
from .objects import failed_event, new_response, response_event
from .references import load_copy
from .storage import PackedInput, pack_input, save_copy, save_pin, save_response

_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress", "keepalive")
_NOT_CONTINUABLE = ("failed", "cancelled", "queued", "in_progress")  # a response's status


def output_item_ids(response: Json) -> list[str]:
    output = response.get("output")
    items = output if is_list(output) else []
    return [item["id"] for item in items if is_object(item) and isinstance(item.get("id"), str)]


class ResponsesWatcher(ReplyWatcher):
    """With `stores`, the response is noted as the caller's at its start, and its items at its end."""

    def __init__(self, body: Json, passage: Passage, stores: bool) -> None:
        super().__init__(passage)
        self._facts = ResponsesFacts(passage.outcome)
        self._body = body
        self._stores = stores
        self._store = passage.store
        self._changes = passage.changes
        self._response: Json = {}  # as last seen
        self._done_items: list[Json] = []  # some hosts leave them out of the last event
        self._next_sequence_number = 0
        self._is_complete = False
        self.is_opening = not body.get("background")  # such a caller needs the id at once

    def _saw_response(self, response: Json, is_last: bool) -> None:
        if is_last or not self._response:
            self.has_unsaved = isinstance(response.get("id"), str) and self._stores
        self._response = response
        if is_last:
            self._is_complete = True
            self._facts.see(response)

    def whole(self, reply: Json) -> None:
        if not (reply["id"] and is_list(reply["output"])):
            raise ValueError("not a response")
        self._saw_response(reply, is_last=True)

    def _saw_failure(self) -> None:
        error = error_from_payload(self._response.get("error"))
        if self.is_opening or error.code == OVERFLOW_CODE:  # clients compact on the usual code and words
            raise error
        self._outcome.relayed_error = error

    def feed(self, name: str, data: bytes) -> bool:
        try:
            return self._read_event(name, data)
        except ApiError as error:
            if error.code == OVERFLOW_CODE:  # Codex compacts only when that comes inside the stream
                self.is_opening = False
            raise

    def _read_event(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if data == b"[DONE]":
            return True
        if not data:
            return False
        event = load_payload(data)
        kind = event["type"]
        if kind == "error":
            raise error_from_payload(event)
        if event.get("response") or kind in LAST_EVENTS:
            self._saw_response(event.get("response") or self._response, is_last=kind in LAST_EVENTS)
        if isinstance(event.get("delta"), str):
            self._outcome.output_size += len(event["delta"])
        elif kind == "response.output_item.done" and is_object(event.get("item")):
            self._facts.see(event)
            if self._stores:
                self._done_items.append(event["item"])
        elif kind == "response.failed":
            self._saw_failure()
        sequence_number = event.get("sequence_number")
        if type(sequence_number) is int:
            self._next_sequence_number = sequence_number
        self._next_sequence_number += 1
        if self.is_opening:
            self.is_opening = kind in _OPENING_EVENTS
        self._pass_on(name, data)
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def save(self) -> Steps[None]:
        pin = self._passage.pin() if self._passage.native.keeps_state else None
        self.has_unsaved = False
        output: list[Json] = self._response.get("output") or self._done_items
        response: Json = self._response | {"output": [item for item in output if is_object(item)]}
        item_ids = output_item_ids(response)
        host_keeps_it = response.get("store") if pin else False  # None if the host does not say
        if host_keeps_it is None and self._passage.native.is_stranger and not self._body.get("background"):
            host_keeps_it = False  # it might answer a follow-up without its history, and give no sign of that
        packed = None
        if not host_keeps_it and self._is_complete and response.get("status") not in _NOT_CONTINUABLE:
            packed = yield from self._pack_conversation()
        if pin is None or host_keeps_it is False:
            if packed:
                yield from save_response(self._store, response, packed, self._changes, item_ids)
            return
        is_saved = False
        if packed:
            is_saved = yield from save_copy(self._store, response, packed, item_ids, pin)
        if not is_saved:
            yield from save_pin(self._store, response["id"], pin, item_ids, self._changes)

    def _pack_conversation(self) -> Steps[PackedInput | None]:
        """None if only the provider has its earlier turns."""
        items = yield from load_copy(self._body, self._store)
        if items is None:
            return None
        return (yield Offload(lambda: pack_input([item for item in items if is_object(item)])))

    def failure(self, error: ApiError) -> bytes:
        if self._response and not self.is_opening:
            return failed_event(self._response, error, self._next_sequence_number)
        # Only keep-alives have been sent, and SDKs take no other event before this one.
        response = new_response({"model": self._body.get("model")})
        return response_event("response.created", response, 0) + failed_event(response, error, 1)
