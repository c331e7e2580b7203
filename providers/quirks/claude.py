"""What each family of models accepts, on Anthropic and on Bedrock."""

from ..core.jsonio import Json
from .model import EFFORTS_TO_HIGH, Rows, Table

_END = r"(?!-\d{1,2}(?!\d))(?![\d.])"  # no further version number follows; a date may

_NEWEST: Json = {
    "claude": True,
    "sampling": "none",
    "max_output_tokens": 128_000,
    "thinking": "adaptive",
    "efforts": [*EFFORTS_TO_HIGH, "xhigh", "max"],
    "forced_tools": False,
    "rename_properties": "top",
    "prefill": False,
}
_CLAUDE_4_7: Json = {"forced_tools": True, "thinking_off": "disabled", "min_cached_tokens": 1024}
_CLAUDE_4_6: Json = _CLAUDE_4_7 | {"sampling": "either", "takes_budget": True, "efforts": [*EFFORTS_TO_HIGH, "max"]}
_CLAUDE_4_5: Json = _CLAUDE_4_6 | {"prefill": True, "thinking": "budget", "efforts": [], "max_output_tokens": 64_000}
_CLAUDE_4: Json = _CLAUDE_4_5 | {"structured_output": False}
_CLAUDE_3: Json = _CLAUDE_4 | {"sampling": "both", "thinking": "none", "thinking_off": None}

# Every row is from platform.claude.com: "Errors", "Thinking", "Prompt caching" and the migration guides.
_CLAUDES: Table = [
    (r"claude-3-7", _CLAUDE_4 | {"sampling": "both"}),
    (r"claude-3-5", _CLAUDE_3 | {"max_output_tokens": 8192}),
    (r"claude-3-(?![57])", _CLAUDE_3 | {"max_output_tokens": 4096}),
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
]

_ON_BEDROCK: Table = [
    (
        r"^(?!.*claude)",
        {"thinking": "none", "caching": "none", "prefill": False, "media_in_results": [], "structured_output": False},
    ),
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


_IN_TURNS: Json = {"one_system_message": True, "alternating_roles": True}
# An unknown Claude is taken for the newest.
MESSAGES_ROWS = Rows([("", _NEWEST), *_CLAUDES], fixed=_IN_TURNS)
CONVERSE_ROWS = Rows([("claude", _NEWEST), *_CLAUDES, *_ON_BEDROCK], fixed=_IN_TURNS)
CLAUDE_TEXT_ROWS = Rows([("", {"max_output_tokens": 4096})], fixed={"structured_output": False, "caching": "none"})
