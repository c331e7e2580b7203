"""Small stages between a format's decoder and an endpoint's writer. None depends on how the text was split."""

import re
from bisect import bisect_left
from typing import Protocol

from ..core.events import CallArguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Text, Usage
from ..core.request import Request
from ..text.token_counter import TokenCounter


class Stage(Protocol):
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


_MARKER = r"<[^<>\s]{1,60}>|\[/?[A-Z_]{1,30}\]"  # looks like a special token
_PIECE = re.compile(rf"(?P<marker>{_MARKER})|(?P<space>\s+)|[^\s<\[]{{1,256}}|.")  # a word is in neither group
_START_OF_MARKER = re.compile(r"(?:<[^<>\s]{0,60}|\[/?[A-Z_]{0,30})\Z")
_MIN_DISTINCT_LENGTH = 12  # an answer may well begin with the words of a shorter prompt
_MAX_ENDING_LENGTH = 2000


def _ending(prompt: str) -> list[str]:
    """The markers and the characters of white space that follow the prompt's last word."""
    ending: list[str] = []
    for piece in _PIECE.finditer(prompt, max(len(prompt) - _MAX_ENDING_LENGTH, 0)):
        if piece.lastgroup == "marker":
            ending.append(piece[0])
        elif piece.lastgroup == "space":
            ending.extend(piece[0])
        else:
            ending = []
    return ending


class EchoRemover:
    """A server that decodes the prompt again may drop or add special tokens and spaces, so only words are compared."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt
        self._words = (piece[0] for piece in _PIECE.finditer(prompt) if not piece.lastgroup)
        self._expected = next(self._words, "")  # what is left of the current word
        self._matched_length = 0
        self._ending = _ending(prompt)
        self._saw_marker = False
        self._received: list[str] = []  # all of it, in case it turns out to be no echo
        self._unread = ""
        self._is_decided = False

    def _match_words(self, ended: bool) -> bool | None:
        """Whether the output repeats the prompt's words. None while more output is needed to tell."""
        text = self._unread
        at = 0
        while self._expected:
            piece = _PIECE.match(text, at)
            if piece is None or (not ended and _START_OF_MARKER.match(text, at)):
                self._unread = text[at:]
                return False if ended else None
            if piece.lastgroup:
                self._saw_marker = self._saw_marker or piece.lastgroup == "marker"
                at = piece.end()
                continue
            word = piece[0][: len(self._expected)]
            if not self._expected.startswith(word):
                return False
            self._expected = self._expected[len(word) :] or next(self._words, "")
            self._matched_length += len(word)
            at += len(word)
        self._unread = text[at:]
        if self._matched_length >= _MIN_DISTINCT_LENGTH or self._saw_marker:
            return True
        # A few words without the template's markers may well be the model's own.
        return not re.search(_MARKER, self._prompt)

    def _after_ending(self, ended: bool) -> str | None:
        """The output after the prompt's last markers and spaces. None while it may end inside one of them."""
        while self._ending:
            expected = self._ending[0]
            if not ended and len(self._unread) < len(expected) and expected.startswith(self._unread):
                return None
            self._unread = self._unread.removeprefix(self._ending.pop(0))
        return self._unread

    def _answer_so_far(self, text: str, ended: bool) -> str | None:
        """None until it is known whether the output begins with an echo, and where that ends."""
        if not self._received and len(self._prompt) > _MAX_ENDING_LENGTH and text.startswith(self._prompt):
            return text[len(self._prompt) :]  # spares comparing a long prompt word by word
        self._received.append(text)
        self._unread += text
        is_echo = self._match_words(ended)
        if is_echo is None:
            return None
        return self._after_ending(ended) if is_echo else "".join(self._received)

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self._is_decided or type(event) is Logprobs:
                out.append(event)
                continue
            text = event.text if type(event) is Text else None
            answer = self._answer_so_far(text or "", ended=text is None)
            if answer is None:
                continue
            self._is_decided = True
            self._received = []
            if answer:
                out.append(Text(answer))
            if text is None:
                out.append(event)
        return out
