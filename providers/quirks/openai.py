"""OpenAI's own models: which need its Responses API, and what each accepts there."""

from .model import EFFORTS_TO_HIGH, Quirks, Rows, Table

_AT = r"^[^/]*/(openai[./])?"  # what comes before a model's name

_RESPONSES: Table = [
    # console.groq.com, "Responses API", unsupported features
    (r"^groq/", {"drop_fields": ["client_metadata", "include", "prompt_cache_key", "safety_identifier", "truncation"]}),
    # openai's SDK lists these for Responses alone.
    (rf"{_AT}((gpt-[5-9]|o\d).*-(pro|codex|deep-research)\b|codex-|computer-use-)", {"api": "responses"}),
    # OpenAI's model pages
    (rf"{_AT}gpt-(3|4)", {"thinking": "none"}),
    (rf"{_AT}gpt-4o", {"max_output_tokens": 16_384}),
    (rf"{_AT}gpt-4-1", {"max_output_tokens": 32_768}),
    (rf"{_AT}o\d", {"sampling": "without_reasoning", "efforts": EFFORTS_TO_HIGH, "max_output_tokens": 100_000}),
    (
        rf"{_AT}gpt-[5-9]",
        {"sampling": "without_reasoning", "efforts": ["minimal", *EFFORTS_TO_HIGH], "max_output_tokens": 128_000},
    ),
    (rf"{_AT}gpt-5-1\b", {"efforts": ["none", *EFFORTS_TO_HIGH]}),
    (rf"{_AT}gpt-5-[2-5]\b", {"efforts": ["none", *EFFORTS_TO_HIGH, "xhigh"]}),
    # LibreChat#14355, pydantic-ai: chat refuses tools while the model reasons. From 5.6 on, it does so by default.
    (rf"{_AT}gpt-5-[45]\b", {"tools_in_chat": "unless_effort"}),
    # pydantic-ai's OpenAI profile
    (
        rf"{_AT}gpt-(5-[6-9]|[6-9])\b",
        {"tools_in_chat": "at_effort_none", "efforts": ["none", *EFFORTS_TO_HIGH, "xhigh", "max"]},
    ),
    (
        rf"{_AT}gpt-(6(-\d)?-astra|6-[1-9]-sol)\b",
        {"tools_in_chat": "never", "efforts": [*EFFORTS_TO_HIGH, "xhigh", "max"]},
    ),
    # OpenAI's model pages
    (rf"{_AT}gpt-5(-1)?-codex", {"efforts": EFFORTS_TO_HIGH}),
    (rf"{_AT}gpt-5-(1-codex-max|[2-5]-codex)", {"efforts": [*EFFORTS_TO_HIGH, "xhigh"]}),
    (rf"{_AT}gpt-5-pro", {"efforts": ["high"]}),
    (rf"{_AT}gpt-5-[2-5]-pro", {"efforts": ["medium", "high", "xhigh"]}),
]


_TRANSLATED: Table = [(r"^(openai|azure|openrouter|groq)/", {"strict_needs_required": True})]

RESPONSES_ROWS = Rows([*_TRANSLATED, *_RESPONSES], fixed={"caching": "none", "stop_sequences": False})
RAW_RESPONSES_ROWS = Rows(_RESPONSES)  # for a body that passes through


def needs_responses(quirks: Quirks, has_tools: bool, effort: object) -> bool:
    """Whether OpenAI would refuse this request at /chat/completions."""
    takes_tools = {"always": True, "unless_effort": effort in (None, "none"), "at_effort_none": effort == "none"}
    return quirks.api == "responses" or (has_tools and not takes_tools.get(quirks.tools_in_chat))
