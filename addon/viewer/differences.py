"""Where a request differs from the one before, in the order in which a provider's cache reads it."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from ...providers.apis.recorded import Prompt
from ...providers.core.jsonio import compact, is_list, is_object, object_in
from .line_diff import Line, common_length, line_diff

# Changing one of these loses a cache too.
_SETTINGS = (
    "tool_choice",
    "thinking",
    "reasoning",
    "reasoning_effort",
    "output_config",
    "response_format",
    "text",
    "prompt_cache_key",
)
_BEFORE_QUOTE = 30  # characters
_QUOTE_LENGTH = 110


class Difference(NamedTuple):
    place: str
    before: str
    after: str

    def quotes(self) -> tuple[str, str]:
        """Both texts, around the first character in which they differ."""
        start = max(common_length(self.before, self.after) - _BEFORE_QUOTE, 0)
        return _quote(self.before, start), _quote(self.after, start)

    def lines(self) -> list[Line]:
        return line_diff(self.before, self.after)


def _quote(text: str, start: int) -> str:
    if not text:
        return "nothing"
    end = start + _QUOTE_LENGTH
    quoted = text[start:end].replace("\n", "\\n")
    return f"`{'...' if start else ''}{quoted}{'...' if end < len(text) else ''}`"


def _setting(prompt: Prompt, name: str) -> str:
    return compact(prompt.body[name]) if name in prompt.body else ""


def _tools(prompt: Prompt) -> list[str]:
    """As JSON, since even the order of a schema's keys matters to a cache."""
    body = object_in(prompt.body.get(prompt.transcript.wrapper_field, prompt.body))
    tools: Any = body.get("tools") or object_in(body.get("toolConfig")).get("tools")
    texts: list[str] = []
    for tool in tools if is_list(tools) else ():
        if is_object(tool) and "cachePoint" not in tool:
            texts.append(compact({name: value for name, value in tool.items() if name != "cache_control"}))
    return texts


def _item_text(prompt: Prompt, index: int) -> str:
    if index >= len(prompt.items):
        return ""
    return "\n".join(f"{block.name} {block.text}" if block.name else block.text for block in prompt.blocks(index))


def _item_differences(before: Prompt, after: Prompt) -> Iterator[Difference]:
    count = len(before.items)
    if after.continued_id:  # the provider has the history, and only instructions are sent again
        count = 1 if before.body.get("instructions") or after.body.get("instructions") else 0
    for index in range(min(count, len(before.items))):
        if index >= len(after.items):
            yield Difference(before.place(index), _item_text(before, index), "")
            return
        if before.items[index] == after.items[index] or before.blocks(index) == after.blocks(index):
            continue
        old = _item_text(before, index)
        new = _item_text(after, index)
        if old == new:  # then it is the role or an id
            yield Difference(after.place(index), compact(before.items[index]), compact(after.items[index]))
        elif not (index == len(before.items) - 1 and new.startswith(old)):  # a last item that grew is an addition
            yield Difference(after.place(index), old, new)


def differences(before: Prompt, after: Prompt) -> Iterator[Difference]:
    """What was only added at the end is no difference."""
    if _setting(before, "model") != _setting(after, "model"):
        yield Difference("model", _setting(before, "model"), _setting(after, "model"))
    for index, (old, new) in enumerate(zip_longest(_tools(before), _tools(after), fillvalue="")):
        if old != new:
            yield Difference(f"tools[{index}]", old, new)
    yield from _item_differences(before, after)
    for name in _SETTINGS:
        if _setting(before, name) != _setting(after, name):
            yield Difference(name, _setting(before, name), _setting(after, name))
