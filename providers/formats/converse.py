"""Bedrock's Converse format."""

import base64
import re
from collections.abc import Sequence

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, compact, without_none
from ..payloads import usage_with_cache
from ..request import MediaPart, ProviderState, Request, TextPart
from .claude import image_format, stop_for
from .decoder import Decoder
from .fitting import FittedRequest, FittedRequestDecoder, FormatLimits, fit_request
from .history import ChatTurn, ToolUse, TurnBlock
from .quirks import Quirks

STATE_FORMAT = "converse"
_LIMITS = FormatLimits(STATE_FORMAT, max_name_length=64)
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
_MOST_STOPS = 4


def _reasoning_block(thinking: Json) -> Json:
    """Claude's own block of thinking, as Converse writes it."""
    if thinking.get("type") == "redacted_thinking":
        redacted = base64.b64encode(str(thinking.get("data", "")).encode()).decode()
        return {"reasoningContent": {"redactedContent": redacted}}
    signed = {"text": thinking.get("thinking", ""), "signature": thinking.get("signature", "")}
    return {"reasoningContent": {"reasoningText": signed}}


class _Encoder:
    def __init__(self, quirks: Quirks, changes: Changes) -> None:
        self._quirks, self._changes = quirks, changes
        self._documents = 0

    def cache_point(self, cache: Json | None, among_tools: bool = False) -> list[Json]:
        if not cache:
            return []
        if self._quirks.caching == "none" or (among_tools and self._quirks.caching != "all"):
            self._changes.note("cache_control", "dropped: the model has no cache for this")
            return []
        return [{"cachePoint": without_none({"type": "default", "ttl": cache.get("ttl")})}]

    def _media(self, part: MediaPart) -> Json:
        if part.url:
            raise bad_request("messages", "Bedrock takes no addresses, and the proxy fetches none; send a data: URL.")
        if part.kind == "image" or part.media_type.startswith("image/"):
            kind = image_format(part, self._changes).removeprefix("image/")
            return {"image": {"format": kind, "source": {"bytes": part.data}}}
        if part.kind == "audio" or part.media_type not in _DOCUMENT_FORMATS:
            raise bad_request("messages", f"Bedrock takes no {part.kind} of type {part.media_type or 'unknown'}.")
        self._documents += 1  # names must be distinct, and from a small alphabet
        name = " ".join([*re.findall(r"[A-Za-z0-9-]+", part.filename[:150] or "document"), f"({self._documents})"])
        return {
            "document": {"format": _DOCUMENT_FORMATS[part.media_type], "name": name, "source": {"bytes": part.data}}
        }

    def _block(self, block: TurnBlock) -> Json:
        if isinstance(block, TextPart):
            return {"text": block.text}
        if isinstance(block, ProviderState):
            return block.data if block.format == STATE_FORMAT else _reasoning_block(block.data)
        if isinstance(block, MediaPart):
            return self._media(block)
        if isinstance(block, ToolUse):
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": block.input}}
        content = [self._block(part) for part in block.parts] or [{"text": "(no output)"}]
        result: Json = {"toolUseId": block.id, "content": content}
        if block.failed and self._quirks.claude:
            result["status"] = "error"
        elif block.failed:
            content.insert(0, {"text": "The tool failed."})
        return {"toolResult": result}

    def blocks(self, blocks: Sequence[TurnBlock]) -> list[Json]:
        encoded: list[Json] = []
        for block in blocks:
            encoded.append(self._block(block))
            if not isinstance(block, ProviderState) and block.cache:
                encoded += self.cache_point(block.cache)
        return encoded

    def turn(self, turn: ChatTurn) -> Json:
        before = self._documents
        content = self.blocks(turn.blocks)
        if self._documents > before and not any("text" in block for block in content):
            content.append({"text": "(See the document.)"})
        return {"role": turn.role, "content": content}

    def tool_config(self, fitted: FittedRequest) -> Json:
        tools: list[Json] = []
        for tool in fitted.tools:
            spec = {"name": tool.name, "inputSchema": {"json": tool.parameters}}
            optional = {"description": tool.description.strip() or None, "strict": tool.strict or None}
            tools += [{"toolSpec": spec | without_none(optional)}, *self.cache_point(tool.cache, among_tools=True)]
        if fitted.tool_choice != "required":
            return {"tools": tools}
        return {
            "tools": tools,
            "toolChoice": {"tool": {"name": fitted.forced_tool}} if fitted.forced_tool else {"any": {}},
        }


