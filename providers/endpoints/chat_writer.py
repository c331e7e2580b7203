"""Writes the replies of /v1/chat/completions."""

import time
from collections.abc import Iterable

import orjson

from ..events import CallArguments, CallStart, Event, Finish, Reasoning, Text, Usage
from ..ids import new_id
from ..jsonio import Json, is_object, without_none
from .writer import DONE, Writer, data_event


def usage_fields(usage: Usage) -> Json:
    fields: Json = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
    }
    if details := without_none({"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write}):
        fields["prompt_tokens_details"] = details
    if usage.reasoning is not None:
        fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return fields


class ChoiceWriter(Writer):
    """What chat and text completions share: an envelope around one choice, then usage and [DONE]."""

    def __init__(self, body: Json, id_prefix: str, kind: str) -> None:
        super().__init__()
        options = body.get("stream_options")
        self.wants_usage = not body.get("stream") or (is_object(options) and bool(options.get("include_usage")))
        self.envelope: Json = {
            "id": new_id(id_prefix),
            "object": kind,
            "created": int(time.time()),
            "model": body["model"],
        }

    def chunk(self, choice: Json, finish: str | None = None) -> bytes:
        fields = self.envelope | {"choices": [{"index": 0, **choice, "logprobs": None, "finish_reason": finish}]}
        if self.wants_usage:
            fields["usage"] = None
        return data_event(fields | self._extra_fields if finish else fields)

    def around(self, choice: Json) -> tuple[bytes, bytes]:
        """A chunk's bytes before and after the text that `choice` marks with NUL, so a token costs one small dump."""
        before, _, after = self.chunk(choice).rpartition(rb'"\u0000"')
        return before, after

    def last_chunks(self, choice: Json, reason: str, usage: Usage | None) -> bytes:
        if usage and self.wants_usage:
            counts = data_event(self.envelope | {"choices": [], "usage": usage_fields(usage)})
            return self.chunk(choice, reason) + counts + DONE
        return self.chunk(choice, reason) + DONE

    def document(self, choice: Json, reason: str, usage: Usage | None) -> Json:
        fields = self.envelope | {"choices": [{"index": 0, **choice, "logprobs": None, "finish_reason": reason}]}
        return fields | ({"usage": usage_fields(usage)} if usage else {}) | self._extra_fields


class ChatWriter(ChoiceWriter):
    def __init__(self, body: Json, as_functions: bool = False) -> None:
        super().__init__(body, "chatcmpl-", "chat.completion.chunk" if body.get("stream") else "chat.completion")
        self._as_functions = as_functions
        self._calls = 0
        self._text: tuple[bytes, bytes] | None = None
        self._reasoning: tuple[bytes, bytes] | None = None

    def _reason(self, finish: Finish) -> str:
        return "function_call" if self._as_functions and finish.reason == "tool_calls" else finish.reason

    def _call_chunk(self, function: Json, **identity: str) -> bytes:
        if self._as_functions:
            return self.chunk({"delta": {"function_call": function}})
        return self.chunk({"delta": {"tool_calls": [{"index": self._calls - 1, **identity, "function": function}]}})

    def stream(self, events: Iterable[Event]) -> bytes:
        out: list[bytes] = []
        if self._text is None:
            self._text = self.around({"delta": {"content": "\0"}})
            out.append(self.chunk({"delta": {"role": "assistant", "content": ""}}))
        before, after = self._text
        for event in events:
            if type(event) is Text:
                out += (before, orjson.dumps(event.text), after)
            elif type(event) is Reasoning:
                self._reasoning = self._reasoning or self.around({"delta": {"reasoning_content": "\0"}})
                out.append(orjson.dumps(event.text).join(self._reasoning))
            elif type(event) is CallArguments:
                out.append(self._call_chunk({"arguments": event.text}))
            elif type(event) is CallStart:
                self._calls += 1
                out.append(self._call_chunk({"name": event.name, "arguments": ""}, id=event.id, type="function"))
            elif type(event) is Finish:
                out.append(self.last_chunks({"delta": {}}, self._reason(event), event.usage))
        return b"".join(out)

    def whole(self, events: list[Event]) -> Json:
        text: list[str] = []
        reasoning: list[str] = []
        started: list[tuple[CallStart, list[str]]] = []
        for event in events:
            if type(event) is Text:
                text.append(event.text)
            elif type(event) is Reasoning:
                reasoning.append(event.text)
            elif type(event) is CallStart:
                started.append((event, []))
            elif type(event) is CallArguments:
                started[-1][1].append(event.text)
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": "".join(pieces)}}
            for call, pieces in started
        ]
        message: Json = {"role": "assistant", "content": "".join(text) if text or not calls else None, "refusal": None}
        if reasoning:
            message["reasoning_content"] = "".join(reasoning)
        if calls:
            message |= {"function_call": calls[0]["function"]} if self._as_functions else {"tool_calls": calls}
        finish = events[-1]
        assert type(finish) is Finish
        return self.document({"message": message}, self._reason(finish), finish.usage)
