"""A request's messages and tools as text, with the prompt's own markers escaped."""

import json
from collections.abc import Iterator

from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.jsonio import deeper_than, is_object, spaced
from ..core.request import MediaPart, Message, TextPart, Tool, ToolCall, in_call_order
from .parsing.base import Dialect
from .parsing.literals import MAX_DEPTH
from .templates.built_in import Turn
from .templates.escaping import Escaper
from .templates.messages import Called, PromptMessage, Result, paragraphs

_NO_CACHE_MARKS = "dropped: the provider has no such setting"
_ESCAPED = "broke up the prompt's own markers in their text"


class MessageReader:
    """`image_placeholder` is empty if the model reads only text."""

    def __init__(
        self, markers: tuple[str, ...], argument_markers: tuple[str, ...], image_placeholder: str, changes: Changes
    ) -> None:
        self.escaper = Escaper(markers)
        self._argument_escaper = Escaper(markers + argument_markers)
        self._reasoning_escaper = Escaper(markers)
        self._image_placeholder = image_placeholder
        self._changes = changes
        self._call_count = 0
        self.images: list[MediaPart] = []  # in the order of their placeholders

    @property
    def has_escaped(self) -> bool:
        return self.escaper.changed or self._argument_escaper.changed

    def _text(self, message: Message) -> str:
        pieces: list[str] = []
        follows_text = False
        for part in message.parts:
            if part.cache:
                self._changes.lose("cache_control", _NO_CACHE_MARKS)
            if isinstance(part, TextPart):
                pieces.append(("\n" if follows_text else "") + self.escaper.text(part.text))
            elif part.kind == "image" and self._image_placeholder and message.role in ("user", "tool"):
                pieces.append(self._image_placeholder)
                self.images.append(part)
            else:
                cause = f"this route's model reads only text, and a message holds {part.kind} content."
                raise bad_request("messages", cause)
            follows_text = isinstance(part, TextPart)
        if message.name and message.role != "tool":
            self._changes.lose("messages", "dropped the names of speakers")
        return "".join(pieces)

    def _arguments(self, call: ToolCall) -> str:
        """As JSON that is an object, and that UTF-8 can hold."""
        try:
            values = json.loads(call.arguments or "{}")
            is_usable = is_object(values) and not deeper_than([values], MAX_DEPTH + 1)
            text = spaced(values) if is_usable else None
        except (ValueError, RecursionError):
            text = None
        if text is None:
            reason = f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one"
            self._changes.note("messages", reason)
            text = spaced({"arguments": call.arguments})
        return text.encode(errors="replace").decode()

    def _called(self, call: ToolCall) -> Called:
        call_id = f"call{self._call_count:05}"  # nine letters and digits, as Mistral's templates insist
        self._call_count += 1
        arguments = self._arguments(call)
        values = self._argument_escaper.deep(json.loads(arguments))
        return Called(call_id, self.escaper.text(call.name), self.escaper.json(arguments), values)

    def _result(self, call: Called, message: Message) -> Result:
        text = self._text(message)
        if message.result and message.result.failed and not text[:40].lstrip().lower().startswith("error"):
            text = f"Error: {text}"
        return Result(call.id, call.name, text)

    def _read(self, ordered: Iterator[Message]) -> Iterator[PromptMessage]:
        for message in ordered:
            text = self._text(message)
            if message.role != "assistant":
                yield PromptMessage(message.role, text)
                continue
            reasoning = self._reasoning_escaper.text(paragraphs(*(block.text for block in message.thinking)))
            calls = tuple(map(self._called, message.calls))
            results = tuple(self._result(call, next(ordered)) for call in calls)
            yield PromptMessage("assistant", text, reasoning, calls, results)

    def read(self, messages: list[Message], keeps_reasoning: bool) -> list[PromptMessage]:
        """`keeps_reasoning` says whether the template has a place for earlier reasoning."""
        read = list(self._read(iter(in_call_order(messages))))
        if self.has_escaped:
            self._changes.note("messages", _ESCAPED)
        if keeps_reasoning and self._reasoning_escaper.changed:
            self._changes.inform("reasoning_content", "broke up the prompt's own markers in it")
        # Older reasoning is no loss: models are trained to see only that of the calls under way.
        if not keeps_reasoning and read and read[-1].calls and read[-1].reasoning:
            self._changes.omit("reasoning_content", "dropped: the template has no place for it")
        return read


def escaped_tools(tools: list[Tool], escaper: Escaper, changes: Changes) -> list[Tool]:
    escaped = [Tool(tool.name, escaper.text(tool.description), escaper.deep(tool.parameters)) for tool in tools]
    if escaper.changed:
        changes.note("tools", _ESCAPED)
    if any(tool.cache for tool in tools):
        changes.lose("cache_control", _NO_CACHE_MARKS)
    return escaped


def with_calls_as_text(messages: list[PromptMessage], dialect: Dialect, has_tool_role: bool) -> list[PromptMessage]:
    """For a template that writes no calls. If it has a role for their results, that is their form."""
    written: list[PromptMessage] = []
    for message in messages:
        if message.role != "assistant":
            written.append(message)
            continue
        text = dialect.write_answer(message.text, list(message.calls))
        written.append(PromptMessage("assistant", text, message.reasoning))
        if has_tool_role:
            written += (PromptMessage("tool", result.text) for result in message.results)
        elif message.results:
            written += (PromptMessage(turn.role, turn.text) for turn in dialect.write_results(list(message.results)))
    return written


def as_turns(messages: list[PromptMessage], dialect: Dialect | None) -> list[Turn]:
    """With calls and results in the dialect's words."""
    turns: list[Turn] = []
    for message in messages:
        if dialect is None or message.role != "assistant":
            turns.append(Turn(message.role, message.text))
            continue
        turns.append(Turn("assistant", dialect.write_answer(message.text, list(message.calls))))
        if message.results:
            turns += dialect.write_results(list(message.results))
    return turns
