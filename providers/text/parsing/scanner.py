"""A cursor over text that is still arriving.

Its readers are generators that yield when they need more. A grammar written with them reads as if the
whole text were there, so no split of the text can change the result.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import NamedTuple

type Scan[T] = Generator[None, None, T]

MAX_CALL_SIZE = 8 * 1024 * 1024  # characters; a longer call comes back as text
SPACE = re.compile(r"\s*")
NAME = re.compile(r"[\w.:/-]*")  # of a tool
_STRING_BODIES = {quote: re.compile(rf"(?:[^{quote}\\]++|\\.)*+", re.DOTALL) for quote in "\"'"}
_QUOTES = ('"', "'")
_OPENING_BRACKETS = ("{", "[", "(")
_CLOSING_BRACKETS = ("}", "]", ")")


class Malformed(Exception):
    """What began as a call is none, and comes back as text."""


class _MarkerSearch(NamedTuple):
    whole: re.Pattern[str]
    unfinished: re.Pattern[str]  # the start of a marker, at the end of the text
    longest: int


@lru_cache(maxsize=256)
def _search_for(markers: tuple[str, ...]) -> _MarkerSearch:
    starts = {marker[:size] for marker in markers for size in range(1, len(marker))}
    whole = "|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)"
    unfinished = "|".join(map(re.escape, starts)) or "(?!)"
    return _MarkerSearch(re.compile(whole), re.compile(rf"(?:{unfinished})\Z"), max(map(len, markers), default=0))


class Scanner:
    def __init__(self) -> None:
        self.ended = False  # no more text will come
        self.cut = False  # ... and the token limit may be the cause
        self.implied_brackets = 0  # the prompt opened these, and the server's grammar keeps the model from closing them
        self._text = ""
        self._position = 0
        self._mark: int | None = None
        self._kept: list[str] = []  # read since the mark, and gone from _text
        self._kept_size = 0

    def feed(self, text: str) -> None:
        if self._mark is not None:
            self._kept.append(self._text[self._mark : self._position])
            self._kept_size += self._position - self._mark
            self._mark = 0
        self._text = self._text[self._position :] + text
        self._position = 0

    @property
    def exhausted(self) -> bool:
        return self.ended and self._position == len(self._text)

    def mark(self) -> None:
        self._mark = self._position
        self._kept = []
        self._kept_size = 0

    def marked(self) -> str:
        """What was read since the mark. This removes the mark."""
        text = "".join(self._kept) + self._text[self._mark : self._position]
        self._mark = None
        self._kept = []
        return text

    def rewind(self) -> None:
        """Go back to the mark, and remove it."""
        if self._kept:
            self.push(self.marked())
        else:
            self._position = self._mark or 0
            self._mark = None

    def push(self, text: str) -> None:
        """Put text before what is unread. There must be no mark."""
        self._text = text + self._text[self._position :]
        self._position = 0

    def skip(self, size: int) -> str:
        self._position += size
        return self._text[self._position - size : self._position]

    def skip_start_of(self, markers: tuple[str, ...]) -> None:
        """Once the text has ended: skip the rest of it, if that is how one of the markers begins."""
        if len(self._text) - self._position > 2 * max(map(len, markers), default=0):
            return
        rest = self._text[self._position :].lstrip()
        if any(marker.startswith(rest) for marker in markers):
            self._position = len(self._text)

    def check_size(self) -> None:
        if self._mark is not None and self._kept_size + self._position - self._mark > MAX_CALL_SIZE:
            raise Malformed

    def _more(self) -> Scan[None]:
        self.check_size()
        yield

    def peek(self, *options: str) -> Scan[str | None]:
        """The first option that comes next. Waits only while that is in doubt."""
        for option in options:
            while not self._text.startswith(option, self._position):
                if self.ended or not option.startswith(self._text[self._position : self._position + len(option)]):
                    break
                yield from self._more()
            else:
                return option
        return None

    def accept(self, *options: str) -> Scan[str | None]:
        """Like `peek`, but reads the option."""
        found = yield from self.peek(*options)
        return found and self.skip(len(found))

    def after_space(self, *options: str) -> Scan[str | None]:
        """Skip white space, and then `accept`."""
        yield from self.run(SPACE)
        return (yield from self.accept(*options))

    def expect(self, *options: str) -> Scan[str]:
        found = yield from self.after_space(*options)
        if found is None:
            raise Malformed
        return found

    def run(self, pattern: re.Pattern[str]) -> Scan[str]:
        """The longest run of a pattern like `[a-z]*`."""
        pieces: list[str] = []
        while True:
            match = pattern.match(self._text, self._position)
            if match:
                pieces.append(self.skip(len(match[0])))
            if self._position < len(self._text) or self.ended:
                return "".join(pieces)
            yield from self._more()

    def until(self, markers: tuple[str, ...], sink: Callable[[str], object]) -> Scan[str | None]:
        """Give `sink` the text before the next marker as it comes, and stop before the marker, or at the end."""
        whole, unfinished, longest = _search_for(markers)
        while True:
            text = self._text
            start = self._position
            found = whole.search(text, start)
            end = found.start() if found else len(text)
            if not self.ended and end > len(text) - longest:
                # A marker that is still arriving comes before one that lies inside it.
                partial = unfinished.search(text, max(start, len(text) - longest))
                if partial and partial.start() <= end:
                    found = None
                    end = partial.start()
            if end > start:
                self._position = end
                sink(text[start:end])
            if found or self.ended:
                return found and found[0]
            self.check_size()
            yield

    def text_until(self, *markers: str) -> Scan[str]:
        """The text before a marker that must come. The marker is read too."""
        pieces: list[str] = []
        found = yield from self.until(markers, pieces.append)
        if found is None:
            raise Malformed
        self.skip(len(found))
        return "".join(pieces)

    def _string(self, quote: str) -> Scan[str]:
        closer = (yield from self.accept(quote * 3, quote)) or quote
        pieces = [closer]
        while True:
            pieces.append((yield from self.run(_STRING_BODIES[quote])))
            if (yield from self.accept(closer)):
                return "".join(pieces) + closer
            if (yield from self.accept(quote)):
                pieces.append(quote)
            elif self.ended:
                self._position = len(self._text)
                raise Malformed
            else:  # a backslash, and nothing after it yet
                yield from self._more()

    def bracketed(self, *enders: str) -> Scan[str]:
        """From an opening bracket to its match, through strings. If brackets are missing, up to an ender or the end."""
        markers = (*enders, *_OPENING_BRACKETS, *_CLOSING_BRACKETS, *_QUOTES)
        pieces: list[str] = []
        depth = 0
        while found := (yield from self.until(markers, pieces.append)):
            if depth and found in enders:
                break
            if found in _QUOTES:
                pieces.append((yield from self._string(found)))
                continue
            pieces.append(self.skip(1))
            depth += 1 if found[0] in _OPENING_BRACKETS else -1
            if depth <= 0:
                break
        if found is None and self.cut and depth > self.implied_brackets:
            raise Malformed
        return "".join(pieces)
