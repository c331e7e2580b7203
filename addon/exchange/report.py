"""Follows one exchange, and tells of it when it ends: its log line, its metrics, its spans and its record."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ...providers.apis.base import Asked
from ...providers.apis.sessions import conversation_id, find_session
from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError, FailedAnswer
from ...providers.core.estimates import prompt_tokens, tokens_in
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json
from ...providers.core.outcome import Outcome
from ...providers.core.reply import Reply
from ...providers.core.steps import Offload, Origin, Respond, Steps, through
from ...providers.pipeline.attempt import Attempt
from ..observe.backlog import Backlog
from ..observe.call_warnings import call_warnings
from ..observe.log import dollars, log_call
from ..observe.prices import PriceOptions, Rates, RatesLookup, look_up_rates, presumed_type
from ..observe.recording import Recording
from ..observe.replay import CallersRequest, ReplayedExchange
from ..observe.secrets import Masker
from ..observe.telemetry import FinishedCall, configured_telemetry, request_attributes
from ..observe.trace import CALLER_LEFT, FORWARDED, AttemptTrace, Trace, outcome_of_error, outcome_of_status
from ..routing.attempts import FallbackReason
from ..routing.routes import Target
from .gateway import Gateway

_MAX_PROMPT_LENGTH = 2000
_BUSY = (429, 503, 529)
_SKIPPED = {"full": "was at max_calls", "down": "has kept failing"}

_backlog = Backlog()  # a call whose price is loading holds back the later ones, so that a record keeps its order


async def finish_reports() -> None:
    """For a proxy that is about to stop."""
    await _backlog.finish()
    if telemetry := configured_telemetry():
        await asyncio.to_thread(telemetry.flush)


class _Bill(NamedTuple):
    usage: Usage | None
    lookup: RatesLookup | None
    routes_price: Rates | None

    def cost(self) -> float | None:
        rates = self.lookup.rates if self.lookup else self.routes_price
        return rates.cost(self.usage) if rates and self.usage else None


class Report:
    def __init__(self, gateway: Gateway, secrets: list[str]) -> None:
        self._gateway = gateway
        self._setup = gateway.setup
        self.secrets = secrets  # the caller's own, and those learnt on the way
        self.trace = Trace()
        self.recording: Recording | None = None
        self._telemetry = configured_telemetry() if gateway.assumptions is None else None
        if gateway.records or gateway.watched or (self._telemetry and self._telemetry.captures_content):
            self.recording = Recording(self.trace, self._setup.config.max_record_size)
        self.stream_wanted = False
        self._headers: Mapping[str, str] = {}  # the caller's
        self._span_attributes: Json = {}
        self._asked: Asked | None = None  # kept only to estimate the usage
        self._estimated_prompt: int | None = None  # in tokens, if the call must be counted whatever its reply says
        self._routine_losses: tuple[str, ...] = ()
        self.outcome = Outcome()  # of the latest attempt, and likewise the changes
        self.changes: Changes | None = None
        self._reply: Reply | None = None
        self._price_options: PriceOptions = ()
        self._routes_price: Rates | None = None
        self._priced_model: tuple[str, Origin, str, str]  # of the latest look-up
        self._price_lookup: RatesLookup | None = None
        self._earlier_bills: list[_Bill] = []  # of attempts whose answers failed
        self._callbacks: list[Callable[[Trace], None]] = []
        self._skips: list[str] = []  # warnings
        self._under_way: Any = None  # the gauge that counts this call
        self._is_streaming = False
        self._is_closed = False

    @property
    def masker(self) -> Masker:
        return self._setup.masker.knowing(self.secrets)

    def observed[T](self, steps: Steps[T], method: str, url: str, headers: Mapping[str, str], body: bytes) -> Steps[T]:
        """An exchange's steps, recorded or replayed if the proxy does that."""
        self._headers = headers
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

    def asked_for(self, asked: Asked) -> None:
        """The request is for a model, whether or not a route takes it."""
        endpoint = asked.endpoint
        self._asked = asked
        self.stream_wanted = asked.stream
        self._price_options = endpoint.price_options(asked.body)
        self._routine_losses = endpoint.routine_losses(asked.body)
        if endpoint.operation == "generate":
            session = find_session(self._headers, asked.body)
            self.trace.conversation = conversation_id(session or endpoint.conversation_key(asked.body))
        if self._telemetry:
            self._span_attributes = request_attributes(asked)

    def require_usage(self, estimated_prompt: int) -> None:
        """For a key with limits, a call is never free because its provider gave no count, or its caller left."""
        self._estimated_prompt = estimated_prompt

    @property
    def must_count(self) -> bool:
        return self._estimated_prompt is not None

    def use_price(self, price: Rates) -> None:
        """For a call that is forwarded."""
        self._routes_price = price

    def queued[T](self, provider: str, waiting: Steps[T]) -> Steps[T]:
        """Runs a wait for a place at a provider or, without one, among the key's own calls."""
        gauge = self._gateway.metrics.queued(provider, self.trace.caller or "")
        gauge.inc()
        try:
            return (yield from waiting)
        finally:
            gauge.dec()

    def target_left(self, target: Target, reason: FallbackReason) -> None:
        """A fallback comes next."""
        provider = target.route.upstream.name
        self._gateway.metrics.count_fallback(target.route.settings.model, provider, reason)
        if reason in _SKIPPED:
            self._skips.append(f"The call skipped {provider}/{target.model}, which {_SKIPPED[reason]}.")

    def attempt_began(self, route: str, attempt: Attempt, price: Rates | None = None) -> None:
        provider = attempt.provider
        trace = self.trace
        if trace.history:
            self.attempt_ended(None, "server_error")  # if nobody said how it ended
            self._keep_bill()
        trace.attempts += 1
        trace.route = route
        trace.provider = attempt.provider_name
        trace.history.append(
            AttemptTrace(
                route=route,
                provider=attempt.provider_name,
                type=provider.settings.type,
                origin=provider.origin,
                model=attempt.job.model,
                began=trace.elapsed(),
            )
        )
        self._count_under_way(attempt.provider_name)
        self.outcome = attempt.outcome
        self.changes = attempt.job.changes
        self._reply = attempt.reply
        self._routes_price = price
        self._price_lookup = None
        if price is None:
            self._look_up_price(provider.settings.type, provider.origin, provider.base_path, attempt.job.model)

    def _bill(self) -> _Bill:
        return _Bill(self.outcome.usage, self._price_lookup, self._routes_price)

    def _keep_bill(self) -> None:
        """A provider bills for an answer that fails, but not for a stream that it opens and then has no room for."""
        usage = self.outcome.usage
        if usage and self.trace.history[-1].error_status not in _BUSY:
            self._earlier_bills.append(self._bill())
            self.trace.earlier_tokens += usage.prompt + usage.completion

    def body_changed(self, body: Json) -> None:
        """The route or a rule has edited the latest attempt's body, and perhaps its service tier."""
        if self._price_lookup and self._asked:
            options = self._asked.endpoint.price_options(body)
            self._price_lookup = look_up_rates(*self._priced_model, options)

    def _count_under_way(self, provider: str | None) -> None:
        if self._under_way:
            self._under_way.dec()
        self._under_way = provider and self._gateway.metrics.under_way(provider)
        if self._under_way:
            self._under_way.inc()

    def attempt_ended(self, error: ApiError | None, otherwise: str = "ok") -> None:
        """Does nothing if the latest attempt has ended already."""
        history = self.trace.history
        if not history or history[-1].outcome:
            return
        error = error or self.outcome.relayed_error
        attempt = history[-1]
        attempt.ended = self.trace.elapsed()
        attempt.outcome = outcome_of_error(error) if error else otherwise
        attempt.error_status = error and error.status
        has_run = isinstance(error, FailedAnswer) or (self.outcome.is_cut_short and self.outcome.output_size)
        if has_run and not self.outcome.usage:
            self._estimate_usage()

    def call_resent(self, refusal: ApiError) -> None:
        """The latest attempt has changed its request, and sends it again."""
        trace = self.trace
        self.attempt_ended(refusal)
        trace.attempts += 1
        trace.history.append(replace(trace.history[-1], began=trace.elapsed(), outcome="", error_status=None))

    def _lacks_billed_usage(self) -> bool:
        outcome = self.outcome
        has_unbilled_output = outcome.is_cut_short and bool(outcome.output_size or outcome.usage)
        was_served = self.trace.attempts > 0 and not self.trace.error_status
        is_uncounted = was_served and self.must_count and not outcome.usage
        return has_unbilled_output or is_uncounted

    def _estimate_usage(self) -> None:
        """The provider bills for what it has done, also if it never said how much that was."""
        outcome = self.outcome
        prompt = outcome.usage or Usage(self._estimated_prompt or prompt_tokens(self._asked and self._asked.body), 0)
        outcome.usage = replace(prompt, completion=max(prompt.completion, tokens_in(outcome.output_size)))
        outcome.usage_is_estimate = True

    def _take_outcome(self) -> None:
        outcome = self.outcome
        trace = self.trace
        if outcome.relayed_error and not trace.error:
            if trace.error_status:  # the reply's own status; inside a stream, an error has none
                outcome.relayed_error.status = trace.error_status
            self.failed(outcome.relayed_error)
        if self._lacks_billed_usage():
            self._estimate_usage()
        if self._is_streaming and self._reply:  # a keep-alive may have opened the stream before any output
            first_piece_at = self._reply.first_piece_at
            trace.first_token = None if first_piece_at is None else first_piece_at - trace.began
        self._reply = None  # it refers to the exchange, which refers to this report
        self._asked = None
        trace.model = outcome.model or trace.model
        trace.usage = outcome.usage
        trace.usage_is_estimate = outcome.usage_is_estimate
        trace.finish_reason = outcome.finish_reason

    def forwarding_began(self, origin: Origin) -> None:
        """The request goes on, untranslated, to the host that the caller or a rule chose."""
        trace = self.trace
        model = trace.asked or ""
        if not self.stream_wanted:
            self._asked = None
        trace.history.append(
            AttemptTrace(
                route="",
                provider=FORWARDED,
                type=presumed_type(model),
                origin=origin,
                model=model,
                began=trace.elapsed(),
            )
        )
        self._count_under_way(FORWARDED)
        if model and self._routes_price is None:
            self._look_up_price(presumed_type(model), origin, "", model)

    def forwarding_ended(self, origin: Origin) -> None:
        outcome = self.outcome
        outcome.is_cut_short = self.stream_wanted and not (outcome.usage and outcome.finish_reason)
        is_unpriced = not (self._price_lookup and (self._price_lookup.rates or not self._price_lookup.is_done))
        if (
            outcome.reported_model and is_unpriced and self._routes_price is None
        ):  # the caller may have used a name such as a deployment's
            self._look_up_price(presumed_type(outcome.reported_model), origin, "", outcome.reported_model)

    def _look_up_price(self, provider_type: str, origin: Origin, path: str, model: str) -> None:
        """It is found on another thread while the provider works."""
        if self._gateway.assumptions is None:
            self._priced_model = (provider_type, origin, path, model)
            self._price_lookup = look_up_rates(*self._priced_model, self._price_options)

    def _unfinished_lookup(self) -> RatesLookup | None:
        lookup = self._price_lookup
        for bill in self._earlier_bills:
            if lookup is None or lookup.is_done:
                lookup = bill.lookup
        return None if lookup is None or lookup.is_done else lookup

    def wait_for_price(self) -> Steps[None]:
        """After this, `close` never has to put off its callbacks."""
        if lookup := self._unfinished_lookup():
            yield Offload(lookup.future.result)

    def cost(self) -> float | None:
        """In dollars, so far. None if the usage or the price is unknown, or the price is still loading."""
        cost = self._bill().cost()
        for earlier in filter(None, map(_Bill.cost, self._earlier_bills)):
            cost = (cost or 0) + earlier
        return cost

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
        self._take_outcome()
        self._count_under_way(None)
        trace = self.trace
        trace.duration = trace.elapsed()
        if trace.history and not trace.history[-1].outcome:
            self.attempt_ended(None, "cancelled" if self._caller_has_left() else outcome_of_status(trace.status))
        lost: list[str] = []
        if self.changes and self.changes.reasons:
            trace.changed = self.changes.reasons
            lost = [name for name in trace.changed if name in self.changes.lost and name not in self._routine_losses]
        trace.warnings = self._skips + call_warnings(trace.history, trace.finish_reason, lost)
        if self._is_streaming:
            self._gateway.metrics.open_streams.dec()
        self._gateway.metrics.count(trace)
        if self._gateway.tally:
            self._gateway.tally.count_call(trace)
        lookup = self._unfinished_lookup()
        if lookup and (trace.usage or self._earlier_bills):
            _backlog.run_after(lookup.future, self._settle_cost)
        else:
            self._settle_cost()
        _backlog.run(self._publish)

    def _caller_has_left(self) -> bool:
        trace = self.trace
        if trace.status == CALLER_LEFT:
            return True
        return self._is_streaming and self.stream_wanted and trace.status < 400 and not trace.finish_reason

    def _settle_cost(self) -> None:
        self.trace.cost = self.cost()
        self._gateway.metrics.count_cost(self.trace)
        while self._callbacks:  # each is let go, as it may refer to this report
            self._callbacks.pop(0)(self.trace)

    def _publish(self) -> None:
        records = self._gateway.records
        log_call(self.trace, self._setup.config.log.format == "json")
        if records and self.recording:
            records.add(partial(self.recording.record, self.masker), self.recording.size)
        if self._telemetry:
            call = FinishedCall(self.trace, self._headers, self._span_attributes, self.recording, self.masker)
            self._telemetry.add(call)
