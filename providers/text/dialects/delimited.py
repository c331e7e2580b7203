"""Dialects that a few patterns describe in full. Each class here is a form, and families.py has its delimiters."""

import re
from abc import abstractmethod

from ...core.jsonio import spaced
from ...core.request import Tool
from ..parsing.base import DEFAULT_PERSONA, CallScan, Dialect, Parsed, Tools, with_system
from ..parsing.json_calls import at_bracket, read_arguments, read_call_objects
from ..parsing.python_calls import python_arguments, read_whole_python_list, with_inner_quotes_escaped
from ..parsing.scanner import NAME, SPACE, Malformed, Scan, Scanner
from ..templates.built_in import Turn
from ..templates.escaping import TOKEN, Escaper, has_bar, is_everyday_tag
from ..templates.messages import Called, Result
from .hermes import write_tool_responses

_FIELD = re.compile(r"\{(calls|name|number|arguments|key|type|is_string|value|text)\}")
_SAMPLE_VALUES = {"parameter_name": "value"}
_SAMPLE_CALL = Called("call00000", "function_name", spaced(_SAMPLE_VALUES), _SAMPLE_VALUES)


def fill(pattern: str, **fields: object) -> str:
    """Like `str.format`, but any other brace is text."""
    return _FIELD.sub(lambda match: str(fields[match[1]]), pattern)


def before(pattern: str, field: str) -> str:
    return pattern.partition(f"{{{field}}}")[0]


def after(pattern: str, field: str) -> str:
    return pattern.partition(f"{{{field}}}")[2]


def head_of(pattern: str) -> str:
    """The fixed text that a pattern starts with. Models are careless with the quotes and spaces around it."""
    return _FIELD.split(pattern)[0].strip().rstrip('"')


def present(*markers: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, markers)))


