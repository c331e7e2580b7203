"""Tells of one exchange when it ends: its log line, its metrics and its record."""

from functools import partial

from ...providers.errors import ApiError
from ...providers.jsonio import Json
from ...providers.pipeline.attempt import Attempt, Outcome
from ...providers.steps import Respond
from ..observe.log import log_call
from ..observe.recording import Recording
from ..observe.secrets import Masker
from ..observe.trace import Trace
from .gateway import Gateway

_LONGEST_PROMPT = 2000


class Report:
    def __init__(self, gateway: Gateway, secrets: list[str]) -> None:
        self._gateway, self._setup = gateway, gateway.setup
        self.secrets = secrets  # the caller's own, and those learnt on the way
        self.trace = Trace()
        self.recording: Recording | None = None
        self._outcome: Outcome | None = None  # of the latest attempt
        self._streams = False
        self._closed = False
        if gateway.records or gateway.watched:
            self.recording = Recording(self.trace, self._setup.config.max_record_size)

    @property
    def masker(self) -> Masker:
        return self._setup.masker.knowing(self.secrets)

    def passed_edge(self, endpoint: str, rules: list[int], body: bytes) -> None:
        self.trace.endpoint = endpoint
        if self.recording:
            self.recording.rules = rules
        if body and self._setup.config.log.prompts:
            self.trace.prompt = self.masker.text(body[: 2 * _LONGEST_PROMPT].decode(errors="replace"))[:_LONGEST_PROMPT]

    def responded(self, step: Respond) -> None:
        self.trace.status = step.status
        if step.status < 400 and self.trace.attempts:
            self.trace.first_token = self.trace.elapsed()
        if step.body is None:
            self._streams = True
            self._gateway.metrics.open_streams.inc()

    def failed(self, error: ApiError) -> None:
        """Masks the error in place, for the caller too."""
        mask = self.masker.message
        error.message, error.kind = mask(error.message), mask(error.kind)
        error.param, error.code = error.param and mask(error.param), error.code and mask(error.code)
        error.headers = {name: mask(value) for name, value in error.headers.items()}
        error.__traceback__ = error.__context__ = None  # their frames would keep the request's bodies in a cycle
        self.trace.error, self.trace.error_status = error.message, error.status

    def attempt_began(self, route: str, attempt: Attempt) -> None:
        trace = self.trace
        trace.attempts += 1
        trace.route = route
        trace.provider = attempt.provider_name
        trace.changed = attempt.job.changes.reasons
        self._outcome = attempt.outcome

    def attempts_ended(self) -> None:
        outcome = self._outcome
        if outcome is None:
            return
        self.trace.model = outcome.model
        self.trace.usage = outcome.usage
        if outcome.relayed_error:
            self.failed(outcome.relayed_error)

    def record(self) -> Json | None:
        return self.recording and self.recording.record(self.masker)

    def close(self) -> None:
        if self._closed:
            return
        self._closed, gateway, trace = True, self._gateway, self.trace
        trace.duration = trace.elapsed()
        if self._streams:
            gateway.metrics.open_streams.dec()
        gateway.metrics.count(trace)
        log_call(trace, self._setup.config.log.format == "json")
        if gateway.records and self.recording:
            gateway.records.add(partial(self.recording.record, self.masker), self.recording.size)
