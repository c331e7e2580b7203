"""Turns a text model's output into reasoning, prose and calls, by any dialect's grammar or by none."""

import re

from ...core.events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text, new_id
from ...core.jsonio import Json, spaced
from ..dialects.llama3 import read_untagged_calls
from ..templates.escaping import has_bar, unescape
from .base import CallScan, Dialect, Parsed, Tools, offered_name, parameters_of
from .json_calls import read_arguments
from .output_format import Circumstances, OutputFormat
from .parameters import typed_value
from .scanner import NAME, SPACE, Malformed, Scan, Scanner

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAX_BLANK_PIECES = 100_000
_STRAY_PUNCTUATION = tuple("})];,")


def _read_stripped_calls(scanner: Scanner, tools: Tools) -> CallScan:
    """What is left of a call without its special tokens: its JSON, or its name and then JSON."""
    name = yield from scanner.run(NAME)
    if not name:
        return (yield from read_untagged_calls(scanner, tools))
    if name in tools and (yield from scanner.peek("{")):
        return [Parsed(name, (yield from read_arguments(scanner)))]
    return None


def _unquoted_arguments(call: Parsed, tools: Tools, dialect: Dialect | None) -> Json:
    """Models often write a list or an object as a string, and some any value."""
    starts = "" if dialect and dialect.quotes_every_value else ("[", "{")
    quoted = [key for key, value in call.arguments.items() if isinstance(value, str) and value.startswith(starts)]
    if not quoted:
        return call.arguments
    parameters = parameters_of(call.name, tools)
    arguments = dict(call.arguments)
    for key in quoted:
        types = parameters.types_of(parameters.properties.get(key))
        if types and "string" not in types:
            arguments[key] = typed_value(arguments[key], types)
    return arguments


