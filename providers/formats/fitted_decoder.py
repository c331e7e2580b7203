"""Undoes, in the reply, what fitting did to the request."""

import io
import re
from typing import Any

from ..json_scanner import JsonScanner
from ..jsonio import Json, load_object
from .decoder import Decoder
from .fitting import FittedRequest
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


class FittedRequestDecoder(Decoder):
    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted.callers_tool_names, fitted.answer_tool)
        self.keeps_thinking = fitted.is_prefix_stable
        self._property_names = fitted.property_names
        self._extractor = JsonExtractor() if fitted.asks_for_json else None
        self._callers_properties: dict[str, str] = {}  # of the open call, by the names that were sent
        self._held_arguments: list[str] = []

    def text(self, text: Any) -> None:
        if self._extractor and text:
            text = self._extractor.feed(text)
        super().text(text)

    def call(self, call_id: Any, name: Any, state: Json | None = None) -> None:
        self._release_arguments()
        if self._extractor:  # the text was a remark before a call, and not the answer
            super().text(self._extractor.take_held())
        super().call(call_id, name, state)
        self._callers_properties = {sent: given for given, sent in self._property_names.get(name, {}).items()}

    def arguments(self, text: Any) -> None:
        if self._callers_properties and text:
            self._held_arguments.append(text)  # a name may be split between pieces
        else:
            super().arguments(text)

    def _release_arguments(self) -> None:
        names = self._callers_properties
        self._callers_properties = {}
        if self._held_arguments:
            super().arguments(rename_keys("".join(self._held_arguments), names))
            self._held_arguments = []

    def end_call(self) -> None:
        self._release_arguments()
        super().end_call()

    def end(self) -> None:
        self._release_arguments()
        if self._extractor:
            super().text(self._extractor.finish())
        super().end()
