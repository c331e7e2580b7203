"""A request to a provider that speaks the endpoint itself. Bodies pass as they are, but failures are still caught."""

from ..apis.base import GenerationEndpoint, ProviderResource
from ..apis.watcher import ReplyWatcher
from ..core.errors import ApiError, unintelligible
from ..core.estimates import estimate_usage
from ..core.jsonio import Json
from ..core.pins import Pin, key_digest
from ..core.steps import Call, Delegate, Steps, compute
from ..wire.framing import framing_for
from ..wire.payloads import SHAPE_ERRORS, load_payload
from .attempt import Attempt, Outcome
from .reading import FrameReader

_RATE_LIMITS = ("x-ratelimit-", "anthropic-ratelimit-")  # how the names of such headers begin


def _check_whole(watcher: ReplyWatcher, body: bytes) -> None:
    try:
        watcher.whole(load_payload(body))
    except SHAPE_ERRORS:
        raise unintelligible(body) from None


def _pin(attempt: Attempt) -> Pin | None:
    """Where the provider keeps what it has just made, if it keeps anything."""
    provider = attempt.provider
    if not provider.keeps_responses:
        return None
    return Pin(attempt.provider_name, key_digest(attempt.job.key), provider.origin.url + provider.base_path)


def _pass_whole(attempt: Attempt, call: Call, watcher: ReplyWatcher, stream_wanted: bool) -> Steps[None]:
    body = yield from attempt.job.body(call)
    yield from compute(len(body), lambda: _check_whole(watcher, body))
    if stream_wanted:
        raise unintelligible(b"a whole reply, where a stream was asked for")
    if watcher.has_unsaved_id:
        yield from watcher.save_id(_pin(attempt))
    attempt.outcome.usage = watcher.usage  # the reply's headers tell its cost
    tidied = watcher.take_output()
    yield from attempt.answer(tidied or body)


def _pass_stream(attempt: Attempt, frames: FrameReader, watcher: ReplyWatcher) -> Steps[None]:
    while not frames.ended:
        data = yield frames.read
        frames.feed(data, watcher.feed)
        if watcher.has_unsaved_id:
            yield from watcher.save_id(_pin(attempt))
        yield from attempt.send(watcher.take_output(), watcher)
        if frames.failure:
            raise frames.failure
    watcher.end()
    yield from attempt.send(watcher.take_output(), watcher)


def _start_call(attempt: Attempt, endpoint: GenerationEndpoint, path: str, body: Json) -> Steps[Call]:
    job = attempt.job
    sent = endpoint.passthrough_body(body, attempt.plan.context) | {"model": job.model}
    uses_tools = bool(body.get("tools")) and body.get("tool_choice") != "none"
    yield from attempt.provider.prepare(job, uses_tools)
    call = yield from job.compute(lambda: attempt.provider.passthrough_call(job, endpoint.name, path, sent))
    call.headers |= attempt.callers_headers(endpoint.passthrough_headers)
    yield from job.start(call)
    return call


def _record_outcome(outcome: Outcome, body: Json, watcher: ReplyWatcher, is_complete: bool) -> None:
    outcome.usage = watcher.usage
    outcome.usage_is_estimate = watcher.usage_is_estimate
    outcome.output_size = watcher.output_size
    outcome.finish_reason = watcher.finish_reason
    outcome.relayed_error = watcher.relayed_error
    if not is_complete and (watcher.output_size or watcher.usage):  # the provider bills for what it has done
        outcome.usage = estimate_usage(body, watcher.output_size, watcher.usage)
        outcome.usage_is_estimate = True


def pass_through(attempt: Attempt, endpoint: GenerationEndpoint, path: str, body: Json) -> Steps[None]:
    job = attempt.job
    call = yield from _start_call(attempt, endpoint, path, body)
    make_watcher = endpoint.per_choice_watcher if attempt.provider.usage_per_choice else endpoint.watcher
    watcher = make_watcher(body, attempt.store, job.changes)
    stream_wanted = body.get("stream") is True
    if stream_wanted:
        attempt.expect_stream(watcher)
    head = yield from attempt.head(call)
    attempt.outcome.headers |= {name: value for name, value in head.headers.items() if name.startswith(_RATE_LIMITS)}

    framing = framing_for(head.headers.get("content-type", ""), stream_wanted, attempt.plan.max_event_size)
    frames = FrameReader(call, job.timeout, framing) if framing and stream_wanted else None
    try:
        if frames:
            yield Delegate(_pass_stream(attempt, frames, watcher))
        else:
            yield from _pass_whole(attempt, call, watcher, stream_wanted)
    finally:  # also when the caller hangs up
        is_complete = frames is None or (frames.ended and (call.settled or bool(watcher.finish_reason)))
        _record_outcome(attempt.outcome, body, watcher, is_complete)


def pass_resource(attempt: Attempt, resource: ProviderResource, method: str, query: str) -> Steps[None]:
    """Fetch, cancel or delete something that the provider keeps."""
    job = attempt.job
    path = attempt.provider.native_path(job.model, resource.path)
    if path is None:
        raise ApiError(404, f"The provider {resource.provider} keeps no {resource.path[:200]}.", code="unknown_url")
    call = attempt.provider.call(f"{path}?{query}" if query else path)
    call.method = method
    yield from job.start(call)
    yield from attempt.head(call)
    body = yield from job.body(call)
    yield from resource.after_success(body)
    yield from attempt.answer(body)
