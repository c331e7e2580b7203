"""Compaction: the routed model summarises the conversation, and an item carries the summary, so nothing is stored."""

from ...core.errors import bad_request
from ...core.jsonio import Json
from ...core.request import ProviderState, Request, text_message
from ..packed_state import pack_state, unpack_state

_STATE_FORMAT = "compaction"
_INSTRUCTION = """\
Stop here, and write a summary of this conversation. It will replace everything that you and the tools have said, so \
you must be able to carry on from it alone. Cover what the user wants and any constraints, what has been done and \
found, the decisions made, and what remains to do. Keep names, paths, numbers and error messages exact. Call no tool, \
and answer with nothing but the summary."""
_INTRODUCTION = "The conversation so far was compacted. This is your own summary of it; carry on from there.\n\n"


def ask_for_summary(request: Request) -> None:
    """The tools stay, so that the provider's cache of the conversation is still of use."""
    request.messages.append(text_message("user", _INSTRUCTION))
    request.tool_choice = "none" if request.tools else None
    request.forced_tool = None
    request.json_format = None
    request.stop = []


def pack_summary(summary: str) -> str:
    return pack_state(ProviderState(_STATE_FORMAT, {"summary": summary}))


def summary_text(item: Json, param: str) -> str:
    """What the model reads in place of a compaction item."""
    content = item.get("encrypted_content")
    state = unpack_state(content) if isinstance(content, str) else None
    summary = state.data.get("summary") if state and state.format == _STATE_FORMAT else None
    if not isinstance(summary, str):
        name = f"the compaction {str(item['id'])[:100]!r}" if item.get("id") else "this compaction"
        raise bad_request(param, f"{name} is another service's, which alone can read it. Start a new conversation.")
    return _INTRODUCTION + summary


def retained_items(items: list[Json]) -> list[Json]:
    """What stands before the summary afterwards: the caller's own messages, and what sets up the conversation."""
    retained: list[Json] = []
    for item in items:
        kind = item.get("type") or "message"
        is_callers_message = kind == "message" and item.get("role") != "assistant"
        if kind == "tool_search_output" and item.get("tools"):
            retained.append({"type": "additional_tools", "role": "developer", "tools": item["tools"]})
        elif is_callers_message or kind in ("additional_tools", "configuration_update"):
            retained.append(item)
    return retained
