"""What was said, in one form for Chat Completions, Completions, Responses and Messages.

The endpoints' parsers won't do: they refuse what is invalid, which is what someone who debugs wants to see.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ..core.jsonio import Json, is_list, is_object
from ..core.loose_json import as_json, object_in, objects_in, text_in

type Kind = Literal["text", "thinking", "call", "result", "image", "other"]

_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_BOOKKEEPING = ("id", "status", "cache_control", "internal_chat_message_metadata_passthrough")
_BILLING_NOTE = "x-anthropic-billing-header:"  # Claude Code's; it changes with each request, and no model reads it


@dataclass(frozen=True, slots=True)
class Block:
    role: str  # system, user, assistant or tool
    kind: Kind
    text: str  # of a call, its arguments; of an image, its URL; of any other kind, its JSON
    name: str = ""  # of a tool, or of the type that is not known here
    call_id: str = ""
    failed: bool = False  # a result that reports an error
    free_form: bool = False  # a call whose input need not be JSON


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _other(role: str, part: Json) -> Block:
    shown = {name: value for name, value in part.items() if name not in _BOOKKEEPING}
    return Block(role, "other", as_json(shown), name=text_in(part.get("type")) or next(iter(part), ""))


def _image(role: str, part: Json) -> Block:
    source = object_in(part.get("source") or part.get("image_url"))
    url = text_in(part.get("image_url") or "") or text_in(source.get("url"))
    if "data" in source:
        url = f"data:{source.get('media_type')};base64,{source['data']}"
    return Block(role, "image", url) if url else _other(role, part)


def _result(call_id: Any, content: Any, failed: bool = False) -> list[Block]:
    parts = list(_content("tool", content, may_hold_results=False))
    text = "\n".join(part.text for part in parts if part.kind == "text")
    result = Block("tool", "result", text, call_id=text_in(call_id), failed=failed)
    return [result, *(part for part in parts if part.kind != "text")]


def _call(call: Json) -> Block:
    """In any of the APIs' spellings."""
    is_custom = call.get("type") in ("custom", "custom_tool_call")
    fields = object_in(call.get("function") or call.get("custom")) or call
    arguments = _as_text(fields.get("arguments", fields.get("input", "")))
    call_id = text_in(call.get("call_id") or call.get("id"))
    return Block("assistant", "call", arguments, text_in(fields.get("name")), call_id, free_form=is_custom)


def _content(role: str, content: Any, may_hold_results: bool = True) -> Iterator[Block]:
    for part in content if is_list(content) else [content]:
        if not is_object(part):
            if part and not _as_text(part).startswith(_BILLING_NOTE):
                yield Block(role, "text", _as_text(part))
            continue
        kind = part.get("type")
        if kind in _TEXT_PARTS or (kind is None and "text" in part):
            yield from _content(role, text_in(part.get("text") or part.get("refusal")))
        elif kind in ("thinking", "redacted_thinking"):
            yield Block(role, "thinking", text_in(part.get("thinking")))
        elif kind in ("image", "image_url", "input_image"):
            yield _image(role, part)
        elif kind == "tool_use":
            yield _call(part)
        elif kind == "tool_result" and may_hold_results:
            yield from _result(part.get("tool_use_id"), part.get("content"), part.get("is_error") is True)
        elif "cachePoint" not in part:
            yield _other(role, part)


def _message(message: Json) -> list[Block]:
    role = text_in(message.get("role")) or "user"
    if role in ("tool", "function"):
        return _result(message.get("tool_call_id"), message.get("content"))
    if role == "developer":
        role = "system"
    reasoning = text_in(message.get("reasoning_content") or message.get("reasoning"))
    blocks = [Block(role, "thinking", reasoning)] if reasoning else []
    blocks += _content(role, message.get("content") or message.get("refusal") or message.get("parts"))
    blocks += map(_call, objects_in(message.get("tool_calls")))
    blocks += map(_call, objects_in([message.get("function_call")]))
    return blocks


def read_item(item: Any) -> list[Block]:
    """One entry of `messages`, `input` or `output`."""
    if not is_object(item):
        return list(_content("user", item))
    kind = text_in(item.get("type"))
    if kind in ("", "message", "agent_message"):
        return _message(item)
    if kind in ("function_call", "custom_tool_call"):
        return [_call(item)]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return _result(item.get("call_id"), item.get("output"))
    if kind == "reasoning":
        parts = _content("assistant", item.get("content") or item.get("summary"))
        return [Block("assistant", "thinking", "\n\n".join(part.text for part in parts))]
    if kind.endswith("_call") or kind == "item_reference":
        return [_other("assistant", item)]
    if kind.endswith("_output"):
        return [_other("tool", item)]
    return [_other("user" if item.get("role") is None else "system", item)]
