"""A request to a provider that speaks the endpoint itself. Bodies pass as they are, but failures are still caught."""

from collections.abc import Set

from ..apis.base import Asked, GenerationEndpoint, PassingEndpoint, ProviderResource
from ..apis.passage import Passage
from ..apis.reply_io import ReplyWatcher
from ..core.changes import Changes
from ..core.errors import ApiError, unintelligible
from ..core.steps import Call, Relay, Steps, compute
from ..fitting.capabilities import Wants
from ..fitting.fit import fit
from ..quirks.model import LEARNT, NO_QUIRKS
from ..wire.framing import framing_for
from ..wire.payloads import SHAPE_ERRORS, load_payload
from .attempt import Attempt
from .ownership import claim_ids
from .reading import FrameReader

_RATE_LIMITS = ("x-ratelimit-", "anthropic-ratelimit-")  # how the names of such headers begin


def _check_whole(watcher: ReplyWatcher, body: bytes) -> None:
    try:
        watcher.whole(load_payload(body))
    except SHAPE_ERRORS:
        raise unintelligible(body) from None


def _is_changed_by(quirks: Set[str], attempt: Attempt, endpoint: GenerationEndpoint, asked: Asked) -> Steps[bool]:
    """Whether these quirks, the route's or learnt, which only a translation can apply, would make a difference."""
    capabilities = yield from attempt.provider.prepare(attempt.job, Wants())
    own = capabilities.quirks
    neutral = own.model_copy(update={name: getattr(NO_QUIRKS, name) for name in quirks})

    def differs() -> bool:
        try:
            request, _, others = endpoint.parse(asked, attempt.way.history, attempt.store, Changes())
            if (request.stop and not own.stop_sequences) or (others and not own.several_choices):
                return True  # the proxy cuts the answer, or makes parallel calls
            without = fit(request, capabilities._replace(quirks=neutral), Changes()).request
            return fit(request, capabilities, Changes()).request != without
        except ApiError:  # it has something that no translation takes
            return False

    return (yield from attempt.job.compute(differs))


def find_passage(attempt: Attempt, endpoint: PassingEndpoint, asked: Asked) -> Steps[Passage | None]:
    """None if the body must be translated."""
    job = attempt.job
    if attempt.plan.needs_translation or attempt.filters or attempt.way.translates:
        return None
    native = yield from attempt.provider.native(job, endpoint.name, asked.body)
    if native is None or not endpoint.can_pass(asked.body, native.quirks):
        return None
    # A provider that keeps its own responses did not make this conversation, which was translated so far.
    if attempt.way.history is not None and native.keeps_state:
        return None
    if job.quirks and isinstance(endpoint, GenerationEndpoint):
        names = set(job.quirks).union(*attempt.way.learnt)
        others = names - endpoint.passthrough_quirks - {LEARNT, "like", "api"}
        if others and (yield from _is_changed_by(others, attempt, endpoint, asked)):
            return None
    attempt.native = native
    return Passage(
        native=native,
        model=job.model,
        context=attempt.plan.context,
        has_own_quirks=bool(job.quirks),
        changes=job.changes,
        store=attempt.store,
        thinking=attempt.thinking,
        pin=attempt.pin,
        outcome=attempt.outcome,
        drops_thinking=attempt.way.drops_thinking,
        reasoning_field=attempt.plan.reasoning_field,
    )


def native_call(attempt: Attempt, endpoint: PassingEndpoint, asked: Asked, passage: Passage) -> Steps[Call]:
    body = yield from endpoint.with_stored_state(asked.body, attempt.way.history, passage)
    call = yield from attempt.job.compute(
        lambda: attempt.provider.call(passage.native.path, endpoint.passthrough_body(body, passage))
    )
    yield from claim_ids(attempt, call.body)
    call.headers |= {name: asked.headers[name] for name in endpoint.passthrough_headers if name in asked.headers}
    return call


def _move_on_from(error: ApiError | None, attempt: Attempt) -> None:
    """A failure that its API reports inside a reply goes to the caller so only if nothing else could serve."""
    if error and not attempt.reply.started and attempt.moves_on and attempt.moves_on(error):
        attempt.outcome.relayed_error = None
        raise error


def _pass_whole(attempt: Attempt, call: Call, watcher: ReplyWatcher, stream_wanted: bool) -> Steps[None]:
    body = yield from attempt.job.body(call)
    yield from compute(len(body), lambda: _check_whole(watcher, body))
    if stream_wanted:
        raise unintelligible(b"a whole reply, where a stream was asked for")
    _move_on_from(attempt.outcome.relayed_error, attempt)
    if watcher.has_unsaved:
        yield from watcher.save()
    tidied = watcher.take_output()
    yield from attempt.answer(tidied or body)


def _pass_stream(attempt: Attempt, frames: FrameReader, watcher: ReplyWatcher) -> Steps[None]:
    def convert(data: bytes) -> tuple[bytes, bool]:
        frames.feed(data, watcher.feed)
        if watcher.has_unsaved:  # that is stored before the caller has it
            return b"", False
        return watcher.take_output(), not (frames.ended or frames.failure)

    while not frames.ended:
        if attempt.reply.started and attempt.outcome.output_size:
            frames.read.call.is_past_first_token = True
            yield Relay(frames.read, convert)
        else:
            frames.feed((yield frames.read), watcher.feed)
            early_failure = None if attempt.outcome.output_size else frames.failure
            _move_on_from(attempt.outcome.relayed_error or early_failure, attempt)
        if watcher.has_unsaved:
            yield from watcher.save()
        if not watcher.is_opening:
            yield from attempt.send(watcher.take_output(), watcher)
        if frames.failure:
            raise frames.failure
    watcher.end()
    if watcher.has_unsaved:
        yield from watcher.save()
    yield from attempt.send(watcher.take_output() + attempt.remark_on_usage(), watcher)


def pass_through(attempt: Attempt, endpoint: GenerationEndpoint, asked: Asked, passage: Passage) -> Steps[None]:
    job = attempt.job
    outcome = attempt.outcome
    call = yield from native_call(attempt, endpoint, asked, passage)
    yield from attempt.start(call)
    watcher = endpoint.watcher(asked, passage)
    if asked.stream:
        attempt.expect_stream(watcher)
    head = yield from attempt.head(call)
    outcome.headers |= {name: value for name, value in head.headers.items() if name.startswith(_RATE_LIMITS)}
    framing = framing_for(head.headers.get("content-type", ""), asked.stream, attempt.plan.max_event_size)
    if framing and asked.stream:
        frames = FrameReader(call, job.timeout, framing)
        try:
            yield from _pass_stream(attempt, frames, watcher)
        finally:  # also when the caller hangs up
            outcome.is_cut_short = not (frames.ended and (call.settled or outcome.finish_reason))
    else:
        yield from _pass_whole(attempt, call, watcher, asked.stream)
    if passage.native.is_guess:
        attempt.provider.learnt.endpoints[endpoint.name] = True


def pass_resource(attempt: Attempt, resource: ProviderResource, method: str, query: str) -> Steps[None]:
    """Fetch, cancel or delete something that the provider keeps."""
    job = attempt.job
    native = yield from attempt.provider.native(job, resource.path, {})
    if native is None:
        raise ApiError(404, f"The provider {resource.provider} keeps no {resource.path[:200]}.", code="unknown_url")
    call = attempt.provider.call(f"{native.path}?{query}" if query else native.path)
    call.method = method
    yield from job.start(call)
    yield from attempt.head(call)
    body = yield from job.body(call)
    yield from resource.after_success(body)
    yield from attempt.answer(body)
