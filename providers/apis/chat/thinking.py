"""The thinking that a host wants back with each call, in chat's own fields."""

from typing import Any

from ...core.events import CallStart, Event, Reasoning
from ...core.jsonio import Json, is_list, is_object, text_in
from ...core.request import Message, ProviderState, ToolCall
from ...core.steps import Steps
from ...core.thinking import restore_thinking
from ...wire.json_paths import value_at
from ..passage import Passage

CHAT_STATE = "chat"  # the tag on it

_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make
_NO_REASONING = " "  # some models refuse an empty text


def calls_of(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return calls if is_list(calls) and all(map(is_object, calls)) else []


def thought_signature(call: Json) -> str:
    return text_in(value_at(call, "extra_content", "google", "thought_signature"))


def with_thought_signature(call: Json, signature: str) -> Json:
    return call | {"extra_content": {"google": {"thought_signature": signature}}}


def _signed(message: Json) -> Json:
    """Gemini wants a signature on the first call of each turn."""
    calls = calls_of(message)
    if not calls or thought_signature(calls[0]):
        return message
    return message | {"tool_calls": [with_thought_signature(calls[0], _NO_SIGNATURE), *calls[1:]]}


def _with_reasoning_fields(messages: list[Json]) -> list[Json]:
    """From the first call on, DeepSeek wants the field in each of the assistant's messages."""
    fitted: list[Json] = []
    has_called = False
    for message in messages:
        has_called = has_called or bool(calls_of(message))
        if has_called and message.get("role") == "assistant" and not message.get("reasoning_content"):
            message = message | {"reasoning_content": _NO_REASONING}
        fitted.append(message)
    return fitted


def with_placeholders(messages: list[Json], field: str | None) -> list[Json]:
    """For the calls whose thinking is not known. `field` is the quirk `thinking_field`."""
    if field == "thought_signature":
        return [_signed(message) for message in messages]
    return _with_reasoning_fields(messages) if field else messages


def _outline(message: Any) -> Message:
    """As much of a message as finds its entry in the store: its calls, unless it has its thinking already."""
    calls = calls_of(message) if is_object(message) else []
    if not calls or message.get("reasoning_content") or thought_signature(calls[0]):
        return Message("assistant", [])
    return Message("assistant", [ToolCall(str(call.get("id")), "", "") for call in calls])


def _filled_in(message: Json, restored: Message, field: str | None) -> Json:
    if restored.thinking and field == "reasoning_content":
        return message | {"reasoning_content": restored.thinking[0].text}
    if not any(call.state for call in restored.calls):
        return message
    calls = [
        with_thought_signature(given, call.state.data["thought_signature"]) if call.state else given
        for given, call in zip(calls_of(message), restored.calls, strict=True)
    ]
    return message | {"tool_calls": calls}


def thinking_events(message: Json) -> list[Event]:
    """`message` may be a delta. It has been tidied, so only a call's first piece has an id."""
    events: list[Event] = []
    if isinstance(message.get("reasoning_content"), str):
        events.append(Reasoning(message["reasoning_content"]))
    for call in calls_of(message):
        signature = thought_signature(call)
        state = ProviderState(CHAT_STATE, {"thought_signature": signature}) if signature else None
        if isinstance(call.get("id"), str) and call["id"]:
            events.append(CallStart(call["id"], "", state))
    return events


def with_stored_thinking(body: Json, passage: Passage) -> Steps[Json]:
    """For a body that passes through."""
    messages = body.get("messages")
    field = passage.native.quirks.thinking_field
    if field is None or not is_list(messages):
        return body
    restored = yield from restore_thinking(passage.thinking, [_outline(message) for message in messages], CHAT_STATE)
    if restored is None:
        return body
    return body | {"messages": [_filled_in(*pair, field) for pair in zip(messages, restored, strict=True)]}
