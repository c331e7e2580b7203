"""Small stages between a provider's decoder and an endpoint's writer. None depends on how text was split."""

import re
from typing import Protocol

from ..events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text, Usage
from ..request import Request
from ..token_counter import TokenCounter


class Filter(Protocol):
    def feed(self, events: list[Event]) -> list[Event]: ...


class StopCutter:
    """Ends the answer at a stop string, for providers that keep it, miss it or refuse it."""

    def __init__(self, stops: list[str], callers_stops: list[str]) -> None:
        self._callers_stops = callers_stops  # the others are the template's
        self._stop_string: str | None = None
        self._stops, self._longest = stops, max(map(len, stops))
        self._first_characters = {stop[0] for stop in stops}
        self._held = ""
        self._called = False
        self.cut = False

    def _pass(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if self._first_characters.isdisjoint(text):
            return text
        # The stop that is complete first wins, as it would while the model writes.
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.cut = True
            end, start = min(found)
            if text[start:end] in self._callers_stops:
                self._stop_string = text[start:end]
            return text[:start]
        for at in range(max(len(text) - self._longest + 1, 0), len(text)):
            if text[at] in self._first_characters and any(stop.startswith(text[at:]) for stop in self._stops):
                self._held = text[at:]
                return text[:at]
        return text

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self.cut:
                if type(event) is Finish:
                    out.append(Finish("tool_calls" if self._called else "stop", event.usage, False, self._stop_string))
            elif type(event) is Text:
                if text := self._pass(event.text):
                    out.append(Text(text))
            else:
                out += [Text(self._held), event] if self._held else [event]
                self._held, self._called = "", self._called or type(event) is CallStart
        return out


_MARKER = r"<[^<>\s]{1,60}>|\[/?[A-Z_]{1,30}\]"
_PIECE = re.compile(rf"(?P<marker>{_MARKER})|(?P<space>\s+)|[^\s<\[]+|.")
_MARKER_START = re.compile(r"(?:<[^<>\s]{0,60}|\[/?[A-Z_]{0,30})\Z")
_LEAST_DISTINCT = 12  # characters; an answer may well begin with a shorter prompt's words


class EchoRemover:
    """Removes the prompt from the start of the answer.

    A server that decodes the prompt again may drop or add special tokens and spaces, so only the rest is compared.
    """

    def __init__(self, prompt: str) -> None:
        pieces = list(_PIECE.finditer(prompt))
        words = [at for at, piece in enumerate(pieces) if not piece.lastgroup]
        self._words = "".join(pieces[at][0] for at in words)
        after = pieces[words[-1] + 1 :] if words else pieces
        self._tail = [each for piece in after for each in ([piece[0]] if piece["marker"] else piece[0])]
        self._is_distinct = len(self._words) >= _LEAST_DISTINCT or not any(piece["marker"] for piece in pieces)
        self._held: list[str] = []
        self._unread, self._matched, self._done = "", 0, False

    def _answer(self, text: str, ended: bool) -> str | None:
        """All that there is of the answer so far, once that is known."""
        self._held.append(text)
        text, at = self._unread + text, 0
        while self._matched < len(self._words):
            if (piece := _PIECE.match(text, at)) is None or (not ended and _MARKER_START.match(text, at)):
                self._unread = text[at:]
                return "".join(self._held) if ended else None
            word = "" if piece.lastgroup else piece[0][: len(self._words) - self._matched]
            if not self._words.startswith(word, self._matched):
                return "".join(self._held)
            self._is_distinct |= bool(piece["marker"])
            self._matched, at = self._matched + len(word), at + len(word or piece[0])
        if not self._is_distinct:
            return "".join(self._held)
        text = self._unread = text[at:]
        while self._tail:
            if not ended and len(text) < len(self._tail[0]) and self._tail[0].startswith(text):
                return None
            text = self._unread = text.removeprefix(self._tail.pop(0))
        return text

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self._done:
                out.append(event)
                continue
            answer = self._answer(event.text, ended=False) if type(event) is Text else self._answer("", ended=True)
            if answer is not None:
                self._done, self._held = True, []
                out += [Text(answer)] if answer else []
                out += [] if type(event) is Text else [event]
        return out


class LeadingSpaceRemover:
    def __init__(self) -> None:
        self._begun = False

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if self._begun or type(event) is not Text:
                out.append(event)
            elif text := event.text.lstrip():
                self._begun = True
                out.append(Text(text))
        return out


class FirstCallOnly:
    def __init__(self) -> None:
        self._calls = 0

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            self._calls += type(event) is CallStart
            if self._calls < 2 or not isinstance(event, CallStart | CallArguments | CallEnd):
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
