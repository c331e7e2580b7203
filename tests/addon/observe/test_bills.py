"""A call costs what its provider bills for it."""

from datetime import UTC, datetime

import pytest
from dragoman.addon.observe.prices import PricedModel, find_rates
from dragoman.providers.apis.chat import facts as chat
from dragoman.providers.apis.messages import facts as messages
from dragoman.providers.core.events import Usage

WHEN = datetime(2026, 12, 1, tzinfo=UTC)
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}


def cost(kind, model, usage, **options):
    rates = find_rates(PricedModel(kind, "http://up.invalid", model, tuple(options.items())), WHEN)
    return rates and rates.cost(usage)


def test_the_tier_that_served_is_billed():
    usual = cost("openai", "gpt-5.2", Usage(1000, 100))
    served = {tier: chat.read_usage({"usage": COUNTS, "service_tier": tier}) for tier in ("default", "priority")}
    assert cost("openai", "gpt-5.2", served["default"], service_tier="priority") == usual
    assert cost("openai", "gpt-5.2", served["priority"]) == pytest.approx(2 * usual)


def test_the_speed_that_served_is_billed():
    usage = messages.read_usage({"input_tokens": 1000, "output_tokens": 0, "speed": "standard"})
    asked = cost("anthropic", "claude-opus-4-8", Usage(1000, 0), speed="fast")
    assert cost("anthropic", "claude-opus-4-8", usage, speed="fast") == 0.005 < asked


def test_audio_has_its_own_rates():
    details = {f"{side}_tokens_details": {"audio_tokens": 100} for side in ("prompt", "completion")}
    usage = chat.read_usage({"usage": COUNTS | details})
    assert cost("openai", "gpt-audio", usage) == pytest.approx((900 * 2.5 + 100 * 32 + 100 * 64) / 1e6)
    assert cost("openai", "whisper-1", Usage(0, 0, seconds=60)) == 0.006
    assert cost("openai", "whisper-1", Usage(9, 9)) is None


def test_reasoning_and_compaction_that_are_counted_apart_are_added():
    assert chat.read_usage({"usage": COUNTS | {"total_tokens": 2000}}).completion == 1000
    counts = {"input_tokens": 10, "output_tokens": 1}
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 90}, {"type": "message", **counts}]
    assert messages.read_usage(counts | {"iterations": steps}) == Usage(910, 91, 0, 0)


@pytest.mark.parametrize(
    ("kind", "name", "makers_kind"),
    [
        ("google", "models/gemini-2.5-flash", "google"),
        ("openai", "openai/gpt-5.2", "openai"),
        ("openai", "anthropic/claude-sonnet-4-6", "anthropic"),
    ],
)
def test_a_prefix_does_not_hide_a_price(kind, name, makers_kind):
    assert cost(kind, name, Usage(1000, 0)) == cost(makers_kind, name.partition("/")[2], Usage(1000, 0)) > 0


def test_open_weights_on_ones_own_server_have_no_price():
    assert cost("openai", "openai/gpt-oss-120b", Usage(1000, 0)) is None
