"""What Anthropic's Messages and Bedrock's Converse share: a fitted conversation as alternating turns."""

from typing import NamedTuple

import orjson

from ..core.changes import Changes
from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, load_object
from ..core.request import Block, MediaPart, Message, Part, TextPart, Thinking, ToolCall, ToolResult

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class Turns(NamedTuple):
    system: list[Block]
    turns: list[tuple[str, list[Block]]]  # each has its role


def _assistants_blocks(message: Message, state_formats: tuple[str, ...]) -> list[Block]:
    """Claude wants results straight after their calls, so text that followed a call moves before the first."""
    blocks: list[Block] = []
    from_first_call: list[Block] = []
    for block in message.blocks:
        if type(block) is TextPart:
            blocks.append(block)
        elif type(block) is ToolCall:
            from_first_call.append(block)
        elif type(block) is not Thinking:
            raise _only_text("an assistant")
        elif block.state and block.state.format in state_formats:
            (from_first_call or blocks).append(block)
    return blocks + from_first_call


def _only_text(whose: str) -> ApiError:
    return bad_request("messages", f"{whose} message can hold only text; put images and files in a user message.")


def as_turns(messages: list[Message], state_formats: tuple[str, ...]) -> Turns:
    """`state_formats` are the tags of the thinking that may be sent."""
    system: list[Block] = []
    turns: list[tuple[str, list[Block]]] = []
    for message in messages:
        if message.role == "system":
            system += message.blocks
        elif message.role == "assistant":
            turns.append(("assistant", _assistants_blocks(message, state_formats)))
        elif turns and turns[-1][0] == "user":
            turns[-1][1].extend(message.blocks)
        else:
            turns.append(("user", message.blocks.copy()))
    if any(type(block) is not TextPart for block in system):
        raise _only_text("a system")
    role, blocks = turns[-1]
    if role == "assistant" and type(blocks[-1]) is TextPart:  # the start of an answer may not end in a space
        blocks[-1] = TextPart(blocks[-1].text.rstrip(), blocks[-1].cache)
    return Turns(system, turns)


def visible_parts(result: ToolResult) -> list[Part]:
    return [part for part in result.parts if type(part) is not TextPart or (part.text and not part.text.isspace())]


def mark_of(block: Block) -> Json | None:
    if type(block) is ToolResult:
        for part in block.parts:
            if part.cache:
                return part.cache
        return None
    return getattr(block, "cache", None)  # thinking has none


def check_image(part: MediaPart, changes: Changes) -> None:
    if part.detail not in (None, "auto"):
        changes.note("messages", "dropped the detail setting of an image")
    if not part.url and part.media_type not in IMAGE_TYPES:
        kind = part.media_type or "of no known type"
        raise bad_request("messages", f"an image is {kind}, not JPEG, PNG, GIF or WebP.")


def arguments_object(call: ToolCall, changes: Changes) -> object:
    """For a format that takes them as JSON. They go as written, so long numbers keep their digits."""
    if load_object(call.arguments) is not None:
        return orjson.Fragment(call.arguments)
    if not call.arguments.strip():
        return {}
    changes.note("messages", f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one")
    return {"arguments": call.arguments}
