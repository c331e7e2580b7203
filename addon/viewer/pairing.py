"""Finds the call that each tool result answers."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...providers.apis.recorded import Prompt
from ...providers.apis.transcript import Block


class _Placed(NamedTuple):
    block: Block
    is_new: bool
    position: int  # in the history; a result takes its call's


def _recent_blocks(prompt: Prompt, added: set[int]) -> Iterator[tuple[Block, bool]]:
    """From the assistant's turn before the first new item, whose calls that item may answer. Each says if it is new."""
    first = min(added)
    earlier: list[list[Block]] = []
    has_assistant = False
    for index in reversed(range(first)):
        blocks = prompt.blocks(index)
        is_assistant = all(block.role == "assistant" for block in blocks)
        if has_assistant and not is_assistant:
            break
        has_assistant = has_assistant or (is_assistant and bool(blocks))
        earlier.append(blocks)
    for blocks in reversed(earlier):
        yield from ((block, False) for block in blocks)
    for index in range(first, max(added) + 1):
        yield from ((block, index in added) for block in prompt.blocks(index))


class _OpenCalls:
    """Some APIs have no ids, and some hosts repeat them. Then results answer calls in their order.

    Some apps make up an id for a result whose call has none.
    """

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], deque[_Placed]] = defaultdict(deque)
        self._answered: set[int] = set()
        self._has_ids = False

    def add(self, call: _Placed) -> None:
        self._has_ids |= bool(call.block.call_id)
        for key in {(call.block.call_id, ""), ("", call.block.name), ("", "")}:
            self._calls[key].append(call)

    def take(self, result: Block) -> _Placed | None:
        waiting = self._calls[(result.call_id, "") if result.call_id and self._has_ids else ("", result.name)]
        while waiting:
            call = waiting.popleft()
            if call.position not in self._answered:
                self._answered.add(call.position)
                return call
        return None


def paired_blocks(prompt: Prompt, added: set[int], stored: list[Block]) -> tuple[list[Block], dict[int, Block]]:
    """The blocks of the added items, with each result after its call. A call that is not among them is returned apart,
    by its result's position. `stored` is the reply before, if the provider keeps the history."""
    if not added:
        return [], {}
    history = [*((block, False) for block in stored), *_recent_blocks(prompt, added)]
    open_calls = _OpenCalls()
    new: list[tuple[_Placed, Block | None]] = []
    last = _Placed(Block("user", "text", ""), False, 0)
    for position, (block, is_new) in enumerate(history):
        placed = _Placed(block, is_new, position)
        earlier_call = None
        if block.role == "assistant" and last.block.role != "assistant":
            open_calls = _OpenCalls()
        if block.kind == "call":
            open_calls.add(placed)
        elif block.kind == "result" and (call := open_calls.take(block)):
            placed = _Placed(replace(block, name=call.block.name), is_new, call.position)
            earlier_call = None if call.is_new else call.block
        elif block.kind != "result" and block.role == last.block.role == "tool":  # such as a result's image
            placed = _Placed(block, is_new, last.position)
        if is_new:
            new.append((placed, earlier_call))
        last = placed
    new.sort(key=lambda each: each[0].position)
    return [placed.block for placed, _ in new], {position: call for position, (_, call) in enumerate(new) if call}
