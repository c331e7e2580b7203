"""Fits the `messages` of a body in OpenAI's format to a host's quirks. A longer history only appends to the result."""

from itertools import groupby, takewhile
from typing import Any

from ...core.changes import Changes
from ...core.jsonio import Json, is_list, is_object
from ...fitting.history import AFTER_RESULTS, CONTINUE, as_reminder
from ...fitting.names import nine_character_id
from ...quirks.model import Quirks

_SYSTEM_ROLES = ("system", "developer")
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make
_NO_REASONING = " "  # some models refuse an empty text


def calls_of(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return calls if is_list(calls) and all(map(is_object, calls)) else []


def thought_signature(call: Json) -> str | None:
    found: Any = call
    for name in ("extra_content", "google", "thought_signature"):
        found = found.get(name) if is_object(found) else None
    return found if isinstance(found, str) and found else None


def with_thought_signature(call: Json, signature: str) -> Json:
    return call | {"extra_content": {"google": {"thought_signature": signature}}}


def _parts(message: Json) -> list[Any]:
    content = message.get("content")
    if is_list(content):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined_content(messages: list[Json]) -> str | list[Any]:
    """One text, unless there are other kinds of part."""
    parts = [part for message in messages for part in _parts(message)]
    texts = [part["text"] for part in parts if is_object(part) and isinstance(part.get("text"), str)]
    return "\n\n".join(texts) if len(texts) == len(parts) else parts


def _leading_system(messages: list[Json]) -> list[Json]:
    return list(takewhile(lambda message: message.get("role") in _SYSTEM_ROLES, messages))


def with_instruction(messages: list[Json], text: str) -> list[Json]:
    """Adds to the system prompt."""
    leading = _leading_system(messages)
    system = {"role": "system", "content": _joined_content([*leading, {"content": text}])}
    return [system, *messages[len(leading) :]]


def _as_users(message: Json) -> Json:
    content = _joined_content([message])
    return {"role": "user", "content": as_reminder(content) if isinstance(content, str) else content}


def _with_one_system_message(messages: list[Json], quirks: Quirks, changes: Changes) -> list[Json]:
    leading = _leading_system(messages)
    fitted = list(leading)
    if leading and not quirks.system:
        changes.note("messages", "moved the system prompt into the first user turn")
        fitted = [{"role": "user", "content": _joined_content(leading)}]
    elif len(leading) > 1:
        fitted = [{"role": "system", "content": _joined_content(leading)}]
    for message in messages[len(leading) :]:
        if message.get("role") in _SYSTEM_ROLES:
            changes.note("messages", "sent a later system message as the user's text, in its place")
            message = _as_users(message)
        fitted.append(message)
    return fitted


def _with_results_alone(messages: list[Json], changes: Changes) -> list[Json]:
    fitted: list[Json] = []
    for message in messages:
        if fitted and fitted[-1].get("role") == "tool" and message.get("role") == "user":
            changes.note("messages", "added an assistant turn between tool results and what follows them")
            fitted.append({"role": "assistant", "content": AFTER_RESULTS})
        fitted.append(message)
    return fitted


def _with_alternating_roles(messages: list[Json]) -> list[Json]:
    fitted: list[Json] = []
    for role, group in groupby(messages, lambda message: message.get("role")):
        run = list(group)
        if role in ("user", "assistant") and len(run) > 1 and not any(map(calls_of, run[:-1])):
            run = [run[-1] | {"content": _joined_content(run)}]
        fitted += run
    return fitted


def _with_short_id(fields: Json, name: str) -> Json:
    call_id = fields.get(name)
    return fields | {name: nine_character_id(call_id)} if isinstance(call_id, str) else fields


def _with_short_ids(message: Json) -> Json:
    calls = calls_of(message)
    if calls:
        return message | {"tool_calls": [_with_short_id(call, "id") for call in calls]}
    return _with_short_id(message, "tool_call_id")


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


def fit_messages(messages: list[Json], quirks: Quirks, changes: Changes) -> list[Json]:
    if not quirks.developer_role:
        messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in messages]
    if quirks.one_system_message or not quirks.system:
        messages = _with_one_system_message(messages, quirks, changes)
    if quirks.results_alone:
        messages = _with_results_alone(messages, changes)
    if quirks.alternating_roles or not quirks.system:
        messages = _with_alternating_roles(messages)
    if quirks.call_ids == "nine_characters":
        messages = [_with_short_ids(message) for message in messages]
    if quirks.thinking_field == "thought_signature":
        messages = [_signed(message) for message in messages]
    elif quirks.thinking_field == "reasoning_content":
        messages = _with_reasoning_fields(messages)
    last = messages[-1] if messages else {}
    if not quirks.prefill and last.get("role") == "assistant" and not (last.get("prefix") or calls_of(last)):
        changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
        messages = [*messages, {"role": "user", "content": CONTINUE}]
    return messages
