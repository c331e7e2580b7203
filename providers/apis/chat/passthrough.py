"""Fits a caller's body of chat or text completions to its host. A longer history only appends to the result."""

from itertools import count, groupby, takewhile
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, is_object, object_in, objects_in, text_in
from ...core.request import JsonFormat
from ...fitting.fit import forced_call_wish, turn_thinking_off
from ...fitting.history import AFTER_RESULTS, BEGIN, CONTINUE, NOTHING, as_reminder
from ...fitting.names import ID_FORMS, kimi_id
from ...fitting.reasoning import fit_effort
from ...fitting.tools import without_refused_keywords
from ...quirks.model import Quirks
from ...wire.json_paths import objects_at, value_at
from ..passage import Passage, fit_common_fields, fit_raw, fit_raw_tools
from .thinking import calls_of, reasoning_in, takes_thinking, with_placeholders, with_reasoning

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


def _with_fitted_ids(messages: list[Json], form: str) -> list[Json]:
    fit_id = ID_FORMS.get(form)
    numbers = count()
    sent_ids: dict[str, str] = {}  # by the caller's, of the latest call that had it

    def fitted_call(call: Json) -> Json:
        given = call.get("id")
        if not isinstance(given, str):
            return call
        name = text_in(value_at(call, "function", "name"))
        sent_ids[given] = fit_id(given) if fit_id else kimi_id(given, name, next(numbers))
        return call | {"id": sent_ids[given]}

    def fitted(message: Json) -> Json:
        given = message.get("tool_call_id")
        if isinstance(given, str):
            return message | {"tool_call_id": sent_ids.get(given, given)}
        calls = calls_of(message)
        return message | {"tool_calls": [*map(fitted_call, calls)]} if calls else message

    return [*map(fitted, messages)]


def _is_blank(message: Json) -> bool:
    content = message.get("content")
    has_content = content.strip() if isinstance(content, str) else content
    return not (has_content or message.get("tool_calls") or message.get("function_call"))


def _with_strict_turns(messages: list[Json], changes: Changes) -> list[Json]:
    fitted: list[Json] = []
    for message in messages:
        if not _is_blank(message) or message.get("role") in ("tool", "function"):
            fitted.append(message)
        elif message.get("role") == "user":
            fitted.append(message | {"content": NOTHING})
    if not any(message.get("role") == "user" for message in fitted):
        changes.note("messages", "added a user turn at the start")
        fitted.insert(len(_leading_system(fitted)), {"role": "user", "content": BEGIN})
    return fitted


def fit_messages(messages: list[Json], quirks: Quirks, changes: Changes) -> list[Json]:
    if quirks.strict_turns:
        messages = _with_strict_turns(messages, changes)
    if not quirks.developer_role:
        messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in messages]
    if quirks.one_system_message or not quirks.system:
        messages = _with_one_system_message(messages, quirks, changes)
    if quirks.results_alone:
        messages = _with_results_alone(messages, changes)
    if quirks.alternating_roles or not quirks.system:
        messages = _with_alternating_roles(messages)
    if quirks.call_ids not in ("any", "none"):
        messages = _with_fitted_ids(messages, quirks.call_ids)
    messages = with_placeholders(messages, quirks.thinking_field)
    last = messages[-1] if messages else {}
    if not quirks.prefill and last.get("role") == "assistant" and not (last.get("prefix") or calls_of(last)):
        changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
        messages = [*messages, {"role": "user", "content": CONTINUE}]
    return messages


def is_prompt_list(prompt: Any) -> bool:
    """Whether a text completion's `prompt` is a list of prompts. A list of token ids is one prompt."""
    return is_list(prompt) and not any(isinstance(item, int) for item in prompt)


def _with_hosts_reasoning(message: Json, quirks: Quirks) -> Json:
    text = message.get("role") == "assistant" and not message.get("reasoning_details") and reasoning_in(message)
    return with_reasoning(message, text, [], quirks) if text else message


def _narrow_tools(body: Json) -> None:
    """For a host whose `tool_choice` is only a word."""
    choice = body.get("tool_choice")
    if not is_object(choice):
        return
    allowed = object_in(choice.get("allowed_tools"))
    names = [value_at(each, "function", "name") for each in objects_in(allowed.get("tools")) or [choice]]
    body["tools"] = [tool for tool in objects_in(body.get("tools")) if value_at(tool, "function", "name") in names]
    if not body["tools"]:
        raise bad_request("tool_choice", "names no tool that the request offers.")
    body["tool_choice"] = allowed.get("mode") or "required"


def has_files_or_sounds(body: Json) -> bool:
    """In OpenAI's form. Mistral's own has an id for a file, and a text for a sound."""
    parts = objects_at(body, ["messages", "content"])
    return any(is_object(part.get("file")) or is_object(part.get("input_audio")) for part in parts)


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
    if takes_thinking(quirks) and is_list(body.get("messages")):
        body = body | {"messages": [_with_hosts_reasoning(message, quirks) for message in body["messages"]]}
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
    if not quirks.named_tool_choice:
        _narrow_tools(body)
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
