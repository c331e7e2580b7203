"""Bedrock's Converse format."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, without_none
from ...core.request import MediaPart, ProviderState, Request, TextPart
from ...fitting.body_fields import drop_fields
from ...fitting.fit import FittedRequest, Fitting, FormatLimits, fit_request
from ...fitting.history import ChatTurn, ToolUse, ToolUseResult, TurnBlock, media_kind
from ...fitting.reasoning import Reasoning
from ...quirks.model import Quirks
from ...wire.payloads import read_count, usage_with_cache
from ..block_decoder import FittedRequestDecoder
from ..decoder import Decoder
from ..messages.facts import CLAUDE_STATE_FORMAT, check_image, set_stop_reason, takes_cache_mark

STATE_FORMAT = "converse"
_MAX_NAME_LENGTH = 64
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "text/plain": "txt",
    "text/markdown": "md",
    "text/csv": "csv",
    "text/html": "html",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_MAX_STOP_STRINGS = 4


def _reasoning_block(thinking: Json) -> Json:
    """Claude's own block of thinking, as Converse writes it."""
    if thinking.get("type") == "redacted_thinking":
        redacted = base64.b64encode(str(thinking.get("data", "")).encode()).decode()
        return {"reasoningContent": {"redactedContent": redacted}}
    signed = {"text": thinking.get("thinking", ""), "signature": thinking.get("signature", "")}
    return {"reasoningContent": {"reasoningText": signed}}


def _cache_point(cache: Json) -> Json:
    return {"cachePoint": without_none({"type": "default", "ttl": cache.get("ttl")})}


class _Encoder:
    def __init__(self, quirks: Quirks, changes: Changes) -> None:
        self._quirks = quirks
        self._changes = changes
        self._document_count = 0

    def _media(self, part: MediaPart) -> Json:
        if part.url:
            raise bad_request("messages", "Bedrock takes no addresses, and the proxy fetches none; send a data: URL.")
        source = {"bytes": part.data}
        if media_kind(part) == "image":
            check_image(part, self._changes)
            return {"image": {"format": part.media_type.removeprefix("image/"), "source": source}}
        if part.kind == "audio" or part.media_type not in _DOCUMENT_FORMATS:
            raise bad_request("messages", f"Bedrock takes no {part.kind} of type {part.media_type or 'unknown'}.")
        self._document_count += 1  # names must be distinct, and from a small alphabet
        words = re.findall(r"[A-Za-z0-9-]+", part.filename[:150] or "document")
        name = " ".join([*words, f"({self._document_count})"])
        return {"document": {"format": _DOCUMENT_FORMATS[part.media_type], "name": name, "source": source}}

    def _result(self, block: ToolUseResult) -> Json:
        content = [self._block(part) for part in block.parts] or [{"text": "(no output)"}]
        result: Json = {"toolUseId": block.id, "content": content}
        if block.failed and self._quirks.claude:
            result["status"] = "error"
        elif block.failed:  # some families refuse `status`
            content.insert(0, {"text": "The tool failed."})
        return {"toolResult": result}

    def _block(self, block: TurnBlock) -> Json:
        if type(block) is TextPart:
            return {"text": block.text}
        if type(block) is ToolUse:
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": block.input}}
        if isinstance(block, ToolUseResult):
            return self._result(block)
        if isinstance(block, MediaPart):
            return self._media(block)
        assert isinstance(block, ProviderState)
        return _reasoning_block(block.data) if block.format == CLAUDE_STATE_FORMAT else block.data

    def _add_cache_point(self, content: list[Json], cache: Json) -> None:
        """Bedrock refuses one straight after a document, or after another."""
        at = len(content)
        while at and "document" in content[at - 1]:
            at -= 1
        if at < len(content):
            self._changes.inform("cache_control", "not sent after a document, where Bedrock refuses it")
        if at and "cachePoint" not in content[at - 1]:
            content.insert(at, _cache_point(cache))

    def content(self, blocks: Sequence[TurnBlock], takes_marks: bool, last_mark: Json | None = None) -> list[Json]:
        documents_before = self._document_count
        content: list[Json] = []
        mark = None  # a document's waits for the next block of another kind
        for block in blocks:
            content.append(self._block(block))
            own_mark: Json | None = getattr(block, "cache", None)  # thinking has no such field
            if own_mark and takes_cache_mark(takes_marks, self._changes):
                mark = own_mark
            if mark and "document" not in content[-1]:
                content.append(_cache_point(mark))
                mark = None
        if self._document_count > documents_before and not any("text" in block for block in content):
            is_all_in_results = not any("document" in block for block in content)
            if not (is_all_in_results and self._quirks.results_alone):
                content.append({"text": "(See the document.)"})
        if last_mark and takes_cache_mark(takes_marks, self._changes):
            mark = last_mark
        if mark:
            self._add_cache_point(content, mark)
        return content

    def turn(self, turn: ChatTurn, last_mark: Json | None = None) -> Json:
        quirks = self._quirks
        takes_marks = quirks.caching != "none" and (quirks.caches_tool_turns or not turn.has_tool_blocks)
        return {"role": turn.role, "content": self.content(turn.blocks, takes_marks, last_mark)}

    def tool_config(self, fitted: FittedRequest) -> Json:
        tools: list[Json] = []
        for tool in fitted.tools:
            spec: Json = {"name": tool.name, "inputSchema": {"json": tool.parameters}}
            if tool.description.strip():
                spec["description"] = tool.description.strip()
            if tool.strict:
                spec["strict"] = True
            tools.append({"toolSpec": spec})
            if tool.cache and takes_cache_mark(self._quirks.caching == "all", self._changes):
                tools.append(_cache_point(tool.cache))
        config: Json = {"tools": tools}
        if fitted.tool_choice == "required":
            config["toolChoice"] = {"tool": {"name": fitted.forced_tool}} if fitted.forced_tool else {"any": {}}
        return config


