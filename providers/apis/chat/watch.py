"""Watches an untranslated reply of chat or text completions. What is already tidy passes byte for byte."""

from dataclasses import dataclass, field, replace
from operator import add
from typing import Any

from ...core.errors import cut_short
from ...core.estimates import tokens_in
from ...core.events import Usage
from ...core.jsonio import Json, compact_bytes, is_list, is_object, read_count
from ...core.steps import Steps
from ...core.thinking import ThinkingRecorder
from ...wire.json_paths import value_at
from ...wire.payloads import SurrogateJoiner, load_payload, raise_if_error_event
from ..base import Asked
from ..callers import is_mistrals_sdk
from ..passage import Passage
from ..reply_io import DONE, ReplyWatcher
from .choices import cannot_score_prompt, wants_scored_prompt
from .facts import finish_reason, raise_if_failed_choice, read_usage, tidy_finish_reason, usage_fields
from .passthrough import is_prompt_list
from .streamed_calls import StreamedCalls, tidy_whole_calls
from .think_tags import ThinkTags
from .thinking import keeps_thinking, reasoning_in, said_in, thinking_events

_COMPLETE_REASONS = ("stop", "tool_calls", "function_call")
_OPENAIS_REASONS = (*_COMPLETE_REASONS, "length", "content_filter")
_CHUNK_FIELDS = ("id", "object", "created", "model")


@dataclass(slots=True)
class _Choice:
    calls: StreamedCalls = field(default_factory=StreamedCalls)
    has_custom_call: bool = False  # only OpenAI itself sends those, so nothing needs tidying
    is_finished: bool = False
    thinking: ThinkingRecorder | None = None
    tags: ThinkTags = field(default_factory=ThinkTags)


def _essentials(piece: Json) -> tuple[Any, ...]:
    function: Json = piece.get("function") or {}
    call_id = piece.get("id")
    kind = piece.get("type") if call_id else None
    return piece.get("index"), call_id or None, kind, function.get("name") or None, function.get("arguments") or ""


def _is_opening(choice: Json) -> bool:
    delta: Json = choice.get("delta") or {}
    has_output = choice.get("text") or any(value for name, value in delta.items() if name != "role")
    return not (has_output or choice.get("finish_reason"))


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
    def __init__(self, asked: Asked, passage: Passage) -> None:
        super().__init__(passage)
        body = asked.body
        self._body = body
        self._names_every_piece = is_mistrals_sdk(asked.headers)
        self._keeps_thinking = keeps_thinking(body, passage.native.quirks)
        self._moves_reasoning = bool(passage.reasoning_field or passage.native.quirks.think_tags)
        self._unsaved: list[ThinkingRecorder] = []
        options = body.get("stream_options")
        self._wants_usage = is_object(options) and bool(options.get("include_usage"))
        self._is_chat = "prompt" not in body
        self._awaits_scores = wants_scored_prompt(body)
        self._token_limit = read_count(body.get("max_tokens"))
        self._names_a_tool = is_object(body.get("tool_choice"))  # OpenAI then ends a call with `stop`
        self._choices: dict[int, _Choice] = {}  # by the index of each that has begun
        self._last_chunk: Json = {}
        self._surrogates = SurrogateJoiner()
        self._saw_done = False
        self.is_opening = True

    def _check_scores(self, choice: Json) -> None:
        """Many hosts ignore `echo`, or score only what they write. A prompt's first token has no score."""
        self._awaits_scores = False
        scores = value_at(choice, "logprobs", "token_logprobs")
        if not (is_list(scores) and scores and (not scores[0] or len(scores) > (self._token_limit or 16))):
            raise cannot_score_prompt()

    def _tidy_reason(self, choice: Json, has_calls: bool) -> bool:
        is_misnamed = has_calls and choice.get("finish_reason") == "stop" and not self._names_a_tool
        if is_misnamed:
            choice["finish_reason"] = "tool_calls"
        if choice.get("finish_reason"):
            self._outcome.ended(finish_reason(choice["finish_reason"]), has_calls)
        return is_misnamed

    def _tidy_reasoning(self, message: Json, tags: ThinkTags, is_last: bool) -> bool:
        before = dict(message)
        name = self._passage.reasoning_field
        content = message.get("content") or ""
        if self._passage.native.quirks.think_tags and not tags.is_over and isinstance(content, str):
            reasoning, text = tags.feed(content)
            if is_last:
                reasoning, text = map(add, (reasoning, text), tags.end())
            if text != content:
                message["content"] = text
            if reasoning:
                message["reasoning_content"] = reasoning_in(message) + reasoning
        if name and reasoning_in(message):
            reasoning = reasoning_in(message)
            message.pop("reasoning" if name == "reasoning_content" else "reasoning_content", None)
            message[name] = reasoning
        return message != before

    def _record_thinking(self, state: _Choice, message: Json, is_last: bool) -> None:
        state.thinking = state.thinking or ThinkingRecorder()
        state.thinking.feed(thinking_events(message))
        if is_last:
            self._unsaved.append(state.thinking)
            self.has_unsaved = True

    def save(self) -> Steps[None]:
        self.has_unsaved = False
        while self._unsaved:
            yield from self._unsaved.pop().save(self._passage.thinking, said_in(self._body))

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
        if self._moves_reasoning:
            changed |= self._tidy_reasoning(message, ThinkTags(), is_last=True)
        if self._keeps_thinking:
            self._record_thinking(_Choice(), message, is_last=True)
        return self._tidy_reason(choice, bool(calls)) or changed

    def whole(self, reply: Json) -> None:
        choices: list[Json] = reply["choices"]
        self._outcome.usage = read_usage(reply)
        raise_if_failed_choice(choices[0])
        if self._awaits_scores:
            self._check_scores(choices[0])
        changed = [self._tidy_whole_choice(choice) for choice in choices]
        if any(changed):
            self._output.append(compact_bytes(reply))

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
                self._outcome.output_size += len(_essentials(tidy)[-1])
        if reason:
            pieces += state.calls.finish(is_cut=reason not in _COMPLETE_REASONS)
        if self._names_every_piece:
            pieces = [
                piece | {"function": {"name": "", "arguments": ""} | piece.get("function", {})} for piece in pieces
            ]
        elif [*map(_essentials, pieces)] == [*map(_essentials, given)]:
            return False
        if pieces:
            delta["tool_calls"] = pieces
        else:
            delta.pop("tool_calls", None)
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
        self._outcome.output_size += len(delta.get("content") or choice.get("text") or reasoning_in(delta))
        reason = choice.get("finish_reason")
        if self._moves_reasoning and self._tidy_reasoning(delta, state.tags, is_last=bool(reason)):
            choice["delta"] = delta
            changed = True
        if not (reason or delta.get("tool_calls")):
            if self._keeps_thinking:
                self._record_thinking(state, delta, is_last=False)
            return changed
        changed |= _rename_reason(choice)
        if self._tidy_calls(delta, state, choice.get("finish_reason")):
            choice["delta"] = delta
            changed = True
        if self._keeps_thinking:
            self._record_thinking(state, delta, is_last=bool(reason))
        if reason:
            state.is_finished = True
        return self._tidy_reason(choice, state.calls.count > 0) or changed

    def _read_usage(self, chunk: Json) -> bool:
        self._outcome.usage = read_usage(chunk)
        return False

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
        changed = False
        if chunk.get("usage"):
            changed = self._read_usage(chunk)
            if not (choices or self._wants_usage):
                return False  # the proxy asked for this chunk, and the caller may not expect one without choices
        for choice in choices:
            self._last_chunk = chunk
            changed = self._tidy_streamed_choice(choice) or changed
        if self._awaits_scores and choices and (choices[0].get("text") or choices[0].get("logprobs")):
            self._check_scores(choices[0])
        if self.is_opening:
            self.is_opening = all(map(_is_opening, choices))
        self._pass_on(name, compact_bytes(chunk) if changed else data)
        return False

    def _close_calls(self, index: int, state: _Choice) -> None:
        """The host gave no finish reason, or went on with a call after it."""
        choice: Json = {"index": index, "delta": {}, "finish_reason": "tool_calls"}
        has_more = self._tidy_calls(choice["delta"], state, "tool_calls")
        if not state.is_finished:
            state.calls.check_complete()
        if (has_more and choice["delta"]) or (state.calls.count and not state.is_finished):
            self._outcome.ended("tool_calls", has_calls=True)
            if self._keeps_thinking:
                self._record_thinking(state, choice["delta"], is_last=True)
            chunk = {name: self._last_chunk[name] for name in _CHUNK_FIELDS if name in self._last_chunk}
            self._pass_on("", compact_bytes(chunk | {"choices": [choice]}))

    def end(self) -> None:
        is_complete = self._saw_done or all(choice.is_finished for choice in self._choices.values())
        if not (self._choices and is_complete):
            raise cut_short()
        for index, state in self._choices.items():
            self._close_calls(index, state)
        self._output.append(DONE)


