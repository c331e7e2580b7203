"""Fits a conversation to its model, in one pass. A message that needs no change is kept as it is.

The result depends on nothing but the messages, and a longer history only appends to it: prompt caches
and thinking signatures both cover the prefix.
"""

from collections import deque
from dataclasses import replace

from ..core.changes import Changes
from ..core.jsonio import load_object
from ..core.request import (
    Block,
    MediaPart,
    Message,
    Part,
    TextPart,
    Thinking,
    ToolCall,
    ToolResult,
    in_call_order,
    text_message,
)
from .capabilities import Capabilities
from .names import ID_FORMS, kimi_id, rename_keys, safe_name
from .tools import ToolFitter

# What the proxy says where a model needs a turn that the conversation lacks.
AFTER_RESULTS = "I have the results."
CONTINUE = "Continue."
BEGIN = "Begin."
NOTHING = "(empty)"


def as_reminder(text: str) -> str:
    """A system message as the user's text. It stays in its place, so the cached prefix stays too."""
    return f"<system-reminder>\n{text}\n</system-reminder>"


def media_kind(part: MediaPart) -> str:
    return "image" if part.kind == "image" or part.media_type.startswith("image/") else "file"


class _OutOfOrder(Exception):
    """A turn's results don't follow it at once, in the order of its calls."""


