"""Reads a provider's reply in OpenAI's chat or completion format."""

from dataclasses import dataclass

from ...core.events import FinishReason
from ...core.jsonio import Json, is_list, objects_in, text_in
from ..decoder import Decoder
from .facts import finish_reason, raise_if_failed_choice, read_usage
from .streamed_calls import StreamedCalls, tidy_whole_calls
from .think_tags import ThinkTags
from .thinking import CHAT_STATE, joined_details, thought_signature


@dataclass(slots=True)
class _WaitingCall:
    id: str
    name: str
    arguments: list[str]
    signature: str | None = None


class ChatDecoder(Decoder):
    """Hosts may interleave parallel calls. The first is passed on as it comes, and the others at the end."""

    state_format = CHAT_STATE

    def __init__(self) -> None:
        super().__init__()
        self._streamed_calls = StreamedCalls()
        self._calls: list[_WaitingCall] = []
        self._is_first_call_open = False
        self._has_choice = False
        self._tags: ThinkTags | None = ThinkTags()  # until the answer has begun
        self._details: list[Json] = []  # OpenRouter's reasoning_details that are not passed on yet

    def reason_at_done(self) -> FinishReason | None:
        return "stop" if self._has_choice else None

    def _add_split(self, reasoning: str, text: str) -> None:
        self.reasoning(reasoning)
        self.text(text)

    def _end_reasoning(self) -> None:
        if self._tags:
            self._add_split(*self._tags.end())
        if self._details and self._calls:  # they are needed only to go on after a call
            self.signed({"reasoning_details": joined_details(self._details)})
            self._details = []

    def _open_call_with(self, call: _WaitingCall) -> None:
        self._end_reasoning()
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
        if "reasoning_details" in message:
            self._details += objects_in(message["reasoning_details"])
        content = message.get("content")
        if is_list(content):  # Mistral's reasoning models
            for part in content:
                self.text(part.get("text"))
                self.reasoning("".join(each["text"] for each in part.get("thinking") or ()))
        elif self._tags and content:
            self._add_split(*self._tags.feed(content))
            if self._tags.is_over:
                self._tags = None
        else:
            self.text(content or choice.get("text") or message.get("refusal"))
        reason = choice.get("finish_reason")
        if reason:
            self.reason = finish_reason(reason)
            self.stop_string = text_in(choice.get("stop_reason") or choice.get("matched_stop")) or None  # vLLM, SGLang

    @property
    def _is_cut(self) -> bool:
        return self.reason not in (None, "stop", "tool_calls")

    def whole(self, reply: Json) -> None:
        self.usage = read_usage(reply)
        choice = reply["choices"][0]
        may_lack_message = "text" in choice or choice.get("finish_reason")  # as when a filter has removed it
        message: Json = (choice.get("message") or {}) if may_lack_message else choice["message"]
        self._read_choice(choice, message)
        for index, call in enumerate(tidy_whole_calls(message.get("tool_calls") or [], self._is_cut)):
            self._add_piece(call | {"index": index})
        self.guessed = self.reason is None
        self.reason = self.reason or "stop"

    def event(self, name: str, payload: Json) -> None:
        self.usage = read_usage(payload) or self.usage
        for choice in payload.get("choices") or ():
            delta: Json = choice.get("delta") or {}
            self._read_choice(choice, delta)
            for given in delta.get("tool_calls") or ():
                piece = self._streamed_calls.feed(given)
                if piece:
                    self._add_piece(piece)

    def end(self) -> None:
        if self.reason is not None:
            for piece in self._streamed_calls.finish(self._is_cut):
                self._add_piece(piece)
            if self.guessed:
                self._streamed_calls.check_complete()
            for call in self._calls[1:] if self._is_first_call_open else self._calls:
                self._open_call_with(call)
            self._end_reasoning()
        super().end()
