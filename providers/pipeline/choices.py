"""Runs a reply's generations side by side, and gives their events one choice after another."""

from collections import deque

from ..apis.reply_io import Writer
from ..core.events import Event, Finish, Usage
from ..core.request import Request
from ..core.steps import Steps
from ..text.prompt_format import PromptFormat
from .attempt import Attempt
from .generation import Generation
from .reading import EventWriter

MAX_PARALLEL_CALLS = 16
_MAX_BYTES_IN_FLIGHT = 32 * 1024 * 1024  # each call holds a copy of the request until it is answered


def _add(first: int | None, second: int | None) -> int | None:
    return second if first is None else first + (second or 0)


def _total(usages: list[Usage | None]) -> Usage | None:
    """None if any is unknown: a part of the sum would pass for the whole."""
    if len(usages) == 1:
        return usages[0]
    total = Usage(0, 0)
    for usage in usages:
        if usage is None:
            return None
        total.prompt += usage.prompt
        total.completion += usage.completion
        total.cached = _add(total.cached, usage.cached)
        total.cache_write = _add(total.cache_write, usage.cache_write)
        total.cache_write_1h = _add(total.cache_write_1h, usage.cache_write_1h)
        total.reasoning = _add(total.reasoning, usage.reasoning)
        total.audio_input = _add(total.audio_input, usage.audio_input)
        total.audio_output = _add(total.audio_output, usage.audio_output)
        total.tier = usage.tier
    return total


class Choices:
    """Call `start` once, and then `next` until it is `finished`. The last `Finish` has the usage of all choices.

    A choice whose turn has not come waits in its connection's buffer. Any choice's failure is the reply's.
    """

    def __init__(
        self, attempt: Attempt, requests: list[Request], prompt_format: PromptFormat | None, writer: Writer
    ) -> None:
        self._unsent = deque(Generation(attempt, request, prompt_format, writer.wants_usage) for request in requests)
        self._needs_usage = writer.requires_usage
        self._running = deque[Generation]()
        size_of_one = attempt.job.size // max(len(requests), 1) + 1
        self._max_running = max(min(MAX_PARALLEL_CALLS, _MAX_BYTES_IN_FLIGHT // size_of_one), 1)
        self._usages: list[Usage | None] = []
        self._finished_output_size = 0
        self.finished = False
        self._outcome = attempt.outcome
        self._changes = attempt.job.changes
        self._filters = attempt.filters

    def start(self) -> Steps[None]:
        yield from self._send_more()
        if len(self._running) > 1:  # a refusal of any call then comes before output, and keeps its status
            for generation in self._running:
                yield from generation.wait_until_accepted()

    def _send_more(self) -> Steps[None]:
        while self._unsent and len(self._running) < self._max_running:
            generation = self._unsent.popleft()
            yield from generation.start()
            self._running.append(generation)

    def next(self) -> Steps[list[Event]]:
        events = yield from self._running[0].next()
        finish = events[-1] if events else None
        if type(finish) is not Finish:
            return events
        yield from self._running[0].finish(finish, self._needs_usage)
        self._finished_output_size += self._running.popleft().decoder.output_size
        self._usages.append(finish.usage)
        self._outcome.ended(finish.reason, has_calls=finish.reason == "tool_calls")
        yield from self._send_more()
        if not self._running:
            self.finished = True
            finish.usage = _total(self._usages)
            self._outcome.usage = finish.usage
            if finish.usage and not self._changes.lost.isdisjoint(("service_tier", "speed")):
                finish.usage.tier = finish.usage.tier or "default"
        return events

    @property
    def lacks_usage(self) -> bool:
        """Whether it is known beforehand that the provider will give no counts."""
        return not all(generation.decoder.gives_usage for generation in self._running)

    def relay(self, write: EventWriter) -> Steps[None]:
        """Stream the current choice up to near its end. The reply must have started."""
        return self._running[0].relay(write)

    def output_size(self) -> int:
        return self._finished_output_size + sum(generation.decoder.output_size for generation in self._running)

    def early_usage(self) -> Usage | None:
        """What the provider has counted so far, if it has for each call."""
        running = [generation.decoder.usage or generation.decoder.early_usage for generation in self._running]
        return _total([*self._usages, *running]) if self._usages or running else None
