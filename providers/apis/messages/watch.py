"""Watches an untranslated reply of /v1/messages."""

import orjson

from ...core.errors import ApiError, cut_short, error_from_payload
from ...core.estimates import prompt_tokens, tokens_in
from ...core.events import Usage
from ...core.jsonio import Json, compact, is_list
from ...wire.payloads import load_payload, raise_if_error_event
from ..passage import Passage
from ..reply_io import ReplyWatcher
from .errors import error_event
from .facts import MessagesFacts
from .write import usage_fields


class MessagesWatcher(ReplyWatcher):
    def __init__(self, body: Json, passage: Passage) -> None:
        super().__init__(passage)
        self._body = body
        self.is_opening = True
        self._facts = MessagesFacts(passage.outcome)
        self._is_complete = False

    def whole(self, reply: Json) -> None:
        if not is_list(reply["content"]) or "stop_reason" not in reply:
            raise TypeError("not a message")
        self._facts.see(reply)
        if not self._is_counted():
            self._outcome.output_size = len(compact(reply["content"]))
            self._output.append(orjson.dumps(reply | {"usage": self._estimated_usage()}))

    def _is_counted(self) -> bool:
        return bool(self._outcome.usage and self._outcome.usage.prompt)

    def _estimated_usage(self) -> Json:
        outcome = self._outcome
        written = outcome.usage and outcome.usage.completion
        outcome.usage = Usage(prompt_tokens(self._body), written or tokens_in(outcome.output_size))
        outcome.mark_as_estimate()
        return usage_fields(outcome.usage)

    def _with_usage(self, event: Json, data: bytes) -> bytes:
        """The SDKs need counts in both of these events. Many hosts know theirs only at the end."""
        if event["type"] == "message_start" and not event["message"].get("usage"):
            return orjson.dumps(event | {"message": event["message"] | {"usage": usage_fields(None)}})
        if event["type"] == "message_delta" and not self._is_counted():
            return orjson.dumps(event | {"usage": self._estimated_usage()})
        return data

    def feed(self, name: str, data: bytes) -> bool:
        if name == "error":  # tested here, to spare each token a call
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
        elif kind == "error":
            raise error_from_payload(event)
        elif kind == "ping" and self.is_opening:
            return False  # the caller gets our own pings
        elif kind != "message_stop":
            self._facts.see(event)
            data = self._with_usage(event, data)
        else:
            if not (self._outcome.finish_reason or self._outcome.relayed_error):
                raise cut_short()
            self._is_complete = True
        self.is_opening = self.is_opening and kind == "message_start"
        self._pass_on(name or kind, data)  # the SDKs skip an event that has no name
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def failure(self, error: ApiError) -> bytes:
        return error_event(error)
