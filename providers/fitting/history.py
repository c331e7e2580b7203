"""Turns any history that OpenAI accepts into alternating turns that Anthropic and Bedrock accept.

The result depends on nothing but the messages, and a longer history only appends to it: prompt caches
and thinking signatures both cover the prefix.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.jsonio import Json, load_object
from ..core.request import (
    MediaPart,
    Message,
    Part,
    ProviderState,
    TextPart,
    Thinking,
    ToolCall,
    ToolResult,
    in_call_order,
)
from ..quirks.model import Quirks
from .names import nine_character_id, rename_keys, safe_name

# What the proxy says where a model needs a turn that the conversation lacks.
AFTER_RESULTS = "I have the results."
CONTINUE = "Continue."
BEGIN = "Begin."

# The reported change for a prefill on a provider that promises none.
NEW_TURN = "the model may begin a new turn, and not continue the last message"


@dataclass(slots=True)
class ToolUse:
    id: str
    name: str
    input: Any
    cache: Json | None


@dataclass(slots=True)
class ToolUseResult:
    id: str
    parts: list[Part]
    cache: Json | None
    failed: bool


type TurnBlock = TextPart | MediaPart | ToolUse | ToolUseResult | ProviderState


@dataclass(slots=True)
class ChatTurn:
    role: str
    blocks: list[TurnBlock]

    @property
    def has_tool_blocks(self) -> bool:
        return any(type(block) is ToolUse or type(block) is ToolUseResult for block in self.blocks)


@dataclass(slots=True)
class History:
    system: list[TextPart] = field(default_factory=list[TextPart])
    turns: list[ChatTurn] = field(default_factory=list[ChatTurn])
    has_marks: bool = False  # the caller's own cache marks


@dataclass(slots=True, kw_only=True)
class HistoryRules:
    """What the format, and the rest of the request, ask of the history."""

    has_tools: bool
    allows_prefill: bool
    max_name_length: int  # of a tool
    tool_names: Mapping[str, str]  # of those offered: from the caller's to those sent
    state_formats: tuple[str, ...]  # the tags of the thinking that may be sent
    property_names: Mapping[str, Mapping[str, str]]  # by a tool's sent name: from the caller's to those sent


def as_reminder(text: str) -> str:
    """A system message as the user's text. It stays in its place, so the cached prefix stays too."""
    return f"<system-reminder>\n{text}\n</system-reminder>"


