"""Reads the reply to one generating call as events."""

import re
import time
from collections.abc import Callable

from ..apis.decoder import Decoder
from ..core.errors import ApiError, cut_short, unintelligible
from ..core.events import Event, Finish
from ..core.steps import Call, Read, Relay, Steps, compute
from ..wire.framing import Deframer, framing_for
from ..wire.payloads import SHAPE_ERRORS, load_leniently
from .attempt import Attempt
from .event_stages import Stage, StopCutter

_ARGUMENTS_OBJECT = re.compile(rb'"(?:input|args|arguments)"\s*:\s*\{')
_LONG_NUMBER = re.compile(rb"\d{19}")
_WAIT_FOR_USAGE = 0.5  # seconds after a stop string; a server that stopped there too has ended by then

type EventWriter = Callable[[list[Event]], bytes]


class FrameReader:
    """A streamed body, frame by frame. Frames that came before a failure are still handed on."""

    def __init__(self, call: Call, timeout: float, framing: Deframer) -> None:
        self._framing = framing
        self.read = Read(call, timeout)  # the step that gives `feed` its data
        self.ended = False
        self.failure: ApiError | None = None

    def feed(self, data: bytes, handle: Callable[[str, bytes], bool]) -> None:
        """`handle` gets each frame, and returns whether it was the stream's end marker."""
        payload = b""
        try:
            frames = self._framing.feed(data) if data else self._framing.end()
            for name, payload in frames:
                if handle(name, payload):
                    self.ended = True
                    self.read.call.settled = True
                    return
            self.ended = not data
        except ApiError as error:
            self.failure = error
        except SHAPE_ERRORS:
            self.failure = unintelligible(payload)


class EventReader:
    """Runs a call's reply through its decoder, and then through the stages."""

    def __init__(
        self, attempt: Attempt, call: Call, decoder: Decoder, stages: list[Stage], streamed: bool, wants_usage: bool
    ) -> None:
        self.call = call
        self.decoder = decoder
        self._attempt = attempt
        self._stages = stages
        self._streamed = streamed
        self._wants_usage = wants_usage
        self._cutter = next((each for each in stages if isinstance(each, StopCutter)), None)
        self._is_open = False
        self._frames: FrameReader | None = None

    def open(self) -> Steps[None]:
        """Wait for the reply's head."""
        attempt = self._attempt
        head = yield from attempt.head(self.call)
        self._is_open = True
        self.decoder.headers = head.headers
        framing = framing_for(head.headers.get("content-type", ""), self._streamed, attempt.plan.max_event_size)
        if framing:
            self._frames = FrameReader(self.call, attempt.job.timeout, framing)

    def next(self) -> Steps[list[Event]]:
        """The events of the next read, which may be none. The last of all is `Finish`."""
        if not self._is_open:
            yield from self.open()
        frames = self._frames
        if frames is None:
            return (yield from self._read_whole())
        if self._cutter and self._cutter.cut:
            return (yield from self._finish_after_cut(frames))
        if frames.failure:
            raise frames.failure
        if frames.ended:
            try:
                self.decoder.end()
            except SHAPE_ERRORS:
                raise cut_short() from None
        else:
            data = yield frames.read
            frames.feed(data, self.decoder.feed)
        return self._staged()

    def relay(self, write: EventWriter) -> Steps[None]:
        """Send the caller what each read gives, until the stream ends, fails or is cut. `next` then has the rest."""
        frames = self._frames
        cutter = self._cutter
        decode = self.decoder.feed
        if frames is None or frames.ended or frames.failure or (cutter and cutter.cut):
            return

        def convert(data: bytes) -> tuple[bytes, bool]:
            frames.feed(data, decode)
            return write(self._staged()), not (frames.ended or frames.failure or (cutter and cutter.cut))

        self.call.is_past_first_token = self.decoder.output_size > 0
        yield Relay(frames.read, convert)

    def _read_whole(self) -> Steps[list[Event]]:
        body = yield from self._attempt.job.body(self.call)
        return (yield from compute(len(body), lambda: self._decode_whole(body)))

    def _staged(self) -> list[Event]:
        events = self.decoder.events
        self.decoder.events = []
        for stage in self._stages:
            events = stage.feed(events)
        return events

    def _decode_whole(self, body: bytes) -> list[Event]:
        try:
            reply = self.decoder.document(body)
            if _ARGUMENTS_OBJECT.search(body) and _LONG_NUMBER.search(body):
                reply = load_leniently(body)  # orjson would round a call's long integers
            self.decoder.whole(reply)
            self.decoder.end()
        except SHAPE_ERRORS:
            raise unintelligible(body) from None
        return self._staged()

    def _finish_after_cut(self, frames: FrameReader) -> Steps[list[Event]]:
        """The proxy has met a stop string. It reads on for a moment, in case the usage follows."""
        deadline = time.monotonic() + _WAIT_FOR_USAGE
        try:
            while self._wants_usage and not (frames.ended or frames.failure):
                time_left = deadline - time.monotonic()
                if time_left <= 0:
                    break
                data = yield Read(self.call, time_left)
                frames.feed(data, self.decoder.feed)
        except ApiError as error:
            if not error.upstream:
                raise
        self.decoder.events = [Finish("stop", self.decoder.usage)]
        return self._staged()
