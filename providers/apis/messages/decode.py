"""Reads a provider's reply in Anthropic's Messages format."""

import io
from typing import Any

from ...core.events import Usage
from ...core.jsonio import Json, without_none
from ..decoder import BlockDecoder
from .facts import CLAUDE_STATE, finish_reason, read_usage


class MessagesDecoder(BlockDecoder):
    state_format = CLAUDE_STATE

    def __init__(self) -> None:
        super().__init__()
        self._thinking_block: Json = {}  # the open one
        self._thinking_index: Any = None
        self._thinking = io.StringIO()
        self._counts: Json = {}

    def _open_block(self, index: Any, block: Json) -> None:
        match block["type"]:
            case "text":
                self.text(block.get("text"))
            case "thinking" | "redacted_thinking":
                self._thinking_block = block
                self._thinking_index = index
                self._thinking = io.StringIO()
                self._thinking.write(block.get("thinking") or "")
                self.reasoning(block.get("thinking"))
            case "tool_use":
                self.start_call_block(index, block.get("id"), block["name"], block.get("input"))
            case _:  # server-side tools are not the caller's to run
                self.start_server_block(index)

    def _close_block(self, index: Any) -> None:
        self.stop_block(index)
        block = self._thinking_block
        if not block or index != self._thinking_index:
            return
        self._thinking_block = {}
        if block.get("type") == "redacted_thinking":
            self.signed(block)
        elif block.get("signature"):
            self.signed(block | {"thinking": self._thinking.getvalue()})

    def _usage_so_far(self, usage: Json | None) -> Usage | None:
        """Counts are running totals: replace, never add."""
        self._counts |= without_none(usage or {})
        return read_usage(self._counts)

    def _stopped(self, fields: Json) -> None:
        if fields.get("stop_reason"):
            self.reason = finish_reason(fields["stop_reason"])
        self.stop_string = fields.get("stop_sequence")

    def whole(self, reply: Json) -> None:
        self.usage = self._usage_so_far(reply.get("usage"))
        self._stopped(reply)
        for block in reply["content"]:
            self._open_block(0, block)
            self._close_block(0)

    def event(self, name: str, payload: Json) -> None:
        match payload.get("type"):
            case "content_block_delta":
                delta = payload["delta"]
                match delta["type"]:
                    case "text_delta":
                        self.text(delta["text"])
                    case "input_json_delta":
                        self.add_input(payload.get("index"), delta["partial_json"])
                    case "thinking_delta":
                        self._thinking.write(delta["thinking"])
                        self.reasoning(delta["thinking"])
                    case "signature_delta":
                        block = self._thinking_block
                        block["signature"] = (block.get("signature") or "") + delta["signature"]
                    case _:
                        pass
            case "content_block_start":
                self._open_block(payload.get("index"), payload["content_block"])
            case "content_block_stop":
                self._close_block(payload.get("index"))
            case "message_start":
                self.early_usage = self._usage_so_far(payload["message"].get("usage"))
            case "message_delta":
                self.usage = self._usage_so_far(payload.get("usage"))
                self._stopped(payload["delta"])
            case "message_stop":
                self.done = True
            case _:
                pass
