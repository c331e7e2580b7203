"""Adds the cache marks that an app written for OpenAI, which caches by itself, does not send."""

from dataclasses import replace
from itertools import islice

from ..core.jsonio import Json, compact
from ..core.request import Block, MediaPart, ProviderState, Request, TextPart, Tool, ToolCall, ToolResult
from ..quirks.model import Quirks
from .history import ChatTurn, History, media_kind

_MARK: Json = {"type": "ephemeral"}
_CHARACTERS_PER_TOKEN = 3  # on the low side: a mark on too short a prompt is ignored, and costs nothing
_MEDIA_CHARACTERS = 4000  # what an image or a file counts as


def _has_marks(request: Request, history: History) -> bool:
    return history.has_marks or "cache_control" in request.options or any(tool.cache for tool in request.tools)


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


def _mark_turn(turn: ChatTurn) -> None:
    """Bedrock refuses a mark straight after a document, so the last block of another kind gets it."""
    for at in reversed(range(len(turn.blocks))):
        block = turn.blocks[at]
        is_document = type(block) is MediaPart and media_kind(block) == "file"
        if not (is_document or isinstance(block, ProviderState)):
            turn.blocks[at] = replace(block, cache=_MARK)
            return


def add_cache_marks(request: Request, history: History, tools: list[Tool], quirks: Quirks) -> None:
    """Marks what conversations share (tools and system prompt), where the last request ended, and where this one does.

    The provider looks only 20 blocks back from a mark for an earlier one, which a turn of many calls can exceed.
    """
    is_conversation = len(history.turns) > 2
    if quirks.caching == "none" or not is_conversation:
        return
    if _has_marks(request, history) or not _is_long_enough(request, quirks):
        return
    if history.system:
        history.system[-1] = TextPart(history.system[-1].text, _MARK)
    elif tools and quirks.caching == "all":
        tools[-1] = replace(tools[-1], cache=_MARK)
    user_turns = (turn for turn in reversed(history.turns) if turn.role == "user")
    if not quirks.caches_tool_turns:
        user_turns = (turn for turn in user_turns if not turn.has_tool_blocks)
    for turn in islice(user_turns, 2):
        _mark_turn(turn)
