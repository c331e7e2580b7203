"""Fits a caller's body of chat or text completions to its host. A longer history only appends to the result."""

from itertools import groupby, takewhile
from typing import Any

from ...core.changes import Changes
from ...core.jsonio import Json, is_list, is_object
from ...core.request import JsonFormat
from ...fitting.fit import forced_call_wish, turn_thinking_off
from ...fitting.history import AFTER_RESULTS, CONTINUE, as_reminder
from ...fitting.names import nine_character_id
from ...fitting.reasoning import fit_effort
from ...fitting.tools import without_refused_keywords
from ...quirks.model import Quirks
from ...wire.json_paths import value_at
from ..passage import Passage, fit_common_fields, fit_raw, fit_raw_tools
from .thinking import calls_of, with_placeholders

_SYSTEM_ROLES = ("system", "developer")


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
    messages = with_placeholders(messages, quirks.thinking_field)
    last = messages[-1] if messages else {}
    if not quirks.prefill and last.get("role") == "assistant" and not (last.get("prefix") or calls_of(last)):
        changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
        messages = [*messages, {"role": "user", "content": CONTINUE}]
    return messages


def is_prompt_list(prompt: Any) -> bool:
    """Whether a text completion's `prompt` is a list of prompts. A list of token ids is one prompt."""
    return is_list(prompt) and not any(isinstance(item, int) for item in prompt)


def _fit_forced_call(body: Json, quirks: Quirks, changes: Changes) -> None:
    name = value_at(body, "tool_choice", "function", "name")
    if not (name or body.get("tool_choice") == "required"):
        return
    if quirks.thinking_off:
        turn_thinking_off(body, quirks.thinking_off, changes)
    else:
        body["tool_choice"] = "auto"
        body["messages"] = with_instruction(body["messages"], forced_call_wish(name, changes))


def _fit_response_format(body: Json, quirks: Quirks, changes: Changes) -> None:
    described = value_at(body, "response_format", "json_schema")
    schema = value_at(described, "schema")
    if not is_object(schema):
        return
    if quirks.structured_output:
        schema = without_refused_keywords(schema, quirks, changes, "response_format")
        body["response_format"] = body["response_format"] | {"json_schema": described | {"schema": schema}}
    else:
        changes.note("response_format", "its schema is asked for in the system prompt, but not enforced")
        body["response_format"] = {"type": "json_object"}
        body["messages"] = with_instruction(body["messages"], JsonFormat(schema).instruction())


def _fit_body(body: Json, quirks: Quirks, changes: Changes) -> Json:
    body = fit_common_fields(body, quirks, changes)
    if not quirks.stream_options:
        body.pop("stream_options", None)
    if not quirks.stop_sequences:
        body.pop("stop", None)  # a body that has any is translated, and the proxy cuts the answer
    if not quirks.several_choices:
        body.pop("n", None)  # likewise: the proxy makes parallel calls
    fit_effort(body, quirks, changes)
    if not is_list(body.get("messages")):
        return body
    fit_raw_tools(body, quirks, changes)
    if not quirks.forced_tools:
        _fit_forced_call(body, quirks, changes)
    _fit_response_format(body, quirks, changes)
    body["messages"] = fit_messages(body["messages"], quirks, changes)
    return body


def native_body(body: Json, passage: Passage) -> Json:
    options: Any = body.get("stream_options") or {}
    if body.get("stream") is True and passage.native.quirks.stream_options and is_object(options):
        body = body | {"stream_options": options | {"include_usage": True}}  # so that it can be counted
    return fit_raw(body, passage, _fit_body)
