"""One try at serving a request with one provider."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..backends.base import Provider
from ..backends.job import Job
from ..core.errors import ApiError, request_id
from ..core.events import Usage
from ..core.reply import Reply, StreamFormat
from ..core.steps import Call, Head, Steps
from ..core.store import CallerStore
from ..text.detection.model_template import ModelTemplate
from ..text.parsing.base import Dialect
from ..text.templates.built_in import Template
from ..text.token_counter import TokenCounter


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """How a route wants its model treated."""

    max_event_size: int
    template: Template | ModelTemplate | None = None  # a built-in one, or the model's own
    dialect: Dialect | None = None
    openers: tuple[str, ...] = ()  # the route's `prefill`
    counter: TokenCounter | None = None
    context: str | None = None
    bos: bool | None = None

    @property
    def needs_translation(self) -> bool:
        """Even for a provider that speaks the caller's API."""
        return bool(self.dialect or self.template or self.counter)


@dataclass(slots=True)
class Outcome:
    """What an attempt has learnt so far. The exchange logs it, however the attempt ends."""

    model: str  # as the provider knows it
    usage: Usage | None = None
    usage_is_estimate: bool = False  # the provider's count never came, or covers only a part of the reply
    output_size: int = 0  # characters that the model wrote
    finish_reason: str | None = None  # in the words of Chat Completions
    call: Call | None = None  # the latest whose reply was to be the answer
    relayed_error: ApiError | None = None  # the provider's own failure event, which the caller has got
    headers: dict[str, str] = field(default_factory=dict[str, str])  # for the reply


@dataclass(slots=True, kw_only=True)
class Attempt:
    """Like a `Job`, it is copied and never assigned to."""

    job: Job
    provider: Provider[Any]
    provider_name: str
    plan: Plan
    store: CallerStore
    reply: Reply
    outcome: Outcome
    request_headers: Mapping[str, str]  # the caller's

    def callers_headers(self, names: tuple[str, ...]) -> dict[str, str]:
        return {name: self.request_headers[name] for name in names if name in self.request_headers}

    def head(self, call: Call) -> Steps[Head]:
        """Wait for the head of the call whose reply is the answer."""
        self.outcome.call = call
        head = yield from self.job.head(call)
        provider_request_id = request_id(head.headers)
        if provider_request_id:
            self.outcome.headers["x-request-id"] = provider_request_id
        yield from self.reply.provider_answered()
        return head

    def _reply_headers(self) -> dict[str, str]:
        changes = self.job.changes
        if not changes.reasons:
            return self.outcome.headers
        return {"x-dragoman-changed": changes.header()} | self.outcome.headers

    def expect_stream(self, stream: StreamFormat) -> None:
        self.reply.expect_stream(stream, self._reply_headers)

    def answer(self, body: bytes) -> Steps[None]:
        return self.reply.answer(body, self._reply_headers())

    def send(self, piece: bytes, stream: StreamFormat) -> Steps[None]:
        return self.reply.send(piece, stream, self._reply_headers)
