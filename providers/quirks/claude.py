"""What each family of models accepts, on Anthropic and on Bedrock."""

import re
from functools import lru_cache

from ..core.jsonio import Json
from .model import EFFORTS_TO_HIGH, Quirks, with_overrides

type Table = list[tuple[str, Json]]

_END = r"(?!-\d{1,2}(?!\d))(?![\d.])"  # no further version number follows; a date may

_CLAUDE_4_7: Json = {"forced_tools": True, "thinking_off": "disabled", "min_cached_tokens": 1024}
_CLAUDE_4_6: Json = _CLAUDE_4_7 | {"sampling": "either", "takes_budget": True, "efforts": [*EFFORTS_TO_HIGH, "max"]}
_CLAUDE_4_5: Json = _CLAUDE_4_6 | {"prefill": True, "thinking": "budget", "efforts": [], "max_output_tokens": 64_000}
_CLAUDE_4: Json = _CLAUDE_4_5 | {"structured_output": False}
_CLAUDE_3: Json = _CLAUDE_4 | {"sampling": "both", "thinking": "none", "thinking_off": None}

# The first row whose pattern is found in the model's name applies. An unknown Claude is taken for the newest.
# Every row is from platform.claude.com: "Errors", "Thinking", "Prompt caching" and the migration guides.
CLAUDE: Table = [
    (r"claude-3-7", _CLAUDE_4 | {"sampling": "both"}),
    (r"claude-3-5", _CLAUDE_3 | {"max_output_tokens": 8192}),
    (r"claude-3-", _CLAUDE_3 | {"max_output_tokens": 4096}),
    (rf"claude-opus-4(-[01])?{_END}", _CLAUDE_4 | {"max_output_tokens": 32_000}),
    (rf"claude-sonnet-4(-0)?{_END}", _CLAUDE_4),
    (rf"claude-sonnet-4-5{_END}", _CLAUDE_4_5),
    (rf"claude-(haiku|opus)-4-5{_END}", _CLAUDE_4_5 | {"min_cached_tokens": 4096}),
    (rf"claude-sonnet-4-6{_END}", _CLAUDE_4_6),
    (rf"claude-opus-4-6{_END}", _CLAUDE_4_6 | {"min_cached_tokens": 4096}),
    (rf"claude-opus-4-7{_END}", _CLAUDE_4_7 | {"min_cached_tokens": 2048}),
    (rf"claude-(opus-4-8|sonnet-5){_END}", _CLAUDE_4_7),
    (rf"claude-(opus-5|haiku-5-5){_END}", _CLAUDE_4_7 | {"min_cached_tokens": 512}),
    (rf"claude-sonnet-5-5{_END}", {"thinking_off": "between_tools"}),
    (r"claude", {}),
]

# Where a model that is not Claude starts from.
_OTHER: Json = _CLAUDE_3 | {
    "claude": False,
    "max_output_tokens": None,
    "caching": "none",
    "prefill": False,
    "rename_properties": "none",
    "media_in_results": [],
}

