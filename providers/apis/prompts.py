"""A request's body, as a list of items and the tools on offer."""

from collections.abc import Iterator
from typing import Any

from ..core.jsonio import Json, is_list
from ..core.loose_json import object_in, objects_in, text_in
from .transcript import Block, read_item

_INSTRUCTION_FIELDS = ("system", "instructions")
_HISTORY_FIELDS = ("messages", "input", "contents", "prompt", "text_input")


def _flattened(tools: Any) -> Iterator[Json]:
    for tool in objects_in(tools):
        if tool.get("type") == "namespace":
            yield from objects_in(tool.get("tools"))
        else:
            yield object_in(tool.get("function") or tool.get("custom")) or tool


class Prompt:
    """An item is read only when it is asked for, since most of a request repeats the one before."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self._instruction_fields = [name for name in _INSTRUCTION_FIELDS if body.get(name)]
        self._history_field = next((name for name in _HISTORY_FIELDS if body.get(name)), "")
        history = body.get(self._history_field, [])
        self.items: list[Any] = [{"role": "system", "content": body[name]} for name in self._instruction_fields]
        self.items += history if is_list(history) else [history]

    def blocks(self, index: int) -> list[Block]:
        return read_item(self.items[index])

    def place(self, index: int) -> str:
        """Where an item stands in the body."""
        if index < len(self._instruction_fields):
            return self._instruction_fields[index]
        if not is_list(self.body[self._history_field]):
            return self._history_field
        return f"{self._history_field}[{index - len(self._instruction_fields)}]"

    @property
    def previous_response_id(self) -> str:
        return text_in(self.body.get("previous_response_id"))

    def tools(self) -> dict[str, Json]:
        """By name. Responses lets items of the history offer more."""
        lists = [self.body.get("tools"), self.body.get("functions")]
        lists += [item["tools"] for item in objects_in(self.items) if "tools" in item]
        tools = (tool for each in lists for tool in _flattened(each))
        return {text_in(tool.get("name") or tool.get("type")): tool for tool in tools}
