"""Watches an untranslated reply of /v1/responses."""

from ...core.changes import Changes
from ...core.errors import ApiError, cut_short, error_from_payload
from ...core.jsonio import Json, is_list, is_object
from ...core.overflow import OVERFLOW_CODE
from ...core.pins import Pin
from ...core.steps import Offload, Steps
from ...core.store import CallerStore
from ...wire.payloads import load_payload, openai_usage, raise_if_error_event
from ..watcher import ReplyWatcher
from .objects import failed_event, new_response, response_event
from .references import load_copy
from .storage import PackedInput, pack_input, save_copy, save_pin, save_response

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_NOT_CONTINUABLE = ("failed", "cancelled", "queued", "in_progress")  # a response's status


def output_item_ids(response: Json) -> list[str]:
    output = response.get("output")
    items = output if is_list(output) else []
    return [item["id"] for item in items if is_object(item) and isinstance(item.get("id"), str)]


def _finish_reason(response: Json) -> str | None:
    if response.get("status") == "incomplete":
        details: Json = response.get("incomplete_details") or {}
        return "content_filter" if details.get("reason") == "content_filter" else "length"
    if response.get("status") != "completed":
        return None
    last_item = response["output"][-1] if response.get("output") else None
    return "tool_calls" if is_object(last_item) and last_item.get("call_id") else "stop"


class ResponsesWatcher(ReplyWatcher):
    """With `stores`, the response is noted as the caller's at its start, and its items at its end."""

    def __init__(self, body: Json, store: CallerStore, changes: Changes, stores: bool) -> None:
        super().__init__()
        self._body = body
        self._stores = stores
        self._store = store
        self._changes = changes
        self._response: Json = {}  # as last seen
        self._done_items: list[Json] = []  # some hosts leave them out of the last event
        self._next_sequence_number = 0
        self._is_complete = False

    def _saw_response(self, response: Json, is_last: bool) -> None:
        if is_last or not self._response:
            self.has_unsaved_id = isinstance(response.get("id"), str) and self._stores
        self._response = response
        if is_last:
            self._is_complete = True
            self.usage = openai_usage(response.get("usage"))
            self.finish_reason = _finish_reason(response)

    def whole(self, reply: Json) -> None:
        if not (reply["id"] and is_list(reply["output"])):
            raise ValueError("not a response")
        self._saw_response(reply, is_last=True)

    def _saw_failure(self) -> None:
        error = error_from_payload(self._response.get("error"))
        if error.code == OVERFLOW_CODE:  # clients compact on the usual code and words, which this has
            raise error
        self.relayed_error = error

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if data == b"[DONE]":
            return True
        if not data:
            return False
        event = load_payload(data)
        kind = event["type"]
        if kind == "error":
            raise error_from_payload(event)
        if event.get("response") or kind in _LAST_EVENTS:
            self._saw_response(event.get("response") or self._response, is_last=kind in _LAST_EVENTS)
        if isinstance(event.get("delta"), str):
            self.output_size += len(event["delta"])
        elif kind == "response.output_item.done" and self._stores and is_object(event.get("item")):
            self._done_items.append(event["item"])
        elif kind == "response.failed":
            self._saw_failure()
        sequence_number = event.get("sequence_number")
        if type(sequence_number) is int:
            self._next_sequence_number = sequence_number
        self._next_sequence_number += 1
        self._pass_on(name, data)
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def save_id(self, pin: Pin | None) -> Steps[None]:
        self.has_unsaved_id = False
        output: list[Json] = self._response.get("output") or self._done_items
        response: Json = self._response | {"output": [item for item in output if is_object(item)]}
        item_ids = output_item_ids(response)
        host_keeps_it = response.get("store") if pin else False  # None if the host does not say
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
        if self._response:
            return failed_event(self._response, error, self._next_sequence_number)
        # Only keep-alives have been sent, and SDKs take no other event before this one.
        response = new_response({"model": self._body.get("model")})
        return response_event("response.created", response, 0) + failed_event(response, error, 1)
