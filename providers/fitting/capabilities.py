"""What a format fixes, and what a host can do with one model. Both are values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.changes import Changes
from ..core.jsonio import Json
from ..core.request import Request, ToolChoice
from ..quirks.model import NO_QUIRKS, Quirks, Rows

type Encoder = Callable[[Request, Capabilities, Changes], tuple[Json, Any]]  # gives a body, and its reply's decoder

CLAUDES_QUIRKS = ("claude", "takes_budget", "thinking_off", "caches_tool_turns", "min_cached_tokens")
# Only the formats that name one of these can use it. Every other quirk holds on all.
SPECIAL_QUIRKS = frozenset(
    {
        *("api", "tools_in_chat", "several_choices", "stream_options", "developer_role", "thinking_field"),
        *("takes_reasoning", "think_tags", "named_tool_choice", "strict_turns", "media_form"),
        *("strict_needs_required", "plain_schemas", "json_parameter", *CLAUDES_QUIRKS),
    }
)


@dataclass(frozen=True, slots=True)
class Format:
    """An API as a provider speaks it."""

    name: str
    rows: Rows
    encode: Encoder | None = None  # a plug-in's provider writes its bodies itself
    special_quirks: tuple[str, ...] = ()
    is_prompt: bool = False  # the conversation becomes one text
    fit_name: Callable[[str], str] | None = None  # of a tool
    max_stops: int | None = None
    # Thinking is a field of its own, schemas are compiled, temperature ends at 1, and earlier calls need their tools.
    follows_claude: bool = False
    follows_openai: bool = False  # an object's schema has `properties`, and JSON must also be asked for in words
    has_strict_turns: bool = False  # the user's is first, no text is blank, and a tool's parameters are an object
    has_plain_ids: bool = False  # a call's id is unique, and in the alphabet of names
    has_speakers: bool = False
    has_json_mode: bool = False  # it can hold an answer to JSON without a schema
    stops_thinking_for_calls: bool = False  # with `thinking_off`, that is how it takes a forced call
    has_choice_none: bool = True
    has_addresses_in_results: bool = True  # of images and files
    continues_answers: bool = True  # it promises to continue a last message of the assistant's

    def cannot_use(self, quirk: str, value: object) -> bool:
        is_foreign = quirk in SPECIAL_QUIRKS and quirk not in self.special_quirks
        return is_foreign or self.rows.fixed.get(quirk, value) != value


PLAIN_MESSAGES = Format("messages", Rows([]), has_speakers=True)
PLAIN_PROMPT = Format("prompts", Rows([], fixed={"caching": "none"}), is_prompt=True)


class Wants(NamedTuple):
    """What a request asks of its host, as far as the choice of a format goes."""

    prompt: bool = False
    dialect: bool = False
    tools: bool = False  # the host's own tool calling
    tool_choice: ToolChoice | None = None
    effort: object = None
    media: Callable[[], bool] = bool  # says whether it holds an image, a file or a sound


class Capabilities(NamedTuple):
    format: Format = PLAIN_MESSAGES
    quirks: Quirks = NO_QUIRKS
    state_format: str = ""  # the tag on the state that it makes. Thinking with that tag goes back to it.
    wants_thinking_back: bool = False  # with each call, so the proxy stores that for callers who drop it
    scales_temperature: bool = False
    model_info: Any = None  # whatever else its encoder needs

    # For prompts
    adds_bos: bool = False  # the server puts the tokenizer's first token before one
    enforces_calls: bool = False  # it can hold a forced call to its schema, as it does a JSON answer
    keeps_special_tokens: bool = True  # if not, a dialect's markers may be missing from the output
    takes_images: bool = False
    default_template: str = ""  # the built-in one that this model must have, whatever its dialect's is
    default_dialect: str = ""
    needs_auto_dialect: bool = False  # the server mishandles this model's tools, so the route acts as `tools: auto`
