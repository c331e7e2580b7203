"""OpenAI's chat and completion format as an upstream's, for requests that cannot pass as they are."""

import base64
from collections.abc import Sequence
from contextlib import suppress

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import JsonFormat, MediaPart, Message, Part, Request, TextPart, Tool, ToolCall
from ...fitting.capabilities import Capabilities, Format
from ...fitting.history import NOTHING, media_kind
from ...fitting.names import safe_name
from ...fitting.options import limit_or_default
from ...quirks.hosts import CHAT_ROWS, COMPLETIONS_ROWS
from ...quirks.model import Quirks
from ..decoder import Decoder
from .decode import ChatDecoder
from .thinking import CHAT_STATE, details_of, takes_thinking, with_placeholders, with_reasoning, with_thought_signature


def _file(part: MediaPart, url: str, form: str) -> Json:
    if part.media_type.startswith("text/") and not part.url:  # a `file` part takes only PDFs
        with suppress(ValueError):
            text = base64.b64decode(part.data).decode()
            return {"type": "text", "text": f"[File {part.filename}]\n{text}" if part.filename else text}
    if form == "images":
        raise bad_request("messages", "it holds file content, which this provider does not take.")
    if form == "mistral":
        return without_none({"type": "document_url", "document_url": url, "document_name": part.filename or None})
    if part.url and form != "openrouter":
        raise bad_request("input", "this provider takes no file_url, and the proxy fetches none; send file_data.")
    return {"type": "file", "file": {"file_data": url, "filename": part.filename or "file"}}


def _part(part: Part, form: str) -> Json:
    """`form` is the quirk `media_form`."""
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if part.kind == "audio":
        if form == "images":
            raise bad_request("messages", "it holds audio content, which this provider does not take.")
        audio = part.data if form == "mistral" else {"data": part.data, "format": part.media_type}
        return {"type": "input_audio", "input_audio": audio}
    url = part.url or f"data:{part.media_type};base64,{part.data}"
    if media_kind(part) == "image":
        return {"type": "image_url", "image_url": without_none({"url": url, "detail": part.detail})}
    return _file(part, url, form)


def _marked(fields: Json, mark: Json | None) -> Json:
    return fields | {"cache_control": mark} if mark else fields


def _last_mark(blocks: Sequence[Part | ToolCall]) -> Json | None:
    return next((block.cache for block in reversed(blocks) if block.cache), None)


def _call(call: ToolCall, quirks: Quirks) -> Json:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    encoded: Json = {"id": call.id, "type": "function", "function": function}
    if call.state and call.state.format == CHAT_STATE and quirks.thinking_field == "thought_signature":
        return with_thought_signature(encoded, call.state.data.get("thought_signature", ""))
    return encoded


def _message(message: Message, quirks: Quirks) -> Json:
    result = message.result
    if result:
        text = f"The tool failed.\n{message.text}" if result.failed else message.text  # no field says so
        mark = _last_mark(result.parts) if quirks.caching != "none" else None
        content = [_marked({"type": "text", "text": text or NOTHING}, mark)] if mark else text
        return {"role": "tool", "content": content, "tool_call_id": result.call_id}
    parts = message.parts
    texts = [part.text for part in parts if type(part) is TextPart]
    separator = "\n\n" if message.role == "system" else "\n"
    encoded: Json = {"role": message.role, "content": separator.join(texts)}
    if len(texts) < len(parts) or (quirks.caching != "none" and _last_mark(parts)):
        encoded["content"] = [_marked(_part(part, quirks.media_form), part.cache) for part in parts]
    if message.name:
        encoded["name"] = message.name
    calls = message.calls
    if calls:
        encoded["content"] = encoded["content"] or None
        encoded["tool_calls"] = [_call(call, quirks) for call in calls]
        if quirks.caching != "none":
            encoded = _marked(encoded, _last_mark(calls))
    if takes_thinking(quirks) and (thinking := message.thinking):
        return with_reasoning(encoded, "".join(each.text for each in thinking), details_of(thinking), quirks)
    return encoded


def _tool(tool: Tool) -> Json:
    function = tool.bare()
    if tool.strict:
        function["strict"] = True
    return _marked({"type": "function", "function": function}, tool.cache)


def _chat_fields(request: Request, quirks: Quirks) -> Json:
    messages = [_message(message, quirks) for message in request.messages]
    fields: Json = {"messages": with_placeholders(messages, quirks.thinking_field)}
    if request.continues:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    if request.tools:
        fields["tools"] = [_tool(tool) for tool in request.tools]
        fields["tool_choice"] = request.tool_choice
        if request.forced_tool:
            fields["tool_choice"] = {"type": "function", "function": {"name": request.forced_tool}}
        if not request.parallel_calls:
            fields["parallel_tool_calls"] = False
    return fields


def _response_format(wanted: JsonFormat) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    described = without_none({"name": wanted.name, "schema": wanted.schema, "strict": wanted.strict})
    return {"type": "json_schema", "json_schema": described}


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    """The body, less `model`: for /completions if the request has a prompt, and otherwise for /chat/completions."""
    quirks = capabilities.quirks
    # These would come back in a form that a translated reply has no place for.
    changes.drop(request.take("logprobs", "top_logprobs"), "this route translates the reply")
    options = request.take(*request.options)
    fields: Json
    if request.prompt is None:
        fields = _chat_fields(request, quirks)
        fields[capabilities.model_info or "max_tokens"] = request.max_tokens
    else:
        fields = {"prompt": request.prompt, "max_tokens": limit_or_default(request, quirks)}
    fields["stop"] = request.stop or None
    if request.json_format:
        fields["response_format"] = _response_format(request.json_format)
    if request.special_tokens:
        fields["skip_special_tokens"] = False
    if request.stream:
        fields["stream"] = True
        fields["stream_options"] = {"include_usage": True} if quirks.stream_options else None
    return options | without_none(fields), ChatDecoder()


# For these, `model_info` is the host's name for the token limit.
CHAT = Format(
    "chat",
    CHAT_ROWS,
    _encode,
    (
        *("api", "tools_in_chat", "several_choices", "stream_options", "developer_role", "strict_turns", "media_form"),
        *("thinking_field", "thinking_off", "takes_reasoning", "think_tags", "min_cached_tokens"),
        *("named_tool_choice", "strict_needs_required", "plain_schemas"),
    ),
    fit_name=safe_name,
    follows_openai=True,
    max_stops=4,
    has_speakers=True,
    has_json_mode=True,
    stops_thinking_for_calls=True,
    continues_answers=False,
)
COMPLETIONS = Format("completions", COMPLETIONS_ROWS, _encode, ("stream_options",), is_prompt=True, max_stops=4)
