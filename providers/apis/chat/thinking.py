"""The thinking that a host wants back with each call, in chat's own fields."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from ...core.events import CallStart, Event, Reasoning, Signature
from ...core.jsonio import Json, is_list, is_object, object_in, objects_in, text_in
from ...core.request import Message, ProviderState, Thinking, ToolCall
from ...core.steps import Steps
from ...core.thinking import restore_thinking
from ...quirks.model import Quirks
from ...wire.json_paths import value_at, with_value
from ..passage import Passage
from .think_tags import CLOSING, OPENING

CHAT_STATE = "chat"  # the tag on it

_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make
_NO_REASONING = " "  # some models refuse an empty text
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}  # by a detail's type


def calls_of(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return calls if is_list(calls) and all(map(is_object, calls)) else []


def thought_signature(call: Json) -> str:
    return text_in(value_at(call, "extra_content", "google", "thought_signature"))


def with_thought_signature(call: Json, signature: str) -> Json:
    return call | {"extra_content": {"google": {"thought_signature": signature}}}


def takes_thinking(quirks: Quirks) -> bool:
    return bool(quirks.thinking_field or quirks.takes_reasoning)


def reasoning_in(message: Json) -> str:
    return text_in(message.get("reasoning_content")) or text_in(message.get("reasoning"))


def joined_details(pieces: Iterable[Json]) -> list[Json]:
    """OpenRouter streams each of its `reasoning_details` in pieces, and wants them back whole."""
    joined: list[Json] = []
    for (kind, _), group in groupby(pieces, lambda piece: (str(piece.get("type")), piece.get("index"))):
        run = list(group)
        field = _DETAIL_TEXTS.get(kind)
        if field is None:
            joined += run
            continue
        whole = {name: value for piece in run for name, value in piece.items() if value not in (None, "")}
        joined.append(whole | {field: "".join(text_in(piece.get(field)) for piece in run)})
    return joined


def details_of(thinking: Iterable[Thinking]) -> list[Json]:
    states = (each.state.data for each in thinking if each.state and each.state.format == CHAT_STATE)
    return joined_details(piece for state in states for piece in objects_in(state.get("reasoning_details")))


def with_reasoning(message: Json, text: str, details: list[Json], quirks: Quirks) -> Json:
    """An assistant's message with its reasoning in the host's own form."""
    forms = quirks.takes_reasoning or [quirks.thinking_field]
    if details and "reasoning_details" in forms:
        return message | {"reasoning_details": details}
    if not text or forms[0] in (None, "thought_signature"):
        return message
    fitted = {name: value for name, value in message.items() if name not in _REASONING_FIELDS}
    fitted |= {name: text for name in _REASONING_FIELDS if name in forms}
    content = message.get("content") or ""
    if "thinking_part" in forms and isinstance(content, str):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
        fitted["content"] = [thinking, {"type": "text", "text": content}] if content else [thinking]
    elif "think_tags" in forms and isinstance(content, str) and not content.startswith(OPENING):
        fitted["content"] = f"{OPENING}{text}{CLOSING}\n\n{content}"
    return fitted


def without_reasoning(message: Json) -> Json:
    kept = {name: value for name, value in message.items() if name not in (*_REASONING_FIELDS, "reasoning_details")}
    if calls_of(message):
        kept["tool_calls"] = [with_value(call, ("extra_content",), None) for call in calls_of(message)]
    return kept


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


def _outline(message: Any, quirks: Quirks) -> Message:
    """As much of a message as finds its entry in the store: its calls, unless it has its thinking already."""
    calls = calls_of(message) if is_object(message) else []
    if not calls or thought_signature(calls[0]) or message.get("reasoning_details"):
        return Message("assistant", [])
    if reasoning_in(message) and "reasoning_details" not in quirks.takes_reasoning:
        return Message("assistant", [])
    return Message("assistant", [ToolCall(str(call.get("id")), "", "") for call in calls])


def _filled_in(message: Json, restored: Message, quirks: Quirks) -> Json:
    if restored.thinking:
        message = with_reasoning(message, restored.thinking[0].text, details_of(restored.thinking), quirks)
    # An earlier turn may have gone through the same host's Responses API, whose state is of no use here.
    signatures = [call.state and call.state.data.get("thought_signature") for call in restored.calls]
    if not any(signatures):
        return message
    calls = [
        with_thought_signature(given, signature) if signature else given
        for given, signature in zip(calls_of(message), signatures, strict=True)
    ]
    return message | {"tool_calls": calls}


def thinking_events(message: Json) -> list[Event]:
    """`message` may be a delta. It has been tidied, so only a call's first piece has an id."""
    events: list[Event] = []
    if text := reasoning_in(message):
        events.append(Reasoning(text))
    if message.get("reasoning_details"):
        events.append(Signature(ProviderState(CHAT_STATE, {"reasoning_details": message["reasoning_details"]})))
    for call in calls_of(message):
        signature = thought_signature(call)
        state = ProviderState(CHAT_STATE, {"thought_signature": signature}) if signature else None
        if isinstance(call.get("id"), str) and call["id"]:
            events.append(CallStart(call["id"], "", state))
    return events


def said_in(body: Json) -> Iterator[str]:
    """As `said_to_model`, for a body that passes through."""
    messages = body.get("messages")
    for message in map(object_in, messages if is_list(messages) else ()):
        content = None if message.get("role") == "assistant" else message.get("content")
        yield text_in(content) or "\n".join(text_in(part.get("text")) for part in objects_in(content))


def keeps_thinking(body: Json, quirks: Quirks) -> bool:
    return bool(quirks.thinking_field or (quirks.takes_reasoning and body.get("tools")))


def with_stored_thinking(body: Json, passage: Passage) -> Steps[Json]:
    """For a body that passes through."""
    messages = body.get("messages")
    quirks = passage.native.quirks
    if passage.drops_thinking and is_list(messages):
        return body | {"messages": [without_reasoning(each) if is_object(each) else each for each in messages]}
    if not (keeps_thinking(body, quirks) and is_list(messages)):
        return body
    outlines = [_outline(message, quirks) for message in messages]
    restored = yield from restore_thinking(passage.thinking, outlines, CHAT_STATE, said_in(body))
    if restored is None:
        return body
    return body | {"messages": [_filled_in(*pair, quirks) for pair in zip(messages, restored, strict=True)]}