def encode_converse(request: Request, quirks: Quirks, changes: Changes, scale: bool) -> tuple[Json, Decoder]:
    if request.tool_choice == "none":  # Converse cannot say so
        request.tools, request.tool_choice = [], None
    if request.tools and not (request.parallel_calls or request.answers_in_functions):
        changes.note("parallel_tool_calls", "Converse has no such setting, so only the first call is passed on")
    fitted = fit_request(request, quirks, _LIMITS, changes, scale)
    encoder, sampling = _Encoder(quirks, changes), fitted.sampling
    messages = [encoder.turn(turn) for turn in fitted.history.turns]
    if "cachePoint" not in messages[-1]["content"][-1]:
        messages[-1]["content"] += encoder.cache_point(request.take("cache_control").get("cache_control"))
    if not quirks.claude:
        changes.drop({"top_k": sampling.pop("top_k", None)})
    inference = {
        "maxTokens": fitted.max_tokens,
        "temperature": sampling.get("temperature"),
        "topP": sampling.get("top_p"),
        "stopSequences": fitted.stop[:_MOST_STOPS] or None,
    }
    structure = fitted.schema and {"jsonSchema": {"schema": compact(fitted.schema), "name": "answer"}}
    output = {"effort": fitted.effort, "textFormat": structure and {"type": "json_schema", "structure": structure}}
    body = {
        "system": encoder.blocks(fitted.history.system),
        "toolConfig": fitted.tools and encoder.tool_config(fitted),
        "messages": messages,
        "inferenceConfig": without_none(inference),
        "outputConfig": without_none(output),
        "additionalModelRequestFields": without_none({"thinking": fitted.thinking, "top_k": sampling.get("top_k")}),
        **request.take("guardrailConfig"),
    }
    return {name: value for name, value in body.items() if value}, ConverseDecoder(fitted)


class ConverseDecoder(FittedRequestDecoder):
    state_format = STATE_FORMAT

    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted)
        self._in_call = False
        self._thought: list[str] = []
        self._signature = ""

    def _start_call(self, use: Json) -> None:
        self._in_call = use.get("type") != "server_tool_use"
        if self._in_call:
            self.call(use["toolUseId"], use["name"])

    def _think(self, content: Json) -> None:
        if "redactedContent" in content:
            self.signed({"reasoningContent": content})
        self._thought.append(content.get("text") or "")
        self._signature += content.get("signature") or ""
        self.reasoning(content.get("text"))

    def _close(self) -> None:
        if self._in_call:
            self.end_call()
        if self._signature:
            text = {"text": "".join(self._thought), "signature": self._signature}
            self.signed({"reasoningContent": {"reasoningText": text}})
        self._in_call, self._thought, self._signature = False, [], ""

    def _count(self, usage: Json) -> None:
        cache = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        self.usage = usage_with_cache(usage.get("inputTokens"), usage.get("outputTokens"), *cache)

    def whole(self, reply: Json) -> None:
        stop_for(self, reply["stopReason"])
        for block in reply["output"]["message"]["content"]:
            self.text(block.get("text"))
            for cited in block.get("citationsContent", {}).get("content", ()):
                self.text(cited.get("text"))
            if content := block.get("reasoningContent"):
                self._think(content.get("reasoningText", content))
            if use := block.get("toolUse"):
                self._start_call(use)
                self.arguments(self._in_call and use.get("input") and compact(use["input"]))
            self._close()
        self._count(reply.get("usage", {}))

    def event(self, name: str, payload: Json) -> None:
        match name:
            case "contentBlockDelta":
                delta = payload["delta"]
                if "text" in delta:
                    self.text(delta["text"])
                elif "reasoningContent" in delta:
                    self._think(delta["reasoningContent"])
                elif "toolUse" in delta and self._in_call:
                    self.arguments(delta["toolUse"].get("input"))
            case "contentBlockStart" if "toolUse" in payload["start"]:
                self._start_call(payload["start"]["toolUse"])
            case "contentBlockStop":
                self._close()
            case "messageStop":
                stop_for(self, payload["stopReason"])
            case "metadata":
                self._count(payload.get("usage", {}))
                self.done = self.reason is not None
            case _:
                pass
