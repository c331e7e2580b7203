"""What a call costs. Prices come from the list that genai-prices ships, which is loaded only when one is needed."""

import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ...providers.backends.base import Provider
from ...providers.core.events import Usage
from ...providers.core.steps import Origin

logger = logging.getLogger("dragoman")

type PriceOptions = tuple[tuple[str, str], ...]  # the request's `service_tier` and `speed`

# The name that genai-prices has for each provider type. Other types run on the user's machines, or are not listed.
_VENDORS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "baseten": "baseten",
    "bedrock": "aws",
    "cerebras": "cerebras",
    "cohere": "cohere",
    "deepseek": "deepseek",
    "fireworks": "fireworks",
    "gemini": "google",
    "google": "google",
    "groq": "groq",
    "minimax": "minimax",
    "mistral": "mistral",
    "moonshot": "moonshotai",
    "openai": "openai",
    "openrouter": "openrouter",
    "together": "together",
    "vertex": "google",
    "xai": "x-ai",
    "zai": "zai",
    "zhipu": "zhipuai",
}
_TIER_KEYS = ("service_tier", "speed")
_OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma")  # with its maker's prefix, this is how one's own server names it
_RATES_LIFETIME = 1800  # seconds; some prices depend on the date or the time of day, and change on the half hour
_MAX_MODELS = 1024

_loader = ThreadPoolExecutor(1, thread_name_prefix="dragoman-prices")


def _surcharge(tokens: int | None, most: int, rate: float | None, usual_rate: float) -> float:
    """For tokens of a kind that has a rate of its own."""
    return min(tokens, most) * (rate - usual_rate) if tokens and rate else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Rates:
    """Dollars for a million tokens. Cached tokens with no rate of their own cost as much as other input."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    tiers: tuple[tuple[int, "Rates"], ...] = ()  # the rates of a prompt that is longer than each size, highest first
    audio_input: float | None = None
    audio_output: float | None = None
    image_input: float | None = None
    image_output: float | None = None
    audio_hour: float | None = None  # dollars for an hour, for a model that is not billed by tokens
    characters: float | None = None  # likewise, for a million
    by_service_tier: tuple[tuple[str | None, "Rates"], ...] = ()  # ends with None, for any tier that is not listed

    def cost(self, usage: Usage) -> float | None:
        """None if the usage is not in the unit that is billed."""
        if self.audio_hour and usage.seconds is not None:
            return round(usage.seconds / 3600 * self.audio_hour, 10)
        if self.characters and usage.characters is not None:
            return round(usage.characters / 1e6 * self.characters, 10)
        if (self.audio_hour or self.characters) and not self.input:
            return None
        if usage.tier:  # the tier that served is billed, whichever was asked for
            for name, rates in self.by_service_tier:
                if name in (usage.tier, None):
                    return rates.cost(usage)
        for size, rates in self.tiers:
            if usage.prompt > size:
                return rates.cost(usage)
        total = max(usage.completion, 0) * self.output
        if usage.audio_output or usage.image_output:
            total += _surcharge(usage.audio_output, usage.completion, self.audio_output, self.output)
            total += _surcharge(usage.image_output, usage.completion, self.image_output, self.output)
        fresh = usage.prompt
        if usage.cached and usage.cached > 0:
            fresh -= usage.cached
            total += usage.cached * (self.input if self.cache_read is None else self.cache_read)
        if usage.cache_write and usage.cache_write > 0:
            fresh -= usage.cache_write
            write_rate = self.input if self.cache_write is None else self.cache_write
            for_an_hour = min(max(usage.cache_write_1h or 0, 0), usage.cache_write)
            total += (usage.cache_write - for_an_hour) * write_rate + for_an_hour * (self.cache_write_1h or write_rate)
        if fresh > 0:
            total += fresh * self.input
        if fresh > 0 and (usage.audio_input or usage.image_input):
            total += _surcharge(usage.audio_input, fresh, self.audio_input, self.input)
            total += _surcharge(usage.image_input, fresh, self.image_input, self.input)
        return round(total * 1e4) / 1e10  # to ten places


class PricedModel(NamedTuple):
    """All that a price depends on, but for the time."""

    type: str  # of the provider
    url: str
    model: str
    options: PriceOptions = ()


def presumed_type(model: str) -> str:
    """For a host that no configuration describes. It counts only if the host's address is not a known one."""
    return "anthropic" if model.startswith("claude") else "openai"


def _rate(price: Any, prompt_size: int) -> float | None:
    if price is None:
        return None
    if not hasattr(price, "tiers"):
        return float(price)
    reached = [tier.price for tier in price.tiers if prompt_size > tier.start]
    return float(reached[-1] if reached else price.base)


