"""One call's facts without its bodies. Those that an older record lacks are read from its messages."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from urllib.parse import urlsplit

from ...providers.apis.base import ModelEndpoint
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json
from ...providers.core.outcome import Outcome
from ...providers.core.steps import Origin
from ..observe.call_warnings import call_warnings
from ..observe.prices import PricedModel, Rates, find_rates, presumed_type
from ..observe.records import Record, UpstreamCall
from ..observe.trace import FORWARDED, UPGRADE_REQUIRED, AttemptTrace


@dataclass(slots=True, kw_only=True)
class CallSummary:
    """`dragoman show --json` prints these fields."""

    number: int
    id: str | None
    time: str
    conversation: str | None = None  # None if no model was asked to write
    previous: int | None = None  # the number of the call that this one follows
    caller: str | None
    endpoint: str
    path: str
    status: int
    asked: str | None
    route: str | None
    provider: str | None
    model: str | None
    attempts: int
    ttft_ms: float | None
    total_ms: float
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    usage_is_estimate: bool
    cost: float | None
    finish_reason: str | None
    tool_calls: list[str] = field(default_factory=list[str])
    changed: list[str]
    warnings: list[str]
    error: str | None

    @property
    def usage(self) -> Usage | None:
        if self.prompt_tokens is None:
            return None
        return Usage(self.prompt_tokens, self.completion_tokens or 0, self.cached_tokens, self.cache_write_tokens)


def path_of(url: str) -> str:
    try:
        return urlsplit(url).path
    except ValueError:
        return url


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        tls = parts.scheme == "https"
        return Origin(tls, parts.hostname or "", parts.port or (443 if tls else 80))
    except ValueError:
        return Origin(False, url, 80)


@lru_cache(maxsize=1024)
def _rates(priced: PricedModel, minute: str) -> Rates | None:
    try:
        return find_rates(priced, datetime.fromisoformat(minute))
    except ValueError:
        return None


def _cost(record: Record, request: Json, model: str, usage: Usage | None) -> float | None:
    """An older record does not name its provider's type, so that is told from the address."""
    call = record.answering_call
    if call is None or usage is None:
        return None
    url = call.request.url
    provider_type = "bedrock" if "/model/" in url else presumed_type(model)
    endpoint = record.match.endpoint
    options = endpoint.price_options(request) if isinstance(endpoint, ModelEndpoint) else ()
    rates = _rates(PricedModel(provider_type, url, model, options), record.time[:16])
    return rates.cost(usage) if rates else None


def _attempt(record: Record, call: UpstreamCall) -> AttemptTrace:
    """An older record names only its last provider, so the host stands for the others."""
    origin = origin_of(call.request.url)
    answering = record.answering_call
    is_last_provider = answering is None or answering.request.url == call.request.url
    return AttemptTrace(
        route=record.route,
        provider=record.provider if is_last_provider else origin.authority,
        type="",
        origin=origin,
        model=record.model,
        began=call.sent_ms / 1000,
        error_status=call.error.status if call.error else call.response and call.response.status,
    )


def _older_warnings(record: Record, finish_reason: str | None) -> list[str]:
    last_calls = [list(calls)[-1] for _, calls in groupby(record.upstream, lambda call: call.attempt)]
    lost = [name for name, reason in record.changed.items() if "dropped" in reason]  # such a record has only words
    return call_warnings([_attempt(record, call) for call in last_calls], finish_reason, lost)


def summarize(number: int, record: Record, request: Json, reply: Outcome) -> CallSummary:
    """`reply` has the facts of what the caller got."""
    usage = None
    if record.prompt_tokens is not None:
        usage = Usage(record.prompt_tokens, record.completion_tokens or 0, record.cached_tokens)
        usage.cache_write = record.cache_write_tokens
    model = record.model
    cost = record.cost
    finish_reason = record.finish_reason or reply.finish_reason
    warnings = record.warnings
    error = "" if record.status == UPGRADE_REQUIRED else record.error
    if not record.id:  # the first release wrote it
        if usage is None or finish_reason:  # embeddings have no ending, and their usage is a sum over several calls
            usage = (record.answering_call and record.answering_call.answer().facts.usage) or usage
        if record.provider == FORWARDED:
            model = model or reply.reported_model
            error = error or (reply.relayed_error.message if reply.relayed_error else "")
        cost = _cost(record, request, model, usage)
        warnings = _older_warnings(record, finish_reason)
    return CallSummary(
        number=number,
        id=record.id or None,
        time=record.time,
        caller=record.caller or None,
        endpoint=record.endpoint,
        path=path_of(record.request.url),
        status=record.status,
        asked=record.asked or None,
        route=record.route or None,
        provider=record.provider or None,
        model=model or None,
        attempts=record.attempts,
        ttft_ms=record.ttft_ms,
        total_ms=record.total_ms,
        prompt_tokens=usage and usage.prompt,
        completion_tokens=usage and usage.completion,
        cached_tokens=usage and usage.cached,
        cache_write_tokens=usage and usage.cache_write,
        usage_is_estimate=record.usage_is_estimate,
        cost=cost,
        finish_reason=finish_reason,
        changed=list(record.changed),
        warnings=list(warnings),
        error=error or None,
    )
