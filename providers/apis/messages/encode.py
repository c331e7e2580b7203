"""Writes a request in Anthropic's Messages format."""

import base64
import hashlib
import re
from functools import partial

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import Block, MediaPart, Part, Request, TextPart, Thinking, Tool, ToolCall, ToolResult
from ...fitting.capabilities import CLAUDES_QUIRKS, Capabilities, Format
from ...fitting.names import safe_name
from ...fitting.options import SAMPLING_FIELDS, limit_or_default
from ...quirks.claude import MESSAGES_ROWS
from ..decoder import Decoder
from ..turns import IMAGE_TYPES, arguments_object, as_turns, check_image, mark_of, visible_parts
from .decode import MessagesDecoder
from .facts import CLAUDE_STATE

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


def _content(blocks: list[Block], changes: Changes) -> list[Json]:
    content: list[Json] = []
    encoded: Json
    for block in blocks:
        if type(block) is TextPart:
            encoded = {"type": "text", "text": block.text}
        elif type(block) is ToolCall:
            encoded = {
                "type": "tool_use",
                "id": block.id,
                "name": block.name,
                "input": arguments_object(block, changes),
            }
        elif type(block) is ToolResult:
            encoded = {"type": "tool_result", "tool_use_id": block.call_id}
            if block.failed:
                encoded["is_error"] = True
            if parts := visible_parts(block):
                encoded["content"] = [_part(part, changes) for part in parts]
        elif type(block) is MediaPart:
            encoded = _media(block, changes)
        else:
            assert type(block) is Thinking and block.state
            encoded = block.state.data
        if mark := mark_of(block):
            encoded["cache_control"] = mark
        content.append(encoded)
    return content


def _tool(tool: Tool) -> Json:
    encoded: Json = {"name": tool.name}
    if tool.description:
        encoded["description"] = tool.description
    encoded["input_schema"] = tool.parameters
    if tool.strict:
        encoded["strict"] = True
    if tool.cache:
        encoded["cache_control"] = tool.cache
    return encoded


def _tool_choice(request: Request) -> Json:
    choice: Json = {"type": request.tool_choice or "auto"}
    if request.forced_tool:
        choice = {"type": "tool", "name": request.forced_tool}
    elif request.tool_choice == "required":
        choice = {"type": "any"}
    if not request.parallel_calls and request.tool_choice != "none":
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


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    """The body, less `model` and `stream`, which each host takes in its own way."""
    system, turns = as_turns(request.messages, (CLAUDE_STATE,))
    body = user_metadata(request)
    body["max_tokens"] = limit_or_default(request, capabilities.quirks)
    body |= request.take(*SAMPLING_FIELDS, "cache_control")
    if system:
        body["system"] = _content(system, changes)
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if request.tool_choice or not request.parallel_calls:
            body["tool_choice"] = _tool_choice(request)
    body["messages"] = [{"role": role, "content": _content(blocks, changes)} for role, blocks in turns]
    if request.stop:
        body["stop_sequences"] = request.stop
    if request.claude_thinking:
        body["thinking"] = request.claude_thinking
    output_format = request.json_format and {"type": "json_schema", "schema": request.json_format.schema}
    output_config = without_none({"effort": request.options.pop("reasoning_effort", None), "format": output_format})
    if output_config:
        body["output_config"] = output_config
    return body, MessagesDecoder()


MESSAGES = Format(
    "Anthropic's Messages",
    MESSAGES_ROWS,
    _encode,
    CLAUDES_QUIRKS,
    fit_name=partial(safe_name, max_length=128),
    follows_claude=True,
    has_strict_turns=True,
    has_plain_ids=True,
)
