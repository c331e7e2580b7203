"""The base of every format's reply decoder."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ..core.errors import cut_short
from ..core.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    FinishReason,
    Logprobs,
    Reasoning,
    Signature,
    Text,
    Usage,
)
from ..core.jsonio import Json
from ..core.request import ProviderState
from ..wire.payloads import SurrogateJoiner, load_payload, raise_if_error_event

logger = logging.getLogger("dragoman")

_BACKSLASH = ord("\\")  # `in` finds a number many times faster than a byte string


def _string(value: Any) -> str:
    if type(value) is not str:
        raise TypeError("expected a string")
    return value


class Decoder(ABC):
    """Reads one reply.

    A subclass writes `whole` and `event`. They report what they find through `text`, `reasoning`, `signed`, `call`,
    `arguments`, `end_call` and `stop`, and they set `usage`. This class puts the events in the order that events.py
    promises.
    """

    state_format = ""  # the tag on the state that `signed` and `call` report
    echoes_prompt = False  # the reply may begin with the prompt
    keeps_thinking = True  # false if the next turn won't repeat this request's prefix, which a signature covers

    def __init__(self, tool_names: Mapping[str, str] | None = None, answer_tool: str | None = None) -> None:
        self.tool_names: Mapping[str, str] = tool_names or {}  # from the provider's names to the caller's
        self.answer_tool = answer_tool  # a call of this tool is really the answer's text
        self.events: list[Event] = []
        self.headers: Mapping[str, str] = {}  # of the reply, once it has begun
        self.reason: FinishReason | None = None
        self.stop_string: str | None = None
        self.usage: Usage | None = None
        self.guessed = False  # the provider gave no reason, and `reason` is assumed
        self.done = False  # the stream's own end marker was seen
        self.early_usage: Usage | None = None  # counts given before the end, for if the caller leaves
        self.output_size = 0  # characters of text, reasoning and arguments
        self._surrogates = SurrogateJoiner()
        self._call_count = 0
        self._open_call: str | None = None  # its id
        self._call_is_answer = False
        self._call_has_arguments = False
        self._call_is_over = False  # the provider will send no more of it
        self._after_call: list[Event] = []  # came in the middle of the open call

    @staticmethod
    def document(data: bytes) -> Json:
        return load_payload(data)

    def feed(self, name: str, data: bytes) -> bool:
        """Read one frame of a stream. Returns whether it was the stream's end marker."""
        if name == "error":  # tested here, to spare each token a call
            raise_if_error_event(name, data)
        if data == b"[DONE]":
            self.done = True
            self.guessed = self.reason is None
            self.reason = self.reason or self.reason_at_done()
        elif data:
            if _BACKSLASH in data and data.find(b"\\u") >= 0:
                data = self._surrogates.join(data)
            self.event(name, self.document(data))
        return self.done

    def reason_at_done(self) -> FinishReason | None:
        """What to assume if [DONE] comes before any finish reason. None makes that an error."""
        return None

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Read a reply that was not streamed."""

    @abstractmethod
    def event(self, name: str, payload: Json) -> None:
        """Read one event of a stream."""

    def _add(self, event: Event) -> None:
        if self._open_call is None:
            self.events.append(event)
            return
        self._after_call.append(event)
        if self._call_is_over:
            self._close_call()

    def text(self, text: Any) -> None:
        if not text:
            return
        if type(text) is str and self._open_call is None:  # as for nearly every token
            self.events.append(Text(text))
        else:
            self._add(Text(_string(text)))
        self.output_size += len(text)

    def reasoning(self, text: Any) -> None:
        if text:
            self._add(Reasoning(_string(text)))
            self.output_size += len(text)

    def logprobs(self, entries: list[Json]) -> None:
        if entries:
            self._add(Logprobs(entries))

    def signed(self, block: Json) -> None:
        """End a block of reasoning. `block` is what the provider wants back, in its own form."""
        self._add(Signature(ProviderState(self.state_format, block)))

    def call(self, call_id: Any, name: Any, state: Json | None = None) -> None:
        """Begin a call, and so end the one before it."""
        self._close_call()
        self._open_call = _string(call_id)
        self._call_is_answer = _string(name) == self.answer_tool
        self._call_has_arguments = False
        self._call_is_over = False
        if not self._call_is_answer:
            self._call_count += 1
            tagged = None if state is None else ProviderState(self.state_format, state)
            self.events.append(CallStart(call_id, self.tool_names.get(name, _string(name)), tagged))

    def arguments(self, text: Any) -> None:
        """A piece of the open call's JSON."""
        if not text:
            return
        if self._open_call is None:
            raise ValueError("arguments outside any call")
        self._call_has_arguments = True
        self.output_size += len(text)
        if self._call_is_answer:
            self.events.append(Text(_string(text)))
        else:
            self.events.append(CallArguments(self._open_call, _string(text)))

    def end_call(self) -> None:
        """The provider has closed the call's block. It does that to a cut call too, so `CallEnd` still waits."""
        self._call_is_over = True

    def _close_call(self) -> None:
        if self._open_call is None:
            return
        if not self._call_has_arguments:
            self.arguments("{}")
        if not self._call_is_answer:
            self.events.append(CallEnd(self._open_call))
        self._open_call = None
        self.events += self._after_call
        self._after_call = []

    def stop(self, reason: str, known: Mapping[str, FinishReason]) -> None:
        if reason not in known:
            logger.warning("The provider's stop reason %r is unknown, so the answer counts as unfinished.", reason[:80])
        self.reason = known.get(reason, "length")

    def end(self) -> None:
        """The reply's body is over."""
        reason = self.reason
        if reason is None:
            raise cut_short()
        if reason in ("stop", "tool_calls"):
            self._close_call()
            reason = "tool_calls" if self._call_count else "stop"
        self.events += self._after_call
        self.events.append(Finish(reason, self.usage, self.guessed, self.stop_string))