class History:
    """An agent sends its whole history on every turn, so text, calls and results take few steps each."""

    def __init__(self, capabilities: Capabilities, tools: ToolFitter, has_tools: bool, changes: Changes) -> None:
        self._format = capabilities.format
        self._quirks = capabilities.quirks
        self._tools = tools
        self._changes = changes
        self._drops_blanks = self._format.has_strict_turns or self._quirks.strict_turns
        self._calls_are_text = self._format.follows_claude and not has_tools
        self._fit_id = ID_FORMS.get(self._quirks.call_ids, safe_name if self._format.has_plain_ids else None)
        self._begin()

    def _begin(self) -> None:
        self.messages: list[Message] = []
        self.has_marks = False  # the caller's own cache marks
        self._has_turn = False  # a message that is no part of the system prompt
        self._joined: Message | None = None  # a copy that is this object's to extend
        self._used_ids: set[str] = set()
        self._call_count = 0
        self._open_calls: deque[tuple[ToolCall, ToolCall]] = deque()  # as given and as sent; they await results
        self._moved_media: list[Block] = []  # taken out of those results

    def fit(self, messages: list[Message], allows_prefill: bool) -> list[Message]:
        try:
            self._add_all(messages)  # nearly every client sends them in order
        except _OutOfOrder:
            self._begin()
            self._add_all(in_call_order(messages))
        self._mend_start()
        self._mend_end(allows_prefill)
        return self.messages

    def _add_all(self, messages: list[Message]) -> None:
        for message in messages:
            role = message.role
            if role == "tool":
                self._add_result(message)
                continue
            if self._open_calls:
                raise _OutOfOrder
            if message.name and not self._format.has_speakers:
                self._changes.lose("messages.name", "dropped: the model takes no names of speakers")
            blocks = self._kept_blocks(message.blocks)
            if blocks is not message.blocks:
                message = Message(role, blocks, message.index, message.name)
            if role == "assistant":
                self._add_assistant(message)
            elif role == "user":
                self._add_user(message)
            else:
                self._add_system(message)
        if self._open_calls:
            raise _OutOfOrder

    def _kept_blocks(self, blocks: list[Block]) -> list[Block]:
        """The same list, if nothing in it changes."""
        kept: list[Block] = []
        is_changed = False
        for block in blocks:
            if type(block) is TextPart:
                if self._drops_blanks and (not block.text or block.text.isspace()):
                    is_changed = True
                    if block.cache:
                        self._changes.lose("cache_control", "dropped with the blank text that it marked")
                    continue
            elif type(block) is ToolCall:
                call = block
                block = self._call(call)
                is_changed |= block is not call
            if getattr(block, "cache", None):  # thinking has none
                self.has_marks = True
            kept.append(block)
        return kept if is_changed else blocks

    def _call(self, call: ToolCall) -> Block:
        if self._calls_are_text:
            self._open_calls.append((call, call))
            self._changes.note("messages", "wrote earlier calls and results as text, as no tools are offered")
            return TextPart(f"[Called the tool {call.name} with {call.arguments or '{}'}]")
        call_id = call.id
        name = self._tools.name(call.name)
        if self._quirks.call_ids == "kimi":
            call_id = kimi_id(call_id, name, self._call_count)
            self._call_count += 1
        elif self._fit_id:
            call_id = self._fit_id(call_id)
            while call_id in self._used_ids:  # some clients number each turn's calls from zero
                call_id = self._fit_id(f"{call_id}#{len(self._used_ids)}")
            self._used_ids.add(call_id)
        sent = call if call_id is call.id and name is call.name else replace(call, id=call_id, name=name)
        if name in self._tools.property_names and load_object(call.arguments) is not None:
            sent = replace(sent, arguments=rename_keys(call.arguments, self._tools.property_names[name]))
        self._open_calls.append((call, sent))
        return sent

    def _append(self, message: Message, joins: bool) -> None:
        last = self.messages[-1] if self.messages else None
        if not (joins and last and last.role == message.role):
            self.messages.append(message)
            return
        if last is not self._joined:
            last = self._joined = self.messages[-1] = replace(last, blocks=list(last.blocks))
        last.blocks += message.blocks

    def _add_assistant(self, message: Message) -> None:
        if self._calls_are_text and self._open_calls:  # the signatures were for the calls
            message = replace(message, blocks=[*message.parts])
        is_only_thinking = not self._open_calls and all(type(block) is Thinking for block in message.blocks)
        if not (is_only_thinking and (self._drops_blanks or self._format.follows_openai)):
            self._has_turn = True
            self._append(message, self._quirks.alternating_roles)

    def _may_follow_results(self, message: Message) -> bool:
        files = (block for block in message.blocks if type(block) is MediaPart and media_kind(block) == "file")
        return not self._quirks.results_alone and (self._quirks.files_beside_results or not any(files))

    def _follows_results(self) -> bool:
        """Whether the user's turn so far began with results."""
        return any(message.role == "tool" for message in self.messages[-2:]) and self.messages[-1].role != "assistant"

    def _add_user(self, message: Message) -> None:
        if self._format.has_strict_turns and not message.blocks:
            return
        if self._quirks.strict_turns and not message.blocks:
            message = text_message("user", NOTHING)
        if not self._may_follow_results(message) and self._follows_results():
            self._changes.note("messages", "added an assistant turn between tool results and what follows them")
            self.messages.append(text_message("assistant", AFTER_RESULTS))
        self._has_turn = True
        self._append(message, self._quirks.alternating_roles)

    def _add_system(self, message: Message) -> None:
        takes_only_one = self._quirks.one_system_message or not self._quirks.system
        if self._quirks.strict_turns and not message.blocks:
            return
        if not (self._has_turn and takes_only_one):
            self._append(message, takes_only_one)
        elif message.blocks:
            self._changes.note("messages", "sent a later system message as the user's text, in its place")
            parts = message.parts
            told = [replace(part, text=as_reminder(part.text)) if type(part) is TextPart else part for part in parts]
            self._add_user(Message("user", [*told], message.index))

    def _fit_result_part(self, part: Part) -> Part:
        if isinstance(part, TextPart):
            return part
        is_taken = media_kind(part) in self._quirks.media_in_results
        if is_taken and (self._format.has_addresses_in_results or not part.url):
            return part
        self._moved_media.append(part)
        return TextPart(f"(Its {media_kind(part)} follows.)")

    def _add_result(self, message: Message) -> None:
        result = message.blocks[0]
        assert type(result) is ToolResult
        if not self._open_calls:
            raise _OutOfOrder
        given, sent = self._open_calls.popleft()
        if given.id != result.call_id:
            raise _OutOfOrder
        parts = result.parts
        if self._calls_are_text:
            heading = TextPart(f"[{'Error from' if result.failed else 'Result of'} the tool {given.name}]")
            self._append(Message("user", self._kept_blocks([heading, *parts])), joins=True)
            return
        has_media = False
        for part in parts:
            self.has_marks |= part.cache is not None
            has_media |= type(part) is MediaPart
        if has_media or sent.id is not given.id:
            result = ToolResult(sent.id, [self._fit_result_part(part) for part in parts], result.failed)
        self.messages.append(Message("tool", [result], message.index, sent.name))
        if self._moved_media and not self._open_calls:
            self._changes.inform("messages", "moved the images and files of tool results to after them")
            self._add_user(Message("user", self._moved_media))
            self._moved_media = []

    def _mend_start(self) -> None:
        messages = self.messages
        first = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
        begins_with_user = first < len(messages) and messages[first].role == "user"
        lacks_user = self._quirks.strict_turns and not any(message.role == "user" for message in messages)
        if lacks_user or (self._format.has_strict_turns and not begins_with_user):
            self._changes.note("messages", "added a user turn at the start")
            messages.insert(first, text_message("user", BEGIN))
            begins_with_user = True
        if first and not self._quirks.system:
            self._changes.note("messages", "moved the system prompt into the first user turn")
            end = 2 if begins_with_user else 1
            messages[:end] = [Message("user", [block for message in messages[:end] for block in message.blocks])]

    def _mend_end(self, allows_prefill: bool) -> None:
        last = self.messages[-1] if self.messages else None
        if last is None or last.role != "assistant":
            return
        if not allows_prefill or (self._format.follows_claude and type(last.blocks[-1]) is not TextPart):
            self._changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
            self.messages.append(text_message("user", CONTINUE))
