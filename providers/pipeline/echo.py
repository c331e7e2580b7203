"""Removes the prompt from the start of an answer, for servers that repeat it."""

import re

from ..core.events import Event, Logprobs, Text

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
