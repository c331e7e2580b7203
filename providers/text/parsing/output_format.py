"""What the parser of a model's output is told beforehand."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .base import Dialect

USUAL_THINKING = {"<think>": "</think>", "[THINK]": "[/THINK]"}


@dataclass(frozen=True, slots=True)
class OutputFormat:
    """How a model marks the parts of its output."""

    dialect: Dialect | None = None
    thinking: Mapping[str, str] = field(default_factory=lambda: USUAL_THINKING)  # each opener's closer
    markup: tuple[str, ...] = ()  # dropped anywhere outside a call


def output_format_of(dialect: Dialect | None) -> OutputFormat:
    if dialect is None:
        return OutputFormat()
    return OutputFormat(dialect, USUAL_THINKING | dict(dialect.thinking), dialect.markup)


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What the parser must know about one prompt and its server."""

    start: str = ""  # the part of the answer that the prompt already holds
    start_prose: str = ""  # the prose within that, which the caller is to see
    thinking_closer: str = ""  # if the prompt has opened the reasoning
    implied_brackets: int = 0  # see `Scanner`
    may_be_stopped: bool = False  # a stop string of the caller's may end the output inside a call
    lacks_special_tokens: bool = False  # the server strips them
    has_escapes: bool = False  # markers in the prompt's text were broken up, and the model may copy them
