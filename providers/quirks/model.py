"""What a host or a model family accepts, as data.

The tables are in model_families.py and compatible_hosts.py. A route's `quirks` override them, and what was learnt from
a provider's refusals comes last.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..core.jsonio import Json, is_list, is_object
from ..core.settings import Section, listed

LEARNT = "learnt"  # the key, among a job's quirks, of the list of overrides that refusals have taught
EFFORTS_TO_HIGH = ["low", "medium", "high"]

type Names = Annotated[list[str], BeforeValidator(listed)]


class Quirks(Section):
    """What a key is when left out depends on the host and the model. Those shown are the newest Claude's."""

    like: str | None = None
    """Start from the row of this model or preset, for a name (such as an ARN) that doesn't show its family."""
    claude: bool = True
    """Takes Claude's own fields on Bedrock."""

    api: Literal["chat", "responses"] | None = None
    """Which API of an OpenAI-compatible host serves this model, in place of the provider's setting."""
    drop_fields: Names = Field([])
    """Fields that it refuses. A dotted path, like `messages.name`, reaches into objects and lists."""
    rename_fields: dict[str, str] = Field({})
    """Fields that an OpenAI-compatible host knows by other names."""
    sampling: Literal["none", "either", "both"] = "none"
    """Whether it takes temperature and top_p, and together."""
    max_output_tokens: int | None = 128_000
    stop_sequences: bool = True
    """If false, the proxy cuts the answer itself."""
    several_choices: bool = False
    """An OpenAI-compatible host takes `n` and lists of prompts. If not, the proxy makes parallel calls."""
    stream_options: bool = False
    """An OpenAI-compatible host takes this field, by which the proxy asks for a stream's usage."""

    thinking: Literal[
        "none", "budget", "adaptive", "reasoning_effort", "reasoning.effort", "reasoningConfig", "reasoning_config"
    ] = "adaptive"
    """Claude's kind of thinking, or the field in which another model takes its effort."""
    takes_budget: bool = False
    """A Claude with adaptive thinking also takes a caller's own budget."""
    thinking_off: Literal["disabled", "between_tools"] | None = None
    """The thinking type that turns it off."""
    efforts: list[str] = Field([*EFFORTS_TO_HIGH, "xhigh", "max"])
    """The levels that it has. On an OpenAI-compatible host, an empty list lets any pass."""
    thinking_field: Literal["reasoning_content", "thought_signature"] | None = None
    """What an OpenAI-compatible host wants back with each earlier call."""

    forced_tools: bool = False
    structured_output: bool = True
    """Holds an answer to a JSON Schema. Claude and Bedrock also need this for strict tools."""
    strict_tools: bool = True
    drop_keywords: Names = Field([])
    """JSON Schema keywords that it refuses. They move into descriptions."""
    rename_properties: Literal["none", "top", "all"] = "top"
    """Where in a tool's parameters it refuses names like `filter[id]`."""
    call_ids: Literal["any", "nine_characters"] = "any"

    prefill: bool = False
    """Takes a conversation that ends with the assistant's turn."""
    system: bool = True
    """Takes a system prompt. If not, that opens the first user turn."""
    developer_role: bool = False
    """An OpenAI-compatible host knows this role. If not, it becomes `system`."""
    one_system_message: bool = True
    """An OpenAI-compatible host takes only one, at the top."""
    alternating_roles: bool = True
    """An OpenAI-compatible host refuses two user or assistant messages in a row."""
    results_alone: bool = False
    """Allows nothing beside tool results in a turn."""
    files_beside_results: bool = True
    """Allows a document in a turn that holds tool results."""
    media_in_results: list[Literal["image", "file"]] = Field(["image", "file"])
    """What a tool result may hold besides text. The rest follows the results."""

    caching: Literal["none", "messages", "all"] = "all"
    """Where it takes cache marks; `messages` leaves out tools."""
    caches_tool_turns: bool = True
    """Takes a cache mark in a turn that holds calls or results."""
    min_cached_tokens: int = 512
    """The shortest prompt that it caches."""


def with_overrides(row: Quirks, overrides: Json) -> Quirks:
    """A route's value replaces the table's. A learnt list or map adds to what is there."""
    if not overrides:
        return row
    values = {name: value for name, value in overrides.items() if name != LEARNT}
    for learnt in overrides.get(LEARNT, ()):
        for name, value in learnt.items():
            known = values.get(name, getattr(row, name))
            if name.startswith("drop_") and is_list(known):
                values[name] = [*known, *value]
            elif is_object(known):
                values[name] = known | value
            else:
                values[name] = value
    return row.model_copy(update=values)