def _output_size(choice: Json) -> int:
    message: Json = choice.get("message") or {}
    texts = [choice.get("text"), message.get("content"), message.get("reasoning_content")]
    texts += [call.get("function", {}).get("arguments") for call in message.get("tool_calls") or ()]
    return sum(len(text) for text in texts if isinstance(text, str))


def _prompt_tokens(prompt: Any) -> int:
    """A prompt is a text, or a list of token ids."""
    if isinstance(prompt, str):
        return tokens_in(len(prompt))
    return len(prompt) if is_list(prompt) else 0


class PerChoiceWatcher(ChoicesWatcher):
    """Puts totals in place of the figures of single choices."""

    def __init__(self, asked: Asked, passage: Passage) -> None:
        super().__init__(asked, passage)
        body = asked.body
        self._prompts: list[Any] = body["prompt"] if is_prompt_list(body.get("prompt")) else []
        self._choices_per_prompt = read_count(body.get("n")) or 1
        self._counted_prompts: set[int] = set()

    def whole(self, reply: Json) -> None:
        """A whole reply has only its first choice's usage."""
        super().whole(reply)
        first = self._outcome.usage
        if first is None or len(reply["choices"]) == 1:
            return
        prompt = sum(map(_prompt_tokens, self._prompts))
        completion = tokens_in(sum(map(_output_size, reply["choices"])))
        self._outcome.usage = replace(
            first, prompt=max(first.prompt, prompt), completion=max(first.completion, completion)
        )
        self._outcome.mark_as_estimate()
        self._output = [compact_bytes(reply | {"usage": usage_fields(self._outcome.usage)})]

    def _read_usage(self, chunk: Json) -> bool:
        """A stream has each choice's usage. As at OpenAI, a prompt counts once, however many choices it has."""
        usage = read_usage(chunk)
        if usage is None:
            return False
        choices: list[Json] = chunk.get("choices") or [{}]
        prompt_index = choices[0].get("index", 0) // self._choices_per_prompt
        total = self._outcome.usage or Usage(0, 0)
        total.completion += usage.completion
        if prompt_index not in self._counted_prompts:
            self._counted_prompts.add(prompt_index)
            total.prompt += usage.prompt
            if usage.cached is not None:
                total.cached = (total.cached or 0) + usage.cached
        self._outcome.usage = total
        if total.completion == usage.completion:
            return False
        chunk["usage"] = usage_fields(total)
        return True
