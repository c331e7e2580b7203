"""Turns a text model's output into reasoning, prose and calls, by any dialect's grammar or by none."""

import re

from ..events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text
from ..ids import new_id
from ..jsonio import spaced
from .base import Dialect, Parsed, Tools
from .scanner import MAX_CALL_SIZE, SPACE, Malformed, Scan, Scanner

THINKING = {"<think>": "</think>", "[THINK]": "[/THINK]"}
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class OutputParser:
    """`start` is the part of the answer that the prompt already holds, and `said` the prose within it."""

    def __init__(
        self, dialect: Dialect | None, tools: Tools, start: str = "", said: str = "", thinks_until: str = ""
    ) -> None:
        self._dialect, self._tools, self._start, self._said = dialect, tools, start, said
        self._scanner = Scanner()
        self._out: list[Event] = []
        self._unwritten = 0  # characters ahead that came from the prompt, and must not be shown as the model's
        self._blank: list[str] | None = []  # white space that counts only if prose follows; None within prose
        self._ends_in_call = False
        self.may_be_stopped = False  # a stop string of the caller's may end the output inside a call
        self.calls = 0
        self.began_with_call: bool | None = None  # None until there is something visible
        self._parsing = self._parse(thinks_until)

    def feed(self, events: list[Event]) -> list[Event]:
        out = self._out = []
        for event in events:
            if type(event) is Text:
                self._scanner.feed(event.text)
                next(self._parsing, None)
            elif type(event) is Finish:
                self._finish(event)
            else:
                out.append(event)
        return out

    def _finish(self, finish: Finish) -> None:
        scanner, reason = self._scanner, finish.reason
        scanner.ended, scanner.cut = True, reason != "stop" or finish.guessed or self.may_be_stopped
        next(self._parsing, None)
        if self._blank and not self.calls:
            self._out.append(Text("".join(self._blank)))
        if reason == "stop" and finish.guessed and self._ends_in_call:
            reason = "length"
        if self.calls and reason == "stop":
            reason = "tool_calls"
        self._out.append(Finish(reason, finish.usage, stop_string=finish.stop_string))

    def _prose(self, text: str) -> None:
        if self._unwritten:
            text, self._unwritten = text[self._unwritten :], max(self._unwritten - len(text), 0)
        if self._blank is not None:
            self._blank.append(text)
            if not text.strip() and len(self._blank) < MAX_CALL_SIZE // 64:
                return
            text, self._blank = "".join(self._blank), None
            self.began_with_call = bool(self.began_with_call)
        if text:
            self._out.append(Text(text))

    def _emit(self, calls: list[Parsed], written: str) -> None:
        named = [(name if name in self._tools else name.removeprefix("functions."), values) for name, values in calls]
        if calls and not any(name in self._tools for name, _ in named):
            return self._prose(written)
        self._unwritten = max(self._unwritten - len(written), 0)
        for name, values in named:
            arguments = _SURROGATE.sub("\ufffd", spaced(values))
            if name in self._tools:
                call_id = new_id("call_")
                self._out += (CallStart(call_id, name), CallArguments(call_id, arguments), CallEnd(call_id))
                self._blank, self.calls = [], self.calls + 1
            else:
                self._prose(f'{{"name": {_SURROGATE.sub("\ufffd", spaced(name))}, "arguments": {arguments}}}')

    def _first(self, *options: str) -> Scan[str | None]:
        """The option that comes next after any white space, which is passed only if there is one."""
        scanner = self._scanner
        scanner.mark()
        try:
            yield from scanner.run(SPACE)
            found = yield from scanner.peek(*options)
        except Malformed:
            found = None
        scanner.marked() if found else scanner.rewind()
        return found

    def _think(self, closer: str) -> Scan[None]:
        scanner = self._scanner
        while True:
            if opener := (yield from self._first(*THINKING)):
                closer = THINKING[scanner.skip(len(opener))]
            if not closer:
                return
            yield from scanner.run(SPACE)
            yield from scanner.until((closer,), lambda text: self._out.append(Reasoning(text)))
            yield from scanner.accept(closer)
            yield from scanner.run(SPACE)
            closer = ""

    def _resume(self, dialect: Dialect) -> Scan[None]:
        """Put the prompt's part of the answer before the output, once, whether or not the server repeats it."""
        start = self._start
        repeats = [text for text in (start, start.removeprefix(dialect.lead), self._said) if text]
        found = yield from self._first(*repeats, *(() if self._said else dialect.restarts(self._tools)))
        if found is None or found in repeats:
            self._scanner.skip(len(found or ""))
            self._scanner.push(start)
            self._unwritten = 0 if self._said or found == start else len(start)

    def _call(self, dialect: Dialect, opener: str) -> Scan[None]:
        scanner = self._scanner
        scanner.mark()
        try:
            calls = yield from dialect.read(scanner, opener, self._tools)
            scanner.check_size()
        except Malformed:
            written = scanner.marked()
            if self.began_with_call is None:
                self.began_with_call = True
            self._ends_in_call = scanner.cut and scanner.exhausted
            cut_call = self._ends_in_call and len(opener) > 1 and not self._unwritten
            return self._prose(written.removeprefix(opener) if cut_call else written)
        if calls is None:
            scanner.rewind()
            return self._prose(scanner.skip(1))
        if calls and self.began_with_call is None:
            self.began_with_call = True
        before = self.calls
        self._emit(calls, scanner.marked())
        if self.calls > before:
            yield from self._leftovers(dialect)
            yield from self._think("")

    def _leftovers(self, dialect: Dialect) -> Scan[None]:
        """Closers and separators that follow a call belong to it, be they doubled, stray or cut short."""
        while found := (yield from self._first(*dialect.closers, *"})];,")):
            self._scanner.skip(len(found))
        if self._scanner.cut:
            self._scanner.skip_start_of(dialect.closers)

    def _parse(self, thinks_until: str) -> Scan[None]:
        scanner, dialect = self._scanner, self._dialect
        yield from self._think(thinks_until)
        if dialect is None or not (self._tools or dialect.write_answer("", [])):
            if dialect and self._start:
                yield from self._resume(dialect)
            yield from scanner.until((), self._prose)
            return
        if self._start:
            yield from self._resume(dialect)
        if dialect.first_openers and (opener := (yield from self._first(*dialect.first_openers))):
            yield from self._call(dialect, opener)
        while opener := (yield from scanner.until(dialect.openers, self._prose)):
            yield from self._call(dialect, opener)
