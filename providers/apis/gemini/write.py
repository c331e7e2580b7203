"""Writes the replies of Gemini's generateContent."""

from collections.abc import Iterable
from itertools import groupby

import orjson

from ...core.errors import ApiError, bad_gateway
from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Signature, Text, Usage, new_id
from ...core.jsonio import Json, compact, is_object, load_object
from ...core.reply import Framing
from ...core.request import Thinking
from ...wire.payloads import load_leniently
from ..reply_io import Writer
from .errors import error_body
from .signatures import Carried, sign

EVENTS = Framing("text/event-stream")  # without comments, at which Google's SDKs stop reading
WRAPPED_EVENTS = Framing("text/event-stream; charset=utf-8")  # Code Assist's, which has each reply in `response`
ARRAY = Framing("application/json")  # a stream that was asked for without `alt=sse`
_FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
_EMPTY_CHUNK = b'data: {"candidates":[{"content":{"role":"model","parts":[{"text":""}]},"index":0}]}\r\n\r\n'


def keep_alive(framing: Framing) -> bytes:
    return _EMPTY_CHUNK if framing is EVENTS else b"\n"


class Chunks:
    """Frames the chunks of one stream."""

    def __init__(self, framing: Framing) -> None:
        self._is_array = framing is ARRAY
        self.is_wrapped = framing is WRAPPED_EVENTS
        self._separator = b"["

    def wrapped(self, data: bytes) -> bytes:
        return b'{"response":%b}' % data if self.is_wrapped else data

    def chunk(self, data: bytes) -> bytes:
        if not self._is_array:
            return b"data: %b\r\n\r\n" % self.wrapped(data).replace(b"\n", b" ")
        piece = self._separator + data
        self._separator = b",\r\n"
        return piece

    def end(self) -> bytes:
        return b"]" if self._is_array else b""

    def failure(self, error: ApiError) -> bytes:
        """Among events it is bare JSON, as from Google: the SDK for Node takes an error in an event for no news."""
        data = orjson.dumps(error_body(error))
        return self.chunk(data) + self.end() if self._is_array else data + b"\n"


def _usage_fields(usage: Usage) -> Json:
    thoughts = min(usage.reasoning or 0, usage.completion)
    optional = {"thoughtsTokenCount": thoughts, "cachedContentTokenCount": usage.cached}
    return {
        "promptTokenCount": usage.prompt,
        "candidatesTokenCount": usage.completion - thoughts,
        "totalTokenCount": usage.prompt + usage.completion,
        **{name: count for name, count in optional.items() if count},
    }


def _arguments(text: str) -> orjson.Fragment:
    """As they were written, so that long numbers keep their digits."""
    if load_object(text) is not None:
        return orjson.Fragment(text.replace("\r", " "))
    try:
        value = load_leniently(text.encode(errors="replace"))
    except ValueError:
        value = None
    if not is_object(value):
        raise bad_gateway("The model wrote a call whose arguments are not a JSON object.", "malformed_function_call")
    return orjson.Fragment(compact(value))


class _PartBuilder:
    """A call goes out whole, since clients run each one that they get. One that was cut short never goes out."""

    def __init__(self, shows_thoughts: bool) -> None:
        self._shows_thoughts = shows_thoughts
        self._call: CallStart | None = None
        self._arguments: list[str] = []
        self._unsigned: list[str] = []  # the reasoning since the last signature
        self._opening: list[Thinking] = []
        self._later: list[Thinking] = []
        self._has_output = False
        self._has_call = False

    def _keep(self, thinking: Thinking) -> None:
        (self._later if self._has_output else self._opening).append(thinking)
        self._unsigned = []

    def _signature(self, call: CallStart) -> str:
        if self._unsigned:
            self._opening.append(Thinking("".join(self._unsigned)))
        signature = sign(Carried(self._opening, self._later, call.id, call.state))
        self._unsigned = []
        self._opening = []
        self._later = []
        return signature

    def _whole_call(self, call: CallStart) -> Json:
        function = {"id": call.id, "name": call.name, "args": _arguments("".join(self._arguments))}
        self._has_output = self._has_call = True
        return {"functionCall": function, "thoughtSignature": self._signature(call)}

    def parts(self, events: Iterable[Event]) -> list[Json]:
        parts: list[Json] = []
        for event in events:
            if type(event) is Text:
                self._has_output = True
                parts.append({"text": event.text})
            elif type(event) is Reasoning:
                self._unsigned.append(event.text)
                if self._shows_thoughts:
                    parts.append({"text": event.text, "thought": True})
            elif type(event) is Signature:
                self._keep(Thinking("", event.state))
            elif type(event) is CallStart:
                self._call = event
                self._arguments = []
            elif type(event) is CallArguments:
                self._arguments.append(event.text)
            elif type(event) is CallEnd and self._call:
                parts.append(self._whole_call(self._call))
        return _joined(parts) if len(parts) > 1 else parts

    def close(self, parts: list[Json]) -> None:
        """Signs an answer without calls. Google's SDK forgets a turn whose last chunk has no part."""
        signs = bool(self._opening) and not self._has_call
        if not parts or (signs and parts[-1].get("thought")):
            parts.append({"text": ""})
        if signs:
            parts[-1]["thoughtSignature"] = sign(Carried(self._opening, []))


def _joined(parts: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for keys, run in groupby(parts, tuple):
        same = list(run)
        joined += [same[0] | {"text": "".join(part["text"] for part in same)}] if "text" in keys else same
    return joined


class GeminiWriter(Writer):
    def __init__(self, model: str, framing: Framing, shows_thoughts: bool) -> None:
        super().__init__()
        self._envelope = {"modelVersion": model, "responseId": new_id("")}
        self._chunks = Chunks(framing)
        self._builder = _PartBuilder(shows_thoughts)

    def _reply(self, parts: list[Json], finish: Finish | None) -> Json:
        candidate: Json = {"content": {"role": "model", "parts": parts}, "index": 0}
        reply: Json = {"candidates": [candidate], **self._envelope}
        if finish is None:
            return reply
        self._builder.close(parts)
        candidate["finishReason"] = _FINISH_REASONS[finish.reason]
        if finish.usage:
            reply["usageMetadata"] = _usage_fields(finish.usage)
        return reply | self._extra_fields

    def stream(self, events: Iterable[Event]) -> bytes:
        events = list(events)
        parts = self._builder.parts(events)
        finish = events[-1] if events and type(events[-1]) is Finish else None
        last = [parts.pop()] if finish and parts else []
        # One part to a chunk: Gemini CLI takes all of a chunk for a thought if its first part is one.
        piece = b"".join(self._chunks.chunk(orjson.dumps(self._reply([part], None))) for part in parts)
        if finish:
            piece += self._chunks.chunk(orjson.dumps(self._reply(last, finish))) + self._chunks.end()
        return piece

    def whole(self, events: list[Event]) -> Json:
        finish = events[-1]
        assert type(finish) is Finish
        reply = self._reply(self._builder.parts(events), finish)
        return {"response": reply} if self._chunks.is_wrapped else reply

    def failure(self, error: ApiError) -> bytes:
        return self._chunks.failure(error)
