"""Watches an untranslated reply of chat or text completions. What is already tidy passes byte for byte."""

from dataclasses import dataclass, field
from typing import Any

from ...core.errors import cut_short
from ...core.jsonio import Json, compact, is_list, is_object
from ...wire.payloads import SurrogateJoiner, load_payload, openai_usage, raise_if_error_event, raise_if_failed_choice
from ..watcher import ReplyWatcher
from ..writer import DONE
from .streamed_calls import StreamedCalls, tidy_finish_reason, tidy_whole_calls

_COMPLETE_REASONS = ("stop", "tool_calls", "function_call")
_OPENAIS_REASONS = (*_COMPLETE_REASONS, "length", "content_filter")
_CHUNK_FIELDS = ("id", "object", "created", "model")


@dataclass(slots=True)
class _Choice:
    calls: StreamedCalls = field(default_factory=StreamedCalls)
    has_custom_call: bool = False  # only OpenAI itself sends those, so nothing needs tidying
    is_finished: bool = False


def _essentials(piece: Json) -> tuple[Any, ...]:
    function: Json = piece.get("function") or {}
    call_id = piece.get("id")
    kind = piece.get("type") if call_id else None
    return piece.get("index"), call_id or None, kind, function.get("name") or None, function.get("arguments") or ""


def _rename_reason(choice: Json) -> bool:
    """This and the `_tidy` methods change their argument, and return whether they did."""
    reason = choice.get("finish_reason")
    if not reason or reason in _OPENAIS_REASONS:
        return False
    choice["finish_reason"] = tidy_finish_reason(reason)
    return choice["finish_reason"] != reason


def _join_content(message: Json) -> bool:
    """Mistral's reasoning models send a list of parts, where OpenAI's clients expect a text."""
    parts = message.get("content")
    if not is_list(parts) or any(part.get("type") not in ("text", "thinking") for part in parts):
        return False
    message["content"] = "".join(part.get("text") or "" for part in parts)
    reasoning = "".join(each["text"] for part in parts for each in part.get("thinking") or ())
    if reasoning:
        message["reasoning_content"] = reasoning
    return True


class ChoicesWatcher(ReplyWatcher):
    def __init__(self, body: Json) -> None:
        super().__init__()
        options = body.get("stream_options")
        self._wants_usage = is_object(options) and bool(options.get("include_usage"))
        self._is_chat = "prompt" not in body
        self._names_a_tool = is_object(body.get("tool_choice"))  # OpenAI then ends a call with `stop`
        self._choices: dict[int, _Choice] = {}  # by the index of each that has begun
        self._last_chunk: Json = {}
        self._surrogates = SurrogateJoiner()
        self._saw_done = False

    def _tidy_reason(self, choice: Json, has_calls: bool) -> bool:
        is_misnamed = has_calls and choice.get("finish_reason") == "stop" and not self._names_a_tool
        if is_misnamed:
            choice["finish_reason"] = "tool_calls"
        if isinstance(choice.get("finish_reason"), str):
            self.finish_reason = choice["finish_reason"]
        return is_misnamed

    def _tidy_whole_choice(self, choice: Json) -> bool:
        changed = _rename_reason(choice)
        reason = choice.get("finish_reason")
        lacks_message = self._is_chat and bool(reason) and choice.get("message") is None
        if lacks_message:  # as when a filter has removed it
            changed = True
            choice["message"] = {"role": "assistant", "content": None}
        message: Json = choice.get("message") or {}
        given: list[Json] = message.get("tool_calls") or []
        calls = tidy_whole_calls(given, is_cut=reason not in (None, *_COMPLETE_REASONS))
        if calls != given:
            message["tool_calls"] = calls
            changed = True
        changed |= _join_content(message)
        return self._tidy_reason(choice, bool(calls)) or changed

    def whole(self, reply: Json) -> None:
        choices: list[Json] = reply["choices"]
        raise_if_failed_choice(choices[0])
        self.usage = openai_usage(reply.get("usage"))
        changed = [self._tidy_whole_choice(choice) for choice in choices]
        if any(changed):
            self._output.append(compact(reply).encode())

    def _tidy_calls(self, delta: Json, state: _Choice, reason: str | None) -> bool:
        given: list[Json] = delta.get("tool_calls") or []
        pieces: list[Json] = []
        for piece in given:
            if piece.get("custom") and not state.has_custom_call:
                state.has_custom_call = True
                pieces += state.calls.finish(is_cut=False)
            tidy = piece if state.has_custom_call else state.calls.feed(piece)
            if tidy:
                pieces.append(tidy)
                self.output_size += len(_essentials(tidy)[-1])
        if reason:
            pieces += state.calls.finish(is_cut=reason not in _COMPLETE_REASONS)
        if [*map(_essentials, pieces)] == [*map(_essentials, given)]:
            return False
        if pieces:
            delta["tool_calls"] = pieces
        else:
            del delta["tool_calls"]
        return True

    def _tidy_streamed_choice(self, choice: Json) -> bool:
        raise_if_failed_choice(choice)
        index = choice.get("index", 0)
        state = self._choices.get(index)
        if state is None:
            state = _Choice()
            self._choices[index] = state
        changed = self._is_chat and choice.get("delta") is None
        if changed:
            choice["delta"] = {}
        delta: Json = choice.get("delta") or {}
        if type(delta.get("content")) is list:
            changed |= _join_content(delta)
        self.output_size += len(delta.get("content") or delta.get("reasoning_content") or choice.get("text") or "")
        reason = choice.get("finish_reason")
        if not (reason or delta.get("tool_calls")):
            return changed
        changed |= _rename_reason(choice)
        if self._tidy_calls(delta, state, choice.get("finish_reason")):
            choice["delta"] = delta
            changed = True
        if reason:
            state.is_finished = True
        return self._tidy_reason(choice, state.calls.count > 0) or changed

    def _read_usage(self, chunk: Json) -> None:
        self.usage = openai_usage(chunk["usage"])

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if data == b"[DONE]":
            self._saw_done = True
            return True
        if not data:
            return False
        if data.find(b"\\u") >= 0:  # quicker than `in`
            data = self._surrogates.join(data)
        chunk = load_payload(data)
        choices: list[Json] = chunk.get("choices") or []
        if chunk.get("usage"):
            self._read_usage(chunk)
            if not (choices or self._wants_usage):
                return False  # the proxy asked for this chunk, and the caller may not expect one without choices
        changed = False
        for choice in choices:
            self._last_chunk = chunk
            changed = self._tidy_streamed_choice(choice) or changed
        self._pass_on(name, compact(chunk).encode() if changed else data)
        return False

    def _close_calls(self, index: int, state: _Choice) -> None:
        """The host gave no finish reason, or went on with a call after it."""
        choice: Json = {"index": index, "delta": {}, "finish_reason": "tool_calls"}
        has_more = self._tidy_calls(choice["delta"], state, "tool_calls")
        if not state.is_finished:
            state.calls.check_complete()
        if has_more or (state.calls.count and not state.is_finished):
            self.finish_reason = "tool_calls"
            chunk = {name: self._last_chunk[name] for name in _CHUNK_FIELDS if name in self._last_chunk}
            self._pass_on("", compact(chunk | {"choices": [choice]}).encode())

    def end(self) -> None:
        is_complete = self._saw_done or all(choice.is_finished for choice in self._choices.values())
        if not (self._choices and is_complete):
            raise cut_short()
        for index, state in self._choices.items():
            self._close_calls(index, state)
        self._output.append(DONE)
