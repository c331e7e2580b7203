"""Writes the replies of Converse. Its blocks begin and end where Anthropic's do."""

import base64
import time
from collections.abc import Iterable

import orjson

from ...core.errors import ApiError
from ...core.events import Event, Finish, Usage
from ...core.jsonio import Json, load_object, without_none
from ..messages.write import BlockBuilder, ReplyOptions
from ..reply_io import Writer
from .frames import error_frame, frame

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "content_filtered",
}


def _stop_reason(finish: Finish) -> Json:
    is_at_stop_string = finish.reason == "stop" and finish.stop_string
    return {"stopReason": "stop_sequence" if is_at_stop_string else _STOP_REASONS[finish.reason]}


def _usage_fields(usage: Usage) -> Json:
    """`inputTokens` leaves the cache out."""
    counts = {
        "inputTokens": max(usage.prompt - (usage.cached or 0) - (usage.cache_write or 0), 0),
        "outputTokens": usage.completion,
        "totalTokens": usage.prompt + usage.completion,
    }
    return counts | without_none({"cacheReadInputTokens": usage.cached, "cacheWriteInputTokens": usage.cache_write})


def _redacted(block: Json) -> Json:
    return {"reasoningContent": {"redactedContent": base64.b64encode(str(block.get("data")).encode()).decode()}}


def _tool_use(block: Json) -> Json:
    return {"toolUseId": block["id"], "name": block["name"]}


class _StreamedBlocks:
    def __init__(self) -> None:
        self.output: list[bytes] = []
        self._index = -1
        self._type = ""

    def event(self, name: str, payload: Json) -> None:
        self.output.append(frame(name, orjson.dumps(payload)))

    def _delta(self, delta: Json) -> None:
        self.event("contentBlockDelta", {"contentBlockIndex": self._index, "delta": delta})

    def open(self, block: Json) -> None:
        self._index += 1
        self._type = block["type"]
        if self._type == "tool_use":
            self.event("contentBlockStart", {"contentBlockIndex": self._index, "start": {"toolUse": _tool_use(block)}})
        elif self._type == "redacted_thinking":
            self._delta(_redacted(block))
        elif self._type == "thinking":  # clients that get only a signature would build a block without its text
            self.add("")

    def add(self, text: str) -> None:
        if self._type == "text":
            self._delta({"text": text})
        elif self._type == "tool_use":
            self._delta({"toolUse": {"input": text}})
        else:
            self._delta({"reasoningContent": {"text": text}})

    def close(self, signature: str | None) -> None:
        if signature:
            self._delta({"reasoningContent": {"signature": signature}})
        self.event("contentBlockStop", {"contentBlockIndex": self._index})


class _CollectedBlocks:
    def __init__(self) -> None:
        self.content: list[Json] = []
        self._block: Json = {}
        self._pieces: list[str] = []

    def open(self, block: Json) -> None:
        self._block = block
        self._pieces = []

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def close(self, signature: str | None) -> None:
        text = "".join(self._pieces)
        match self._block["type"]:
            case "text":
                self.content.append({"text": text})
            case "thinking":
                self.content.append({"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}})
            case "redacted_thinking":
                self.content.append(_redacted(self._block))
            case _ if load_object(text) is not None:  # a call that the token limit has cut is left out
                self.content.append({"toolUse": _tool_use(self._block) | {"input": orjson.Fragment(text)}})
            case _:
                pass


class ConverseWriter(Writer):
    def __init__(self, options: ReplyOptions) -> None:
        super().__init__()
        self._options = options
        self._began = time.monotonic()
        self._streamed = _StreamedBlocks()
        self._stream_builder: BlockBuilder | None = None

    def _metadata(self, finish: Finish) -> Json:
        latency = round((time.monotonic() - self._began) * 1000)
        usage = _usage_fields(finish.usage or Usage(0, 0))
        return {"usage": usage, "metrics": {"latencyMs": latency}} | self._extra_fields

    def stream(self, events: Iterable[Event]) -> bytes:
        streamed = self._streamed
        if self._stream_builder is None:
            self._stream_builder = BlockBuilder(streamed, self._options)
            streamed.event("messageStart", {"role": "assistant"})
        for event in events:
            self._stream_builder.feed(event)
            if type(event) is Finish:
                streamed.event("messageStop", _stop_reason(event))
                streamed.event("metadata", self._metadata(event))
        piece = b"".join(streamed.output)
        streamed.output.clear()
        return piece

    def whole(self, events: list[Event]) -> Json:
        collected = _CollectedBlocks()
        builder = BlockBuilder(collected, self._options)
        for event in events:
            builder.feed(event)
        finish = events[-1]
        assert type(finish) is Finish
        output = {"message": {"role": "assistant", "content": collected.content}}
        return {"output": output} | _stop_reason(finish) | self._metadata(finish)

    def failure(self, error: ApiError) -> bytes:
        return error_frame(error)
