"""Reads a provider's reply in Bedrock's Converse format."""

import io
from typing import Any

from ...core.jsonio import Json
from ..decoder import BlockDecoder
from ..messages.facts import finish_reason
from .facts import read_usage


class ConverseDecoder(BlockDecoder):
    def __init__(self, state_format: str) -> None:
        super().__init__()
        self.state_format = state_format
        self._thinking = io.StringIO()
        self._signature = ""

    def _start_call(self, index: Any, use: Json) -> None:
        if use.get("type") == "server_tool_use":
            self.start_server_block(index)
        else:
            self.start_call_block(index, use.get("toolUseId"), use["name"], use.get("input"))

    def _add_thinking(self, content: Json) -> None:
        if "redactedContent" in content:
            self.signed({"reasoningContent": content})
        self._thinking.write(content.get("text") or "")
        self._signature += content.get("signature") or ""
        self.reasoning(content.get("text"))

    def _close_block(self, index: Any) -> None:
        self.stop_block(index)
        if self._signature:
            text = {"text": self._thinking.getvalue(), "signature": self._signature}
            self.signed({"reasoningContent": {"reasoningText": text}})
        self._thinking = io.StringIO()
        self._signature = ""

    def whole(self, reply: Json) -> None:
        self.usage = read_usage(reply)
        self.reason = finish_reason(reply["stopReason"])
        for block in reply["output"]["message"]["content"]:
            self.text(block.get("text"))
            for cited in block.get("citationsContent", {}).get("content", ()):
                self.text(cited.get("text"))
            thinking = block.get("reasoningContent")
            if thinking:
                self._add_thinking(thinking.get("reasoningText", thinking))
            if block.get("toolUse"):
                self._start_call(0, block["toolUse"])
            self._close_block(0)

    def event(self, name: str, payload: Json) -> None:
        index = payload.get("contentBlockIndex")
        match name:
            case "contentBlockDelta":
                delta = payload["delta"]
                if "text" in delta:
                    self.text(delta["text"])
                elif "reasoningContent" in delta:
                    self._add_thinking(delta["reasoningContent"])
                elif "toolUse" in delta:
                    self.add_input(index, delta["toolUse"].get("input"))
            case "contentBlockStart" if "toolUse" in payload["start"]:
                self._start_call(index, payload["start"]["toolUse"])
            case "contentBlockStop":
                self._close_block(index)
            case "messageStop":
                self.reason = finish_reason(payload["stopReason"])
            case "metadata":
                self.usage = read_usage(payload)
                self.done = self.reason is not None
            case _:
                pass
