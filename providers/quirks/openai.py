"""OpenAI's own models: which need its Responses API, and what each accepts there."""

import re
from functools import lru_cache

from ..core.jsonio import Json
from .claude import Table, matching_rows, table_name
from .model import EFFORTS_TO_HIGH, Quirks, with_overrides

# openai's SDK lists these for Responses alone.
_ONLY_IN_RESPONSES = re.compile(r"^(gpt-[5-9]|o\d).*-(pro|codex|deep-research)\b|^(codex-|computer-use-)")
# LibreChat#14355, pydantic-ai: chat refuses tools while the model reasons. From 5.6 on, it does so by default.
_REASONS_ON_REQUEST = re.compile(r"^gpt-5-[45]\b")
_REASONS_BY_DEFAULT = re.compile(r"^gpt-(5-[6-9]|[6-9])\b")
# pydantic-ai's OpenAI profile
_ALWAYS_REASONS = re.compile(r"^gpt-(6(-\d)?-astra|6-[1-9]-sol)\b")

_ANY_MODEL: Json = {
    "claude": False,
    "sampling": "both",
    "efforts": [],
    "max_output_tokens": None,
    "forced_tools": True,
}

# Every row whose pattern is found in the model's name applies, in order.
RESPONSES: Table = [
    # OpenAI's model pages
    (r"^gpt-(3|4)", {"thinking": "none"}),
    (r"^gpt-4o", {"max_output_tokens": 16_384}),
    (r"^gpt-4-1", {"max_output_tokens": 32_768}),
    (r"^o\d", {"sampling": "none", "efforts": EFFORTS_TO_HIGH, "max_output_tokens": 100_000}),
    (r"^gpt-[5-9]", {"sampling": "none", "efforts": ["minimal", *EFFORTS_TO_HIGH], "max_output_tokens": 128_000}),
    (r"^gpt-5-1\b", {"efforts": ["none", *EFFORTS_TO_HIGH]}),
    (r"^gpt-5-[2-5]\b", {"efforts": ["none", *EFFORTS_TO_HIGH, "xhigh"]}),
    # pydantic-ai's OpenAI profile
    (_REASONS_BY_DEFAULT.pattern, {"efforts": ["none", *EFFORTS_TO_HIGH, "xhigh", "max"]}),
    (_ALWAYS_REASONS.pattern, {"efforts": [*EFFORTS_TO_HIGH, "xhigh", "max"]}),
    # OpenAI's model pages
    (r"^gpt-5(-1)?-codex", {"efforts": EFFORTS_TO_HIGH}),
    (r"^gpt-5-(1-codex-max|[2-5]-codex)", {"efforts": [*EFFORTS_TO_HIGH, "xhigh"]}),
    (r"^gpt-5-pro", {"efforts": ["high"]}),
    (r"^gpt-5-[2-5]-pro", {"efforts": ["medium", "high", "xhigh"]}),
]


def needs_responses(model: str, has_tools: bool, effort: object) -> bool:
    """Whether OpenAI would refuse this request at /chat/completions."""
    name = _name(model)
    if _ONLY_IN_RESPONSES.search(name):
        return True
    if not has_tools:
        return False
    if effort == "none":
        return _ALWAYS_REASONS.search(name) is not None
    return bool(_REASONS_BY_DEFAULT.search(name) or (effort and _REASONS_ON_REQUEST.search(name)))


@lru_cache(maxsize=256)
def _name(model: str) -> str:
    return table_name(model)


@lru_cache(maxsize=256)
def _row(model: str) -> Quirks:
    values = dict(_ANY_MODEL)
    for row in matching_rows(RESPONSES, _name(model).removeprefix("openai.").removeprefix("openai/")):
        values |= row
    return Quirks.model_validate(values)


def responses_quirks(model: str, overrides: Json) -> Quirks:
    return with_overrides(_row(overrides.get("like") or model), overrides)
