"""Anthropic's Messages format."""

import base64
import hashlib
import io
import re
from collections.abc import Sequence
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.events import Usage
from ...core.jsonio import Json, without_none
from ...core.request import MediaPart, Part, ProviderState, Request, TextPart, Tool
from ...fitting.body_fields import drop_fields
from ...fitting.fit import FittedRequest, Fitting, FormatLimits, fit_request
from ...fitting.history import ToolUse, ToolUseResult, TurnBlock
from ...wire.payloads import read_count, usage_with_cache
from ..block_decoder import FittedRequestDecoder
from ..decoder import Decoder
from .facts import CLAUDE_STATE_FORMAT, IMAGE_TYPES, check_image, set_stop_reason, takes_cache_mark

STATE_FORMAT = CLAUDE_STATE_FORMAT
_LIMITS = FormatLimits(STATE_FORMAT, max_name_length=128)
_MAX_USER_LENGTH = 256
_ADDRESS_OR_PHONE = re.compile(r"@|^\+[\d ()-]{7,20}$")


def _text_source(part: MediaPart) -> Json:
    try:
        return {"type": "text", "media_type": "text/plain", "data": base64.b64decode(part.data).decode()}
    except ValueError:
        raise bad_request("messages", "a text file is not base64 of UTF-8.") from None


def _media(part: MediaPart, changes: Changes) -> Json:
    if part.kind == "audio":
        raise bad_request("messages", "Claude takes no input_audio.")
    source: Json = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if part.url:
        source = {"type": "url", "url": part.url}
    if part.kind == "image" or part.media_type in IMAGE_TYPES:
        check_image(part, changes)
        return {"type": "image", "source": source}
    if part.media_type.startswith("text/"):
        source = _text_source(part)
    elif not part.url and part.media_type != "application/pdf":
        raise bad_request("messages", f"a file is {part.media_type or 'of no known type'}; Claude takes PDF and text.")
    return without_none({"type": "document", "source": source, "title": part.filename or None})


def _part(part: Part, changes: Changes) -> Json:
    return {"type": "text", "text": part.text} if isinstance(part, TextPart) else _media(part, changes)


def _content(blocks: Sequence[TurnBlock], fitting: Fitting) -> list[Json]:
    content: list[Json] = []
    encoded: Json
    for block in blocks:
        if type(block) is TextPart:
            encoded = {"type": "text", "text": block.text}
        elif type(block) is ToolUse:
            encoded = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        elif type(block) is ToolUseResult:
            encoded = {"type": "tool_result", "tool_use_id": block.id}
            if block.failed:
                encoded["is_error"] = True
            if block.parts:
                encoded["content"] = [_part(part, fitting.changes) for part in block.parts]
        elif isinstance(block, ProviderState):
            content.append(block.data)
            continue
        else:
            assert isinstance(block, MediaPart)
            encoded = _media(block, fitting.changes)
        if block.cache and takes_cache_mark(fitting.quirks.caching != "none", fitting.changes):
            encoded["cache_control"] = block.cache
        content.append(encoded)
    return content


def _tool(tool: Tool, fitting: Fitting) -> Json:
    encoded: Json = {"name": tool.name}
    if tool.description:
        encoded["description"] = tool.description
    encoded["input_schema"] = tool.parameters
    if tool.strict:
        encoded["strict"] = True
    if tool.cache and takes_cache_mark(fitting.quirks.caching == "all", fitting.changes):
        encoded["cache_control"] = tool.cache
    return encoded


def _tool_choice(fitted: FittedRequest, parallel_calls: bool) -> Json:
    choice: Json = {"type": fitted.tool_choice or "auto"}
    if fitted.forced_tool:
        choice = {"type": "tool", "name": fitted.forced_tool}
    elif fitted.tool_choice == "required":
        choice = {"type": "any"}
    if not parallel_calls and fitted.tool_choice != "none":
        choice["disable_parallel_tool_use"] = True
    return choice


def user_metadata(request: Request) -> Json:
    """Anthropic refuses an id that is long or names a person, so such a one goes as its digest."""
    user = request.options.pop("safety_identifier", None) or request.options.pop("user", None)
    if not user:
        return {}
    user = str(user)
    if len(user) > _MAX_USER_LENGTH or _ADDRESS_OR_PHONE.search(user):
        user = hashlib.sha256(user.encode()).hexdigest()
    return {"metadata": {"user_id": user}}


def encode_messages(request: Request, fitting: Fitting) -> tuple[Json, Decoder]:
    """The body, less `model` and `stream`, which each host takes in its own way."""
    fitted = fit_request(request, _LIMITS, fitting)
    body = user_metadata(request)
    body["max_tokens"] = fitted.max_tokens
    body |= fitted.sampling
    last_mark = request.options.pop("cache_control", None)
    if last_mark and takes_cache_mark(fitting.quirks.caching != "none", fitting.changes):
        body["cache_control"] = last_mark
    if fitted.history.system:
        body["system"] = _content(fitted.history.system, fitting)
    if fitted.tools:
        body["tools"] = [_tool(tool, fitting) for tool in fitted.tools]
        if fitted.tool_choice or not request.parallel_calls:
            body["tool_choice"] = _tool_choice(fitted, request.parallel_calls)
    body["messages"] = [{"role": turn.role, "content": _content(turn.blocks, fitting)} for turn in fitted.history.turns]
    if fitted.stop:
        body["stop_sequences"] = fitted.stop
    if fitted.reasoning.thinking:
        body["thinking"] = fitted.reasoning.thinking
    output_format = fitted.schema and {"type": "json_schema", "schema": fitted.schema}
    output_config = without_none({"effort": fitted.reasoning.effort, "format": output_format})
    if output_config:
        body["output_config"] = output_config
    return drop_fields(body, fitting.quirks.drop_fields, fitting.changes), MessagesDecoder(fitted)


class MessagesDecoder(FittedRequestDecoder):
    state_format = STATE_FORMAT

    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted)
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
        counts = self._counts
        read = counts.get("cache_read_input_tokens")
        written = counts.get("cache_creation_input_tokens")
        total = usage_with_cache(counts.get("input_tokens"), counts.get("output_tokens"), read, written)
        if total and "output_tokens_details" in counts:
            total.reasoning = read_count(counts["output_tokens_details"].get("thinking_tokens"))
        if total and "cache_creation" in counts:
            total.cache_write_1h = read_count(counts["cache_creation"].get("ephemeral_1h_input_tokens"))
        return total

    def whole(self, reply: Json) -> None:
        set_stop_reason(self, reply["stop_reason"])
        self.stop_string = reply.get("stop_sequence")
        for block in reply["content"]:
            self._open_block(0, block)
            self._close_block(0)
        self.usage = self._usage_so_far(reply.get("usage"))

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
                set_stop_reason(self, payload["delta"].get("stop_reason"))
                self.stop_string = payload["delta"].get("stop_sequence")
                self.usage = self._usage_so_far(payload.get("usage"))
            case "message_stop":
                self.done = True
            case _:
                pass
