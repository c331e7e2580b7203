"""OpenAI's chat and completion format as an upstream's, for requests that cannot pass as they are."""

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import JsonFormat, Message, Part, Request, TextPart, Tool, ToolCall
from ...fitting.capabilities import Capabilities, Format
from ...fitting.options import limit_or_default
from ...quirks.hosts import CHAT_ROWS, COMPLETIONS_ROWS
from ...quirks.model import Quirks
from ..decoder import Decoder
from .decode import ChatDecoder
from .thinking import CHAT_STATE, with_placeholders, with_thought_signature


def _part(part: Part) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if part.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.media_type}}
    url = part.url or f"data:{part.media_type};base64,{part.data}"
    if part.kind == "image":
        return {"type": "image_url", "image_url": without_none({"url": url, "detail": part.detail})}
    if part.url:
        raise bad_request("input", "this provider takes no file_url, and the proxy fetches none; send file_data.")
    return {"type": "file", "file": {"file_data": url, "filename": part.filename or "file"}}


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
        return {"role": "tool", "content": text, "tool_call_id": result.call_id}
    parts = message.parts
    texts = [part.text for part in parts if type(part) is TextPart]
    separator = "\n\n" if message.role == "system" else "\n"
    content = separator.join(texts) if len(texts) == len(parts) else [*map(_part, parts)]
    encoded: Json = {"role": message.role, "content": content}
    if message.name:
        encoded["name"] = message.name
    if quirks.thinking_field == "reasoning_content" and message.thinking:
        encoded["reasoning_content"] = "".join(thinking.text for thinking in message.thinking)
    calls = message.calls
    if calls:
        encoded["content"] = encoded["content"] or None
        encoded["tool_calls"] = [_call(call, quirks) for call in calls]
    return encoded


def _tool(tool: Tool) -> Json:
    function = tool.bare()
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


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
    ("api", "tools_in_chat", "several_choices", "stream_options", "developer_role", "thinking_field", "thinking_off"),
    max_stops=4,
    has_speakers=True,
    has_json_mode=True,
    stops_thinking_for_calls=True,
    continues_answers=False,
)
COMPLETIONS = Format("completions", COMPLETIONS_ROWS, _encode, ("stream_options",), is_prompt=True, max_stops=4)
