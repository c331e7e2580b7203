"""Writes the replies of /v1/responses."""

import time
from collections.abc import Iterable
from typing import Any

import orjson

from ...core.changes import Changes
from ...core.errors import ApiError, bad_gateway
from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Signature, Text
from ...core.jsonio import Json, load_object
from ...core.steps import Steps
from ...core.store import CallerStore
from ..custom_tools import input_from_arguments
from ..packed_state import pack_state
from ..reply_io import Writer, data_event
from .client_tools import CLIENT_TOOLS
from .objects import failed_event, item_id, new_response, output_text, usage_object
from .parse import ParsedRequest
from .parse_tools import ToolName
from .storage import pack_input, save_response

INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


def _client_tool_arguments(kind: str, text: str) -> Json:
    tool = CLIENT_TOOLS[kind]
    arguments = load_object(text)
    # A search has the parameters that the client gave it, and the client checks them.
    required: list[str] = [] if kind == "tool_search" else tool.parameters["required"]
    if arguments is None or not all(name in arguments for name in required):
        raise bad_gateway(f"The model called {kind} without the arguments that it takes.", "invalid_tool_call")
    return tool.default_arguments | arguments


class ResponsesWriter(Writer):
    """Turns events into output items, one after another, and stores the finished response."""

    def __init__(self, body: Json, parsed: ParsedRequest, store: CallerStore, changes: Changes) -> None:
        super().__init__()
        self._store = store
        self._changes = changes
        self._tool_names = parsed.tool_names
        self._streams = parsed.request.stream
        self._response = new_response(body)
        self._response["store"] = parsed.stores
        self._response["max_output_tokens"] = parsed.request.max_tokens
        # Packed now, because a large request is parsed on a thread, and answered on the event loop.
        self._packed_input = pack_input(parsed.items) if parsed.stores else None
        self._output: list[Json] = self._response["output"]
        self._item: Json = {}  # the one being written
        self._pieces: list[str] = []  # of its text or arguments
        self._logprobs: list[Json] = []
        self._unsent: list[bytes] = []
        self._sequence_number = 0

    def _emit(self, name: str, /, **fields: Any) -> None:
        if self._streams:
            name = f"response.{name}"
            self._unsent.append(data_event({"type": name, "sequence_number": self._sequence_number, **fields}, name))
            self._sequence_number += 1

    def _emit_in_item(self, name: str, /, **fields: Any) -> None:
        """Like `_emit`, which it does not call, because this runs for every token."""
        if self._streams:
            name = f"response.{name}"
            event = {
                "type": name,
                "sequence_number": self._sequence_number,
                "item_id": self._item["id"],
                "output_index": len(self._output) - 1,
                **fields,
            }
            self._unsent.append(data_event(event, name))
            self._sequence_number += 1

    def _begin(self) -> None:
        if self._streams and self._sequence_number == 0:
            self._emit("created", response=self._response)
            self._emit("in_progress", response=self._response)

    def _take_unsent(self) -> bytes:
        unsent = b"".join(self._unsent)
        self._unsent.clear()
        return unsent

    def _open(self, kind: str, id_prefix: str, /, **fields: Any) -> None:
        self._close("completed")
        index = len(self._output)
        self._item = {"id": item_id(id_prefix, self._response["id"], index), "type": kind, "status": "in_progress"}
        self._item |= fields
        self._output.append(self._item)
        self._emit("output_item.added", output_index=index, item=self._item)

    def _open_call(self, call: CallStart) -> None:
        tool = self._tool_names.get(call.name) or ToolName("function", call.name)
        names = {"name": tool.name, "namespace": tool.namespace} if tool.namespace else {"name": tool.name}
        if tool.kind == "function":
            self._open("function_call", "fc_", call_id=call.id, **names, arguments="")
        elif tool.kind == "custom":
            self._open("custom_tool_call", "ctc_", call_id=call.id, **names, input="")
        else:
            built_in = CLIENT_TOOLS[tool.kind]
            fields: Json = built_in.item_fields | {built_in.arguments_field: {}}
            self._open(f"{tool.kind}_call", built_in.id_prefix, call_id=call.id, **fields)

    def _finish_message(self, text: str) -> None:
        part = output_text(text, self._logprobs)
        self._logprobs = []
        self._item["content"] = [part]
        self._emit_in_item("output_text.done", content_index=0, text=text, logprobs=part["logprobs"])
        self._emit_in_item("content_part.done", content_index=0, part=part)

    def _finish_reasoning(self, text: str) -> None:
        if not self._pieces:
            return
        part = {"type": "summary_text", "text": text}
        self._item["summary"] = [part]
        if "encrypted_content" not in self._item:  # a model that signs its reasoning shows only a summary of it
            self._item["content"] = [{"type": "reasoning_text", "text": text}]
        self._emit_in_item("reasoning_summary_text.done", summary_index=0, text=text)
        self._emit_in_item("reasoning_summary_part.done", summary_index=0, part=part)

    def _finish_call(self, arguments: str) -> None:
        item = self._item
        if item["type"] == "function_call":
            self._emit_in_item("function_call_arguments.done", name=item["name"], arguments=arguments)
        elif item["type"] == "custom_tool_call":
            item["input"] = input_from_arguments(item["name"], arguments)
            self._emit_in_item("custom_tool_call_input.delta", delta=item["input"])
            self._emit_in_item("custom_tool_call_input.done", input=item["input"])
        else:
            kind = item["type"].removesuffix("_call")
            item[CLIENT_TOOLS[kind].arguments_field] = _client_tool_arguments(kind, arguments)

    def _close(self, status: str) -> None:
        item = self._item
        if not item:
            return
        text = "".join(self._pieces)
        if item["type"] == "function_call":
            item["arguments"] = text
        if item["type"] == "message":
            self._finish_message(text)
        elif item["type"] == "reasoning":
            self._finish_reasoning(text)
        elif item["type"] != "compaction" and status == "completed":
            self._finish_call(text)
        item["status"] = status
        # Codex runs every call that is done. Other tools' input is read only when whole, so it would run an empty one.
        if status == "completed" or item["type"] in ("message", "reasoning", "function_call"):
            self._emit("output_item.done", output_index=len(self._output) - 1, item=item)
        self._item = {}
        self._pieces = []

    def _add_text(self, text: str, logprobs: list[Json]) -> None:
        if self._item.get("type") != "message":
            self._open("message", "msg_", role="assistant", content=[])
            self._emit_in_item("content_part.added", content_index=0, part=output_text(""))
        self._pieces.append(text)
        self._logprobs += logprobs
        self._emit_in_item("output_text.delta", content_index=0, delta=text, logprobs=logprobs)

    def _open_reasoning(self) -> None:
        if self._item.get("type") != "reasoning":
            self._open("reasoning", "rs_", summary=[])

    def _add_reasoning(self, text: str) -> None:
        self._open_reasoning()
        if not self._pieces:
            part = {"type": "summary_text", "text": ""}
            self._emit_in_item("reasoning_summary_part.added", summary_index=0, part=part)
        self._pieces.append(text)
        self._emit_in_item("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _add_finish(self, finish: Finish) -> None:
        reason = INCOMPLETE_REASONS.get(finish.reason)
        status = "incomplete" if reason else "completed"
        self._close(status)
        self._response |= self._extra_fields | {
            "status": status,
            "completed_at": None if reason else int(time.time()),
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": usage_object(finish.usage) if finish.usage else None,
        }

    def _add(self, events: Iterable[Event]) -> None:
        self._begin()
        for event in events:
            if type(event) is Text:
                self._add_text(event.text, [])
            elif type(event) is Reasoning:
                self._add_reasoning(event.text)
            elif type(event) is CallArguments:
                self._pieces.append(event.text)
                if self._item["type"] == "function_call":
                    self._emit_in_item("function_call_arguments.delta", delta=event.text)
            elif type(event) is CallStart:
                self._open_call(event)
            elif type(event) is CallEnd:
                self._close("completed")
            elif type(event) is Signature:
                self._open_reasoning()
                self._item["encrypted_content"] = pack_state(event.state)
                self._close("completed")
            elif type(event) is Logprobs and self._item.get("type") == "message":
                self._add_text("", event.entries)
            elif type(event) is Finish:
                self._add_finish(event)

    def stream(self, events: Iterable[Event]) -> bytes:
        self._add(events)
        return self._take_unsent()

    def whole(self, events: list[Event]) -> Json:
        self._add(events)
        return self._response

    def conclude(self, events: list[Event], stream: bool) -> Steps[bytes]:
        response = self.whole(events)
        if self._packed_input:
            response["store"] = yield from save_response(self._store, response, self._packed_input, self._changes)
        if not stream:
            return orjson.dumps(response)
        self._emit(response["status"], response=response)
        return self._take_unsent()

    def failure(self, error: ApiError) -> bytes:
        self._begin()
        self._close("incomplete")
        return self._take_unsent() + failed_event(self._response, error, self._sequence_number)
