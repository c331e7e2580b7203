"""Reads the calls in a reply of Messages or Converse, and undoes what fitting did to the request."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ..core.ids import new_id
from ..core.jsonio import compact
from ..fitting.fit import FittedRequest
from ..fitting.names import rename_keys
from ..fitting.undo import JsonAnswerDecoder


@dataclass(slots=True)
class _CallBlock:
    id: str
    name: str
    whole_input: Any  # from the block's start. Some hosts send it there, and then again in pieces.
    callers_properties: dict[str, str]  # by the names that were sent
    held: list[str] = field(default_factory=list[str])  # pieces that are not passed on yet
    has_pieces: bool = False
    is_stopped: bool = False


class FittedRequestDecoder(JsonAnswerDecoder):
    """Blocks are told apart by their indices, since some hosts interleave them. A call waits for those before it."""

    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted.callers_tool_names, fitted.asks_for_json, fitted.answer_tool)
        self.keeps_thinking = fitted.is_prefix_stable
        self._property_names = fitted.property_names
        self._open_blocks: dict[Any, _CallBlock | None] = {}  # by index; None for a tool that the server runs
        self._queue: deque[_CallBlock] = deque()  # the first is being passed on
        self._call_ids: set[str] = set()

    def start_call_block(self, index: Any, call_id: Any, name: Any, whole_input: Any) -> None:
        if not name:
            raise ValueError("a call with no name")
        self.stop_block(index)
        if not call_id or call_id in self._call_ids:
            call_id = new_id("call_")
        self._call_ids.add(call_id)
        callers_properties = {sent: given for given, sent in self._property_names.get(name, {}).items()}
        block = _CallBlock(call_id, name, whole_input, callers_properties)
        self._open_blocks[index] = block
        self._queue.append(block)
        if len(self._queue) == 1:
            self.call(call_id, name)

    def start_server_block(self, index: Any) -> None:
        self.stop_block(index)
        self._open_blocks[index] = None

    def add_input(self, index: Any, text: Any) -> None:
        if not text:
            return
        block = self._open_blocks[index]
        if block is None:
            return
        block.has_pieces = True
        # A renamed property may be split between pieces.
        if block is self._queue[0] and not (block.held or block.callers_properties):
            self.arguments(text)
        else:
            block.held.append(text)

    def stop_block(self, index: Any) -> None:
        """The block may be of any kind."""
        block = self._open_blocks.pop(index, None)
        if block is None:
            return
        block.is_stopped = True
        while self._queue and self._queue[0].is_stopped:
            self._finish_call(self._queue.popleft())
            if self._queue:
                self.call(self._queue[0].id, self._queue[0].name)

    def _finish_call(self, block: _CallBlock) -> None:
        text = "".join(block.held)
        if block.whole_input and not block.has_pieces:
            text = block.whole_input if isinstance(block.whole_input, str) else compact(block.whole_input)
        self.arguments(rename_keys(text, block.callers_properties) if block.callers_properties else text)
        self.end_call()

    def end(self) -> None:
        if self.reason is not None:
            for index in list(self._open_blocks):
                self.stop_block(index)
        super().end()