class Delimited(Dialect):
    """`section` holds the `{calls}` of an answer. `call` has `{name}`, `{arguments}` and perhaps `{number}`."""

    needs_own_template = True
    section = "{calls}"
    call = ""
    separator = ""  # between calls
    answer = "{text}"
    argument = ""  # for the forms that delimit each argument

    def __init__(self) -> None:
        self.section_opener = head_of(self.section)
        self.section_closer = after(self.section, "calls").strip()
        self.call_opener = head_of(self.call)
        self.call_closer = after(self.call, "arguments").strip()
        self.openers = present(self.section_opener, self.call_opener)
        self.closers = present(self.call_closer, self.section_closer)

        patterns = [self.section, self.call, self.argument, self.answer, *self.markup]
        tokens = present(*TOKEN.findall(" ".join(patterns)))
        self.special_tokens = present(*self.special_tokens, *filter(has_bar, tokens))
        distinct = (token for token in tokens if not is_everyday_tag(token))
        self.markers = (*map(re.escape, present(*self.special_tokens, *distinct)), "</?tool_response>")

    @abstractmethod
    def write_arguments(self, call: Called) -> str: ...

    def write_calls(self, calls: list[Called]) -> str:
        written = (
            fill(self.call, name=call.name, number=number, arguments=self.write_arguments(call))
            for number, call in enumerate(calls)
        )
        return fill(self.section, calls=self.separator.join(written))

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        return with_system(
            turns,
            "# Tools",
            "You can call these functions:\n" + "\n".join(spaced(tool.bare()) for tool in tools),
            f"To call one, write exactly this form:\n{self.write_calls([_SAMPLE_CALL])}",
            demands,
            default=DEFAULT_PERSONA,
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        prose = fill(self.answer, text=text) if text or not calls else ""
        return prose + self.write_calls(calls) if calls else prose

    def write_results(self, results: list[Result]) -> list[Turn]:
        return write_tool_responses(results)

    def call_start(self, name: str | None) -> str:
        start = before(self.section, "calls") + before(self.call, "arguments" if name else "name")
        return fill(start, name=name, number=0).rstrip(" ")

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        """One call. The next one's opener brings the parser back here."""
        if self.section_opener:
            yield from scanner.accept(self.section_opener)
        yield from scanner.run(SPACE)
        if self.call_opener and not (yield from scanner.accept(self.call_opener)):
            return None
        return (yield from self.read_call(scanner, tools))

    def read_call(self, scanner: Scanner, tools: Tools) -> CallScan:
        """What follows the call's opener."""
        raise NotImplementedError


class JsonObjects(Delimited):
    """Calls are JSON objects that hold the name, in a list or one after another."""

    json_arguments = True
    call = '{"name": "{name}", "arguments": {arguments}}'
    separator = ", "

    def __init__(self) -> None:
        super().__init__()
        self.openers = (self.section_opener.partition("\n")[0].rstrip("[ "),)
        self.closers = present(self.section_closer.lstrip("] \n"))

    def write_arguments(self, call: Called) -> str:
        return call.json

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        yield from scanner.after_space("```json", "```")
        if not (yield from at_bracket(scanner)):
            return None
        calls: list[Parsed] = []
        while not calls or (yield from at_bracket(scanner, "{")):
            calls += yield from read_call_objects(scanner, *self.closers, *self.openers)
            yield from scanner.after_space(",")
        yield from scanner.accept("```")
        return calls


class PythonList(Delimited):
    """Calls are a list in Python's syntax."""

    call = "{name}({arguments})"
    separator = ", "

    def __init__(self) -> None:
        super().__init__()
        self.openers = (self.section_opener.rstrip("[ \n"),)
        self.closers = present(self.section_closer.lstrip("] \n"))

    def write_arguments(self, call: Called) -> str:
        return Escaper(self.markers + self.template.markers).json(python_arguments(call))

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        yield from scanner.run(SPACE)
        pieces: list[str] = []
        if (yield from scanner.until(self.closers, pieces.append)) is None and scanner.cut:
            raise Malformed
        text = "".join(pieces)
        try:
            calls = read_whole_python_list(text, tools)
        except Malformed:
            calls = read_whole_python_list(with_inner_quotes_escaped(text), tools)
        if calls is None:
            raise Malformed
        return calls


class NameThenJson(Delimited):
    """A call is a name, a delimiter, and its arguments as a JSON object."""

    json_arguments = True

    def __init__(self) -> None:
        super().__init__()
        # An id or a type may stand between the opener and the name, and then a second token follows it.
        tokens = TOKEN.findall(before(self.call, "name"))
        self.call_opener = tokens[0] if tokens else self.call_opener
        self._name_openers = tokens[1:]
        self._after_name = after(before(self.call, "arguments"), "name")
        self.openers = present(self.section_opener, self.call_opener)
        self.closers = present(self.call_closer.strip("`\n"), self.section_closer)

    def write_arguments(self, call: Called) -> str:
        return call.json

    def _read_word(self, scanner: Scanner) -> Scan[str]:
        yield from scanner.run(SPACE)
        return (yield from scanner.run(NAME))

    def read_call(self, scanner: Scanner, tools: Tools) -> CallScan:
        name = yield from self._read_word(scanner)
        for name_opener in self._name_openers:
            yield from scanner.expect(name_opener)
            name = yield from self._read_word(scanner)
        if not name:
            raise Malformed
        if name not in tools:
            name = re.sub(r":\d+\Z", "", name)  # Kimi numbers its calls
        for delimiter in TOKEN.findall(self._after_name) or self._after_name.split():
            yield from scanner.after_space(delimiter)
        yield from scanner.after_space("```json", "```")
        yield from scanner.run(SPACE)
        if (yield from scanner.peek(*self.closers)):
            return [Parsed(name, {})]
        arguments = yield from read_arguments(scanner, "```", *self.closers, *self.openers)
        yield from scanner.after_space("```")
        return [Parsed(name, arguments)]
