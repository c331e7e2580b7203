"""A circuit breaker: remembers which models keep failing at a provider, or at one of its replicas."""

import time
from dataclasses import dataclass

from ...providers.core.reply import Reply

_FAILURES_IN_A_ROW = 3
_FIRST_COOL_DOWN = 5  # seconds; it doubles after each failed trial
_MAX_COOL_DOWN = 30
_MAX_MODELS = 256  # callers choose the models' names


@dataclass(slots=True)
class Outage:
    """While it lasts, calls go elsewhere. After each cool-down, one call is let through as a trial."""

    cool_down: float
    next_trial: float
    trial: Reply | None = None  # of the trial that is under way


class Health:
    def __init__(self) -> None:
        self._failures: dict[str, set[object]] = {}  # in a row, by model
        self.outages: dict[str, Outage] = {}

    def takes_calls(self, model: str) -> bool:
        outage = self.outages.get(model)
        if outage is None:
            return True
        if outage.trial:
            return outage.trial.started  # a stream need not end to show that the model is back
        return time.monotonic() >= outage.next_trial

    def call_began(self, model: str, reply: Reply) -> None:
        outage = self.outages.get(model)
        if outage and outage.trial is None:
            outage.trial = reply

    def call_ended(self, model: str, reply: Reply) -> None:
        """However it ended, and after `succeeded` or `failed`."""
        outage = self.outages.get(model)
        if outage is None or outage.trial is not reply:
            return
        outage.trial = None
        if reply.started:  # and then its caller left
            self.succeeded(model)

    def succeeded(self, model: str) -> bool:
        """Returns whether this ends an outage."""
        self._failures.pop(model, None)
        return self.outages.pop(model, None) is not None

    def failed(self, model: str, reply: Reply, is_conclusive: bool = False, caller: str | None = None) -> Outage | None:
        """Returns the outage that this begins or prolongs, if it does. All failures with one `caller` count as one."""
        outage = self.outages.get(model)
        if outage:
            if outage.trial is not reply:
                return None  # the call began before the outage was known
            return self._begin_outage(model, min(2 * outage.cool_down, _MAX_COOL_DOWN))
        if model not in self._failures and len(self._failures) >= _MAX_MODELS:
            self.succeeded(next(iter(self._failures)))  # the oldest is forgotten
        failures = self._failures.setdefault(model, set())
        failures.add(object() if caller is None else caller)
        if is_conclusive or len(failures) >= _FAILURES_IN_A_ROW:
            return self._begin_outage(model, _FIRST_COOL_DOWN)
        return None

    def _begin_outage(self, model: str, cool_down: float) -> Outage:
        self.outages[model] = Outage(cool_down, time.monotonic() + cool_down)
        return self.outages[model]
