"""One try at serving a request with one provider."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..apis.passage import Native
from ..backends.base import Provider
from ..backends.job import Job
from ..core.errors import ApiError, request_id
from ..core.events import Event
from ..core.jsonio import Json
from ..core.outcome import TOKEN_COUNT_HEADER, Outcome
from ..core.reply import Reply, StreamFormat
from ..core.request import Request
from ..core.steps import Call, Head, Steps
from ..core.store import CallerStore, Pin, key_digest
from ..core.thinking import ThinkingStore
from ..quirks.hosts import LLAMA_MISHANDLES, LLAMA_SERVER
from ..text.prompt_format import Prompting
from ..text.token_counter import TokenCounter

_NO_PROMPTING = Prompting()


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """How a route wants its model treated."""

    max_event_size: int
    prompting: Prompting = _NO_PROMPTING
    openers: tuple[str, ...] = ()  # the route's `prefill`
    counter: TokenCounter | None = None
    context: str | None = None
    keeps_media: bool = False  # a refused image or file is for a fallback to take, so it is never dropped
    reasoning_field: str | None = None  # in replies of chat

    @property
    def needs_translation(self) -> bool:
        """Even for a provider that speaks the caller's API."""
        return bool(self.prompting.dialect or self.prompting.template or self.counter)


class Way(NamedTuple):
    """How a request is to be sent. A remedy for a refusal is another way."""

    history: list[Json] | None = None  # the whole conversation, if the body refers to turns that the proxy keeps
    learnt: tuple[Json, ...] = ()  # overrides of quirks
    translates: bool = False  # even for a provider that seems to speak the endpoint
    drops_thinking: bool = False
    drops_media: tuple[str, ...] = ()  # the kinds that the model has refused


_USUAL_WAY = Way()
SERVER_RECOGNISED = "server_recognised"


class Filters(Protocol):
    """The users' filters that match an attempt."""

    sees_events: bool

    def request(self, request: Request) -> Steps[Request | str]:
        """A changed copy, or the text of an answer."""
        ...

    def events(self, events: list[Event]) -> Steps[list[Event]]: ...


class Unchanged(Exception):
    """A remedy has found nothing to change, so the call would only be refused again."""


@dataclass(slots=True, kw_only=True)
class Attempt:
    job: Job
    provider: Provider[Any]
    provider_name: str
    plan: Plan
    store: CallerStore
    reply: Reply
    outcome: Outcome
    on_resend: Callable[[ApiError], None]  # is told of each call that follows a refusal
    filters: Filters | None = None
    moves_on: Callable[[ApiError], bool] | None = None  # whether another attempt may follow this error
    way: Way = _USUAL_WAY
    native: Native | None = None  # if the body passes through
    refusal: ApiError | None = None  # of the last call, until another is sent
    sent: list[tuple[str, bytes]] = field(default_factory=list[tuple[str, bytes]])  # the first call of each way
    answering_call: Call | None = None  # the latest whose reply was to be the answer
    assumed_server: str | None = None  # what the provider's server was taken for, when the request was fitted

    @property
    def thinking(self) -> ThinkingStore:
        return ThinkingStore(self.store, self.provider.settings.type, self.job.model)

    def pin(self) -> Pin:
        provider = self.provider
        return Pin(self.provider_name, key_digest(self.job.key), provider.origin.url + provider.base_path)

    def start(self, call: Call) -> Steps[None]:
        """Send a call whose reply is to be the answer."""
        if self.refusal or not self.sent:
            if (call.path, call.body) in self.sent:
                raise Unchanged
            self.sent.append((call.path, call.body))
        if self.refusal:
            if self.refusal.upstream:
                self.on_resend(self.refusal)
            self.refusal = None
        return self.job.start(call)

    def head(self, call: Call) -> Steps[Head]:
        self.answering_call = call
        head = yield from self.job.head(call)
        provider_request_id = request_id(head.headers)
        if provider_request_id:
            self.outcome.headers["x-request-id"] = provider_request_id
        if self.assumed_server == "" and head.headers.get("server") == LLAMA_SERVER:
            self._recognise_llama_server(call)
        yield from self.reply.provider_answered()
        return head

    def _recognise_llama_server(self, call: Call) -> None:
        """It answers some requests wrongly, and with no error. Such a one is sent again, with its quirks."""
        self.provider.learnt.server = self.assumed_server = LLAMA_SERVER
        is_guess = self.native is not None and self.native.is_guess
        if not self.reply.started and (is_guess or LLAMA_MISHANDLES.search(call.body)):
            self.sent.clear()
            raise ApiError(400, "The provider is a llama-server.", code=SERVER_RECOGNISED, upstream=True)

    def _reply_headers(self) -> dict[str, str]:
        changes = self.job.changes
        if not changes.reasons:
            return self.outcome.headers
        return {"x-dragoman-changed": changes.header()} | self.outcome.headers

    def remark_on_usage(self) -> bytes:
        """A stream's headers may have gone out before its counts turned out to be estimates."""
        if not (self.outcome.usage_is_estimate and self.reply.started):
            return b""
        return self.reply.framing.comment(f"{TOKEN_COUNT_HEADER}: estimate")

    def expect_stream(self, stream: StreamFormat) -> None:
        self.reply.expect_stream(stream, self._reply_headers)

    def answer(self, body: bytes) -> Steps[None]:
        return self.reply.answer(body, self._reply_headers())

    def send(self, piece: bytes, stream: StreamFormat) -> Steps[None]:
        return self.reply.send(piece, stream, self._reply_headers)
