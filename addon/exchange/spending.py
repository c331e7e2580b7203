"""Estimates and prices a call before it is sent, for a client key with limits."""

import contextlib
from functools import partial

from ...providers.apis.base import Asked, MediaEndpoint, RerankingEndpoint
from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError
from ...providers.core.estimates import prompt_tokens
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json
from ...providers.core.steps import Offload, Origin, Steps, compute
from ...providers.core.store import CallerStore
from ..access.limits import Allowance
from ..access.uncountable import bills_for_calls, require_countable, unknown_price
from ..incoming import Incoming
from ..observe.prices import Rates, RatesLookup, look_up_rates, presumed_type
from ..observe.trace import Trace
from ..routing.routes import Router, Target
from .report import Report

_MAX_CHOICES = 128


def _finished(lookup: RatesLookup | None) -> Steps[Rates | None]:
    if lookup and not lookup.is_done:
        yield Offload(lookup.future.result)
    return lookup and lookup.rates


def _only_counts(asked: Asked | None) -> bool:
    return asked is not None and asked.endpoint.operation == "count"


def _choices(asked: Asked) -> int:
    count = asked.endpoint.settings(asked.body).get("choice.count")
    return min(max(count, 1), _MAX_CHOICES) if type(count) is int else 1


def _expected_usage(asked: Asked | None, sent: object) -> Usage:
    """As far as the request tells. `sent` is its body, with whatever the proxy adds to it."""
    if asked is None:
        return Usage(prompt_tokens(sent), 0)
    endpoint = asked.endpoint
    if isinstance(endpoint, MediaEndpoint):
        return endpoint.estimate_usage(asked.body, reply_size=0) or Usage(prompt_tokens(sent), 0)
    if isinstance(endpoint, RerankingEndpoint):
        with contextlib.suppress(ApiError):  # a host that it is forwarded to may take other forms
            request = endpoint.parse(asked, Changes())
            return Usage(prompt_tokens(request.query) * len(request.documents) + prompt_tokens(request.documents), 0)
    return Usage(prompt_tokens(sent) * _choices(asked), 0)


class Spending:
    def __init__(self, allowance: Allowance, incoming: Incoming, report: Report) -> None:
        self.allowance = allowance
        self._incoming = incoming
        self._report = report
        self._expected = Usage(0, 0)

    def _cost_at(self, rates: Rates | None) -> float | None:
        return rates and rates.cost(self._expected)

    def _rates_of(self, target: Target, asked: Asked) -> Steps[Rates | None]:
        if target.route.price or not self.allowance.counts_cost or _only_counts(asked):
            return target.route.price
        provider = target.route.upstream.provider
        options = asked.endpoint.price_options(asked.body)
        lookup = look_up_rates(provider.settings.type, provider.origin, provider.base_path, target.model, options)
        rates = yield from _finished(lookup)
        if rates is None and bills_for_calls(provider):
            raise unknown_price(f"{target.route.upstream.name}/{target.model}")
        return rates

    def _estimate(self, asked: Asked | None, body: object, size: int) -> Steps[None]:
        if _only_counts(asked):
            return
        self._expected = yield from compute(size, partial(_expected_usage, asked, body))
        self._report.require_usage(self._expected.prompt)

    def _admit(self, rates: Rates | None) -> Steps[None]:
        self._report.when_closed(self.allowance.charge)
        yield from self.allowance.take_place(partial(self._report.queued, ""))
        yield from self.allowance.admit(self._expected.prompt + self._expected.completion, self._cost_at(rates))

    def admit_routed(self, asked: Asked, size: int, target: Target, store: CallerStore) -> Steps[None]:
        rates = None
        if self.allowance.counts_usage:
            require_countable("", asked.body)
            history = yield from asked.endpoint.load_history(asked.body, store)
            sent = [asked.body, history, target.route.plan.context]
            yield from self._estimate(asked, sent, size + store.bytes_read)
            rates = yield from self._rates_of(target, asked)
        yield from self._admit(rates)

    def admit_fallback(self, asked: Asked, target: Target) -> Steps[None]:
        rates = yield from self._rates_of(target, asked)
        yield from self.allowance.admit_fallback(self._cost_at(rates))

    def admit_forwarded(
        self, asked: Asked | None, body: Json | None, size: int, router: Router, has_credential: bool
    ) -> Steps[None]:
        """`has_credential` says that a rule gave it one, so that the host will send a bill."""
        incoming = self._incoming
        rates = None
        if self.allowance.counts_usage and incoming.method == "POST":
            require_countable(incoming.path, body)
            yield from self._estimate(asked, body, size)
            model = self._report.trace.asked
            if model and self.allowance.counts_cost and not _only_counts(asked):
                rates = yield from self._forwarded_rates(model, incoming.origin, router)
                if rates is None and has_credential:
                    raise unknown_price(model)
            if asked and asked.endpoint.operation == "media":
                self._report.when_closed(partial(self._settle_media, rates))
        yield from self._admit(rates)

    def _settle_media(self, rates: Rates | None, trace: Trace) -> None:
        """A forwarded sound or subtitle has no place for usage, and is seldom priced by the tokens of its request."""
        if trace.usage and trace.usage_is_estimate and trace.usage.seconds is None:
            trace.usage = self._expected
            trace.cost = self._cost_at(rates) or trace.cost

    def _forwarded_rates(self, model: str, origin: Origin, router: Router) -> Steps[Rates | None]:
        """A route for the same name can give the price, although the call does not take that route."""
        target = router.find(model, direct=False)
        if target and target.route.price:
            self._report.use_price(target.route.price)
            return target.route.price
        return (yield from _finished(look_up_rates(presumed_type(model), origin, "", model, ())))
