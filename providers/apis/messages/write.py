"""Writes the replies of /v1/messages."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import orjson

from ...core.errors import ApiError
from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Signature, Text, Usage, new_id
from ...core.jsonio import Json, load_object
from ...core.request import ProviderState
from ..reply_io import Writer, data_event
from .errors import error_event
from .signatures import CLAUDE_FORMAT, STATELESS_SIGNATURE, signature_for, signature_for_call
from .tool_input import ToolInput

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_LEGAL_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# By the type of a block: the type of its deltas, and their field.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


@dataclass(frozen=True, slots=True)
class ReplyOptions:
    """What the request says about its reply."""

    earlier_call_ids: frozenset[str] = frozenset()
    shows_thinking: bool = True
    # A caller that has neither tools nor thinking reads `content[0].text`, and has no use for a signature alone.
    takes_empty_thinking: bool = True


def usage_fields(usage: Usage | None) -> Json:
    """The SDKs need counts, so they are zero at the start of a stream. `input_tokens` leaves the cache out."""
    usage = usage or Usage(0, 0)
    read = usage.cached or 0
    written = usage.cache_write or 0
    fields: Json = {
        "input_tokens": max(usage.prompt - read - written, 0),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": usage.completion,
    }
    if usage.reasoning is not None:
        fields["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    return fields


def _stop_fields(finish: Finish) -> Json:
    if finish.reason == "stop" and finish.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_string}
    return {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}


class Blocks(Protocol):
    """Takes content blocks in Anthropic's form, one after another."""

    def open(self, block: Json) -> None: ...
    def add(self, text: str) -> None: ...
    def close(self, signature: str | None) -> None: ...


class _StreamedBlocks:
    """Content blocks as server-sent events."""

    def __init__(self) -> None:
        self.output: list[bytes] = []
        self._index = -1
        self._delta_start = b""

    def event(self, name: str, **fields: object) -> None:
        self.output.append(data_event({"type": name, **fields}, name))

    def open(self, block: Json) -> None:
        self._index += 1
        self.event("content_block_start", index=self._index, content_block=block)
        if block["type"] in _DELTAS:
            kind, name = _DELTAS[block["type"]]
            # Written once for each block, so that a token costs one small dump.
            self._delta_start = (
                "event: content_block_delta\n"
                f'data: {{"type":"content_block_delta","index":{self._index},"delta":{{"type":"{kind}","{name}":'
            ).encode()

    def add(self, text: str) -> None:
        self.output += (self._delta_start, orjson.dumps(text), b"}}\n\n")

    def close(self, signature: str | None) -> None:
        if signature:
            delta = {"type": "signature_delta", "signature": signature}
            self.event("content_block_delta", index=self._index, delta=delta)
        self.event("content_block_stop", index=self._index)


@dataclass(slots=True)
class _CollectedBlocks:
    """Content blocks as the list of a whole reply."""

    blocks: list[Json] = field(default_factory=list[Json])
    pieces: list[str] = field(default_factory=list[str])  # of the last block

    def open(self, block: Json) -> None:
        self.blocks.append(block)
        self.pieces = []

    def add(self, text: str) -> None:
        self.pieces.append(text)

    def close(self, signature: str | None) -> None:
        block = self.blocks[-1]
        text = "".join(self.pieces)
        if block["type"] == "text":
            block["text"] = text
        elif block["type"] == "thinking":
            block |= {"thinking": text, "signature": signature}
        elif block["type"] == "tool_use" and load_object(text) is not None:  # the token limit may have cut it
            block["input"] = orjson.Fragment(text)  # as written, so that long numbers keep their digits


