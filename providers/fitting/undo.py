"""Takes the JSON out of an answer that was asked for in words alone."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ..apis.decoder import Decoder
from ..core.jsonio import Json, load_object
from ..wire.json_scanner import JsonScanner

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


class JsonAnswerDecoder(Decoder):
    """With `extracts_json`, the answer's text loses any fence or words around its JSON."""

    def __init__(self, tool_names: Mapping[str, str], extracts_json: bool, answer_tool: str | None = None) -> None:
        super().__init__(tool_names, answer_tool)
        self._extractor = JsonExtractor() if extracts_json else None
        if extracts_json:  # not an override, which would cost every token of every answer a call
            self.text = self._json_text

    def _json_text(self, text: Any) -> None:
        if self._extractor and text:
            super().text(self._extractor.feed(text))

    def call(self, call_id: Any, name: Any, state: Json | None = None) -> None:
        if self._extractor:  # the text was a remark before a call, and not the answer
            super().text(self._extractor.take_held())
        super().call(call_id, name, state)

    def end(self) -> None:
        if self._extractor:
            super().text(self._extractor.finish())
        super().end()
