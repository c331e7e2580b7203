"""Writes the replies of /v1/chat/completions."""

from collections.abc import Iterable, Set

import orjson

from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Text
from ...core.jsonio import Json
from ..base import Asked
from ..callers import is_mistrals_sdk
from ..custom_tools import input_from_arguments
from .choices import TEXT_PLACEHOLDER, ChoiceWriter


class ChatWriter(ChoiceWriter):
    """`as_functions` asks for the deprecated `function_call`. `custom_tools` names those whose input is free text."""

    def __init__(self, asked: Asked, choice_count: int, as_functions: bool, custom_tools: Set[str]) -> None:
        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        super().__init__(asked.body, choice_count, "chatcmpl-", kind)
        self._as_functions = as_functions
        self._later_name: Json = {"name": ""} if is_mistrals_sdk(asked.headers) else {}
        self._custom_tools = custom_tools
        self._call_count = 0  # in the choice being streamed
        self._custom_call: CallStart | None = None  # held back until its arguments can be read
        self._custom_arguments: list[str] = []
        self._around_text: tuple[bytes, bytes] | None = None
        self._around_reasoning: tuple[bytes, bytes] | None = None

    def _finish_reason(self, finish: Finish) -> str:
        return "function_call" if self._as_functions and finish.reason == "tool_calls" else finish.reason

    def _tool_call(self, call: CallStart, arguments: str) -> Json:
        if call.name in self._custom_tools:
            custom = {"name": call.name, "input": input_from_arguments(call.name, arguments)}
            return {"id": call.id, "type": "custom", "custom": custom}
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _call_chunk(self, fields: Json) -> bytes:
        if self._as_functions:
            return self._chunk({"delta": {"function_call": fields["function"]}})
        return self._chunk({"delta": {"tool_calls": [{"index": self._call_count - 1} | fields]}})

    def _stream_call(self, event: CallStart | CallArguments | CallEnd) -> bytes:
        if isinstance(event, CallStart):
            self._call_count += 1
            if event.name not in self._custom_tools:
                return self._call_chunk(self._tool_call(event, ""))
            self._custom_call = event
            self._custom_arguments = []
        elif isinstance(event, CallArguments):
            if self._custom_call is None:
                return self._call_chunk({"function": self._later_name | {"arguments": event.text}})
            self._custom_arguments.append(event.text)
        elif self._custom_call:
            call = self._tool_call(self._custom_call, "".join(self._custom_arguments))
            self._custom_call = None
            return self._call_chunk(call)
        return b""

    def _stream_reasoning(self, text: str) -> bytes:
        if self._around_reasoning is None:
            self._around_reasoning = self._chunk_around_text({"delta": {self.reasoning_field: TEXT_PLACEHOLDER}})
        return orjson.dumps(text).join(self._around_reasoning)

    def _stream_finish(self, finish: Finish) -> bytes:
        self._call_count = 0
        self._custom_call = None
        self._around_text = None
        self._around_reasoning = None
        return self._end_choice({"delta": {}, "finish_reason": self._finish_reason(finish)}, finish.usage)

    def stream(self, events: Iterable[Event]) -> bytes:
        out: list[bytes] = []
        for event in events:
            if self._around_text is None:  # a choice begins
                self._around_text = self._chunk_around_text({"delta": {"content": TEXT_PLACEHOLDER}})
                out.append(self._chunk({"delta": {"role": "assistant", "content": ""}}))
            if type(event) is Text:
                out.append(orjson.dumps(event.text).join(self._around_text))
            elif type(event) is Reasoning:
                out.append(self._stream_reasoning(event.text))
            elif type(event) is Logprobs:
                out.append(self._chunk({"delta": {}, "logprobs": {"content": event.entries, "refusal": None}}))
            elif type(event) is Finish:
                out.append(self._stream_finish(event))
            elif isinstance(event, CallStart | CallArguments | CallEnd):
                out.append(self._stream_call(event))
        return b"".join(out)

    def _whole_calls(self, events: list[Event]) -> list[Json]:
        calls: list[Json] = []
        open_call: CallStart | None = None
        arguments: list[str] = []
        for event in events:
            if type(event) is CallStart:
                open_call = event
                arguments = []
            elif type(event) is CallArguments:
                arguments.append(event.text)
            elif type(event) is CallEnd and open_call:
                calls.append(self._tool_call(open_call, "".join(arguments)))
                open_call = None
        if open_call and open_call.name not in self._custom_tools:  # cut short, as the finish reason says
            calls.append(self._tool_call(open_call, "".join(arguments)))
        return calls

    def _whole_choice(self, events: list[Event], finish: Finish) -> Json:
        text = "".join([event.text for event in events if type(event) is Text])
        reasoning = "".join([event.text for event in events if type(event) is Reasoning])
        logprobs = [entry for event in events if type(event) is Logprobs for entry in event.entries]
        calls = self._whole_calls(events)
        message: Json = {"role": "assistant", "content": None if calls and not text else text, "refusal": None}
        if reasoning:
            message[self.reasoning_field] = reasoning
        if calls and self._as_functions:
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        choice: Json = {"message": message, "finish_reason": self._finish_reason(finish)}
        if logprobs:
            choice["logprobs"] = {"content": logprobs, "refusal": None}
        return choice