class BlockBuilder:
    """Decides where one content block ends and the next begins."""

    def __init__(self, blocks: Blocks, options: ReplyOptions) -> None:
        self._blocks = blocks
        self._options = options
        self._used_ids = set(options.earlier_call_ids)
        self._open_type: str | None = None
        self._input = ToolInput()  # of the open call
        self._leading_space: list[str] = []  # held back, as Anthropic refuses a blank text block in a later turn
        self._states_after_text: list[ProviderState] = []  # they wait for a call

    def feed(self, event: Event) -> None:
        if type(event) is Text:
            self._text(event.text)
        elif type(event) is Reasoning:
            self._reasoning(event.text)
        elif type(event) is CallArguments:
            self._add_input(self._input.feed(event.text))
        elif type(event) is Signature:
            self._signature(event.state)
        elif type(event) is CallStart:
            self._start_call(event)
        elif type(event) is CallEnd:
            self._add_input(self._input.finish())
            self._close()
        elif type(event) is Finish:
            self._close()

    def _close(self, signature: str = STATELESS_SIGNATURE) -> None:
        if self._open_type:
            self._blocks.close(signature if self._open_type == "thinking" else None)
        self._open_type = None

    def _open(self, block: Json) -> None:
        self._close()
        self._leading_space = []
        self._blocks.open(block)
        self._open_type = block["type"]

    def _text(self, text: str) -> None:
        if self._open_type != "text":
            self._leading_space.append(text)
            if not text.strip():
                return
            text = "".join(self._leading_space)
            self._open({"type": "text", "text": ""})
        self._blocks.add(text)

    def _open_thinking(self) -> None:
        self._open({"type": "thinking", "thinking": "", "signature": ""})

    def _reasoning(self, text: str) -> None:
        if not self._options.shows_thinking:
            return
        if self._open_type != "thinking":
            self._open_thinking()
        self._blocks.add(text)

    def _signature(self, state: ProviderState) -> None:
        if self._open_type == "thinking" or state.format == CLAUDE_FORMAT:
            self._sign(state)
        elif self._open_type == "text":
            # Claude Code loses an answer that a thinking block follows. Providers need the state only for a call.
            self._states_after_text.append(state)
        elif self._options.takes_empty_thinking:
            self._sign(state)

    def _sign(self, state: ProviderState) -> None:
        is_claudes = state.format == CLAUDE_FORMAT
        if is_claudes and state.data.get("type") == "redacted_thinking":
            self._open(dict(state.data))
        elif self._open_type != "thinking":
            self._open_thinking()
            if is_claudes and state.data.get("thinking"):  # the signature covers it
                self._blocks.add(state.data["thinking"])
        self._close(signature_for(state))

    def _unique_id(self, call_id: str) -> str:
        """Some hosts number each turn's calls from zero, or use characters that Anthropic refuses in a later turn."""
        while call_id in self._used_ids or not _LEGAL_CALL_ID.fullmatch(call_id):
            digest = hashlib.sha256(f"{len(self._used_ids)} {call_id}".encode()).hexdigest()
            call_id = f"toolu_{digest[:24]}"
        self._used_ids.add(call_id)
        return call_id

    def _start_call(self, call: CallStart) -> None:
        for state in self._states_after_text:
            self._sign(state)
        self._states_after_text = []
        call_id = self._unique_id(call.id)
        if call.state:
            if self._open_type != "thinking":
                self._open_thinking()
            self._close(signature_for_call(call_id, call.state))
        self._open({"type": "tool_use", "id": call_id, "name": call.name, "input": {}})
        self._input = ToolInput()

    def _add_input(self, text: str) -> None:
        if text:
            self._blocks.add(text)


class MessagesWriter(Writer):
    def __init__(self, model: str, options: ReplyOptions) -> None:
        super().__init__()
        self._envelope: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model}
        self._options = options
        self._streamed = _StreamedBlocks()
        self._stream_builder: BlockBuilder | None = None

    def stream(self, events: Iterable[Event]) -> bytes:
        streamed = self._streamed
        if self._stream_builder is None:
            self._stream_builder = BlockBuilder(streamed, self._options)
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage_fields(None)}
            streamed.event("message_start", message=self._envelope | empty)
        for event in events:
            self._stream_builder.feed(event)
            if type(event) is Finish:
                usage = usage_fields(event.usage)
                streamed.event("message_delta", delta=_stop_fields(event), usage=usage, **self._extra_fields)
                streamed.event("message_stop")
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
        content = {"content": collected.blocks, **_stop_fields(finish), "usage": usage_fields(finish.usage)}
        return self._envelope | content | self._extra_fields

    def failure(self, error: ApiError) -> bytes:
        return error_event(error)
