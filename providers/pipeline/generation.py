"""One answer of a model, as events. It knows no writer, so several can feed one reply."""

import zlib
from typing import NamedTuple

from ..apis.decoder import Decoder
from ..core.errors import bad_gateway
from ..core.estimates import tokens_in
from ..core.events import CallStart, Event, Finish, Usage
from ..core.request import Request
from ..core.steps import HangUp, Offload, Steps, immediately
from ..core.thinking import ThinkingRecorder, said_to_model
from ..text.parsing.parser import OutputParser
from ..text.prompt_format import PromptFormat
from .attempt import Attempt
from .estimates import estimated_tokens
from .event_stages import EchoRemover, FirstCallOnly, LeadingSpaceRemover, Stage, StopCutter, UsageCounter
from .preparation import make_ready
from .reading import EventReader, EventWriter


def _is_finished(events: list[Event]) -> bool:
    return bool(events) and type(events[-1]) is Finish


_MAX_INLINE_PROMPT_SIZE = 128 * 1024  # writing a prompt costs more for each byte than encoding does


class _SentCall(NamedTuple):
    """A call to the provider, with those of its stages that are asked something afterwards."""

    request: Request
    reader: EventReader
    parser: OutputParser | None
    usage_counter: UsageCounter | None
    thinking: ThinkingRecorder | None


class Generation:
    """Call `start` once, then `next` until it has given `Finish`, and then `finish`."""

    _sent: _SentCall  # the latest

    def __init__(
        self, attempt: Attempt, request: Request, prompt_format: PromptFormat | None, wants_usage: bool
    ) -> None:
        self._attempt = attempt
        self._request = request
        self._prompt_format = prompt_format
        self._wants_usage = wants_usage
        has_dialect_tools = bool(prompt_format and request.tools)
        self._awaits_forced_call = has_dialect_tools and request.tool_choice == "required"
        self._probes = (
            has_dialect_tools
            and bool(attempt.plan.openers)
            and request.tool_choice in (None, "auto")
            and request.messages[-1].role == "user"
        )

    def start(self) -> Steps[None]:
        """Send the request, without waiting for the reply."""
        return self._send(opener="")

    @property
    def decoder(self) -> Decoder:
        return self._sent.reader.decoder

    def wait_until_accepted(self) -> Steps[None]:
        """Raises if the provider refuses the request."""
        return self._sent.reader.open()

    def next(self) -> Steps[list[Event]]:
        """The events that the provider's next bytes give, which may be none."""
        if self._probes:
            return self._probe()
        if self._awaits_forced_call:
            return self._read_until_call()
        return self._sent.reader.next()

    def relay(self, write: EventWriter) -> Steps[None]:
        if self._probes or self._awaits_forced_call:  # `next` must see the output first
            return immediately(None)
        return self._sent.reader.relay(write)

    def _encode(self, opener: str) -> _SentCall:
        attempt = self._attempt
        job = attempt.job
        (request, undo, is_prefix_stable), prompted = make_ready(job, self._request, self._prompt_format, opener)
        request.stream |= self._probes
        call, decoder = attempt.provider.encode(job, request)
        job.changes.drop(request.options)

        usage_counter = UsageCounter(attempt.plan.counter, request) if attempt.plan.counter else None
        keeps_thinking = self._request.tools and is_prefix_stable and job.capabilities.wants_thinking_back
        thinking = ThinkingRecorder() if keeps_thinking else None
        stages: list[Stage | None] = [
            None if prompted.parser else undo,
            EchoRemover(request.prompt) if decoder.echoes_prompt and request.prompt else None,
            StopCutter(prompted.stops, self._request.stop) if prompted.stops else None,
            usage_counter,
            LeadingSpaceRemover() if prompted.trims_answer else None,
            prompted.parser,
            undo if prompted.parser else None,
            None if self._request.parallel_calls else FirstCallOnly(),
            thinking,
        ]
        reader = EventReader(attempt, call, decoder, list(filter(None, stages)), request.stream, self._wants_usage)
        return _SentCall(request, reader, prompted.parser, usage_counter, thinking)

    def _send(self, opener: str) -> Steps[None]:
        job = self._attempt.job
        if self._prompt_format and (self._prompt_format.template.is_code or job.size > _MAX_INLINE_PROMPT_SIZE):
            self._sent = yield Offload(lambda: self._encode(opener), "template")
        else:
            self._sent = yield from job.compute(lambda: self._encode(opener))
        yield from self._attempt.start(self._sent.reader.call)

    def _probe(self) -> Steps[list[Event]]:
        """The route's `prefill`: if the answer doesn't begin with a call, ask again with an opening word for it."""
        parser = self._sent.parser
        assert parser
        events: list[Event] = []
        while parser.began_with_call is None and not _is_finished(events):
            events += yield from self._sent.reader.next()
        self._probes = False
        if parser.began_with_call:
            return events
        yield HangUp(self._sent.reader.call)
        # Chosen by the question and not by chance, so that a record of the call replays.
        openers = self._attempt.plan.openers
        question = self._request.messages[-1].text
        yield from self._send(openers[zlib.crc32(question.encode()) % len(openers)])
        return []

    def _read_until_call(self) -> Steps[list[Event]]:
        """A text model may ignore a forced call. Its output is held back, so that the reply's headers can say so."""
        self._awaits_forced_call = False
        held: list[Event] = []
        while not _is_finished(held):
            events = yield from self._sent.reader.next()
            held += events
            if any(type(event) is CallStart for event in events):
                return held
        finish = held[-1]
        if type(finish) is Finish and finish.reason == "stop":
            changes = self._attempt.job.changes
            if changes.strict:
                message = "tool_choice asks for a call, but the model wrote none that can be read."
                raise bad_gateway(message, "no_tool_call")
            changes.note("tool_choice", "not honoured: the model wrote no call that can be read")
        return held

    def finish(self, finish: Finish, needs_usage: bool) -> Steps[None]:
        """Count the usage if the provider gave none, and store the thinking that it will want back."""
        sent = self._sent
        if finish.stop_string not in self._request.stop:  # it may be the template's
            finish.stop_string = None
        is_counted = finish.usage and finish.usage.prompt  # some hosts fill in zeros
        if not is_counted and sent.usage_counter:
            finish.usage = yield Offload(sent.usage_counter.usage)
        elif not is_counted and needs_usage:
            prompt = yield from self._attempt.job.compute(lambda: estimated_tokens(sent.request))
            written = finish.usage and finish.usage.completion
            finish.usage = Usage(prompt, written or tokens_in(self.decoder.output_size))
            self._attempt.outcome.mark_as_estimate()
        if sent.thinking:
            yield from sent.thinking.save(self._attempt.thinking, said_to_model(self._request.messages))
