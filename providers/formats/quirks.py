"""What each model family on Anthropic and Bedrock accepts. A route's `quirks` overrides any field."""

import re
from functools import lru_cache
from typing import Literal

from pydantic import Field

from ..jsonio import Json
from ..settings import Section

_TO_HIGH = ["low", "medium", "high"]


class Quirks(Section):
    """The defaults are those of the newest Claude models, which refuse the most."""

    like: str | None = None
    """Start from this model's row, for a name (such as an ARN) that doesn't show its family."""
    claude: bool = True
    """Takes Claude's own fields on Bedrock."""
    sampling: Literal["none", "either", "both"] = "none"
    """Whether it takes temperature and top_p, and together."""
    prefill: bool = False
    forced_tools: bool = False
    thinking: Literal["none", "budget", "adaptive"] = "adaptive"
    thinking_off: Literal["disabled", "between_tools"] | None = None
    """The thinking type that turns it off."""
    efforts: list[str] = Field([*_TO_HIGH, "xhigh", "max"])
    structured_output: bool = True
    max_output_tokens: int | None = 128_000
    system: bool = True
    """Takes a system prompt. If not, that opens the first user turn."""
    stop_sequences: bool = True
    caching: Literal["none", "messages", "all"] = "all"
    """Where it takes cache marks; `messages` leaves out tools."""
    results_alone: bool = False
    """Allows nothing beside tool results in a turn."""


_CLAUDE_4_7: Json = {"forced_tools": True, "thinking_off": "disabled"}
_CLAUDE_4_6: Json = _CLAUDE_4_7 | {"sampling": "either", "efforts": [*_TO_HIGH, "max"]}
_CLAUDE_4_5: Json = _CLAUDE_4_6 | {"prefill": True, "thinking": "budget", "efforts": [], "max_output_tokens": 64_000}
_CLAUDE_4: Json = _CLAUDE_4_5 | {"structured_output": False}
_CLAUDE_3: Json = _CLAUDE_4 | {"sampling": "both", "thinking": "none", "thinking_off": None}
_OTHER: Json = _CLAUDE_3 | {"claude": False, "max_output_tokens": None, "caching": "none", "prefill": False}
_END = r"(?!-\d{1,2}(?!\d))(?![\d.])"  # no further version number follows; a date may

# The first row whose pattern is found in the model's name applies.
FAMILIES: list[tuple[str, Json]] = [
    (r"claude-3-7", _CLAUDE_4 | {"sampling": "both"}),
    (r"claude-3-5", _CLAUDE_3 | {"max_output_tokens": 8192}),
    (r"claude-3-", _CLAUDE_3 | {"max_output_tokens": 4096}),
    (rf"claude-opus-4(-[01])?{_END}", _CLAUDE_4 | {"max_output_tokens": 32_000}),
    (rf"claude-sonnet-4(-0)?{_END}", _CLAUDE_4),
    (rf"claude-(haiku|sonnet|opus)-4-5{_END}", _CLAUDE_4_5),
    (rf"claude-(sonnet|opus)-4-6{_END}", _CLAUDE_4_6),
    (rf"claude-(opus-4-[78]|sonnet-5|opus-5|haiku-5-5){_END}", _CLAUDE_4_7),
    (rf"claude-sonnet-5-5{_END}", {"thinking_off": "between_tools"}),
    (r"claude", {}),
    (r"amazon\.nova", _OTHER | {"prefill": True, "caching": "messages"}),
    (r"amazon\.titan|mistral-7b|mixtral-8x7b", _OTHER | {"system": False, "forced_tools": False}),
    (r"meta\.llama", _OTHER | {"results_alone": True, "forced_tools": False, "stop_sequences": False}),
    (r"mistral\.", _OTHER | {"results_alone": True}),
]


@lru_cache(maxsize=256)
def _family(model: str, claude_by_default: bool) -> Quirks:
    name = re.sub(r"(?<=\d)\.(?=\d)", "-", model.lower())
    unknown: Json = {} if claude_by_default else _OTHER
    return Quirks.model_validate(next((row for pattern, row in FAMILIES if re.search(pattern, name)), unknown))


def quirks_for(model: str, overrides: Json, claude_by_default: bool) -> Quirks:
    family = _family(overrides.get("like") or model, claude_by_default)
    return family.model_copy(update=overrides) if overrides else family
