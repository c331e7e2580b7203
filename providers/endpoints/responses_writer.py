"""Writes the replies of /v1/responses."""

import time
from collections.abc import Iterable
from typing import Any

import orjson

from ..changes import Changes
from ..errors import ApiError
from ..events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text, Usage
from ..ids import new_id
from ..jsonio import Json
from ..steps import Steps
from ..store import CallerStore
from .stored import OWN_ID_PREFIX, save_response
from .writer import Writer, data_event

_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": "disabled",
    "user": None,
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def _usage_fields(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached or 0, "cache_write_tokens": usage.cache_write or 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": usage.prompt + usage.completion,
    }


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def failed_event(response: Json, error: ApiError, sequence_number: int) -> bytes:
    code = "rate_limit_exceeded" if error.status == 429 else "server_error"
    failed = response | {"status": "failed", "error": {"code": code, "message": error.message}}
    payload = {"type": "response.failed", "sequence_number": sequence_number, "response": failed}
    return data_event(payload, "response.failed")


class ResponsesWriter(Writer):
    def __init__(self, body: Json, history: list[Json], store: CallerStore, changes: Changes) -> None:
        super().__init__()
        self._store = store
        self._changes = changes
        self._history = history
        self._streams = bool(body.get("stream"))
        self._output: list[Json] = []
        self._response: Json = {
            "id": new_id(OWN_ID_PREFIX),
            "object": "response",
            "created_at": int(time.time()),
            "model": body["model"],
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "usage": None,
        } | {name: default if body.get(name) is None else body[name] for name, default in _ECHOED.items()}
        self._item: Json = {}  # the one being written
        self._pieces: list[str] = []
        self._sent: list[bytes] = []
        self._sequence = 0

    def _emit(self, name: str, /, **fields: Any) -> None:
        if self._streams:
            name = f"response.{name}"
            self._sent.append(data_event({"type": name, "sequence_number": self._sequence, **fields}, name))
            self._sequence += 1

    def _emit_in_item(self, name: str, /, **fields: Any) -> None:
        self._emit(name, item_id=self._item["id"], output_index=len(self._output) - 1, **fields)

    def _open(self, kind: str, id_prefix: str, **fields: Any) -> None:
        self._close("completed")
        self._item = {"id": new_id(id_prefix), "type": kind, "status": "in_progress", **fields}
        self._output.append(self._item)
        self._emit("output_item.added", output_index=len(self._output) - 1, item=self._item)

    def _close(self, status: str) -> None:
        item, text = self._item, "".join(self._pieces)
        if not item:
            return
        if item["type"] == "message":
            item["content"] = [_output_text(text)]
            self._emit_in_item("output_text.done", content_index=0, text=text, logprobs=[])
            self._emit_in_item("content_part.done", content_index=0, part=item["content"][0])
        elif item["type"] == "reasoning":
            item["summary"] = [{"type": "summary_text", "text": text}]
            self._emit_in_item("reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_in_item("reasoning_summary_part.done", summary_index=0, part=item["summary"][0])
        else:
            item["arguments"] = text
            if status == "completed":
                self._emit_in_item("function_call_arguments.done", name=item["name"], arguments=text)
        item["status"] = status
        self._emit("output_item.done", output_index=len(self._output) - 1, item=item)
        self._item, self._pieces = {}, []

    def _add(self, events: Iterable[Event]) -> None:
        if not self._sequence:
            self._emit("created", response=self._response)
            self._emit("in_progress", response=self._response)
        for event in events:
            if type(event) is Text:
                if self._item.get("type") != "message":
                    self._open("message", "msg_", role="assistant", content=[])
                    self._emit_in_item("content_part.added", content_index=0, part=_output_text(""))
                self._pieces.append(event.text)
                self._emit_in_item("output_text.delta", content_index=0, delta=event.text, logprobs=[])
            elif type(event) is Reasoning:
                if self._item.get("type") != "reasoning":
                    self._open("reasoning", "rs_", summary=[])
                    part = {"type": "summary_text", "text": ""}
                    self._emit_in_item("reasoning_summary_part.added", summary_index=0, part=part)
                self._pieces.append(event.text)
                self._emit_in_item("reasoning_summary_text.delta", summary_index=0, delta=event.text)
            elif type(event) is CallStart:
                self._open("function_call", "fc_", call_id=event.id, name=event.name, arguments="")
            elif type(event) is CallArguments:
                self._pieces.append(event.text)
                self._emit_in_item("function_call_arguments.delta", delta=event.text)
            elif type(event) is CallEnd:
                self._close("completed")
            elif type(event) is Finish:
                cause = _INCOMPLETE.get(event.reason)
                self._close(status := "incomplete" if cause else "completed")
                self._response |= self._extra_fields | {
                    "status": status,
                    "incomplete_details": cause and {"reason": cause},
                    "usage": event.usage and _usage_fields(event.usage),
                }

    def stream(self, events: Iterable[Event]) -> bytes:
        self._add(events)
        sent, self._sent = self._sent, []
        return b"".join(sent)

    def whole(self, events: list[Event]) -> Json:
        self._add(events)
        return self._response

    def conclude(self, events: list[Event], stream: bool) -> Steps[bytes]:
        response = self.whole(events)
        if response["store"]:
            entry = {"response": response, "items": self._history + self._output}
            response["store"] = yield from save_response(self._store, response["id"], entry, self._changes)
        self._emit(response["status"], response=response)
        return self.stream(()) if stream else orjson.dumps(response)

    def failure(self, error: ApiError) -> bytes:
        self._close("incomplete")
        return self.stream(()) + failed_event(self._response, error, self._sequence)