def _as_rates(prices: Any) -> Rates | None:
    audio_hour = prices.input_audio_hours or prices.audio_hours
    if prices.input_mtok is None and not (audio_hour or prices.input_mchars):
        return None  # it is billed by some other unit

    def for_size(prompt_size: int, tiers: tuple[tuple[int, Rates], ...] = ()) -> Rates:
        return Rates(
            input=_rate(prices.input_mtok, prompt_size) or 0,
            output=_rate(prices.output_mtok, prompt_size) or 0,
            cache_read=_rate(prices.cache_read_mtok, prompt_size),
            cache_write=_rate(prices.cache_write_mtok, prompt_size),
            cache_write_1h=_rate(prices.cache_write_1h_mtok, prompt_size),
            audio_input=_rate(prices.input_audio_mtok, prompt_size),
            audio_output=_rate(prices.output_audio_mtok, prompt_size),
            image_input=_rate(prices.input_image_mtok, prompt_size),
            image_output=_rate(prices.output_image_mtok, prompt_size),
            audio_hour=_rate(audio_hour, prompt_size),
            characters=_rate(prices.input_mchars, prompt_size),
            tiers=tiers,
        )

    all_prices: list[Any] = list(prices.__dict__.values())
    sizes = {tier.start for price in all_prices for tier in getattr(price, "tiers", ())}
    return for_size(0, tuple((size, for_size(size + 1)) for size in sorted(sizes, reverse=True)))


def _published_model(priced: PricedModel) -> Any:
    """Blocks, the first time for a third of a second."""
    if priced.type not in _VENDORS:
        return None
    from genai_prices.data import providers as vendors

    # The address comes first, since a type such as `openai` also stands for other hosts with the same API.
    candidates = [vendor for vendor in vendors if re.match(vendor.api_pattern, priced.url)]
    candidates += [vendor for vendor in vendors if vendor.id == _VENDORS[priced.type]]
    name = priced.model.lower()
    prefix, _, bare_name = name.rpartition("/")  # as in `models/gemini-3-pro`, an ARN, or a gateway's `openai/gpt-5`
    searches = [(candidates[0], name)]
    if prefix and not _OPEN_WEIGHTS.match(bare_name):
        maker = _VENDORS.get(prefix.rpartition("/")[2])
        searches.append((candidates[0], bare_name))
        searches += [(vendor, bare_name) for vendor in vendors if vendor.id == maker]
    # Not `calc_price`, whose caches would grow with every name that a caller makes up.
    found = (vendor.find_model(each, all_providers=vendors) for vendor, each in searches)
    return next(filter(None, found), None)


def find_rates(priced: PricedModel, when: datetime) -> Rates | None:
    model = _published_model(priced)
    if model is None:
        return None
    rates = _as_rates(model.get_prices(when, dict(priced.options)))
    conditions = [pair for variant in model.price_variants or () for pair in variant.when.items()]
    tiers: dict[str | None, dict[str, str]] = {name: {key: name} for key, name in conditions if key in _TIER_KEYS}
    if not (rates and tiers):
        return rates
    served = ((name, _as_rates(model.get_prices(when, context))) for name, context in [*tiers.items(), (None, {})])
    return replace(rates, by_service_tier=tuple((name, each) for name, each in served if each))


def published_window(provider: Provider[Any], model: str) -> int | None:
    published = _published_model(PricedModel(provider.settings.type, provider.address(), model))
    return published and published.context_window


class RatesLookup:
    """Runs on another thread. Its attributes are read for each call, where a future's result would take a lock."""

    def __init__(self, priced: PricedModel, when: datetime) -> None:
        self.rates: Rates | None = None
        self.is_done = False
        self.future = _loader.submit(self._find, priced, when)

    def _find(self, priced: PricedModel, when: datetime) -> None:
        try:
            self.rates = find_rates(priced, when)
        except Exception as error:
            logger.warning("The price of %r could not be looked up: %r", priced.model, error)
        self.is_done = True


@lru_cache(maxsize=_MAX_MODELS)
def _look_up_in_period(
    provider_type: str, origin: Origin, path: str, model: str, options: PriceOptions, period: int
) -> RatesLookup:
    priced = PricedModel(provider_type, origin.url + path, model, options)
    return RatesLookup(priced, datetime.fromtimestamp(period * _RATES_LIFETIME, UTC))


def look_up_rates(
    provider_type: str, origin: Origin, path: str, model: str, options: PriceOptions
) -> RatesLookup | None:
    """Starts the look-up, unless it was made before. None if this type has no prices."""
    if provider_type not in _VENDORS:
        return None
    return _look_up_in_period(provider_type, origin, path, model, options, int(time.time()) // _RATES_LIFETIME)


def has_price(provider: Provider[Any], model: str) -> bool:
    priced = PricedModel(provider.settings.type, provider.address(), model)
    return find_rates(priced, datetime.now(UTC)) is not None
