"""OpenAI's chat and completion format as an upstream's, for requests that cannot pass as they are."""

from dataclasses import dataclass
from itertools import groupby

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.events import FinishReason
from ...core.jsonio import Json, is_list, without_none
from ...core.request import JsonFormat, Message, Part, Request, TextPart, Tool, ToolCall, in_call_order
from ...fitting.fit import DEFAULT_MAX_TOKENS
from ...fitting.history import NEW_TURN
from ...quirks.model import Quirks
from ...wire.payloads import openai_usage, raise_if_failed_choice
from ..decoder import Decoder
from .passthrough_messages import thought_signature, with_thought_signature
from .streamed_calls import StreamedCalls, tidy_finish_reason, tidy_whole_calls

STATE_FORMAT = "chat"

_MAX_STOP_STRINGS = 4
_REASONS: dict[str, FinishReason] = {name: name for name in ("stop", "length", "tool_calls", "content_filter")}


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
    if call.state and call.state.format == STATE_FORMAT and quirks.thinking_field == "thought_signature":
        return with_thought_signature(encoded, call.state.data.get("thought_signature", ""))
    return encoded


def _message(message: Message, quirks: Quirks) -> Json:
    result = message.result
    if result:
        text = f"The tool failed.\n{message.text}" if result.failed else message.text  # no field says so
        return {"role": "tool", "content": text, "tool_call_id": result.call_id}
    parts = message.parts
    is_only_text = all(type(part) is TextPart for part in parts)
    encoded: Json = {"role": message.role, "content": message.text if is_only_text else [*map(_part, parts)]}
    if message.name:
        encoded["name"] = message.name
    if quirks.thinking_field == "reasoning_content" and message.thinking:
        encoded["reasoning_content"] = "".join(thinking.text for thinking in message.thinking)
    calls = message.calls
    if calls:
        encoded["content"] = encoded["content"] or None
        encoded["tool_calls"] = [_call(call, quirks) for call in calls]
    return encoded


def _with_media_after_results(given: list[Message], changes: Changes) -> list[Message]:
    messages: list[Message] = []
    for is_result, group in groupby(given, lambda message: message.role == "tool"):
        run = list(group)
        messages += run
        media = [part for message in run for part in message.parts if type(part) is not TextPart] if is_result else []
        if media:
            changes.note("messages", "moved the images and files of tool results into a user message after them")
            messages.append(Message("user", [*media]))
    return messages


def _tool(tool: Tool) -> Json:
    function = tool.bare()
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _chat_fields(request: Request, quirks: Quirks, changes: Changes) -> Json:
    messages = _with_media_after_results(in_call_order(request.messages), changes)
    if any(part.cache for message in messages for part in message.parts):
        changes.note("cache_control", "dropped: the provider has no such setting")
    fields: Json = {"messages": [_message(message, quirks) for message in messages]}
    if request.continues:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    elif request.is_prefilled:
        changes.note("messages", NEW_TURN)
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


def encode_openai(request: Request, quirks: Quirks, changes: Changes, limit_field: str) -> Json:
    """The body, less `model`: for /completions if the request has a prompt, and otherwise for /chat/completions."""
    # These would come back in a form that a translated reply has no place for.
    changes.drop(request.take("logprobs", "top_logprobs"), "this route translates the reply")
    options = request.take(*request.options)
    fields: Json
    if request.prompt is None:
        fields = _chat_fields(request, quirks, changes)
        fields[limit_field] = request.max_tokens
    else:
        fields = {"prompt": request.prompt, "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS}
    fields["stop"] = request.stop[:_MAX_STOP_STRINGS] or None
    if request.json_format:
        fields["response_format"] = _response_format(request.json_format)
    if request.special_tokens:
        fields["skip_special_tokens"] = False
    if request.stream:
        fields["stream"] = True
        fields["stream_options"] = {"include_usage": True}
    return options | without_none(fields)


@dataclass(slots=True)
class _WaitingCall:
    id: str
    name: str
    arguments: list[str]
    signature: str | None = None


class OpenAIDecoder(Decoder):
    """Hosts may interleave parallel calls. The first is passed on as it comes, and the others at the end."""

    state_format = STATE_FORMAT

    def __init__(self) -> None:
        super().__init__()
        self._streamed_calls = StreamedCalls()
        self._calls: list[_WaitingCall] = []
        self._is_first_call_open = False
        self._has_choice = False

    def reason_at_done(self) -> FinishReason | None:
        return "stop" if self._has_choice else None

    def _open_call_with(self, call: _WaitingCall) -> None:
        self.call(call.id, call.name, {"thought_signature": call.signature} if call.signature else None)
        self.arguments("".join(call.arguments))

    def _add_piece(self, piece: Json) -> None:
        """`piece` is tidy."""
        index: int = piece["index"]
        function: Json = piece["function"]
        if index == 0 and self._is_first_call_open:
            self.arguments(function["arguments"])
            return
        if index == len(self._calls):
            self._calls.append(_WaitingCall(piece["id"], "", []))
        call = self._calls[index]
        call.name += function.get("name", "")
        call.arguments.append(function["arguments"])
        call.signature = call.signature or thought_signature(piece)
        if index == 0 and function["arguments"]:  # only now is its name known to be whole
            self._is_first_call_open = True
            self._open_call_with(call)

    def _read_choice(self, choice: Json, message: Json) -> None:
        """All but the calls. `message` may be a delta."""
        raise_if_failed_choice(choice)
        self._has_choice = True
        self.reasoning(message.get("reasoning_content") or message.get("reasoning"))
        content = message.get("content")
        if is_list(content):  # Mistral's reasoning models
            for part in content:
                self.text(part.get("text"))
                self.reasoning("".join(each["text"] for each in part.get("thinking") or ()))
        else:
            self.text(content or choice.get("text") or message.get("refusal"))
        reason = choice.get("finish_reason")
        if reason:
            self.stop(tidy_finish_reason(reason), _REASONS)

    @property
    def _is_cut(self) -> bool:
        return self.reason not in (None, "stop", "tool_calls")

    def whole(self, reply: Json) -> None:
        choice = reply["choices"][0]
        may_lack_message = "text" in choice or choice.get("finish_reason")  # as when a filter has removed it
        message: Json = (choice.get("message") or {}) if may_lack_message else choice["message"]
        self._read_choice(choice, message)
        for index, call in enumerate(tidy_whole_calls(message.get("tool_calls") or [], self._is_cut)):
            self._add_piece(call | {"index": index})
        self.guessed = self.reason is None
        self.reason = self.reason or "stop"
        self.usage = openai_usage(reply.get("usage"))

    def event(self, name: str, payload: Json) -> None:
        for choice in payload.get("choices") or ():
            delta: Json = choice.get("delta") or {}
            self._read_choice(choice, delta)
            for given in delta.get("tool_calls") or ():
                piece = self._streamed_calls.feed(given)
                if piece:
                    self._add_piece(piece)
        self.usage = openai_usage(payload.get("usage")) or self.usage

    def end(self) -> None:
        if self.reason is not None:
            for piece in self._streamed_calls.finish(self._is_cut):
                self._add_piece(piece)
            if self.guessed:
                self._streamed_calls.check_complete()
            for call in self._calls[1:] if self._is_first_call_open else self._calls:
                self._open_call_with(call)
        super().end()
