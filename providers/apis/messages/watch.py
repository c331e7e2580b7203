"""Watches an untranslated reply of /v1/messages."""

from ...core.errors import ApiError, cut_short
from ...core.jsonio import Json, is_list
from ...wire.payloads import load_payload, raise_if_error_event
from ..passage import Passage
from ..reply_io import ReplyWatcher
from .errors import error_event
from .facts import MessagesFacts


class MessagesWatcher(ReplyWatcher):
    def __init__(self, passage: Passage) -> None:
        super().__init__(passage)
        self._facts = MessagesFacts(passage.outcome)
        self._has_begun = False
        self._is_complete = False

    def whole(self, reply: Json) -> None:
        if not is_list(reply["content"]) or "stop_reason" not in reply:
            raise TypeError("not a message")
        self._facts.see(reply)

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if not data:
            return False
        event = load_payload(data)
        kind = event["type"]
        if kind == "content_block_delta":
            delta = event["delta"]
            self._outcome.output_size += len(
                delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
            )
        elif kind == "ping" and not self._has_begun:
            return False  # it would count as output, and so rule out a retry; the caller gets our own pings
        elif kind != "message_stop":
            self._has_begun = True
            self._facts.see(event)
        else:
            if not (self._outcome.finish_reason or self._outcome.relayed_error):
                raise cut_short()
            self._is_complete = True
        self._pass_on(name or kind, data)  # the SDKs skip an event that has no name
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def failure(self, error: ApiError) -> bytes:
        return error_event(error)
