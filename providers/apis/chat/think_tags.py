"""Takes reasoning out of an answer that begins with <think>, as hosts without a reasoning parser send it."""

from typing import Literal

OPENING = "<think>"
CLOSING = "</think>"
_MAX_LEADING_SPACE = 64


class ThinkTags:
    """Each method returns the reasoning and the answer that can be passed on."""

    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._held = ""  # may be the start of a tag

    @property
    def is_over(self) -> bool:
        return self._place == "answer"

    def feed(self, piece: str) -> tuple[str, str]:
        text = self._held + piece
        self._held = ""
        reasoning = ""
        if self._place == "start":
            start = text.lstrip()
            if start.startswith(OPENING):
                self._place = "inside"
                text = start.removeprefix(OPENING)
            elif OPENING.startswith(start) and len(text) < _MAX_LEADING_SPACE:
                self._held = text
                return "", ""
            else:
                self._place = "answer"
        if self._place == "inside":
            reasoning, closing, text = text.partition(CLOSING)
            if not closing:
                before, bracket, after = reasoning.rpartition("<")
                if bracket and CLOSING.startswith(bracket + after):
                    reasoning, self._held = before, bracket + after
                return reasoning, ""
            self._place = "after"
        if self._place == "after":
            text = text.lstrip()
            self._place = "answer" if text else "after"
        return reasoning, text

    def end(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._place == "inside" else ("", held)
