"""Turns any history that OpenAI accepts into alternating turns that Anthropic and Bedrock accept.

The result depends on nothing but the messages, and a longer history only appends to it: prompt caches
and thinking signatures both cover the prefix.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, load_object
from ..request import MediaPart, Message, Part, ProviderState, TextPart, Thinking, ToolCall, ToolResult, in_call_order
from .names import nine_character_id, rename_keys, safe_name
from .quirks import Quirks

# What the proxy says where a model needs a turn that the conversation lacks.
AFTER_RESULTS = "I have the results."
CONTINUE = "Continue."
_BEGIN = "Begin."

_NEXT_ROLE = {"user": "assistant", "assistant": "user"}
_MAX_ID_LENGTH = 64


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


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryRules:
    """What the format, and the rest of the request, ask of the history."""

    has_tools: bool
    allows_prefill: bool
    max_name_length: int  # of a tool
    state_formats: tuple[str, ...]  # the tags of the thinking that may be sent
    property_names: Mapping[str, Mapping[str, str]]  # by a tool's sent name: from the caller's to those sent


def as_reminder(text: str) -> str:
    """A system message as the user's text. It stays in its place, so the cached prefix stays too."""
    return f"<system-reminder>\n{text}\n</system-reminder>"


def _is_blank(part: Part) -> bool:
    return type(part) is TextPart and (not part.text or part.text.isspace())


def media_kind(part: MediaPart) -> str:
    return "image" if part.kind == "image" or part.media_type.startswith("image/") else "file"


