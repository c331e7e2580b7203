"""Takes out the cache marks that a model refuses, and adds those that an app written for OpenAI does not send."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice

from ..core.changes import Changes
from ..core.jsonio import Json, compact
from ..core.request import (
    Block,
    MediaPart,
    Message,
    Request,
    TextPart,
    Thinking,
    ToolCall,
    ToolResult,
)
from ..quirks.model import Quirks
from .history import media_kind

_MARK: Json = {"type": "ephemeral"}
_CHARACTERS_PER_TOKEN = 3  # on the low side: a mark on too short a prompt is ignored, and costs nothing
_MEDIA_CHARACTERS = 4000  # what an image or a file counts as


def _size(block: Block) -> int:
    if isinstance(block, TextPart):
        return len(block.text) if block.text.isascii() else len(block.text.encode())
    if isinstance(block, ToolCall):
        return len(block.arguments)
    if isinstance(block, ToolResult):
        return sum(map(_size, block.parts))
    return _MEDIA_CHARACTERS if isinstance(block, MediaPart) else 0


def _is_long_enough(request: Request, quirks: Quirks) -> bool:
    missing = quirks.min_cached_tokens * _CHARACTERS_PER_TOKEN
    for message in request.messages:
        missing -= sum(map(_size, message.blocks))
        if missing <= 0:
            return True
    return sum(len(compact(tool.bare())) for tool in request.tools) >= missing


def _turns(messages: list[Message]) -> list[list[int]]:
    """The places of each turn's messages. Results belong to the user's."""
    places = (at for at, message in enumerate(messages) if message.role != "system")
    return [list(turn) for _, turn in groupby(places, lambda at: messages[at].role == "assistant")]


def _is_tool_turn(messages: list[Message], turn: list[int]) -> bool:
    return any(messages[at].role == "tool" or messages[at].calls for at in turn)


def _with_mark(block: Block, mark: Json | None) -> Block:
    if isinstance(block, ToolResult):
        parts = [replace(part, cache=mark) for part in block.parts]
        return replace(block, parts=parts or [TextPart("", mark)])
    return block if isinstance(block, Thinking) else replace(block, cache=mark)


def _mark_last_block(messages: list[Message], places: list[int]) -> None:
    """Bedrock refuses a mark straight after a document, so the last block of another kind gets it."""
    for at in reversed(places):
        blocks = list(messages[at].blocks)
        for index, block in reversed(list(enumerate(blocks))):
            if not (type(block) is MediaPart and media_kind(block) == "file"):
                blocks[index] = _with_mark(block, _MARK)
                messages[at] = replace(messages[at], blocks=blocks)
                return


def _last_user_turns(messages: list[Message]) -> Iterator[list[int]]:
    """From the end, without reading the whole history."""
    places = (at for at in reversed(range(len(messages))) if messages[at].role != "system")
    for is_assistants, turn in groupby(places, lambda at: messages[at].role == "assistant"):
        if not is_assistants:
            yield sorted(turn)


def add_cache_marks(request: Request, quirks: Quirks) -> None:
    """Marks what conversations share (tools and system prompt), where the last request ended, and where this one does.

    The provider looks only 20 blocks back from a mark for an earlier one, which a turn of many calls can exceed.
    """
    messages = request.messages
    is_conversation = len(messages) > 2 and len(list(islice(_last_user_turns(messages), 2))) == 2
    if not is_conversation or not _is_long_enough(request, quirks):
        return
    if messages[0].role == "system" and messages[0].blocks:
        _mark_last_block(messages, [0])
    elif request.tools and quirks.caching == "all":
        request.tools[-1] = replace(request.tools[-1], cache=_MARK)
    turns = (
        turn for turn in _last_user_turns(messages) if quirks.caches_tool_turns or not _is_tool_turn(messages, turn)
    )
    for turn in list(islice(turns, 2)):
        _mark_last_block(messages, turn)


def _is_marked(message: Message) -> bool:
    return any(each.cache for each in (*message.parts, *message.calls))


def drop_cache_marks(request: Request, quirks: Quirks, changes: Changes) -> None:
    messages = request.messages
    refused: list[int] = []  # the places of the messages that can hold none
    if quirks.caching == "none":
        refused = list(range(len(messages)))
    elif not quirks.caches_tool_turns:
        refused = [at for turn in _turns(messages) if _is_tool_turn(messages, turn) for at in turn]
    marked = [at for at in refused if _is_marked(messages[at])]
    for at in marked:
        messages[at] = replace(messages[at], blocks=[_with_mark(block, None) for block in messages[at].blocks])
    last_mark = request.take("cache_control") if quirks.caching == "none" or len(messages) - 1 in refused else None
    has_marked_tool = quirks.caching != "all" and any(tool.cache for tool in request.tools)
    if has_marked_tool:
        request.tools = [replace(tool, cache=None) for tool in request.tools]
    if marked or last_mark or has_marked_tool:
        changes.lose("cache_control", "dropped: the model takes no cache mark there")
