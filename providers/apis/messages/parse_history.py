"""Reads the conversation of a request to /v1/messages."""

from typing import Any, Literal

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_list, is_object
from ...core.request import Block, Message, Part, ProviderState, TextPart, Thinking, ToolCall, ToolResult
from ...wire.json_paths import dotted
from ..fields import Effort, Shape, validate
from .parse_blocks import (
    CompactionBlock,
    OpenShape,
    Place,
    RedactedThinkingBlock,
    ThinkingBlock,
    ToolChangeBlock,
    ToolReferenceBlock,
    ToolResultBlock,
    ToolUseBlock,
    block_parts,
    block_type,
    read_shape,
    with_cache_mark,
)
from .parse_tools import Toolbox
from .signatures import CallState, read_redacted_thinking, read_thinking

_SERVER_BLOCKS = ("server_tool_use", "mcp_tool_use", "mcp_tool_listing")  # and their results, named *_tool_result
_ROLE_OF_BLOCK = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
}


class _EffortChange(Shape):
    effort: Effort | None = None


class _Message(OpenShape):
    role: Literal["user", "assistant", "system"]
    content: str | list[Any] | None = None
    output_config: _EffortChange | None = None
    clear_at: Literal["next_user_message", "never"] | None = None


class HistoryReader:
    """The tools that the conversation loads or removes go to the toolbox."""

    def __init__(self, toolbox: Toolbox, changes: Changes) -> None:
        self._toolbox = toolbox
        self._changes = changes
        self._call_states: dict[str, ProviderState] = {}  # by the id of a call that is still to come
        self._running_calls: set[str] = set()  # they have had a result, and may get more
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        self.effort: Effort | None = None  # the last that a message has set

    def read_all(self, given: list[Any]) -> None:
        roles = (message.get("role") if is_object(message) else None for message in given)
        last_user_index = max((index for index, role in enumerate(roles) if role == "user"), default=-1)
        for index, message in enumerate(given):
            self._read(message, index, precedes_user=index < last_user_index)

    def _read(self, given: Any, index: int, precedes_user: bool) -> None:
        """`precedes_user` says that a message of the user's comes somewhere after this one."""
        place = ("messages", index)
        entry = read_shape(_Message, given, place, self._changes)
        if entry.output_config and entry.output_config.effort:
            self.effort = entry.output_config.effort
        if entry.content is None and entry.role != "system":
            raise bad_request(dotted((*place, "content")), "is required.")
        if entry.content is None or (entry.clear_at == "next_user_message" and precedes_user):
            return
        blocks: list[Block] = []
        if isinstance(entry.content, str):
            blocks.append(TextPart(entry.content))
        else:
            for at, block in enumerate(entry.content):
                self._read_block(block, (*place, "content", at), entry.role, blocks)

        # Each result is a message of its own, and comes before whatever else the user says.
        others: list[Block] = []
        for block in blocks:
            if type(block) is ToolResult:
                self.messages.append(Message("tool", [block], index))
            else:
                others.append(block)
        if not others:
            return
        if entry.cache_control and isinstance(others[-1], TextPart | ToolCall):
            others[-1].cache = entry.cache_control
        if entry.role == "assistant" and self.messages and self.messages[-1].role == "assistant":
            self.messages[-1].blocks += others  # Anthropic takes them as one turn, whose results follow together
        else:
            self.messages.append(Message(entry.role, others, index))

    def _read_block(self, block: Any, place: Place, role: str, blocks: list[Block]) -> None:
        kind = block_type(block, place)
        if _ROLE_OF_BLOCK.get(kind, role) != role:
            raise bad_request(dotted(place), f"a {kind} block belongs in a message of the {_ROLE_OF_BLOCK[kind]}.")
        if kind == "tool_use":
            blocks.append(self._call(block, place))
        elif kind == "tool_result":
            blocks += self._result(block, place)
        elif kind == "thinking":
            blocks += self._thinking(block, place)
        elif kind == "redacted_thinking":
            blocks.append(read_redacted_thinking(read_shape(RedactedThinkingBlock, block, place, self._changes).data))
        elif kind in ("tool_addition", "tool_removal"):
            self._change_tools(block, place)
        elif kind == "compaction":
            self._compact(block, place, blocks)
        elif kind in _SERVER_BLOCKS or kind.endswith("_tool_result"):
            self._leave_out_server_block(block)
        elif kind != "fallback":  # it only says which model answered
            blocks += block_parts(block, place, self._changes)

    def _thinking(self, block: Json, place: Place) -> list[Thinking]:
        parsed = read_shape(ThinkingBlock, block, place, self._changes)
        found = read_thinking(parsed.thinking, parsed.signature or "")
        if not isinstance(found, CallState):
            return [found]
        self._call_states[found.call_id] = found.state
        return [Thinking(parsed.thinking)] if parsed.thinking else []

    def _call(self, block: Json, place: Place) -> ToolCall:
        use = read_shape(ToolUseBlock, block, place, self._changes)
        self.call_ids.add(use.id)
        self._running_calls.discard(use.id)
        return ToolCall(use.id, use.name, compact(use.input), use.cache_control, self._call_states.pop(use.id, None))

    def _result_parts(self, content: str | list[Any] | None, place: Place) -> list[Part]:
        if isinstance(content, str):
            return [TextPart(content)]
        parts: list[Part] = []
        for at, block in enumerate(content or ()):
            if block_type(block, (*place, at)) == "tool_reference":
                reference = read_shape(ToolReferenceBlock, block, (*place, at), self._changes)
                self._toolbox.load(reference.tool_name)
                parts.append(TextPart(f"The tool {reference.tool_name} can now be called.", reference.cache_control))
            else:
                parts += block_parts(block, (*place, at), self._changes)
        return parts

    def _result(self, block: Json, place: Place) -> list[Block]:
        result = read_shape(ToolResultBlock, block, place, self._changes)
        call_id = result.tool_use_id
        if call_id not in self.call_ids:
            raise bad_request(dotted((*place, "tool_use_id")), f"no earlier tool_use has the id {call_id[:128]!r}.")
        parts = with_cache_mark(self._result_parts(result.content, (*place, "content")), result.cache_control)
        if call_id in self._running_calls:  # other APIs allow one result to a call
            return [TextPart(f"[Further result of the tool call {call_id}: {result.status or 'completed'}]"), *parts]
        if result.status == "running":
            self._running_calls.add(call_id)
            parts.insert(0, TextPart("[The tool is still running.]"))
        return [ToolResult(call_id, parts, failed=bool(result.is_error) or result.status == "failed")]

    def _change_tools(self, block: Any, place: Place) -> None:
        change = read_shape(ToolChangeBlock, block, place, self._changes).tool
        if block_type(block, place) == "tool_addition":
            self._toolbox.add(change, (*place, "tool"))
        else:
            self._toolbox.remove(change, (*place, "tool"))

    def _compact(self, block: Json, place: Place, blocks: list[Block]) -> None:
        """The summary stands for all that came before it. A block without one is a compaction that failed."""
        compaction = validate(CompactionBlock, block, *place)
        if compaction.content is None:
            return
        for at, change in enumerate(compaction.tool_changes or ()):
            self._change_tools(change, (*place, "tool_changes", at))
        summary = TextPart(f"[Summary of the conversation so far]\n{compaction.content}", compaction.cache_control)
        self.messages = [Message("user", [summary])]
        blocks.clear()

    def _leave_out_server_block(self, block: Json) -> None:
        self._changes.lose("messages", "left out earlier calls of Anthropic's own tools, and their results")
        found = block.get("content")
        references = found.get("tool_references") if is_object(found) else None
        for reference in references if is_list(references) else ():
            if is_object(reference):
                self._toolbox.load(str(reference.get("tool_name")))