class _HistoryBuilder:
    def __init__(self, rules: HistoryRules, quirks: Quirks, changes: Changes) -> None:
        self._rules = rules
        self._quirks = quirks
        self._changes = changes
        self._history = History()
        self._used_ids: set[str] = set()
        self._open_ids: deque[str] = deque()  # of the calls whose results are still to come
        self._moved_media: list[Part] = []  # taken out of those results

    def build(self, messages: list[Message]) -> History:
        turns = self._history.turns
        for message in in_call_order(messages):
            # Most of a long history is one text that answers the turn before it.
            block = message.blocks[0] if len(message.blocks) == 1 and not message.name else None
            is_next_turn = turns and message.role == _NEXT_ROLE[turns[-1].role]
            if is_next_turn and type(block) is TextPart and block.text and not block.text.isspace():
                turns.append(ChatTurn(message.role, [block]))
            else:
                self._add_message(message)
        self._mend_start()
        self._mend_end()
        return self._history

    def _append(self, role: str, blocks: list[TurnBlock]) -> None:
        turns = self._history.turns
        if turns and turns[-1].role == role:
            turns[-1].blocks += blocks
        elif blocks:
            turns.append(ChatTurn(role, blocks))

    def _add_message(self, message: Message) -> None:
        result = message.result
        if result:
            self._add_result(message, result)
            return
        if message.name:
            self._changes.note("messages", "dropped the names of speakers")
        if message.role == "assistant":
            self._add_assistant(message)
            return
        parts = [part for part in message.parts if self._is_kept(part, message.role)]
        if message.role == "user":
            self._add_user_parts(parts)
        else:
            self._add_system([part for part in parts if type(part) is TextPart])

    def _is_kept(self, part: Part, role: str) -> bool:
        if type(part) is MediaPart and role != "user":
            cause = f"a {role} message can hold only text; put images and files in a user message."
            raise bad_request("messages", cause)
        if not _is_blank(part):
            return True
        if part.cache:
            self._changes.note("cache_control", "dropped with the blank text that it marked")
        return False

    def _add_system(self, parts: list[TextPart]) -> None:
        if not self._history.turns:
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
        turns = self._history.turns
        if turns and type(turns[-1].blocks[0]) is ToolUseResult and not self._may_follow_results(parts):
            self._changes.note("messages", "added an assistant turn between tool results and what follows them")
            self._append("assistant", [TextPart(AFTER_RESULTS)])
        self._append("user", [*parts])

    def _add_assistant(self, message: Message) -> None:
        """Claude wants results straight after their calls, so text that followed a call moves before the first."""
        before_calls: list[TurnBlock] = []
        from_first_call: list[TurnBlock] = []
        has_text = False
        for block in message.blocks:
            if type(block) is ToolCall:
                from_first_call.append(self._tool_use(block) if self._rules.has_tools else self._call_as_text(block))
            elif type(block) is Thinking:
                if block.state and block.state.format in self._rules.state_formats:
                    target = from_first_call or before_calls
                    target.append(block.state)
            elif isinstance(block, TextPart | MediaPart) and self._is_kept(block, "assistant"):
                before_calls.append(block)
                has_text = True
        blocks = before_calls + from_first_call
        if from_first_call and not self._rules.has_tools:  # the signatures were for the calls
            self._append("assistant", [block for block in blocks if not isinstance(block, ProviderState)])
        elif has_text or from_first_call:  # a turn of thinking alone is refused
            self._append("assistant", blocks)

    def _call_as_text(self, call: ToolCall) -> TextPart:
        self._changes.note("messages", "wrote earlier calls and results as text, as no tools are offered")
        return TextPart(f"[Called the tool {call.name} with {call.arguments or '{}'}]")

    def _sent_id(self, call_id: str) -> str:
        if self._quirks.call_ids == "nine_characters":
            return nine_character_id(call_id)
        return safe_name(call_id, _MAX_ID_LENGTH)

    def _tool_use(self, call: ToolCall) -> ToolUse:
        call_id = self._sent_id(call.id)
        while call_id in self._used_ids:  # some clients number each turn's calls from zero
            call_id = self._sent_id(f"{call_id}#{len(self._used_ids)}")
        self._used_ids.add(call_id)
        self._open_ids.append(call_id)
        name = safe_name(call.name, self._rules.max_name_length)
        return ToolUse(call_id, name, self._input(call, self._rules.property_names.get(name)), call.cache)

    def _input(self, call: ToolCall, property_names: Mapping[str, str] | None) -> Any:
        text = call.arguments
        if not text.strip():
            return {}
        if load_object(text) is None:
            cause = f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one"
            self._changes.note("messages", cause)
            return {"arguments": text}
        if property_names:
            text = rename_keys(text, property_names)
        return orjson.Fragment(text)  # as written, so that long numbers keep their digits

    def _add_result(self, message: Message, result: ToolResult) -> None:
        if not self._rules.has_tools:
            outcome = "Error from" if result.failed else "Result of"
            visible = [part for part in result.parts if not _is_blank(part)]
            self._append("user", [TextPart(f"[{outcome} the tool {message.name}]"), *visible])
            return
        parts: list[Part] = []
        cache = None
        for part in result.parts:
            cache = cache or part.cache
            if type(part) is MediaPart and media_kind(part) not in self._quirks.media_in_results:
                self._moved_media.append(part)
                parts.append(TextPart(f"(Its {media_kind(part)} follows.)"))
            elif not _is_blank(part):
                parts.append(part)
        self._append("user", [ToolUseResult(self._open_ids.popleft(), parts, cache, result.failed)])
        if self._moved_media and not self._open_ids:
            self._changes.inform("messages", "moved the images and files of tool results to after them")
            self._add_user_parts(self._moved_media)
            self._moved_media = []

    def _mend_start(self) -> None:
        history = self._history
        if not history.turns or history.turns[0].role != "user":
            self._changes.note("messages", "added a user turn at the start")
            history.turns.insert(0, ChatTurn("user", [TextPart(_BEGIN)]))
        if history.system and not self._quirks.system:
            self._changes.note("messages", "moved the system prompt into the first user turn")
            history.turns[0].blocks[:0] = history.system
            history.system = []

    def _mend_end(self) -> None:
        last_turn = self._history.turns[-1]
        if last_turn.role != "assistant":
            return
        last = last_turn.blocks[-1]
        if self._rules.allows_prefill and type(last) is TextPart:
            last_turn.blocks[-1] = TextPart(last.text.rstrip(), last.cache)
        else:
            self._changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
            self._append("user", [TextPart(CONTINUE)])


def build_history(messages: list[Message], rules: HistoryRules, quirks: Quirks, changes: Changes) -> History:
    return _HistoryBuilder(rules, quirks, changes).build(messages)
