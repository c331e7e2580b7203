"""One answer of a model, as events. It knows no writer, so several can feed one reply."""

import zlib
from dataclasses import replace
from typing import NamedTuple

from ..apis.decoder import Decoder
from ..core.errors import bad_gateway
from ..core.events import CallStart, Event, Finish
from ..core.request import Request
from ..core.steps import HangUp, Offload, Steps, immediately
from ..core.thinking import ThinkingRecorder
from ..text.parsing.parser import OutputParser
from ..text.prompt_format import PromptFormat
from ..text.prompting import PromptedRequest, build_prompt
from .attempt import Attempt
from .echo import EchoRemover
from .event_stages import Filter, FirstCallOnly, LeadingSpaceRemover, StopCutter, UsageCounter
from .reading import EventReader, EventWriter


def _is_finished(events: list[Event]) -> bool:
    return bool(events) and type(events[-1]) is Finish


_MAX_INLINE_PROMPT_SIZE = 128 * 1024  # writing a prompt costs more for each byte than encoding does


class _SentCall(NamedTuple):
    """A call to the provider, with those of its filters that are asked something afterwards."""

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

    def _prompted(self, opener: str) -> PromptedRequest:
        if self._prompt_format:
            return build_prompt(self._attempt, self._request, self._prompt_format, opener)
        request = self._request.copy()  # encoding uses the options up, and the request may be sent again
        return PromptedRequest(request, request.stop)

    def _thinking_recorder(self, decoder: Decoder) -> ThinkingRecorder | None:
        attempt = self._attempt
        if self._request.tools and decoder.keeps_thinking and attempt.provider.wants_thinking_back(attempt.job):
            return ThinkingRecorder()
        return None

    def _encode(self, opener: str) -> _SentCall:
        attempt = self._attempt
        prompted = self._prompted(opener)
        request = replace(prompted.request, stream=True) if self._probes else prompted.request
        call, decoder = attempt.provider.encode(attempt.job, request)
        attempt.job.changes.drop(request.options)

        usage_counter = UsageCounter(attempt.plan.counter, request) if attempt.plan.counter else None
        thinking = self._thinking_recorder(decoder)
        stages: list[Filter | None] = [
            EchoRemover(request.prompt) if decoder.echoes_prompt and request.prompt else None,
            StopCutter(prompted.stops, self._request.stop) if prompted.stops else None,
            usage_counter,
            LeadingSpaceRemover() if prompted.trims_answer else None,
            prompted.parser,
            None if self._request.parallel_calls else FirstCallOnly(),
            thinking,
        ]
        filters = [stage for stage in stages if stage]
        reader = EventReader(attempt, call, decoder, filters, request.stream, self._wants_usage)
        return _SentCall(reader, prompted.parser, usage_counter, thinking)

    def _send(self, opener: str) -> Steps[None]:
        job = self._attempt.job
        if self._prompt_format and (self._prompt_format.template.is_code or job.size > _MAX_INLINE_PROMPT_SIZE):
            self._sent = yield Offload(lambda: self._encode(opener), "template")
        else:
            self._sent = yield from job.compute(lambda: self._encode(opener))
        yield from job.start(self._sent.reader.call)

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

    def finish(self, finish: Finish) -> Steps[None]:
        """Count the usage if the provider gave none, and store the thinking that it will want back."""
        sent = self._sent
        if finish.usage is None and sent.usage_counter:
            finish.usage = yield Offload(sent.usage_counter.usage)
        if sent.thinking:
            yield from sent.thinking.save(self._attempt)
