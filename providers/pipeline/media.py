"""Relays audio, images and moderation. Only the model's name changes, but failures are still caught."""

import orjson

from ..apis.base import Asked, MediaEndpoint
from ..apis.facts import Facts
from ..core.errors import ApiError, cut_short, request_id, unintelligible
from ..core.jsonio import load_object
from ..core.reply import SERVER_SENT_EVENTS, Framing
from ..core.steps import Call, Delegate, Read, Steps, compute
from ..wire.forms import dump_form, is_form
from ..wire.framing import ServerSentEvents
from ..wire.payloads import raise_if_error_event
from .attempt import Attempt
from .filtering import unfilterable
from .reading import FrameReader

_KEPT_HEADERS = ("content-disposition", "x-ratelimit-")  # how their names begin


def _endpoint_of(asked: Asked) -> MediaEndpoint:
    assert isinstance(asked.endpoint, MediaEndpoint)
    return asked.endpoint


def _estimate_usage(attempt: Attempt, asked: Asked, reply_size: int) -> None:
    outcome = attempt.outcome
    if outcome.usage is None:
        outcome.usage = _endpoint_of(asked).estimate_usage(asked.body, reply_size)
        outcome.usage_is_estimate = outcome.usage is not None


def _make_call(attempt: Attempt, asked: Asked, path: str) -> Call:
    body = asked.body | {"model": attempt.job.model}
    if not is_form(asked.headers.get("content-type", "")):
        return attempt.provider.call(path, body)
    call = attempt.provider.call(path, {})
    call.body, call.headers["content-type"] = dump_form(body)
    return call


def _see(facts: Facts, data: bytes) -> bool:
    """Returns whether it is a JSON object. A failure that it reports is raised."""
    payload = load_object(data)
    facts.see(payload or {})
    error = facts.outcome.relayed_error
    if error:
        facts.outcome.relayed_error = None
        raise error
    return payload is not None


class _EventRelay:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._output: list[bytes] = []
        self.awaits_ending = False  # OpenAI's events have a last one. Other hosts' may just stop.

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        facts = self._facts
        if facts.telling.search(data):
            _see(facts, data)
        facts.outcome.output_size += sum(map(len, facts.output.findall(data)))
        self.awaits_ending |= b'.delta"' in data or b'.partial_image"' in data
        if name:
            self._output.append(b"event: %b\n" % name.encode())
        self._output.append(b"data: %b\n\n" % data.replace(b"\n", b"\ndata: "))
        return data == b"[DONE]"

    def take_output(self) -> bytes:
        output = b"".join(self._output)
        self._output.clear()
        return output

    def failure(self, error: ApiError) -> bytes:
        return b"data: %b\n\n" % orjson.dumps({"type": "error"} | error.body())


def _relay_events(attempt: Attempt, call: Call, facts: Facts) -> Steps[None]:
    outcome = attempt.outcome
    relay = _EventRelay(facts)
    frames = FrameReader(call, attempt.job.timeout, ServerSentEvents(attempt.plan.max_event_size))
    attempt.reply.framing = SERVER_SENT_EVENTS
    attempt.expect_stream(relay)
    yield from attempt.reply.provider_answered()
    while not frames.ended:
        data = yield frames.read
        frames.feed(data, relay.feed)
        yield from attempt.send(relay.take_output(), relay)
        if frames.failure:
            raise frames.failure
    if not attempt.reply.started or (relay.awaits_ending and not outcome.finish_reason):
        raise cut_short()


class _Audio:
    def failure(self, error: ApiError) -> bytes:
        return b""  # audio has no words for it


def _relay_audio(attempt: Attempt, call: Call, content_type: str) -> Steps[None]:
    """As it comes, so that it can play while the rest is made."""
    audio = _Audio()
    read = Read(call, attempt.job.timeout)
    attempt.reply.framing = Framing(content_type)
    while data := (yield read):
        yield from attempt.send(data, audio)
    if not attempt.reply.started:
        raise unintelligible(b"")


def _relay_whole(attempt: Attempt, asked: Asked, call: Call, content_type: str) -> Steps[None]:
    endpoint = _endpoint_of(asked)
    must_be_json = endpoint.answers_in_json(asked.body)
    body = yield from attempt.job.body(call)
    if must_be_json or "json" in content_type:
        is_json = yield from compute(len(body), lambda: _see(endpoint.facts(attempt.outcome), body))
        if must_be_json and not is_json:
            raise unintelligible(body)
    elif "html" in content_type and body.lstrip().startswith(b"<"):  # some servers call plain text HTML
        raise unintelligible(body)
    _estimate_usage(attempt, asked, len(body))
    attempt.outcome.headers["content-type"] = "application/json" if must_be_json else content_type
    yield from attempt.answer(body)


def relay_media(attempt: Attempt, asked: Asked) -> Steps[None]:
    job = attempt.job
    outcome = attempt.outcome
    endpoint = _endpoint_of(asked)
    if attempt.filters:
        raise unfilterable(endpoint.name)
    path = attempt.provider.media_path(job, endpoint.name)
    call = yield from job.compute(lambda: _make_call(attempt, asked, path))
    yield from job.start(call)  # not the attempt's own, whose remedies are for text models
    head = yield from job.head(call)
    outcome.headers |= {name: value for name, value in head.headers.items() if name.startswith(_KEPT_HEADERS)}
    if provider_request_id := request_id(head.headers):
        outcome.headers["x-request-id"] = provider_request_id
    content_type = head.headers.get("content-type", "application/octet-stream")
    is_events = asked.stream and "text/event-stream" in content_type  # `transformers serve` calls any reply so
    is_audio = endpoint.answers_in_audio and not any(kind in content_type for kind in ("json", "html"))
    if not (is_events or is_audio):
        return (yield from _relay_whole(attempt, asked, call, content_type))
    try:
        if is_events:
            yield Delegate(_relay_events(attempt, call, endpoint.facts(outcome)))
        else:
            yield Delegate(_relay_audio(attempt, call, content_type))
        outcome.finish_reason = "stop"
    finally:  # also when the caller hangs up
        if attempt.reply.started:
            _estimate_usage(attempt, asked, outcome.output_size)
