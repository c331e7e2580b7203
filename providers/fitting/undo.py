"""Undoes, in a reply's events, what fitting did to the request."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..core.events import CallArguments, CallEnd, CallStart, Event, Finish, Text
from ..core.jsonio import load_object
from ..wire.json_scanner import JsonScanner
from .names import rename_keys

_OPENING = re.compile(r"\s*(?:```[A-Za-z]*\s*)?(?=\{)|\s*```[A-Za-z]*\s*(?=\[)")
_MAX_OPENING_LENGTH = 64
_FENCED = re.compile(r"```[A-Za-z]*\n(.*?)(?:\n```|\Z)", re.DOTALL)


class JsonExtractor:
    """Takes the JSON out of an answer that may have a code fence, or words, around it.

    An answer that begins with an object, bare or fenced, streams. Any other is held until its end.
    """

    def __init__(self) -> None:
        self._held = io.StringIO()
        self._scanner: JsonScanner | None = None  # once the JSON has begun
        self._is_over = False

    def feed(self, text: str) -> str:
        if self._is_over:
            return ""
        if self._scanner is None:
            may_be_opening = self._held.tell() < _MAX_OPENING_LENGTH
            self._held.write(text)
            opening = _OPENING.match(self._held.getvalue()) if may_be_opening else None
            if opening is None:
                return ""
            text = self.take_held()[opening.end() :]
            self._scanner = JsonScanner()
        end = self._scanner.find_end(text)
        self._is_over = end is not None
        return text[:end]

    def take_held(self) -> str:
        held = self._held.getvalue()
        self._held = io.StringIO()
        return held

    def finish(self) -> str:
        """An answer with no JSON in it, such as a refusal, comes out as it is."""
        held = self.take_held()
        fenced = _FENCED.search(held)
        if fenced:
            return fenced[1].strip()
        braced = held[held.find("{") : held.rfind("}") + 1]
        is_array = held.lstrip().startswith("[")
        return held if is_array or load_object(braced) is None else braced


class Undo:
    """`tool_names` are the caller's, and `property_names` go from the caller's to those sent; both by a sent name."""

    def __init__(
        self,
        tool_names: Mapping[str, str],
        property_names: Mapping[str, Mapping[str, str]],
        answer_tool: str | None,
        extracts_json: bool,
    ) -> None:
        self._tool_names = tool_names
        self._property_names = property_names
        self._answer_tool = answer_tool
        self._extractor = JsonExtractor() if extracts_json else None
        self._call = CallStart("", "")  # the latest, as the provider named it
        self._held_arguments: list[str] = []  # a renamed property may be split between pieces
        self._has_calls = False

    def _release_arguments(self) -> Iterator[Event]:
        if self._held_arguments:
            callers_names = {sent: given for given, sent in self._property_names[self._call.name].items()}
            text = rename_keys("".join(self._held_arguments), callers_names)
            self._held_arguments = []
            yield Text(text) if self._call.name == self._answer_tool else CallArguments(self._call.id, text)

    def _undone(self, event: Event) -> Iterator[Event]:
        is_answer = self._call.name == self._answer_tool
        match event:
            case Text() if self._extractor:
                yield Text(self._extractor.feed(event.text))
            case CallStart():
                self._call = event
                if self._extractor:  # the text was a remark before a call, and not the answer
                    yield Text(self._extractor.take_held())
                if event.name != self._answer_tool:
                    self._has_calls = True
                    yield replace(event, name=self._tool_names.get(event.name, event.name))
            case CallArguments() if self._call.name in self._property_names:
                self._held_arguments.append(event.text)
            case CallArguments() if is_answer:
                yield Text(event.text)
            case CallEnd():
                yield from self._release_arguments()
                if not is_answer:
                    yield event
            case Finish():
                yield from self._release_arguments()
                if self._extractor:
                    yield Text(self._extractor.finish())
                yield replace(event, reason="stop") if event.reason == "tool_calls" and not self._has_calls else event
            case _:
                yield event

    def feed(self, events: list[Event]) -> list[Event]:
        undone = (each for event in events for each in self._undone(event))
        return [event for event in undone if type(event) is not Text or event.text]
