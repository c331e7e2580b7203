"""Turns any history that OpenAI accepts into alternating turns that Anthropic and Bedrock accept.

The result depends on nothing but the messages, and a longer history only appends to it: prompt caches
and thinking signatures both cover the prefix.
"""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import orjson

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, load_object
from ..request import MediaPart, Message, Part, ProviderState, TextPart, Thinking, ToolCall, in_call_order
from .quirks import Quirks

_NEXT = {"user": "assistant", "assistant": "user"}
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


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


@dataclass(slots=True)
class History:
    system: list[TextPart] = field(default_factory=list[TextPart])
    turns: list[ChatTurn] = field(default_factory=list[ChatTurn])

    def add(self, role: str, blocks: list[TurnBlock]) -> None:
        if self.turns and self.turns[-1].role == role:
            self.turns[-1].blocks += blocks
        elif blocks:
            self.turns.append(ChatTurn(role, blocks))


def legal(name: str, longest: int) -> str:
    """A name or id in the providers' alphabet. The digest keeps different ones apart."""
    if 0 < len(name) <= longest and not _ILLEGAL.search(name):
        return name
    return f"{_ILLEGAL.sub('_', name)[: longest - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _visible(parts: list[Part]) -> list[Part]:
    return [part for part in parts if type(part) is not TextPart or (part.text and not part.text.isspace())]


def _input(call: ToolCall, changes: Changes) -> Any:
    if not call.arguments.strip():
        return {}
    if load_object(call.arguments) is not None:
        return orjson.Fragment(call.arguments)  # as written, so that long numbers keep their digits
    changes.note("messages", f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one")
    return {"arguments": call.arguments}


def _assistant_turn(message: Message, uses: list[ToolUse], state_formats: tuple[str, ...]) -> list[TurnBlock]:
    """Claude wants results straight after their calls, so text that followed a call moves before the first."""
    before_calls: list[TurnBlock] = []
    from_first_call: list[TurnBlock] = []
    remaining_uses = iter(uses)
    for block in message.blocks:
        if type(block) is ToolCall:
            from_first_call.append(next(remaining_uses))
        elif type(block) is TextPart:
            before_calls += _visible([block])
        elif type(block) is Thinking and block.state and block.state.format in state_formats:
            (from_first_call or before_calls).append(block.state)
    return before_calls + from_first_call


def _as_prose(message: Message) -> list[TurnBlock]:
    if message.role == "tool":
        return [TextPart(f"[Result of the tool {message.name}]"), *_visible(message.parts)]
    calls = (TextPart(f"[Called the tool {call.name} with {call.arguments or '{}'}]") for call in message.calls)
    return [*_visible(message.parts), *calls]


def normalise(
    messages: list[Message],
    quirks: Quirks,
    changes: Changes,
    has_tools: bool,
    longest_name: int,
    state_formats: tuple[str, ...],
) -> History:
    history = History()
    used_ids: set[str] = set()
    open_ids: list[str] = []
    previous = ""  # the last turn's role, if that turn ended in plain content
    for message in in_call_order(messages):
        role = message.role
        lone = message.blocks[0] if len(message.blocks) == 1 and not message.name else None
        if type(lone) is TextPart and role == _NEXT.get(previous) and lone.text and not lone.text.isspace():
            history.turns.append(ChatTurn(previous := role, [lone]))  # the usual case, which needs no mending
            continue
        previous = ""
        parts = _visible(message.parts)
        if len(parts) < len(message.parts) and role != "tool" and any(p.cache for p in message.parts if p not in parts):
            changes.note("cache_control", "dropped with the blank text that it marked")
        if message.name and role != "tool":
            changes.note("messages", "dropped the names of speakers")
        if role in ("system", "assistant") and any(type(part) is MediaPart for part in parts):
            raise bad_request(
                "messages", f"a {role} message can hold only text; put images and files in a user message."
            )
        if role == "system":
            if history.turns and parts:
                changes.note("messages", "moved a later system message to the system prompt")
            history.system += [part for part in parts if type(part) is TextPart]
        elif (message.calls or role == "tool") and not has_tools:
            changes.note("messages", "wrote earlier calls and results as text, as no tools are offered")
            history.add("user" if role == "tool" else role, _as_prose(message))
        elif result := message.result:
            cache = next((part.cache for part in message.parts if part.cache), None)
            history.add("user", [ToolUseResult(open_ids.pop(0), parts, cache, result.failed)])
        elif message.calls:
            uses: list[ToolUse] = []
            for call in message.calls:
                call_id = legal(call.id, 64)
                while call_id in used_ids:  # some clients number each turn's calls from zero
                    call_id = legal(f"{call_id}#{len(used_ids)}", 64)
                used_ids.add(call_id)
                open_ids.append(call_id)
                uses.append(ToolUse(call_id, legal(call.name, longest_name), _input(call, changes), call.cache))
            history.add(role, _assistant_turn(message, uses, state_formats))
        elif role == "assistant" and parts and message.thinking:
            history.add(role, _assistant_turn(message, [], state_formats))
        else:
            if quirks.results_alone and role == "user" and parts and _ends_in_result(history):
                changes.note("messages", "added an assistant turn between tool results and the user's text")
                history.add("assistant", [TextPart("I have the results.")])
            history.add(role, [*parts])
            previous = role if parts else ""
    _mend_ends(history, quirks, changes)
    return history


def _ends_in_result(history: History) -> bool:
    return bool(history.turns) and type(history.turns[-1].blocks[-1]) is ToolUseResult


def _mend_ends(history: History, quirks: Quirks, changes: Changes) -> None:
    turns = history.turns
    if not turns or turns[0].role != "user":
        changes.note("messages", "added a user turn at the start")
        turns.insert(0, ChatTurn("user", [TextPart("Begin.")]))
    if history.system and not quirks.system:
        changes.note("messages", "moved the system prompt into the first user turn")
        turns[0].blocks[:0] = history.system
        history.system = []
    if turns[-1].role == "assistant":
        last = turns[-1].blocks[-1]
        if quirks.prefill and type(last) is TextPart:
            turns[-1].blocks[-1] = TextPart(last.text.rstrip(), last.cache)
        else:
            changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
            turns.append(ChatTurn("user", [TextPart("Continue.")]))