# Every row that matches applies, in this order, after the row above.
BEDROCK: Table = [
    # pydantic-ai#6081
    (r"claude", {"files_beside_results": False}),
    # AWS's list for structured output; the AI SDK, LiteLLM and pydantic-ai agree
    (r"claude(?!-(haiku|sonnet|opus)-4-[56](?!\d))", {"structured_output": False}),
    # litellm#39210, pensarai/apex#943: a cache point gets a 403
    (r"claude-3-(haiku|sonnet|opus|5-sonnet-20240620)", {"caching": "none"}),
    # Nova's user guide; LibreChat#13838, aws-samples/bedrock-engineer#71 for cache points
    (
        r"amazon\.nova",
        {
            "prefill": True,
            "caching": "messages",
            "caches_tool_turns": False,
            "min_cached_tokens": 1000,
            "media_in_results": ["image"],
        },
    ),
    # Bedrock's own refusals; some tables say 5,000
    (r"amazon\.nova-(micro|lite|pro)", {"max_output_tokens": 10_000}),
    # agentgateway#3442
    (r"amazon\.nova-2", {"thinking": "reasoningConfig", "efforts": EFFORTS_TO_HIGH}),
    # AWS's table of Converse features by model
    (r"amazon\.titan|mistral-7b|mixtral-8x7b", {"system": False, "forced_tools": False}),
    # AWS's table; pydantic-ai's Bedrock profiles; pollinations#5503 for the limit
    (
        r"meta\.llama",
        {
            "results_alone": True,
            "forced_tools": False,
            "stop_sequences": False,
            "media_in_results": ["image", "file"],
            "max_output_tokens": 8192,
        },
    ),
    # AWS's inference parameters for Llama
    (r"meta\.llama(2|3-(8|70)b)", {"max_output_tokens": 2048}),
    # pydantic-ai's Bedrock profiles; mistral-common's validator for the ids
    (r"mistral\.", {"results_alone": True, "media_in_results": ["file"], "call_ids": "nine_characters"}),
    # AWS's inference parameters for Mistral
    (r"mistral-7b|mistral-(large|small)-240", {"max_output_tokens": 8192}),
    (r"mixtral-8x7b", {"max_output_tokens": 4096}),
    # pydantic-ai#6081; AWS's model cards for the limit
    (r"writer\.palmyra", {"results_alone": True, "max_output_tokens": 8192}),
    # crewAI#3317, dify-official-plugins#1767, langchain-aws#664; LiteLLM for GPT and Grok
    (r"openai\.|qwen\.|deepseek\.v|xai\.", {"stop_sequences": False}),
    # agentgateway#3442, langchain-aws#1188; LiteLLM for DeepSeek
    (r"gpt-oss|kimi-k2|deepseek\.v", {"thinking": "reasoning_effort", "efforts": EFFORTS_TO_HIGH}),
    # opencode#48195, stdapi.ai#283; llama_index#23211 for sampling
    (
        r"openai\.gpt-(?!oss)",
        {"thinking": "reasoning.effort", "efforts": ["none", *EFFORTS_TO_HIGH, "xhigh", "max"], "sampling": "none"},
    ),
    # hermes-agent#111043
    (r"xai\.grok", {"sampling": "none"}),
    # pydantic-ai's Bedrock profiles
    (r"qwen\.qwen3", {"thinking": "reasoning_config", "efforts": ["low", "high"]}),
    # those on which LiteLLM and pydantic-ai agree
    (r"qwen\.qwen3|ministral-3|mistral-large-3|voxtral|nemotron-nano-3|kimi-k2-thinking", {"structured_output": True}),
]


def table_name(model: str) -> str:
    """A model's name as the tables spell it: in lower case, with `4-5` for `4.5`."""
    return re.sub(r"(?<=\d)\.(?=\d)", "-", model.lower())


def matching_rows(table: Table, name: str) -> list[Json]:
    return [row for pattern, row in table if re.search(pattern, name)]


@lru_cache(maxsize=256)
def _claude_row(model: str) -> Quirks:
    rows = matching_rows(CLAUDE, table_name(model))
    return Quirks.model_validate(rows[0] if rows else {})


@lru_cache(maxsize=256)
def _bedrock_row(model: str) -> Quirks:
    name = table_name(model)
    claude_rows = matching_rows(CLAUDE, name)
    values = dict(claude_rows[0] if claude_rows else _OTHER)
    for row in matching_rows(BEDROCK, name):
        values |= row
    return Quirks.model_validate(values)


def claude_quirks(model: str, overrides: Json) -> Quirks:
    """For a host that speaks Anthropic's Messages format."""
    return with_overrides(_claude_row(overrides.get("like") or model), overrides)


def bedrock_quirks(model: str, overrides: Json) -> Quirks:
    return with_overrides(_bedrock_row(overrides.get("like") or model), overrides)
