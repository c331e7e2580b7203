"""Takes images or files that a model has refused out of a conversation, so that an agent's session can go on."""

from collections.abc import Collection
from dataclasses import replace

from ..core.request import Block, MediaPart, Message, TextPart
from .history import media_kind


def _fitted[B: Block](blocks: list[B], kinds: Collection[str]) -> list[B | TextPart]:
    fitted: list[B | TextPart] = []
    for block in blocks:
        kind = None
        if isinstance(block, MediaPart):
            kind = "audio" if block.kind == "audio" else media_kind(block)
        note = f"(The {kind} that was here is left out: you cannot take it. Do not ask for it again.)"
        fitted.append(TextPart(note) if kind in kinds else block)
    return fitted


def _without(message: Message, kinds: Collection[str]) -> Message:
    result = message.result
    if result:
        return replace(message, blocks=[replace(result, parts=_fitted(result.parts, kinds))])
    return replace(message, blocks=_fitted(message.blocks, kinds))


def without_media(messages: list[Message], kinds: Collection[str]) -> list[Message]:
    """What the user has only just sent stays: the question is about it, so the refusal is the right answer."""
    turns = [message for message in messages if message.role != "system"][-2:]
    is_question = turns and turns[-1].role == "user" and turns[0].role != "tool"
    return [message if is_question and message is turns[-1] else _without(message, kinds) for message in messages]
