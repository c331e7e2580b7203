"""Small stages between a format's decoder and an endpoint's writer. None depends on how the text was split."""

from bisect import bisect_left
from typing import Protocol

from ..core.events import CallArguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Text, Usage
from ..core.request import Request
from ..text.token_counter import TokenCounter


class Filter(Protocol):
    def feed(self, events: list[Event]) -> list[Event]: ...


class StopCutter:
    """Ends the answer at a stop string, for providers that keep it in the text, miss it or refuse it.

    `callers_stops` are those of `stops` that the caller gave. The others are the template's.
    """

    def __init__(self, stops: list[str], callers_stops: list[str]) -> None:
        self._stops = sorted(stops)
        self._callers_stops = callers_stops
        self._max_length = max(map(len, stops))
        self._first_characters = {stop[0] for stop in stops}
        self._held = ""  # may be the start of a stop string
        self._saw_call = False
        self._stop_string: str | None = None
        self.cut = False

    def _begins_a_stop(self, text: str) -> bool:
        at = bisect_left(self._stops, text)
        return at < len(self._stops) and self._stops[at].startswith(text)

    def _text_to_pass(self, new_text: str) -> str:
        text = self._held + new_text
        self._held = ""
        if self._first_characters.isdisjoint(text):
            return text
        found = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            end, start = min(found)  # the stop that is complete first wins, as it would while the model writes
            self.cut = True
            if text[start:end] in self._callers_stops:
                self._stop_string = text[start:end]
            return text[:start]
        for start in range(max(len(text) - self._max_length + 1, 0), len(text)):
            if text[start] in self._first_characters and self._begins_a_stop(text[start:]):
                self._held = text[start:]
                return text[:start]
        return text

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self.cut:
                if type(event) is Finish:
                    reason = "tool_calls" if self._saw_call else "stop"
                    out.append(Finish(reason, event.usage, stop_string=self._stop_string))
            elif type(event) is Text:
                text = self._text_to_pass(event.text)
                if text:
                    out.append(Text(text))
            elif type(event) is Logprobs:
                out.append(event)
            else:
                if self._held:
                    out.append(Text(self._held))
                    self._held = ""
                if type(event) is CallStart:
                    self._saw_call = True
                out.append(event)
        return out


class LeadingSpaceRemover:
    def __init__(self) -> None:
        self._has_begun = False

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self._has_begun or type(event) is not Text:
                out.append(event)
            elif text := event.text.lstrip():
                self._has_begun = True
                out.append(Text(text))
        return out


class FirstCallOnly:
    """For `parallel_tool_calls: false`, on a model that may make several calls all the same."""

    def __init__(self) -> None:
        self._call_count = 0

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if type(event) is CallStart:
                self._call_count += 1
            if self._call_count < 2 or not isinstance(event, CallStart | CallArguments | CallEnd):
                out.append(event)
        return out


class UsageCounter:
    """Notes what the model wrote, to count its tokens if the provider doesn't."""

    def __init__(self, counter: TokenCounter, request: Request) -> None:
        self._counter = counter
        self._request = request
        self._written: list[str] = []

    def feed(self, events: list[Event]) -> list[Event]:
        for event in events:
            if isinstance(event, Text | Reasoning | CallArguments):
                self._written.append(event.text)
            elif type(event) is CallStart:
                self._written.append(event.name)
        return events

    def usage(self) -> Usage:
        """It blocks."""
        return Usage(self._counter.count_request(self._request), self._counter.count("".join(self._written)))