class OutputParser:
    def __init__(self, output_format: OutputFormat, tools: Tools, circumstances: Circumstances) -> None:
        self._format = output_format
        self._tools = tools
        self._circumstances = circumstances
        self._scanner = Scanner()
        self._out: list[Event] = []
        self._hidden = 0  # characters ahead that came from the prompt, and must not be shown as the model's
        self._blank: list[str] | None = []  # white space that counts only if prose follows; None within prose
        self._is_reasoning = False  # reasoning was never closed, so it lasts until a call
        self._missing_closers: set[str] = set()  # known not to come any more
        self._ends_in_call = False
        self._hit_limit = False
        self.calls = 0
        self.began_with_call: bool | None = None  # None until there is something visible

        dialect = output_format.dialect
        reads_output = dialect and (tools or dialect.write_answer("", []))
        self._openers = dialect.openers if dialect and reads_output else ()
        self._first_openers = dialect.first_openers_for(tools) if dialect and reads_output else ()
        self._parsing = self._parse()

    def feed(self, events: list[Event]) -> list[Event]:
        self._out = []
        for event in events:
            if type(event) is Text:
                self._scanner.feed(event.text)
                next(self._parsing, None)
            elif type(event) is Finish:
                self._finish(event)
            else:
                self._out.append(event)
        return self._out

    def _finish(self, finish: Finish) -> None:
        self._hit_limit = finish.reason != "stop"
        self._scanner.ended = True
        self._scanner.cut = self._hit_limit or finish.guessed or self._circumstances.may_be_stopped
        self._scanner.implied_brackets = 0 if self._hit_limit else self._circumstances.implied_brackets
        next(self._parsing, None)
        if self._blank and not self.calls:
            self._out.append(Text("".join(self._blank)))
        reason = finish.reason
        if reason == "stop" and finish.guessed and self._ends_in_call:
            reason = "length"
        if reason == "stop" and self.calls:
            reason = "tool_calls"
        self._out.append(Finish(reason, finish.usage, stop_string=finish.stop_string))

    def _parse(self) -> Scan[None]:
        scanner = self._scanner
        yield from self._read_reasoning(self._circumstances.thinking_closer)
        if self._circumstances.start:
            yield from self._resume()
        # Reasoning opens in the midst of prose only with a special token, which cannot be a mere mention.
        thinking_openers = tuple(filter(has_bar, self._format.thinking))
        markers = (*self._format.markup, *thinking_openers, *self._openers)
        at_boundary = True  # at the start, or after markup or a call
        while True:
            marker = None
            if at_boundary:
                yield from self._read_reasoning("")
                if self._circumstances.lacks_special_tokens and (yield from self._read_stripped()):
                    continue
                marker = yield from self._comes_next(*self._first_openers)
            marker = marker or (yield from scanner.until(markers, self._emit_prose))
            if marker is None:
                return
            if marker in self._format.markup:
                self._pass_over(scanner.skip(len(marker)))
                at_boundary = True
            elif marker in thinking_openers:
                scanner.skip(len(marker))
                yield from self._read_reasoning(self._format.thinking[marker])
                at_boundary = True
            else:
                at_boundary = yield from self._read_marked(marker)

    def _pass_over(self, markup: str) -> None:
        self._hidden = max(self._hidden - len(markup), 0)

    def _emit_reasoning(self, text: str) -> None:
        self._out.append(Reasoning(text))

    def _emit_prose(self, text: str) -> None:
        if self._is_reasoning:
            self._emit_reasoning(text)
            return
        if self._hidden:
            shown = text[self._hidden :]
            self._pass_over(text)
            text = shown
        if self._blank is not None:
            self._blank.append(text)
            if not text.strip() and len(self._blank) < _MAX_BLANK_PIECES:
                return
            text = "".join(self._blank)
            self._blank = None
            self.began_with_call = bool(self.began_with_call)
        if text:
            self._out.append(Text(text))

    def _emit_calls(self, calls: list[Parsed], written: str) -> None:
        calls = [Parsed(offered_name(call.name, self._tools), call.arguments) for call in calls]
        if calls and self.began_with_call is None:
            self.began_with_call = True
        if calls and not any(call.name in self._tools for call in calls):
            self._emit_prose(written)
            return
        self._pass_over(written)
        self._is_reasoning = False
        for call in calls:
            values = _unquoted_arguments(call, self._tools, self._format.dialect)
            arguments = _SURROGATE.sub("\ufffd", spaced(values))
            if self._circumstances.has_escapes:
                arguments = unescape(arguments)
            if call.name in self._tools:
                call_id = new_id("call_")
                self._out += (CallStart(call_id, call.name), CallArguments(call_id, arguments), CallEnd(call_id))
                self._blank = []
                self.calls += 1
            else:
                name = _SURROGATE.sub("\ufffd", spaced(call.name))
                self._emit_prose(f'{{"name": {name}, "arguments": {arguments}}}')

    def _comes_next(self, *options: str) -> Scan[str | None]:
        """The option that comes next after any white space. The space is skipped only if there is one."""
        if not options:
            return None
        scanner = self._scanner
        scanner.mark()
        try:
            yield from scanner.run(SPACE)
            found = yield from scanner.peek(*options)
        except Malformed:
            found = None
        if found:
            self._pass_over(scanner.marked())
        else:
            scanner.rewind()
        return found

    def _read_reasoning(self, closer: str) -> Scan[None]:
        """Read any blocks of reasoning that come next. `closer` is given if one is open already."""
        scanner = self._scanner
        thinking = self._format.thinking
        while True:
            marker = yield from self._comes_next(*thinking, *thinking.values())
            if marker and marker in thinking:
                scanner.skip(len(marker))
                closer = thinking[marker]
            elif marker and not closer:  # some models close reasoning that they never opened
                closer = marker
            if not closer:
                return
            yield from scanner.run(SPACE)
            if not (yield from self._read_until_closer(closer)):
                return
            scanner.skip(len(closer))
            yield from scanner.run(SPACE)
            closer = ""

    def _read_until_closer(self, closer: str) -> Scan[bool]:
        """A call inside reasoning is a draft if the closer follows, and else a real call. So it is held back."""
        scanner = self._scanner
        call_openers = [opener for opener in self._openers if len(opener) > 1 and self._tools]
        # Where special tokens frame reasoning, any other part's frame ends it too, such as the answer's opener.
        frames = filter(has_bar, self._format.markup if has_bar(closer) else ())
        found = yield from scanner.until((closer, *call_openers, *frames), self._emit_reasoning)
        if found == closer or found not in call_openers:
            return found == closer
        if closer in self._missing_closers:
            self._is_reasoning = True
            return False
        scanner.mark()
        try:
            found = yield from scanner.until((closer,), lambda text: None)
            scanner.check_size()
        except Malformed:  # too long to be held
            self._emit_reasoning(scanner.marked())
            return (yield from scanner.until((closer,), self._emit_reasoning)) is not None
        if found or self._hit_limit:
            self._emit_reasoning(scanner.marked())
            return found is not None
        scanner.rewind()
        self._missing_closers.add(closer)
        self._is_reasoning = True
        return False

    def _resume(self) -> Scan[None]:
        """Put the prompt's part of the answer before the output, once, whether or not the server repeats it."""
        dialect = self._format.dialect
        if dialect is None:
            return
        start = self._circumstances.start
        prose = self._circumstances.start_prose
        repeats = [text for text in (start, start.removeprefix(dialect.lead), prose) if text]
        restarts = () if prose else dialect.restarts(self._tools)
        found = yield from self._comes_next(*repeats, *restarts)
        if found is None or found in repeats:
            self._scanner.skip(len(found or ""))
            self._scanner.push(start)
            self._hidden = 0 if prose or found == start else len(start)

    def _read_stripped(self) -> Scan[bool]:
        scanner = self._scanner
        scanner.mark()
        try:
            yield from scanner.run(SPACE)
            calls = yield from _read_stripped_calls(scanner, self._tools)
        except Malformed:
            self._ends_in_call = scanner.cut and scanner.exhausted
            self._emit_prose(scanner.marked())
            return False
        if calls is None:
            scanner.rewind()
            return False
        self._emit_calls(calls, scanner.marked())
        return True

    def _read_marked(self, opener: str) -> Scan[bool]:
        """Let the dialect read what follows an opener. False if that came back as text."""
        scanner = self._scanner
        dialect = self._format.dialect
        assert dialect
        scanner.mark()
        try:
            calls = yield from dialect.read(scanner, opener, self._tools)
            scanner.check_size()
        except Malformed:
            self._emit_malformed(scanner.marked(), opener)
            return False
        if calls is None:
            scanner.rewind()
            self._emit_prose(scanner.skip(1))
            return False
        calls_before = self.calls
        written = scanner.marked()
        self._emit_calls(calls, written)
        if self.calls == calls_before:
            return not calls
        if written.rstrip().endswith(dialect.stops):  # a server without stop strings lets the model go on
            yield from scanner.until((), lambda text: None)
        yield from self._skip_closers(dialect)
        return True

    def _emit_malformed(self, written: str, opener: str) -> None:
        if self.began_with_call is None:
            self.began_with_call = True
        self._ends_in_call = self._scanner.cut and self._scanner.exhausted
        is_cut_call = self._ends_in_call and len(opener) > 1 and not self._hidden
        self._emit_prose(written.removeprefix(opener) if is_cut_call else written)

    def _skip_closers(self, dialect: Dialect) -> Scan[None]:
        """Closers and separators that follow a call belong to it, be they doubled, stray or cut short."""
        while found := (yield from self._comes_next(*dialect.closers, *dialect.openers, *_STRAY_PUNCTUATION)):
            if found in dialect.openers and found not in dialect.closers:
                return
            self._scanner.skip(len(found))
        if self._scanner.cut:
            self._scanner.skip_start_of(dialect.closers)
