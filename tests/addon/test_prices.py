"""Costs, against what genai-prices itself works out, and the usage of replies that are only watched."""

import gzip
import json
import random
from datetime import UTC, datetime

import genai_prices
import pytest
from dragoman.addon.observe.meter import ReplyMeter
from dragoman.addon.observe.prices import PricedModel, Rates, find_rates
from dragoman.providers.core.events import Usage
from support.fakes import claude_events
from support.offline import random_cuts
from support.upstream import event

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


@pytest.mark.parametrize(
    ("kind", "model"), [("anthropic", "no-such-model"), ("vllm", "gpt-4o"), ("openai", "whisper-1")]
)
def test_an_unknown_price_is_none(kind, model):
    assert find_rates(PricedModel(kind, LOCAL, model), NOW) is None


def test_counts_that_contradict_each_other_cost_nothing_negative():
    assert Rates(input=1, output=1, cache_read=0).cost(Usage(5, -3, cached=100)) == 0


def metered(body, content_type, seed):
    meter = ReplyMeter({"content-type": content_type, "content-encoding": "gzip"}, stream_wanted=False)
    for piece in random_cuts(gzip.compress(body), random.Random(seed)):
        meter.feed(piece)
    return meter.end()


RESPONSE = {
    "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": {"input_tokens": 110, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 100}},
}
CHAT_USAGE = {"prompt_tokens": 110, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 100}}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "events",
    [
        claude_events("Hello", stop="max_tokens", usage={"cache_read_input_tokens": 100}),
        [{"type": "response.incomplete", "response": RESPONSE}],
        [{"choices": [{"delta": {}, "finish_reason": "length"}], "usage": None}, {"usage": CHAT_USAGE}, "[DONE]"],
    ],
)
def test_a_stream_is_metered_however_it_is_cut(events, seed):
    facts = metered(b"".join(map(event, events)), "text/event-stream", seed)
    assert (facts.usage, facts.finish_reason, facts.error) == (Usage(110, 5, cached=100), "length", "")


def test_a_reply_too_large_to_keep_is_metered_by_its_end():
    body = json.dumps({"data": [0.25] * 200_000, "usage": {"prompt_tokens": 7}}, indent=1).encode()
    assert metered(body, "application/json", 1).usage == Usage(7, 0)


def test_an_unreadable_reply_has_no_usage():
    meter = ReplyMeter({"content-encoding": "gzip"}, stream_wanted=True)
    meter.feed(b"not gzip")
    assert meter.end().usage is None
