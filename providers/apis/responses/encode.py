"""OpenAI's Responses API as a provider's format. Nothing is stored there: reasoning travels with each request."""

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import (
    JsonFormat,
    MediaPart,
    Message,
    Part,
    Request,
    TextPart,
    Thinking,
    ToolCall,
    ToolResult,
)
from ...fitting.capabilities import Capabilities, Format
from ...fitting.names import safe_name
from ...quirks.openai import RESPONSES_ROWS
from ..decoder import Decoder
from .decode import PHASES, ResponsesDecoder

_MIN_TOKEN_LIMIT = 16
_SAME_OPTIONS = (
    *("user", "safety_identifier", "metadata", "service_tier", "moderation"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)


def _part(part: Part) -> Json:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    if part.kind == "audio":
        raise bad_request("messages", "the Responses API takes no input_audio.")
    data_url = f"data:{part.media_type};base64,{part.data}"
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.url or data_url, "detail": part.detail or "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "file_data": data_url, "filename": part.filename or "file"}


def _content(parts: list[Part]) -> str | list[Json]:
    if any(type(part) is MediaPart for part in parts):
        return [_part(part) for part in parts]
    return "\n".join(part.text for part in parts if type(part) is TextPart)


def _output(result: ToolResult) -> Json:
    parts = [TextPart("The tool failed."), *result.parts] if result.failed else result.parts
    return {"type": "function_call_output", "call_id": result.call_id, "output": _content(parts)}


def _is_whole_reasoning(item: Json) -> bool:
    """State comes back through the caller. Any other item could have the host look up another caller's by its id."""
    return item.get("type") == "reasoning" and (bool(item.get("encrypted_content")) or "id" not in item)


def _phase_field(message: Message, state_format: str) -> Json:
    """Without it, a model may take what it said before its calls for its final answer."""
    for call in message.calls:
        if call.state and call.state.format == state_format and call.state.data.get("phase") in PHASES:
            return {"phase": call.state.data["phase"]}
    return {}


def _assistant_items(message: Message, state_format: str) -> list[Json]:
    """Some hosts want outputs straight after their calls, so text that followed a call moves before the first."""
    before_calls: list[Json] = []
    from_first_call: list[Json] = []
    reasoning: list[Json] = []  # goes just before the item that it led to; with none, the API refuses it
    for block in message.blocks:
        if type(block) is Thinking:
            if block.state and block.state.format == state_format and _is_whole_reasoning(block.state.data):
                reasoning.append(block.state.data)
        elif type(block) is ToolCall:
            call = {"call_id": block.id, "name": block.name, "arguments": block.arguments or "{}"}
            from_first_call += [*reasoning, {"type": "function_call", **call}]
            reasoning = []
        elif type(block) is not TextPart:
            raise bad_request("messages", "an assistant message can hold only text; put media in a user message.")
        elif block.text:
            said = {"type": "message", "role": "assistant", "content": block.text}
            before_calls += [*reasoning, said | _phase_field(message, state_format)]
            reasoning = []
    return before_calls + from_first_call


def _input(messages: list[Message], state_format: str) -> list[Json]:
    items: list[Json] = []
    for message in messages:
        result = message.result
        if result:
            items.append(_output(result))
        elif message.role == "assistant":
            items += _assistant_items(message, state_format)
        else:
            items.append({"role": message.role, "content": _content(message.parts)})
    return items


def _tool_fields(request: Request) -> Json:
    return {
        # Left out, `strict` counts as true here, and the model then fills optional arguments with empty values.
        "tools": [{"type": "function", **tool.bare(), "strict": tool.strict} for tool in request.tools],
        "tool_choice": {"type": "function", "name": request.forced_tool}
        if request.forced_tool
        else request.tool_choice,
        "parallel_tool_calls": None if request.parallel_calls else False,
    }


def _answer_format(wanted: JsonFormat) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "name": wanted.name, "schema": wanted.schema, "strict": bool(wanted.strict)}


def _reasoning(request: Request) -> Json:
    effort = request.options.pop("reasoning_effort", None)
    wants_thinking = not request.hides_thinking if effort else request.claude_thinking is not None
    return without_none({"effort": effort, "summary": "auto" if wants_thinking else None})


def _token_limit(request: Request, changes: Changes) -> int | None:
    if request.max_tokens is None or request.max_tokens >= _MIN_TOKEN_LIMIT:
        return request.max_tokens
    changes.note(request.limit_field, f"sent as {_MIN_TOKEN_LIMIT}, the nearest that the model takes")
    return _MIN_TOKEN_LIMIT


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    """The body, less `model`. The API has no stop strings: the proxy cuts at those."""
    if request.continues:
        raise bad_request("model", "the Responses API cannot continue an answer, which this route's prefill needs.")
    reasons = capabilities.quirks.thinking != "none"
    takes_include = reasons and "include" not in capabilities.quirks.drop_fields
    answer_format = request.json_format and _answer_format(request.json_format)
    body: Json = {
        "input": _input(request.messages, capabilities.state_format),
        "store": False,
        "stream": request.stream or None,
        "include": ["reasoning.encrypted_content"] if takes_include else None,
        "max_output_tokens": _token_limit(request, changes),
        "reasoning": (reasons and _reasoning(request)) or None,
        "text": request.take("verbosity") | without_none({"format": answer_format}) or None,
        **request.take("temperature", "top_p", *_SAME_OPTIONS),
    }
    if request.tools:
        body |= _tool_fields(request)
    return without_none(body), ResponsesDecoder(body["max_output_tokens"], capabilities.state_format)


RESPONSES = Format(
    "Responses",
    RESPONSES_ROWS,
    _encode,
    ("api", "tools_in_chat", "strict_needs_required", "plain_schemas"),
    follows_openai=True,
    fit_name=safe_name,
    has_plain_ids=True,
    has_json_mode=True,
    continues_answers=False,
)