def _fit_novas_high_effort(fitted: FittedRequest, changes: Changes) -> FittedRequest:
    """At its high effort, Nova 2 refuses a token limit and sampling (inspect_ai#3767, bifrost#1116)."""
    if fitted.max_tokens:
        changes.note("reasoning_effort", "sent as medium, as the model takes no token limit with high")
        return replace(fitted, reasoning=Reasoning(effort="medium"))
    changes.drop(fitted.sampling, "the model refuses it at high effort")
    return replace(fitted, sampling={})


def _model_fields(fitted: FittedRequest, quirks: Quirks, changes: Changes) -> Json:
    """What Converse hands to the model unread."""
    fields = without_none({"thinking": fitted.reasoning.thinking, "top_k": fitted.sampling.get("top_k")})
    if not quirks.claude:
        changes.drop({"top_k": fields.pop("top_k", None)})
    effort = fitted.reasoning.effort
    match quirks.thinking if effort else None:
        case "reasoning_effort" | "reasoning_config" as name:
            fields[name] = effort
        case "reasoning.effort":
            fields["reasoning"] = {"effort": effort}
        case "reasoningConfig":
            fields["reasoningConfig"] = {"type": "enabled", "maxReasoningEffort": effort}
        case _:
            pass
    return fields


def _output_config(fitted: FittedRequest, quirks: Quirks) -> Json:
    config: Json = {}
    if fitted.reasoning.effort and quirks.thinking == "adaptive":
        config["effort"] = fitted.reasoning.effort
    if fitted.schema:
        structure = {"jsonSchema": {"schema": compact(fitted.schema), "name": "answer"}}
        config["textFormat"] = {"type": "json_schema", "structure": structure}
    return config


def encode_converse(request: Request, model: str, fitting: Fitting) -> tuple[Json, Decoder]:
    quirks = fitting.quirks
    changes = fitting.changes
    if request.tool_choice == "none":  # Converse cannot say so
        request.tools = []
        request.tool_choice = None
    if request.tools and not (request.parallel_calls or request.answers_in_functions):
        changes.note("parallel_tool_calls", "Converse has no such setting, so only the first call is passed on")
    # One family's signatures mean nothing to another, though Converse writes them all alike.
    state_format = STATE_FORMAT if quirks.claude else f"{STATE_FORMAT}:{model}"
    fitted = fit_request(request, FormatLimits(state_format, _MAX_NAME_LENGTH), fitting)
    if quirks.thinking == "reasoningConfig" and fitted.reasoning.effort == "high":
        fitted = _fit_novas_high_effort(fitted, changes)

    encoder = _Encoder(quirks, changes)
    *earlier_turns, last_turn = fitted.history.turns
    messages = [encoder.turn(turn) for turn in earlier_turns]
    messages.append(encoder.turn(last_turn, request.options.pop("cache_control", None)))
    inference = {
        "maxTokens": fitted.max_tokens,
        "temperature": fitted.sampling.get("temperature"),
        "topP": fitted.sampling.get("top_p"),
        "stopSequences": fitted.stop[:_MAX_STOP_STRINGS] or None,
    }
    fields = {
        "system": encoder.content(fitted.history.system, takes_marks=quirks.caching != "none"),
        "toolConfig": fitted.tools and encoder.tool_config(fitted),
        "messages": messages,
        "inferenceConfig": without_none(inference),
        "outputConfig": _output_config(fitted, quirks),
        "additionalModelRequestFields": _model_fields(fitted, quirks, changes),
        **request.take("guardrailConfig"),
    }
    body = {name: value for name, value in fields.items() if value}
    return drop_fields(body, quirks.drop_fields, changes), ConverseDecoder(fitted, state_format)


class ConverseDecoder(FittedRequestDecoder):
    def __init__(self, fitted: FittedRequest, state_format: str) -> None:
        super().__init__(fitted)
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

    def _set_usage(self, usage: Json) -> None:
        read = usage.get("cacheReadInputTokens")
        written = usage.get("cacheWriteInputTokens")
        self.usage = usage_with_cache(usage.get("inputTokens"), usage.get("outputTokens"), read, written)
        for detail in usage.get("cacheDetails") or ():
            if self.usage and detail.get("ttl") == "1h":
                self.usage.cache_write_1h = read_count(detail.get("inputTokens"))

    def whole(self, reply: Json) -> None:
        set_stop_reason(self, reply["stopReason"])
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
        self._set_usage(reply.get("usage", {}))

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
                set_stop_reason(self, payload["stopReason"])
            case "metadata":
                self._set_usage(payload.get("usage", {}))
                self.done = self.reason is not None
            case _:
                pass
