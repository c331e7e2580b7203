"""OpenAI's chat and completion format as an upstream's, for requests that cannot pass as they are."""

from itertools import groupby
from typing import Any

from ..changes import Changes
from ..errors import bad_request
from ..events import FinishReason
from ..ids import new_id
from ..jsonio import Json, compact, is_list, is_object, without_none
from ..payloads import openai_usage, raise_if_failed_choice
from ..request import JsonFormat, Message, Part, Request, TextPart, in_call_order
from .decoder import Decoder
from .fitting import DEFAULT_MAX_TOKENS

_MAX_STOP_STRINGS = 4
_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "eos": "stop",
    "eos_token": "stop",
    "stop_sequence": "stop",
    "length": "length",
    "model_length": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "content_filter": "content_filter",
}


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


def _message(message: Message) -> Json:
    only_text = message.role == "tool" or all(type(part) is TextPart for part in message.parts)
    encoded: Json = {"role": message.role, "content": message.text if only_text else [*map(_part, message.parts)]}
    if message.role == "tool":
        encoded["tool_call_id"] = message.call_id
        if message.result and message.result.failed:  # the format has no field for that
            encoded["content"] = f"The tool failed.\n{message.text}"
    elif message.name:
        encoded["name"] = message.name
    if message.calls:
        encoded["content"] = encoded["content"] or None
        encoded["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
            for call in message.calls
        ]
    return encoded


def _messages(given: list[Message], changes: Changes) -> list[Json]:
    messages: list[Message] = []
    for is_result, group in groupby(in_call_order(given), lambda message: message.role == "tool"):
        messages += (run := list(group))
        if media := [part for message in run if is_result for part in message.parts if type(part) is not TextPart]:
            changes.note("messages", "moved the images and files of tool results into a user message after them")
            messages.append(Message("user", [*media]))
    if any(part.cache for message in messages for part in message.parts):
        changes.note("cache_control", "dropped: the provider has no such setting")
    return [_message(message) for message in messages]


def _chat_fields(request: Request, changes: Changes) -> Json:
    fields: Json = {"messages": _messages(request.messages, changes)}
    if request.continues:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    if request.tools:
        strict = {"strict": True}
        fields["tools"] = [
            {"type": "function", "function": tool.bare() | (strict if tool.strict else {})} for tool in request.tools
        ]
        named = request.forced_tool and {"type": "function", "function": {"name": request.forced_tool}}
        fields |= {
            "tool_choice": named or request.tool_choice,
            "parallel_tool_calls": None if request.parallel_calls else False,
        }
    return fields


def _response_format(wanted: JsonFormat | None) -> Json | None:
    if wanted is None or wanted.schema is None:
        return wanted and {"type": "json_object"}
    described = without_none({"name": wanted.name, "schema": wanted.schema, "strict": wanted.strict})
    return {"type": "json_schema", "json_schema": described}


def encode_openai(request: Request, changes: Changes, limit_field: str) -> Json:
    """The body, less `model`: for /completions if the request has a prompt, and otherwise for /chat/completions."""
    # These would come back in a form that a translated reply has no place for.
    changes.drop(request.take("logprobs", "top_logprobs"), "this route translates the reply")
    options = request.take(*request.options)
    fields: Json
    if request.prompt is None:
        fields = _chat_fields(request, changes)
        fields[limit_field] = request.max_tokens
    else:
        fields = {"prompt": request.prompt, "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS}
    fields["stop"] = request.stop[:_MAX_STOP_STRINGS] or None
    fields["response_format"] = _response_format(request.json_format)
    if request.special_tokens:
        fields["skip_special_tokens"] = False
    if request.stream:
        fields["stream"] = True
        fields["stream_options"] = {"include_usage": True}
    return options | without_none(fields)


class OpenAIDecoder(Decoder):
    """Hosts may interleave parallel calls. The first is passed on as it comes, and the others at the end."""

    def __init__(self) -> None:
        super().__init__()
        self._begun: list[Json] = []
        self._by_index: dict[Any, Json] = {}
        self._chosen = False

    def reason_at_done(self) -> FinishReason | None:
        return "stop" if self._chosen else None

    def _call_piece(self, piece: Json) -> None:
        function: Json = piece.get("function") or {}
        call: Json | None = self._by_index.get(piece.get("index"))
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
            call = {"id": piece.get("id") or new_id("call_"), "name": function["name"], "pieces": []}
            self._by_index[piece.get("index")] = call
            self._begun.append(call)
            if len(self._begun) == 1:
                self.call(call["id"], call["name"])
        arguments = function.get("arguments")
        arguments = compact(arguments) if is_object(arguments) else arguments or ""
        if call is self._begun[0]:
            self.arguments(arguments)
        else:
            call["pieces"].append(arguments)

    def _choice(self, choice: Json, said: Json) -> None:
        raise_if_failed_choice(choice)
        self._chosen = True
        self.reasoning(said.get("reasoning_content") or said.get("reasoning"))
        content = said.get("content")
        if is_list(content):
            for part in content:
                self.text(part.get("text"))
                self.reasoning("".join(each["text"] for each in part.get("thinking") or ()))
        else:
            self.text(content or choice.get("text") or said.get("refusal"))
        for piece in said.get("tool_calls") or ():
            self._call_piece(piece)
        if reason := choice.get("finish_reason"):
            self.stop(reason, _REASONS)

    def whole(self, reply: Json) -> None:
        choice = reply["choices"][0]
        said: Json = {} if "text" in choice else choice["message"]
        calls: list[Json] = said.get("tool_calls") or []
        self._choice(choice, said | {"tool_calls": [call | {"index": at} for at, call in enumerate(calls)]})
        self.guessed = self.reason is None
        self.reason, self.usage = self.reason or "stop", openai_usage(reply.get("usage"))

    def event(self, name: str, payload: Json) -> None:
        for choice in payload.get("choices") or ():
            self._choice(choice, choice.get("delta") or {})
        self.usage = openai_usage(payload.get("usage")) or self.usage

    def end(self) -> None:
        for call in self._begun[1:]:
            self.call(call["id"], call["name"])
            self.arguments("".join(call["pieces"]))
        super().end()
