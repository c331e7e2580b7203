"""Costs, against what genai-prices itself works out."""

from datetime import UTC, datetime

import genai_prices
import pytest
from dragoman.addon.observe.prices import PricedModel, Rates, find_rates
from dragoman.providers.core.events import Usage

NOW = datetime(2026, 12, 25, 12, tzinfo=UTC)
LOCAL = "http://127.0.0.1:1"


@pytest.mark.parametrize("prompt", [10_000, 300_000])
@pytest.mark.parametrize(
    ("priced", "vendor"),
    [
        (PricedModel("anthropic", LOCAL, "claude-sonnet-4-5"), "anthropic"),
        (PricedModel("anthropic", LOCAL, "claude-opus-5-5", (("speed", "fast"),)), "anthropic"),
        (PricedModel("bedrock", LOCAL, "us.anthropic.claude-haiku-4-5-20251001-v1:0"), "aws"),
        (PricedModel("vertex", LOCAL, "claude-sonnet-4-5@20250929"), "google"),
        (PricedModel("google", LOCAL, "gemini-2.5-pro"), "google"),
        (PricedModel("openai", LOCAL, "gpt-5.5", (("service_tier", "flex"),)), "openai"),
        (PricedModel("openai", "https://api.deepseek.com", "deepseek-chat"), "deepseek"),
    ],
)
def test_costs_agree_with_the_library(priced, vendor, prompt):
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=prompt,
            output_tokens=700,
            cache_read_tokens=4000,
            cache_write_tokens=3000,
            cache_write_1h_tokens=1000,
        ),
        priced.model,
        provider_id=vendor,
        genai_request_timestamp=NOW,
        price_context=dict(priced.options),
    )
    ours = find_rates(priced, NOW).cost(Usage(prompt, 700, cached=4000, cache_write=3000, cache_write_1h=1000))
    assert ours == pytest.approx(float(theirs.total_price))


@pytest.mark.parametrize(("kind", "model"), [("anthropic", "no-such-model"), ("vllm", "gpt-4o")])
def test_an_unknown_price_is_none(kind, model):
    assert find_rates(PricedModel(kind, LOCAL, model), NOW) is None


def test_counts_that_contradict_each_other_cost_nothing_negative():
    assert Rates(input=1, output=1, cache_read=0).cost(Usage(5, -3, cached=100)) == 0
