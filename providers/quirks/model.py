"""What a host or a model family accepts, as data.

The rows are in this folder's other modules. A route's `quirks` override them, and what was learnt from a provider's
refusals comes last.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..core.jsonio import Json, is_list, is_object
from ..core.settings import Section, listed

LEARNT = "learnt"  # the key, among a job's quirks, of the list of overrides that refusals have taught
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
EFFORTS_TO_HIGH = ["low", "medium", "high"]

type Table = list[tuple[str, Json]]  # every row whose pattern is found in HOST/MODEL applies, in order
type ReasoningForm = Literal["reasoning_content", "reasoning", "reasoning_details", "thinking_part", "think_tags"]
type Names = Annotated[list[str], BeforeValidator(listed)]


class Quirks(Section):
    """What a key is when left out depends on the host and the model. Those shown change nothing."""

    like: str | None = None
    """Start from the row of this model or preset, for a name (such as an ARN) that doesn't show its family."""
    claude: bool = False
    """Takes Claude's own fields on Bedrock."""

    api: Literal["chat", "responses"] | None = None
    """Which API of an OpenAI-compatible host serves this model, in place of the provider's setting."""
    tools_in_chat: Literal["always", "unless_effort", "at_effort_none", "never"] = "always"
    """When OpenAI's chat API takes tools for this model. At other times, the request goes to Responses."""
    drop_fields: Names = Field([])
    """Fields that it refuses. A dotted path, like `messages.name`, reaches into objects and lists."""
    rename_fields: dict[str, str] = Field({})
    """Fields that it knows by other names."""
    field_values: dict[str, list[str]] = Field({})
    """The only values that it takes in these fields. A field with another is dropped."""
    sampling: Literal["none", "without_reasoning", "either", "both"] = "both"
    """Whether it takes temperature and top_p, and together."""
    max_output_tokens: int | None = None
    """The model's highest token limit."""
    stop_sequences: bool = True
    """If false, the proxy cuts the answer itself."""
    several_choices: bool = True
    """An OpenAI-compatible host takes `n` and lists of prompts. If not, the proxy makes parallel calls."""
    stream_options: bool = True
    """An OpenAI-compatible host takes this field, by which the proxy asks for a stream's usage."""

    thinking: Literal[
        "none", "budget", "adaptive", "reasoning_effort", "reasoning.effort", "reasoningConfig", "reasoning_config"
    ] = "reasoning_effort"
    """Claude's kind of thinking, or the field in which another model takes its effort."""
    takes_budget: bool = False
    """A Claude with adaptive thinking also takes a caller's own budget."""
    thinking_off: Literal["disabled", "between_tools"] | None = None
    """The thinking type that turns it off."""
    efforts: list[str] = Field([])
    """The levels that it has. An empty list lets any pass."""
    thinking_field: Literal["reasoning_content", "thought_signature"] | None = None
    """What an OpenAI-compatible host wants back with each earlier call."""

    takes_reasoning: list[ReasoningForm] = Field([])
    """The forms in which an OpenAI-compatible host takes earlier reasoning back."""
    think_tags: bool = False
    """An OpenAI-compatible host may begin its answer with <think>. That is moved out of a reply that passes through."""

    forced_tools: bool = True
    """Whether it takes a tool_choice that forces a call."""
    named_tool_choice: bool = True
    """If false, an OpenAI-compatible host is offered only the named tool, and must call one."""
    structured_output: bool = True
    """Holds an answer to a JSON Schema. Claude and Bedrock also need this for strict tools."""
    strict_tools: bool = True
    """Whether it takes strict tools."""
    strict_needs_required: bool = False
    """As at OpenAI, a strict schema must require every property, and allow no others."""
    plain_schemas: bool = False
    """As at OpenAI, a tool's parameters must be one object, and every array must describe its items."""
    drop_keywords: Names = Field([])
    """JSON Schema keywords that it refuses. They move into descriptions."""
    rename_properties: Literal["none", "top", "all"] = "none"
    """Where in a tool's parameters it refuses names like `filter[id]`."""
    call_ids: Literal["any", "forty_characters", "nine_characters", "kimi", "none"] = "any"
    """The form of a call's id. Older Geminis take none."""
    json_beside_tools: bool = True
    """Holds an answer to JSON in a request that also offers tools."""
    json_parameter: Literal["structured_outputs", "guided_decoding"] | None = None
    """How Triton's vLLM backend takes a JSON schema, in place of the provider's setting."""

    prefill: bool = True
    """Takes a conversation that ends with the assistant's turn."""
    system: bool = True
    """Takes a system prompt. If not, that opens the first user turn."""
    developer_role: bool = True
    """An OpenAI-compatible host knows this role. If not, it becomes `system`."""
    one_system_message: bool = False
    """Takes only one, at the top."""
    alternating_roles: bool = False
    """Refuses two user or assistant messages in a row."""
    strict_turns: bool = False
    """An OpenAI-compatible host needs a turn of the user's, and refuses empty ones."""
    results_alone: bool = False
    """Allows nothing beside tool results in a turn."""
    files_beside_results: bool = True
    """Allows a document in a turn that holds tool results."""
    media_in_results: list[Literal["image", "file"]] = Field(["image", "file"])
    """What a tool result may hold besides text. The rest follows the results."""
    media_form: Literal["openai", "openrouter", "mistral", "images"] = "openai"
    """How an OpenAI-compatible host takes files and sounds. With `images`, it takes neither."""

    caching: Literal["none", "messages", "all"] = "all"
    """Where it takes cache marks; `messages` leaves out tools."""
    caches_tool_turns: bool = True
    """Takes a cache mark in a turn that holds calls or results."""
    min_cached_tokens: int = 512
    """The shortest prompt that it caches."""


NO_QUIRKS = Quirks.model_validate({})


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


@dataclass(frozen=True, eq=False)
class Rows:
    """The quirks of all hosts and models that speak one format."""

    table: Table
    fixed: Json = field(default_factory=dict[str, object])  # by the format itself, so nothing overrides them


@lru_cache(maxsize=1024)
def _from_table(rows: Rows, name: str) -> Quirks:
    spelt = re.sub(r"(?<=\d)\.(?=\d)", "-", name.lower())  # the tables have `4-5` for `4.5`
    values: Json = {}
    for pattern, row in rows.table:
        if re.search(pattern, spelt):
            values |= row
    values |= rows.fixed
    return Quirks.model_validate(values) if values else NO_QUIRKS


def quirks_for(rows: Rows, name: str, overrides: Json) -> Quirks:
    """`name` is HOST/MODEL."""
    row = _from_table(rows, name)
    return with_overrides(row, overrides).model_copy(update=rows.fixed) if overrides else row
