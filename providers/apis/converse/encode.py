"""Writes a request in Bedrock's Converse format."""

import base64
import re

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, without_none
from ...core.request import Block, MediaPart, Request, TextPart, Thinking, ToolCall, ToolResult
from ...fitting.capabilities import CLAUDES_QUIRKS, Capabilities, Format
from ...fitting.history import media_kind
from ...fitting.names import safe_name
from ...quirks.claude import CONVERSE_ROWS
from ...quirks.model import Quirks
from ..decoder import Decoder
from ..messages.facts import CLAUDE_STATE
from ..turns import arguments_object, as_turns, check_image, mark_of, visible_parts
from .decode import ConverseDecoder

DOCUMENT_FORMATS = {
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
        if part.kind == "audio":
            raise bad_request("messages", "a request that is translated for Bedrock takes no input_audio.")
        if part.media_type not in DOCUMENT_FORMATS:
            raise bad_request("messages", f"Bedrock takes no file of type {part.media_type or 'unknown'}.")
        self._document_count += 1  # names must be distinct, and from a small alphabet
        words = re.findall(r"[A-Za-z0-9-]+", part.filename[:150] or "document")
        name = " ".join([*words, f"({self._document_count})"])
        return {"document": {"format": DOCUMENT_FORMATS[part.media_type], "name": name, "source": source}}

    def _result(self, block: ToolResult) -> Json:
        content = [self._block(part) for part in visible_parts(block)] or [{"text": "(no output)"}]
        result: Json = {"toolUseId": block.call_id, "content": content}
        if block.failed and self._quirks.claude:
            result["status"] = "error"
        elif block.failed:  # some families refuse `status`
            content.insert(0, {"text": "The tool failed."})
        return {"toolResult": result}

    def _block(self, block: Block) -> Json:
        if type(block) is TextPart:
            return {"text": block.text}
        if type(block) is ToolCall:
            arguments = arguments_object(block, self._changes)
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": arguments}}
        if isinstance(block, ToolResult):
            return self._result(block)
        if isinstance(block, MediaPart):
            return self._media(block)
        assert isinstance(block, Thinking) and block.state
        return _reasoning_block(block.state.data) if block.state.format == CLAUDE_STATE else block.state.data

    def _add_cache_point(self, content: list[Json], cache: Json) -> None:
        """Bedrock refuses one straight after a document, or after another."""
        at = len(content)
        while at and "document" in content[at - 1]:
            at -= 1
        if at < len(content):
            self._changes.inform("cache_control", "not sent after a document, where Bedrock refuses it")
        if at and "cachePoint" not in content[at - 1]:
            content.insert(at, _cache_point(cache))

    def content(self, blocks: list[Block], last_mark: Json | None = None) -> list[Json]:
        documents_before = self._document_count
        content: list[Json] = []
        mark = None  # a document's waits for the next block of another kind
        for block in blocks:
            content.append(self._block(block))
            mark = mark_of(block) or mark
            if mark and "document" not in content[-1]:
                content.append(_cache_point(mark))
                mark = None
        if self._document_count > documents_before and not any("text" in block for block in content):
            is_all_in_results = not any("document" in block for block in content)
            if not (is_all_in_results and self._quirks.results_alone):
                content.append({"text": "(See the document.)"})
        mark = last_mark or mark
        if mark:
            self._add_cache_point(content, mark)
        return content

    def tool_config(self, request: Request) -> Json:
        tools: list[Json] = []
        for tool in request.tools:
            spec: Json = {"name": tool.name, "inputSchema": {"json": tool.parameters}}
            if tool.description.strip():
                spec["description"] = tool.description.strip()
            if tool.strict:
                spec["strict"] = True
            tools.append({"toolSpec": spec})
            if tool.cache:
                tools.append(_cache_point(tool.cache))
        config: Json = {"tools": tools}
        if request.tool_choice == "required":
            config["toolChoice"] = {"tool": {"name": request.forced_tool}} if request.forced_tool else {"any": {}}
        return config


def _model_fields(request: Request, effort: str | None, quirks: Quirks) -> Json:
    """What Converse hands to the model unread."""
    fields = without_none({"thinking": request.claude_thinking})
    if quirks.claude:
        fields |= request.take("top_k")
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


def _output_config(request: Request, effort: str | None, quirks: Quirks) -> Json:
    config: Json = {}
    if effort and quirks.thinking == "adaptive":
        config["effort"] = effort
    if request.json_format:
        structure = {"jsonSchema": {"schema": compact(request.json_format.schema), "name": "answer"}}
        config["textFormat"] = {"type": "json_schema", "structure": structure}
    return config


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    quirks = capabilities.quirks
    if request.tools and not (request.parallel_calls or request.answers_in_functions):
        changes.note("parallel_tool_calls", "Converse has no such setting, so only the first call is passed on")
    state_formats = (capabilities.state_format, CLAUDE_STATE) if quirks.claude else (capabilities.state_format,)
    system, turns = as_turns(request.messages, state_formats)
    encoder = _Encoder(quirks, changes)
    *earlier_turns, (last_role, last_blocks) = turns
    messages = [{"role": role, "content": encoder.content(blocks)} for role, blocks in earlier_turns]
    last_content = encoder.content(last_blocks, request.options.pop("cache_control", None))
    inference = {
        "maxTokens": request.max_tokens,
        "temperature": request.options.pop("temperature", None),
        "topP": request.options.pop("top_p", None),
        "stopSequences": request.stop or None,
    }
    effort = request.options.pop("reasoning_effort", None)
    fields = {
        "system": encoder.content(system),
        "toolConfig": request.tools and encoder.tool_config(request),
        "messages": [*messages, {"role": last_role, "content": last_content}],
        "inferenceConfig": without_none(inference),
        "outputConfig": _output_config(request, effort, quirks),
        "additionalModelRequestFields": _model_fields(request, effort, quirks),
        **request.take("guardrailConfig"),
    }
    return {name: value for name, value in fields.items() if value}, ConverseDecoder(capabilities.state_format)


CONVERSE = Format(
    "Converse",
    CONVERSE_ROWS,
    _encode,
    CLAUDES_QUIRKS,
    fit_name=safe_name,
    max_stops=4,
    follows_claude=True,
    has_strict_turns=True,
    has_plain_ids=True,
    has_choice_none=False,
)
