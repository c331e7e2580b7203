"""Writes the replies of /api/chat and /api/generate."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import orjson

from ...core.errors import ApiError, bad_gateway
from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Signature, Text
from ...core.jsonio import Json, compact, is_object
from ...core.steps import Steps
from ...core.store import CallerStore
from ...wire.payloads import load_leniently
from ..reply_io import Writer
from .call_ids import save_call_ids


def line(payload: Json) -> bytes:
    return orjson.dumps(payload, option=orjson.OPT_APPEND_NEWLINE)


def error_body(error: ApiError) -> Json:
    return {"error": error.message}


def piece(model: str, is_chat: bool, content: str = "", **more: Any) -> Json:
    """A line of a stream that is not its last. `more` is the thinking or the calls."""
    more = {name: value for name, value in more.items() if value}
    said = {"message": {"role": "assistant", "content": content, **more}} if is_chat else {"response": content, **more}
    return {"model": model, "created_at": datetime.now(UTC), **said, "done": False}


def _arguments(text: str) -> Json:
    try:
        arguments = load_leniently(text.encode(errors="replace"))
    except ValueError:
        arguments = None
    if not is_object(arguments):
        raise bad_gateway("The model wrote a tool call whose arguments are not a JSON object.", "malformed_tool_use")
    return arguments


def _spelt(call: Json) -> Json:
    """orjson cannot write an integer of more than 64 bits."""
    function = call["function"]
    return call | {"function": function | {"arguments": orjson.Fragment(compact(function["arguments"]))}}


class OllamaWriter(Writer):
    """`last_message` is the request's, and None for /api/generate."""

    def __init__(self, model: str, last_message: Any, store: CallerStore) -> None:
        super().__init__()
        self._model = model
        self._last_message = last_message
        self._is_chat = last_message is not None
        self._store = store
        self._began_at = time.monotonic_ns()
        self._first_output_at = 0
        self._calls: list[Json] = []
        self._open_call: CallStart | None = None
        self._open_arguments: list[str] = []
        self._has_thinking = False

    def _piece(self, content: str = "", **more: Any) -> Json:
        return piece(self._model, self._is_chat, content, **more)

    def _follow_calls(self, event: Event) -> bool:
        """Returns whether the event completes a call. Ollama has no form for a part of one."""
        if type(event) is CallStart:
            self._open_call = event
            self._open_arguments = []
            self._has_thinking |= event.state is not None
        elif type(event) is CallArguments:
            self._open_arguments.append(event.text)
        elif type(event) is CallEnd and self._open_call:
            arguments = _arguments("".join(self._open_arguments))
            function = {"index": len(self._calls), "name": self._open_call.name, "arguments": arguments}
            self._calls.append({"id": event.id, "function": function})
            return True
        elif type(event) is Reasoning or type(event) is Signature:
            self._has_thinking = True
        return False

    def _ending(self, finish: Finish) -> Json:
        """Apps divide by the durations, so none is zero. Those of a whole reply cannot be told apart."""
        now = time.monotonic_ns()
        first_output_at = self._first_output_at or self._began_at
        ending: Json = {
            "done": True,
            "done_reason": "stop" if finish.reason == "tool_calls" else finish.reason,
            "total_duration": now - self._began_at,
            "load_duration": 0,
            "prompt_eval_duration": max((self._first_output_at or now) - self._began_at, 1),
            "eval_duration": max(now - first_output_at, 1),
        }
        if finish.usage:
            ending |= {"prompt_eval_count": finish.usage.prompt, "eval_count": finish.usage.completion}
        return ending | self._extra_fields

    def stream(self, events: Iterable[Event]) -> bytes:
        pieces: list[Json] = []
        for event in events:
            if type(event) is Text:
                pieces.append(self._piece(event.text))
            elif self._follow_calls(event):
                pieces.append(self._piece(tool_calls=[_spelt(self._calls[-1])]))
            elif type(event) is Reasoning:
                pieces.append(self._piece(thinking=event.text))
            elif type(event) is Logprobs:
                pieces.append(self._piece() | {"logprobs": event.entries})
            elif type(event) is Finish:
                pieces.append(self._piece() | self._ending(event))
        self._first_output_at = self._first_output_at or time.monotonic_ns()
        return b"".join(map(line, pieces))

    def whole(self, events: list[Event]) -> Json:
        for event in events:
            self._follow_calls(event)
        text = "".join([event.text for event in events if type(event) is Text])
        thinking = "".join([event.text for event in events if type(event) is Reasoning])
        logprobs = [entry for event in events if type(event) is Logprobs for entry in event.entries]
        finish = events[-1]
        assert type(finish) is Finish
        reply = self._piece(text, thinking=thinking, tool_calls=[*map(_spelt, self._calls)]) | self._ending(finish)
        return reply | {"logprobs": logprobs} if logprobs else reply

    def conclude(self, events: list[Event], stream: bool) -> Steps[bytes]:
        output = yield from super().conclude(events, stream)
        if self._calls and self._has_thinking:
            yield from save_call_ids(self._store, self._last_message, self._calls)
        return output

    def failure(self, error: ApiError) -> bytes:
        return line(error_body(error))
