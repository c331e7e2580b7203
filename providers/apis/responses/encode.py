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
    Tool,
    ToolCall,
    ToolResult,
    in_call_order,
)
from ...fitting.body_fields import drop_fields
from ...fitting.fit import forced_call_wish
from ...fitting.history import NEW_TURN
from ...fitting.names import safe_name
from ...fitting.reasoning import nearest_effort
from ...fitting.tools import without_refused_keywords
from ...quirks.model import Quirks
from .decode import STATE_FORMAT, ResponsesDecoder

_MAX_NAME_LENGTH = 64  # of a tool, and of a call's id
_MIN_TOKEN_LIMIT = 16
_SAME_OPTIONS = (
    *("user", "safety_identifier", "metadata", "service_tier", "moderation"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)


def _name(name: str) -> str:
    return safe_name(name, _MAX_NAME_LENGTH)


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
    return {"type": "function_call_output", "call_id": _name(result.call_id), "output": _content(parts)}


def _is_whole_reasoning(item: Json) -> bool:
    """State comes back through the caller. Any other item could have the host look up another caller's by its id."""
    return item.get("type") == "reasoning" and (bool(item.get("encrypted_content")) or "id" not in item)


def _assistant_items(message: Message) -> list[Json]:
    """Some hosts want outputs straight after their calls, so text that followed a call moves before the first."""
    before_calls: list[Json] = []
    from_first_call: list[Json] = []
    reasoning: list[Json] = []  # goes just before the item that it led to; with none, the API refuses it
    for block in message.blocks:
        if type(block) is Thinking:
            if block.state and block.state.format == STATE_FORMAT and _is_whole_reasoning(block.state.data):
                reasoning.append(block.state.data)
        elif type(block) is ToolCall:
            call = {"call_id": _name(block.id), "name": _name(block.name), "arguments": block.arguments or "{}"}
            from_first_call += [*reasoning, {"type": "function_call", **call}]
            reasoning = []
        elif type(block) is not TextPart:
            raise bad_request("messages", "an assistant message can hold only text; put media in a user message.")
        elif block.text:
            before_calls += [*reasoning, {"type": "message", "role": "assistant", "content": block.text}]
            reasoning = []
    return before_calls + from_first_call


def _input(messages: list[Message], changes: Changes) -> list[Json]:
    items: list[Json] = []
    for message in in_call_order(messages):
        if any(part.cache for part in message.parts):
            changes.note("cache_control", "dropped: the provider caches by itself")
        result = message.result
        if result:
            items.append(_output(result))
            continue
        if message.name:
            changes.note("messages", "dropped the names of speakers")
        if message.role == "assistant":
            items += _assistant_items(message)
        else:
            items.append({"role": message.role, "content": _content(message.parts)})
    return items


def _tool(tool: Tool, quirks: Quirks, changes: Changes) -> Json:
    if tool.strict and not quirks.strict_tools:
        changes.note("tools", "dropped strict, which the model cannot enforce here")
    parameters = without_refused_keywords(tool.parameters, quirks, changes, "tools")
    fields = tool.bare() | {"name": _name(tool.name), "parameters": parameters}
    # Left out, `strict` counts as true here, and the model then fills optional arguments with empty values.
    return {"type": "function", **fields, "strict": tool.strict and quirks.strict_tools}


def _tool_fields(request: Request, items: list[Json], quirks: Quirks, changes: Changes) -> Json:
    forced_tool = request.forced_tool and _name(request.forced_tool)
    choice = {"type": "function", "name": forced_tool} if forced_tool else request.tool_choice
    if request.tool_choice == "required" and not quirks.forced_tools:
        items.append({"role": "system", "content": forced_call_wish(forced_tool, changes)})
        choice = "auto"
    return {
        "tools": [_tool(tool, quirks, changes) for tool in request.tools],
        "tool_choice": choice,
        "parallel_tool_calls": None if request.parallel_calls else False,
    }


def _answer_format(wanted: JsonFormat | None, items: list[Json], quirks: Quirks, changes: Changes) -> Json | None:
    if wanted is None:
        return None
    if wanted.schema is None:
        return {"type": "json_object"}
    if not quirks.structured_output:
        changes.note("response_format", "its schema is asked for in the system prompt, but not enforced")
        items.insert(0, {"role": "system", "content": wanted.instruction()})
        return {"type": "json_object"}
    schema = without_refused_keywords(wanted.schema, quirks, changes, "response_format")
    return {"type": "json_schema", "name": wanted.name, "schema": schema, "strict": bool(wanted.strict)}


def _reasoning(request: Request, quirks: Quirks, changes: Changes) -> Json:
    effort = request.options.pop("reasoning_effort", None)
    if quirks.thinking == "none":
        changes.drop({"reasoning_effort": None if effort == "none" else effort}, "the model has no such setting")
        return {}
    if effort and quirks.efforts:
        effort = nearest_effort(effort, quirks, changes)
    wants_thinking = effort != "none" if effort else request.claude_thinking is not None
    return without_none({"effort": effort, "summary": "auto" if wants_thinking else None})


def _token_limit(request: Request, quirks: Quirks, changes: Changes) -> int | None:
    if request.max_tokens is None:
        return None
    limit = max(min(request.max_tokens, quirks.max_output_tokens or request.max_tokens), _MIN_TOKEN_LIMIT)
    if limit != request.max_tokens:
        changes.note(request.limit_field, f"sent as {limit}, the nearest that the model takes")
    return limit


def encode_responses(request: Request, quirks: Quirks, changes: Changes) -> tuple[Json, ResponsesDecoder]:
    """The body, less `model`. The API has no stop strings: the proxy cuts at those."""
    if request.continues:
        raise bad_request("model", "the Responses API cannot continue an answer, which this route's prefill needs.")
    if request.is_prefilled:
        changes.note("messages", NEW_TURN)
    changes.drop(request.take(*quirks.drop_fields), "the provider refuses it")
    reasoning = _reasoning(request, quirks, changes)
    sampling = request.take("temperature", "top_p")
    if quirks.sampling == "none" and reasoning.get("effort") != "none":
        changes.drop(sampling, "the model refuses it while it reasons")
        sampling = {}
    items = _input(request.messages, changes)
    answer_format = _answer_format(request.json_format, items, quirks, changes)
    text = request.take("verbosity") | without_none({"format": answer_format})
    takes_include = quirks.thinking != "none" and "include" not in quirks.drop_fields
    body: Json = {
        "input": items,
        "store": False,
        "stream": request.stream or None,
        "include": ["reasoning.encrypted_content"] if takes_include else None,
        "max_output_tokens": _token_limit(request, quirks, changes),
        "reasoning": reasoning or None,
        "text": text or None,
        **sampling,
        **request.take(*_SAME_OPTIONS),
    }
    if request.tools:
        body |= _tool_fields(request, items, quirks, changes)
    tool_names = {_name(tool.name): tool.name for tool in request.tools}
    decoder = ResponsesDecoder(tool_names, body["max_output_tokens"])
    return drop_fields(without_none(body), quirks.drop_fields, changes), decoder
