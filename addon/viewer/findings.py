"""The warnings that quote a call or compare two. They are worked out from the record, never in the running proxy."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from ...providers.apis.recorded import Prompt
from ...providers.apis.transcript import Block
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json, is_list, is_object, object_in
from ..observe.records import Record
from .differences import Difference, differences

_MIN_CACHEABLE_TOKENS = 1024
_HEALTHY_SHARE = 0.9  # of what the call before left in the cache
_CACHE_GRANULARITY = 256  # tokens; providers cache in blocks, so a healthy call may read a little less
_SHORTEST_CACHE_LIFETIME = 300  # seconds
_QUOTE_LENGTH = 120
_MAX_WARNINGS_ABOUT_CALLS = 5
_CALL_MARKER = re.compile(
    r"(?<!`)(?:<\|?(?:\w{1,20}:)?(?:tool_calls?|function_calls?|python_tag)\w{0,20}\|?>|<function=|<invoke name="
    r"|\[TOOL_CALLS\]|functools\[|to=functions\.|<\uff5ctool\u2581call)"
)
_JSON_CALL = re.compile(r'\{\s{0,40}"(?:name|tool)": ?"([\w.-]{1,128})",\s{0,40}"(?:arguments|parameters|input|args)"')
_PYTHON_CALL = re.compile(r"\s*\[?(\w{1,128})\((?:\w{1,128}=|\))")


def _quote(text: str) -> str:
    ending = "..." if len(text) > _QUOTE_LENGTH else ""
    return "`" + text[:_QUOTE_LENGTH].replace("\n", "\\n") + ending + "`"


def _problem_with_call(call: Block, tools: dict[str, Json]) -> str | None:
    name = _quote(call.name)
    if call.name not in tools:
        return f"The model called {name}, which is not among the {len(tools)} tools that were offered."
    if call.free_form:
        return None
    try:
        arguments = json.loads(call.text or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not is_object(arguments):
        return f"The call to {name} is malformed: its arguments are no JSON object, but {_quote(call.text)}."
    tool = tools[call.name]
    required = object_in(tool.get("parameters") or tool.get("input_schema")).get("required")
    for argument in required if is_list(required) else ():
        if isinstance(argument, str) and argument not in arguments:
            return f"The call to {name} is malformed: it lacks the required argument {_quote(argument)}."
    return None


def _unread_call(text: str, prompt: Prompt) -> str | None:
    marker = _CALL_MARKER.search(text)
    found = marker or _JSON_CALL.search(text) or _PYTHON_CALL.match(text)
    if not found:
        return None
    tools = prompt.tools()
    if not tools:  # an app that offers no tools reads such text itself
        return None
    if not marker and found[1] not in tools:  # ordinary JSON or code
        return None
    return f"The reply's text looks like a tool call that no dialect read: {_quote(text[found.start() :].lstrip())}."


def reply_warnings(prompt: Prompt, blocks: list[Block]) -> list[str]:
    tools = prompt.tools() if any(block.kind == "call" for block in blocks) else {}
    warnings: list[str | None] = []
    for block in blocks:
        if block.kind == "call":
            warnings.append(_problem_with_call(block, tools))
        elif block.kind == "text":
            warnings.append(_unread_call(block.text, prompt))
    return list(dict.fromkeys(filter(None, warnings)))[:_MAX_WARNINGS_ABOUT_CALLS]


def cacheable_tokens(usage: Usage) -> int:
    """What the next call should find in the cache."""
    if usage.cache_write:
        return (usage.cached or 0) + usage.cache_write
    if usage.cache_write == 0 and usage.cached:
        return usage.cached
    # A provider that caches by itself reports only what it reads.
    if usage.cached is not None and usage.prompt >= _MIN_CACHEABLE_TOKENS:
        return usage.prompt
    return usage.cached or 0


def reads_less_than(usage: Usage, expected: int) -> bool:
    return (usage.cached or 0) < _HEALTHY_SHARE * expected - _CACHE_GRANULARITY


def _sent_upstream(record: Record) -> Prompt:
    call = record.answering_call
    return call.prompt() if call else Prompt(record.match.api, {})


def all_differences(before: Record, after: Record) -> Iterator[Difference]:
    """Those of the caller's making. If there are none, those that the route or the translation made."""
    earlier = before.prompt()
    later = after.prompt()
    if not earlier.body or not later.body:  # the record has only a part of it
        return
    has_found = False
    for difference in differences(earlier, later):
        has_found = True
        yield difference
    if has_found:
        return
    if (before.provider, before.model) != (after.provider, after.model):
        yield Difference("the target", f"{before.provider}/{before.model}", f"{after.provider}/{after.model}")
        return
    earlier = _sent_upstream(before)
    later = _sent_upstream(after)
    if earlier.body and later.body:
        for place, old, new in differences(earlier, later):
            yield Difference(f"{place} as the provider got it", old, new)


def _seconds_between(before: Record, after: Record) -> float:
    try:
        return (datetime.fromisoformat(after.time) - datetime.fromisoformat(before.time)).total_seconds()
    except (ValueError, TypeError):
        return 0


def cache_warning(number: int, before: Record, earlier_usage: Usage, after: Record, usage: Usage) -> str | None:
    """For a call that read less from the cache than call `number`, which came before it, left there."""
    was_in_use = bool(earlier_usage.cached or earlier_usage.cache_write)
    if not was_in_use and not usage.cached and earlier_usage.cache_write is not None:
        return None  # the provider caches on request, and there was none
    start = f"The prompt cache broke: {usage.cached or 0:,} of {cacheable_tokens(earlier_usage):,} tokens were read."
    difference = next(all_differences(before, after), None)
    if difference:
        old, new = difference.quotes()
        return f"{start} The request first differs from call {number} in {difference.place}: {new}, where it had {old}."
    known_to_be_cached = (earlier_usage.cached or 0) + (earlier_usage.cache_write or 0)
    if not reads_less_than(usage, known_to_be_cached):
        return None
    pause = _seconds_between(before, after)
    if pause > _SHORTEST_CACHE_LIFETIME:
        return f"{start} Call {number} was {pause / 60:.0f} minutes earlier, so the cache may have expired."
    if before.request.omitted_bytes or after.request.omitted_bytes:
        return f"{start} The record has too little of the requests to say why."
    return f"{start} The request only adds to call {number}, so its cache marks moved or the provider lost the entry."