def wrapped_arguments(call: ToolCall, changes: Changes) -> Json:
    """An object in place of arguments that are none."""
    if not call.arguments.strip():
        return {}
    changes.note("messages", f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one")
    return {"arguments": call.arguments}


def media_kind(part: MediaPart) -> str:
    return "image" if part.kind == "image" or part.media_type.startswith("image/") else "file"


class _OutOfOrder(Exception):
    """A turn's results don't follow it at once, in the order of its calls."""


class _HistoryBuilder:
    """An agent sends its whole history on every turn, so text, calls and results take few steps each."""

    def __init__(self, rules: HistoryRules, quirks: Quirks, changes: Changes) -> None:
        self._rules = rules
        self._quirks = quirks
        self._changes = changes
        self._history = History()
        self._turns = self._history.turns
        self._fit_id = nine_character_id if quirks.call_ids == "nine_characters" else safe_name
        self._used_ids: set[str] = set()
        self._open_calls: deque[tuple[str, str]] = deque()  # that await results: the caller's id, and the one sent
        self._moved_media: list[Part] = []  # taken out of those results

    def build(self, messages: list[Message]) -> History:
        for message in messages:
            role = message.role
            if role == "tool":
                self._add_result(message)
                continue
            if self._open_calls:
                raise _OutOfOrder
            if message.name:
                self._changes.note("messages", "dropped the names of speakers")
            if role == "assistant":
                self._add_assistant(message)
            else:
                self._add_user_or_system(message)
        if self._open_calls:
            raise _OutOfOrder
        self._mend_start()
        self._mend_end()
        return self._history

    def _append(self, role: str, blocks: list[TurnBlock]) -> None:
        turns = self._turns
        if turns and turns[-1].role == role:
            turns[-1].blocks += blocks
        elif blocks:
            turns.append(ChatTurn(role, blocks))

    def _add_user_or_system(self, message: Message) -> None:
        parts: list[Part] = []
        for block in message.blocks:
            if (type(block) is TextPart or type(block) is MediaPart) and self._is_kept(block, message.role):
                parts.append(block)
        if message.role == "user":
            self._add_user_parts(parts)
        else:
            self._add_system([part for part in parts if type(part) is TextPart])

    def _is_kept(self, part: Part, role: str) -> bool:
        if type(part) is not TextPart:
            if role != "user":
                cause = f"a {role} message can hold only text; put images and files in a user message."
                raise bad_request("messages", cause)
        elif not part.text or part.text.isspace():
            if part.cache:
                self._changes.note("cache_control", "dropped with the blank text that it marked")
            return False
        if part.cache:
            self._history.has_marks = True
        return True

    def _add_system(self, parts: list[TextPart]) -> None:
        if not self._turns:
            self._history.system += parts
        elif parts:
            self._changes.note("messages", "sent a later system message as the user's text, in its place")
            self._add_user_parts([TextPart(as_reminder(part.text), part.cache) for part in parts])

    def _may_follow_results(self, parts: list[Part]) -> bool:
        if self._quirks.results_alone:
            return not parts
        return self._quirks.files_beside_results or not any(
            type(part) is MediaPart and media_kind(part) == "file" for part in parts
        )

    def _add_user_parts(self, parts: list[Part]) -> None:
        turns = self._turns
        if turns and type(turns[-1].blocks[0]) is ToolUseResult and not self._may_follow_results(parts):
            self._changes.note("messages", "added an assistant turn between tool results and what follows them")
            self._append("assistant", [TextPart(AFTER_RESULTS)])
        self._append("user", [*parts])

    def _add_assistant(self, message: Message) -> None:
        """Claude wants results straight after their calls, so text that followed a call moves before the first."""
        has_tools = self._rules.has_tools
        blocks: list[TurnBlock] = []
        from_first_call: list[TurnBlock] = []
        has_text = False
        for block in message.blocks:
            if type(block) is ToolCall:
                from_first_call.append(self._tool_use(block) if has_tools else self._call_as_text(block))
            elif type(block) is TextPart or type(block) is MediaPart:
                if self._is_kept(block, "assistant"):
                    blocks.append(block)
                    has_text = True
            elif type(block) is Thinking and block.state and block.state.format in self._rules.state_formats:
                target = from_first_call or blocks
                target.append(block.state)
        blocks += from_first_call
        if from_first_call and not has_tools:  # the signatures were for the calls
            self._append("assistant", [block for block in blocks if not isinstance(block, ProviderState)])
        elif has_text or from_first_call:  # a turn of thinking alone is refused
            self._append("assistant", blocks)

    def _call_as_text(self, call: ToolCall) -> TextPart:
        self._changes.note("messages", "wrote earlier calls and results as text, as no tools are offered")
        return TextPart(f"[Called the tool {call.name} with {call.arguments or '{}'}]")

    def _tool_use(self, call: ToolCall) -> ToolUse:
        call_id = self._fit_id(call.id)
        while call_id in self._used_ids:  # some clients number each turn's calls from zero
            call_id = self._fit_id(f"{call_id}#{len(self._used_ids)}")
        self._used_ids.add(call_id)
        self._open_calls.append((call.id, call_id))
        if call.cache:
            self._history.has_marks = True
        name = self._rules.tool_names.get(call.name) or safe_name(call.name, self._rules.max_name_length)
        text = call.arguments
        if load_object(text) is None:
            return ToolUse(call_id, name, wrapped_arguments(call, self._changes), call.cache)
        if name in self._rules.property_names:
            text = rename_keys(text, self._rules.property_names[name])
        return ToolUse(call_id, name, orjson.Fragment(text), call.cache)  # as written: long numbers keep their digits

    def _add_result_as_text(self, result: ToolResult, tool_name: str | None) -> None:
        outcome = "Error from" if result.failed else "Result of"
        visible = [part for part in result.parts if type(part) is not TextPart or part.text.strip()]
        if any(part.cache for part in visible):
            self._history.has_marks = True
        self._append("user", [TextPart(f"[{outcome} the tool {tool_name}]"), *visible])

    def _add_result(self, message: Message) -> None:
        result = message.blocks[0]
        assert type(result) is ToolResult
        if not self._rules.has_tools:
            self._add_result_as_text(result, message.name)
            return
        if not self._open_calls:
            raise _OutOfOrder
        callers_id, sent_id = self._open_calls.popleft()
        if callers_id != result.call_id:
            raise _OutOfOrder
        parts: list[Part] = []
        cache = None
        for part in result.parts:
            if part.cache:
                cache = cache or part.cache
                self._history.has_marks = True
            if isinstance(part, TextPart):
                if part.text and not part.text.isspace():
                    parts.append(part)
            elif media_kind(part) in self._quirks.media_in_results:
                parts.append(part)
            else:
                self._moved_media.append(part)
                parts.append(TextPart(f"(Its {media_kind(part)} follows.)"))
        self._append("user", [ToolUseResult(sent_id, parts, cache, result.failed)])
        if self._moved_media and not self._open_calls:
            self._changes.inform("messages", "moved the images and files of tool results to after them")
            self._add_user_parts(self._moved_media)
            self._moved_media = []

    def _mend_start(self) -> None:
        history = self._history
        if not history.turns or history.turns[0].role != "user":
            self._changes.note("messages", "added a user turn at the start")
            history.turns.insert(0, ChatTurn("user", [TextPart(BEGIN)]))
        if history.system and not self._quirks.system:
            self._changes.note("messages", "moved the system prompt into the first user turn")
            history.turns[0].blocks[:0] = history.system
            history.system = []

    def _mend_end(self) -> None:
        last_turn = self._turns[-1]
        if last_turn.role != "assistant":
            return
        last = last_turn.blocks[-1]
        if self._rules.allows_prefill and type(last) is TextPart:
            last_turn.blocks[-1] = TextPart(last.text.rstrip(), last.cache)
        else:
            self._changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
            self._append("user", [TextPart(CONTINUE)])


def build_history(messages: list[Message], rules: HistoryRules, quirks: Quirks, changes: Changes) -> History:
    if rules.has_tools:  # results that become text need their tools' names, which sorting gives them
        with suppress(_OutOfOrder):  # nearly every client sends them in order
            return _HistoryBuilder(rules, quirks, changes).build(messages)
    return _HistoryBuilder(rules, quirks, changes).build(in_call_order(messages))
