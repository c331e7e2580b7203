"""Follows one exchange, and tells of it when it ends: its log line, its metrics and its record."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from ...providers.endpoints.base import ModelEndpoint
from ...providers.errors import ApiError
from ...providers.jsonio import Json
from ...providers.pipeline.attempt import Attempt, Outcome
from ...providers.steps import Offload, Respond, Steps, through
from ..observe.call_warnings import call_warnings
from ..observe.log import dollars, log_call
from ..observe.prices import PricedModel, Rates, current_rates
from ..observe.recording import Recording
from ..observe.replay import CallersRequest, ReplayedExchange
from ..observe.secrets import Masker
from ..observe.trace import CALLER_LEFT, AttemptTrace, Trace, outcome_of_error, outcome_of_status
from .gateway import Gateway

_MAX_PROMPT_LENGTH = 2000
_PRICE_OPTIONS = ("service_tier", "speed")
_MAX_OPTION_LENGTH = 32

_waiting_for_prices: set[asyncio.Future[Rates | None]] = set()


async def finish_reports() -> None:
    """For a proxy that is about to stop."""
    if _waiting_for_prices:
        await asyncio.wait(_waiting_for_prices)


class Report:
    def __init__(self, gateway: Gateway, secrets: list[str]) -> None:
        self._gateway = gateway
        self._setup = gateway.setup
        self.secrets = secrets  # the caller's own, and those learnt on the way
        self.trace = Trace()
        self.recording: Recording | None = None
        if gateway.records or gateway.watched:
            self.recording = Recording(self.trace, self._setup.config.max_record_size)
        self._outcome: Outcome | None = None  # of the latest attempt
        self._price_options: tuple[tuple[str, str], ...] = ()
        self._rates: Rates | Future[Rates | None] | None = None
        self._callbacks: list[Callable[[Trace], None]] = []
        self._is_streaming = False
        self._is_closed = False

    @property
    def masker(self) -> Masker:
        return self._setup.masker.knowing(self.secrets)

    def observed[T](self, steps: Steps[T], method: str, url: str, headers: Mapping[str, str], body: bytes) -> Steps[T]:
        """An exchange's steps, recorded or replayed if the proxy does that."""
        if self.recording:
            self.recording.request(method, url, headers, body)
            steps = through(steps, self.recording.watch)
        if self._gateway.replay:
            replayed = ReplayedExchange(self._gateway.replay, CallersRequest(method, url, headers, body), self.masker)
            steps = through(steps, replayed.answer)
        return steps

    def passed_edge(self, endpoint: str, rules: list[int], body: bytes) -> None:
        self.trace.endpoint = endpoint
        if self.recording:
            self.recording.rules = rules
        if body and self._setup.config.log.prompts:
            # More is masked than is kept, so that no half of a key survives the cut.
            start = body[: 2 * _MAX_PROMPT_LENGTH].decode(errors="replace")
            self.trace.prompt = self.masker.text(start)[:_MAX_PROMPT_LENGTH]

    def routed(self, endpoint: ModelEndpoint, body: Json) -> None:
        """The request is for a model, whether or not a route takes it."""
        for name in _PRICE_OPTIONS:
            value = body.get(name)
            if isinstance(value, str):
                self._price_options += ((name, value[:_MAX_OPTION_LENGTH]),)

    def attempt_began(self, route: str, attempt: Attempt, address: str = "", price: Rates | None = None) -> None:
        self.attempt_ended(None, "server_error")  # if nobody said how it ended
        provider = attempt.provider
        trace = self.trace
        trace.attempts += 1
        trace.route = route
        trace.provider = attempt.provider_name
        trace.changed = attempt.job.changes.reasons
        trace.history.append(
            AttemptTrace(
                route=route,
                provider=attempt.provider_name,
                type=provider.settings.type,
                address=address or provider.origin.authority,
                model=attempt.job.model,
                began=trace.elapsed(),
            )
        )
        self._outcome = attempt.outcome
        self._rates = price
        if price is None:
            self.look_up_price(provider.settings.type, provider.origin.url + provider.base_path, attempt.job.model)

    def attempt_ended(self, error: ApiError | None, otherwise: str = "ok") -> None:
        """Does nothing if the latest attempt has ended already."""
        history = self.trace.history
        if not history or history[-1].outcome:
            return
        if error is None and self._outcome:
            error = self._outcome.relayed_error
        attempt = history[-1]
        attempt.ended = self.trace.elapsed()
        attempt.outcome = outcome_of_error(error) if error else otherwise
        attempt.error_status = error and error.status

    def attempts_ended(self) -> None:
        outcome = self._outcome
        if outcome is None:
            return
        self.trace.model = outcome.model
        self.trace.usage = outcome.usage
        self.trace.finish_reason = outcome.finish_reason
        if outcome.relayed_error:
            self.failed(outcome.relayed_error)

    def look_up_price(self, provider_type: str, url: str, model: str) -> None:
        """It is found on another thread while the provider works."""
        if self._gateway.assumptions is None:
            self._rates = current_rates(PricedModel(provider_type, url, model, self._price_options))

    def wait_for_price(self) -> Steps[None]:
        """After this, `close` never has to put off its callbacks."""
        if isinstance(self._rates, Future) and not self._rates.done():
            yield Offload(self._rates.exception)

    def cost(self) -> float | None:
        """In dollars, so far. None if the usage or the price is unknown, or the price is still loading."""
        usage = self._outcome.usage if self._outcome else self.trace.usage
        rates = self._rates
        if isinstance(rates, Future):
            rates = rates.result() if rates.done() and not rates.exception() else None
        return rates.cost(usage) if rates and usage else None

    def reply_headers(self, headers: Mapping[str, str], body: bytes | None) -> dict[str, str]:
        """The headers to add to a reply. A stream's go out before its cost is known."""
        added = {"x-dragoman-request-id": self.trace.id}
        if "x-request-id" not in headers:
            added["x-request-id"] = self.trace.id
        cost = None if body is None else self.cost()
        if cost is not None:
            added["x-dragoman-cost"] = dollars(cost)
        return added

    def responded(self, step: Respond) -> None:
        self.trace.status = step.status
        if step.status < 400 and self.trace.attempts:
            self.trace.first_token = self.trace.elapsed()
        if step.body is None:
            self._is_streaming = True
            self._gateway.metrics.open_streams.inc()

    def failed(self, error: ApiError) -> None:
        """Masks the error in place, for the caller too."""
        self.attempt_ended(error)
        mask = self.masker.message
        error.message = mask(error.message)
        error.kind = mask(error.kind)
        error.param = error.param and mask(error.param)
        error.code = error.code and mask(error.code)
        error.headers = {name: mask(value) for name, value in error.headers.items()}
        error.__traceback__ = error.__context__ = None  # their frames would keep the request's bodies in a cycle
        self.trace.error = error.message
        self.trace.error_status = error.status

    def record(self) -> Json | None:
        return self.recording and self.recording.record(self.masker)

    def when_closed(self, callback: Callable[[Trace], None]) -> None:
        """`callback` runs once, on the event loop, when the call's usage and cost are final."""
        self._callbacks.append(callback)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        trace = self.trace
        trace.duration = trace.elapsed()
        was_cancelled = trace.status == CALLER_LEFT or (
            self._is_streaming and self._outcome and not trace.finish_reason
        )
        self.attempt_ended(None, "cancelled" if was_cancelled else outcome_of_status(trace.status))
        trace.warnings = call_warnings(trace.history, trace.finish_reason, trace.changed)
        if self._is_streaming:
            self._gateway.metrics.open_streams.dec()
        self._gateway.metrics.count(trace)
        if trace.usage and isinstance(self._rates, Future) and not self._rates.done():
            self._publish_when_priced(self._rates)
        else:
            self._publish()

    def _publish_when_priced(self, rates: Future[Rates | None]) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # there is no event loop to hold up
            rates.exception()
            self._publish()
            return
        waiting = asyncio.wrap_future(rates, loop=loop)
        _waiting_for_prices.add(waiting)
        waiting.add_done_callback(_waiting_for_prices.discard)
        waiting.add_done_callback(lambda _: self._publish())

    def _publish(self) -> None:
        gateway = self._gateway
        trace = self.trace
        trace.cost = self.cost()
        gateway.metrics.count_cost(trace)
        log_call(trace, self._setup.config.log.format == "json")
        if gateway.records and self.recording:
            gateway.records.add(partial(self.recording.record, self.masker), self.recording.size)
        callbacks, self._callbacks = self._callbacks, []  # they may refer to this report
        for callback in callbacks:
            callback(trace)
