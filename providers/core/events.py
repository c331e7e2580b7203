"""What every provider's reply is decoded into. A failure is an `ApiError`, not an event.

A call is `CallStart`, its `CallArguments`, and `CallEnd`, with no other event between them. A call that the token
limit cut short has no `CallEnd`: `Finish` comes next.
"""

import os
from dataclasses import dataclass
from typing import Literal

from .jsonio import Json
from .request import ProviderState

type FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Logprobs:
    """For the tokens of the text before it. Each entry is {token, logprob, bytes, top_logprobs}, as at OpenAI."""

    entries: list[Json]


@dataclass(slots=True)
class Signature:
    """Ends a block of reasoning, which may have had no text. The provider wants `state` back on the next turn."""

    state: ProviderState


@dataclass(slots=True)
class CallStart:
    id: str
    name: str
    state: ProviderState | None = None


@dataclass(slots=True)
class CallArguments:
    """A piece of the JSON of the call with this id."""

    id: str
    text: str


@dataclass(slots=True)
class CallEnd:
    id: str


@dataclass(slots=True)
class Usage:
    prompt: int  # includes what was read from or written to a cache
    completion: int  # includes reasoning
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    cache_write_1h: int | None = None  # the part of cache_write that is kept for an hour, and costs more
    audio_input: int | None = None  # the part of prompt that is sound
    audio_output: int | None = None
    image_input: int | None = None
    image_output: int | None = None
    seconds: float | None = None  # of audio that is billed by its length
    characters: int | None = None  # of text that is spoken
    tier: str | None = None  # the service tier that served, if the provider says


@dataclass(slots=True)
class Finish:
    """Always the last event."""

    reason: FinishReason
    usage: Usage | None = None
    guessed: bool = False  # the provider gave no reason, so the token limit may have been it
    stop_string: str | None = None  # the caller's, if one is known to have ended the answer


type Event = Text | Reasoning | Logprobs | Signature | CallStart | CallArguments | CallEnd | Finish


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()
