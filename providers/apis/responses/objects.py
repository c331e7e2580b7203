"""The objects of the API that are not items: a response with the settings that it repeats, usage, and failure."""

import re
import time

from ...core.errors import ApiError
from ...core.events import Usage, new_id
from ...core.jsonio import Json, is_object, without_none
from ..reply_io import data_event
from .parse_tools import function_fields, is_hosted

# The settings that a response repeats, with their values when the request has none.
_DEFAULT_SETTINGS: Json = {
    "background": False,
    "frequency_penalty": 0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "store": True,
    "temperature": 1,
    "top_logprobs": 0,
    "top_p": 1,
    "truncation": "disabled",
    "user": None,
}
_DEFAULT_FUNCTION: Json = {"type": "function", "description": None, "parameters": None, "strict": False}
_DEFAULT_JSON_SCHEMA: Json = {"name": "answer", "description": None, "schema": None, "strict": False}


def _tools(body: Json) -> list[Json]:
    """Those that the model had. A hosted tool's definition may also hold credentials, which must not be stored."""
    return [
        _DEFAULT_FUNCTION | function_fields(tool) if tool["type"] == "function" else tool
        for tool in body.get("tools") or ()
        if not is_hosted(tool)
    ]


def _text(body: Json) -> Json:
    text: Json = {"format": {"type": "text"}} | without_none(body.get("text") or {})
    if text["format"]["type"] == "json_schema":
        text["format"] = _DEFAULT_JSON_SCHEMA | without_none(text["format"])
    return text


def _tool_choice(body: Json) -> str | Json:
    choice = body.get("tool_choice") or "auto"
    if is_object(choice) and choice.get("type") == "allowed_tools":
        return {"mode": "auto"} | without_none(choice)
    return choice


def new_response(body: Json) -> Json:
    """A response in progress, for a body that has been validated."""
    settings = {name: body[name] for name in _DEFAULT_SETTINGS.keys() & body.keys() if body[name] is not None}
    return {
        "id": new_response_id(),
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "model": body["model"],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "service_tier": "default",
        "reasoning": {"effort": None, "summary": None} | (body.get("reasoning") or {}),
        "text": _text(body),
        "tool_choice": _tool_choice(body),
        "tools": _tools(body),
        **_DEFAULT_SETTINGS,
        **settings,
    }


def usage_object(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached or 0, "cache_write_tokens": usage.cache_write or 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": usage.prompt + usage.completion,
    }


def listed_item(item: Json, item_id: str) -> Json:
    """An item of the input in the full form in which a reply lists it."""
    listed = {"id": item_id, "type": "message", "status": "completed"} | without_none(item)
    content = listed.get("content")
    if listed["type"] == "message" and isinstance(content, str):
        is_output = listed.get("role") == "assistant"
        listed["content"] = [output_text(content) if is_output else {"type": "input_text", "text": content}]
    return listed


def output_text(text: str, logprobs: list[Json] | None = None) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs or []}


def _failure_code(error: ApiError) -> str:
    """Clients decide by the code whether to compact, wait or give up. AWS's exception names tell them nothing."""
    if error.code and error.code.islower() and not error.code.startswith("upstream_"):
        return error.code
    return {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(error.status, "server_error")


def response_event(name: str, response: Json, sequence_number: int) -> bytes:
    return data_event({"type": name, "sequence_number": sequence_number, "response": response}, name)


def failed_event(response: Json, error: ApiError, sequence_number: int) -> bytes:
    fields = {"code": _failure_code(error), "message": error.message, "type": error.kind, "param": error.param}
    return response_event("response.failed", response | {"status": "failed", "error": fields}, sequence_number)


_RESPONSE_PREFIX = "resp_"
_OWN_RESPONSE_PREFIX = _RESPONSE_PREFIX + "dgm"
_OWN_ITEM_ID = re.compile(r"[a-z]{2,4}_(dgm[0-9a-f]{24})[0-9a-z]+")


def new_response_id() -> str:
    return new_id(_OWN_RESPONSE_PREFIX)


def is_own_response_id(response_id: str) -> bool:
    return response_id.startswith(_OWN_RESPONSE_PREFIX)


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}{response_id.removeprefix(_RESPONSE_PREFIX)}{index}"


def response_id_in(own_item_id: str) -> str | None:
    """None if the item is not one of the proxy's."""
    found = _OWN_ITEM_ID.fullmatch(own_item_id)
    return _RESPONSE_PREFIX + found[1] if found else None
