"""Fits a body in OpenAI's format to a host's quirks, be it the caller's own or one that the proxy wrote.

A caller's body is unchecked, so whatever has an unexpected shape is left for the host to refuse. It is never altered.
"""

from typing import Any

from ...core.changes import Changes
from ...core.jsonio import Json, is_list, is_object
from ...core.request import JsonFormat
from ...fitting.body_fields import drop_fields, rename_fields
from ...fitting.fit import SAMPLING_FIELDS, fit_limit, fit_sampling, forced_call_wish
from ...fitting.reasoning import EFFORTS, nearest_effort
from ...fitting.tools import without_refused_keywords
from ...quirks.model import Quirks
from .passthrough_messages import fit_messages, with_instruction

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if is_object(value) else None
    return value


def fit_common_fields(body: Json, quirks: Quirks, changes: Changes) -> Json:
    """What chat, text completions, Responses and Messages have in common. Returns a copy."""
    body = dict(drop_fields(body, quirks.drop_fields, changes))
    if quirks.sampling != "both":
        given = {name: body.pop(name) for name in SAMPLING_FIELDS if body.get(name) is not None}
        body |= fit_sampling(given, quirks.sampling, changes)
    for name in _LIMIT_FIELDS:
        if type(body.get(name)) is int:
            body[name] = fit_limit(body[name], name, quirks.max_output_tokens, changes)
    return rename_fields(body, quirks.rename_fields, changes)


def _fit_effort(body: Json, quirks: Quirks, changes: Changes) -> None:
    effort = body.get("reasoning_effort")
    if not isinstance(effort, str):
        return
    if quirks.thinking == "none":
        del body["reasoning_effort"]
        if effort != "none":
            changes.note("reasoning_effort", "dropped: the model has no such setting")
    elif quirks.efforts and effort in EFFORTS:
        body["reasoning_effort"] = nearest_effort(effort, quirks, changes)


def _fit_function(given: Json, quirks: Quirks, changes: Changes) -> Json:
    function = dict(given)
    if not quirks.strict_tools and function.pop("strict", None):
        changes.note("tools", "dropped strict, which the model cannot enforce here")
    if is_object(function.get("parameters")):
        function["parameters"] = without_refused_keywords(function["parameters"], quirks, changes, "tools")
    return function


def _fit_tool(tool: Any, quirks: Quirks, changes: Changes) -> Any:
    """Chat nests a function in its tool, and Responses doesn't."""
    if is_object(_field(tool, "function")):
        return tool | {"function": _fit_function(tool["function"], quirks, changes)}
    return _fit_function(tool, quirks, changes) if _field(tool, "type") == "function" else tool


def _fit_tools(body: Json, quirks: Quirks, changes: Changes) -> None:
    if is_list(body.get("tools")) and (quirks.drop_keywords or not quirks.strict_tools):
        body["tools"] = [_fit_tool(tool, quirks, changes) for tool in body["tools"]]


def fit_responses_body(body: Json, quirks: Quirks, changes: Changes) -> Json:
    """For a caller's body that passes through to the host's own Responses API."""
    body = fit_common_fields(body, quirks, changes)
    _fit_tools(body, quirks, changes)
    effort = _field(body, "reasoning", "effort")
    if effort in EFFORTS and quirks.thinking == "none":
        del body["reasoning"]
        changes.note("reasoning", "dropped: the model has no such setting")
    elif effort in EFFORTS and quirks.efforts:
        body["reasoning"] = body["reasoning"] | {"effort": nearest_effort(effort, quirks, changes)}
    return body


def _fit_forced_call(body: Json, quirks: Quirks, changes: Changes) -> None:
    name = _field(body, "tool_choice", "function", "name")
    if not (name or body.get("tool_choice") == "required"):
        return
    if quirks.thinking_off:
        if _field(body, "thinking", "type") != quirks.thinking_off:
            changes.note("reasoning_effort", "turned off: the model cannot think before a forced call")
        body.pop("reasoning_effort", None)
        body["thinking"] = {"type": quirks.thinking_off}
    else:
        body["tool_choice"] = "auto"
        body["messages"] = with_instruction(body["messages"], forced_call_wish(name, changes))


def _fit_response_format(body: Json, quirks: Quirks, changes: Changes) -> None:
    described = _field(body, "response_format", "json_schema")
    schema = _field(described, "schema")
    if not is_object(schema):
        return
    if quirks.structured_output:
        schema = without_refused_keywords(schema, quirks, changes, "response_format")
        body["response_format"] = body["response_format"] | {"json_schema": described | {"schema": schema}}
    else:
        changes.note("response_format", "its schema is asked for in the system prompt, but not enforced")
        body["response_format"] = {"type": "json_object"}
        body["messages"] = with_instruction(body["messages"], JsonFormat(schema).instruction())


def fit_chat_body(body: Json, quirks: Quirks, changes: Changes) -> Json:
    """For chat and for text completions."""
    body = fit_common_fields(body, quirks, changes)
    if not quirks.stream_options:
        body.pop("stream_options", None)
    if not quirks.stop_sequences:
        body.pop("stop", None)  # a body that has any is translated, and the proxy cuts the answer
    if not quirks.several_choices:
        body.pop("n", None)  # likewise: the proxy makes parallel calls
    _fit_effort(body, quirks, changes)
    if not is_list(body.get("messages")):
        return body
    _fit_tools(body, quirks, changes)
    if not quirks.forced_tools:
        _fit_forced_call(body, quirks, changes)
    _fit_response_format(body, quirks, changes)
    body["messages"] = fit_messages(body["messages"], quirks, changes)
    return body
