"""The form in which each argument stands between tags of its own. Strings are raw, so the schema gives the types."""

import re
from collections.abc import Container
from typing import Any, NamedTuple

from ...core.jsonio import Json, spaced
from ..parsing.base import CallScan, Parsed, Tools, parameters_of
from ..parsing.json_calls import at_bracket, read_arguments, read_call_objects
from ..parsing.parameters import Parameters, json_type, typed_value
from ..parsing.scanner import NAME, SPACE, Malformed, Scan, Scanner
from ..templates.messages import Called
from .delimited import Delimited, after, before, fill, head_of, present

_SPACE_OR_QUOTES = re.compile(r"""[\s"']*""")
_KEY = re.compile(r'[^<>"\n]*')
_LAST_TAG = re.compile(r"<[^<>]*>\Z|\S\Z")
_SAYS_STRING = re.compile(r'string="true"|type="string"')
_SAYS_JSON = re.compile(r'string="false"|type="\w+"')
_CDATA_OPENER = "<![CDATA["


def _last_tag(pattern: str) -> str:
    found = _LAST_TAG.search(pattern.strip())
    return found[0] if found else ""


class _Value(NamedTuple):
    text: str
    next_key: str | None = None  # if the next argument began in place of this one's closer
    closed_call: bool = False  # likewise the call's closer


class TaggedArguments(Delimited):
    """`argument` has `{key}` and `{value}`, and may say the value's `{type}`, or whether it `{is_string}`."""

    also_reads_json = True

    def __init__(self) -> None:
        super().__init__()
        self.name_end = _last_tag(after(before(self.call, "arguments"), "name"))
        self.argument_opener = head_of(self.argument)
        self.key_end = _last_tag(after(before(self.argument, "value"), "key"))
        self.value_closer = after(self.argument, "value").strip()
        self.pads_values = before(self.argument, "value").endswith("\n")
        self.argument_markers = tuple(map(re.escape, present(self.argument_opener, self.value_closer, *self.closers)))

    def write_value(self, value: Any) -> str:
        return value if isinstance(value, str) else spaced(value)

    def write_arguments(self, call: Called) -> str:
        return "".join(
            fill(
                self.argument,
                key=key,
                value=self.write_value(value),
                type=json_type(value).replace("integer", "number"),
                is_string=spaced(isinstance(value, str)),
            )
            for key, value in call.values.items()
        )

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        is_in_call = opener == self.call_opener or (yield from scanner.after_space(self.call_opener))
        if (yield from at_bracket(scanner, "{")):  # the model has slipped into JSON
            return (yield from read_call_objects(scanner, *self.closers))
        return (yield from self.read_call(scanner, tools)) if is_in_call else None

    def read_call(self, scanner: Scanner, tools: Tools) -> CallScan:
        yield from scanner.run(_SPACE_OR_QUOTES)
        name = yield from scanner.run(NAME)
        if not name:
            return None
        if self.name_end:
            yield from scanner.text_until(self.name_end, "\n")
        if (yield from at_bracket(scanner, "{")):
            return [Parsed(name, (yield from read_arguments(scanner, *self.closers)))]
        return [Parsed(name, (yield from self.read_arguments(scanner, parameters_of(name, tools))))]

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Scan[Json]:
        arguments: Json = {}
        key = yield from self._read_next_key(scanner)
        while key is not None:
            attributes = yield from scanner.text_until(self.key_end)
            arguments[key] = None  # so that it counts as seen
            value = yield from self._read_value(scanner, parameters.properties, arguments)
            arguments[key] = self._typed(value.text, attributes, parameters.types_of(parameters.properties.get(key)))
            if value.closed_call:
                return arguments
            key = value.next_key or (yield from self._read_next_key(scanner))
        yield from self.read_call_end(scanner)
        return arguments

    def read_call_end(self, scanner: Scanner) -> Scan[None]:
        """The closer may be missing before the next call, or where the model has stopped by itself."""
        if (yield from scanner.after_space(*self.closers)) or (yield from scanner.peek(*self.openers)):
            return
        if scanner.cut or not scanner.exhausted:
            raise Malformed

    def _typed(self, text: str, attributes: str, types: list[str]) -> Any:
        if self.pads_values:
            text = text.removeprefix("\n").removesuffix("\n")
        if _SAYS_STRING.search(attributes) and (not types or "string" in types):
            return text
        if _SAYS_JSON.search(attributes) and types != ["string"]:
            types = [name for name in types if name != "string"]
        return typed_value(text, types)

    def _read_next_key(self, scanner: Scanner) -> Scan[str | None]:
        if not (yield from scanner.after_space(self.argument_opener)):
            return None
        yield from scanner.run(_SPACE_OR_QUOTES)
        return (yield from scanner.run(_KEY)).strip(" '")

    def _read_value(self, scanner: Scanner, declared: Container[str], seen: Container[str]) -> Scan[_Value]:
        """A closing tag may be missing, or be part of the value, so what follows it decides."""
        markers = (self.value_closer, self.argument_opener, *self.closers)
        pieces = [""]
        inner_elements = 0
        while found := (yield from scanner.until(markers, pieces.append)):
            starts_line = pieces[-1].endswith("\n")
            scanner.skip(len(found))
            if found == self.argument_opener:
                quote = yield from scanner.run(_SPACE_OR_QUOTES)
                key = yield from scanner.run(_KEY)
                if starts_line and key in declared and key not in seen:
                    return _Value("".join(pieces) if self.pads_values else "".join(pieces)[:-1], next_key=key)
                pieces.append(found + quote + key)
                inner_elements += 1
                continue
            space = yield from scanner.run(SPACE)
            if found == self.value_closer:
                followers = self.closers if inner_elements else (self.argument_opener, *self.closers, *self.openers)
                if (yield from scanner.peek(*followers)) or scanner.exhausted:
                    return _Value("".join(pieces))
                inner_elements = max(inner_elements - 1, 0)
            elif (yield from self._ends_call(scanner, found, starts_line)):
                text = "".join(pieces)
                return _Value(text if self.pads_values else text.removesuffix("\n"), closed_call=True)
            pieces.append(found + space)
        raise Malformed

    def _ends_call(self, scanner: Scanner, closer: str, starts_line: bool) -> Scan[bool]:
        """Whether a call's closer, met inside a value, is the real one."""
        later_closers = self.closers[self.closers.index(closer) + 1 :]
        if starts_line and (yield from scanner.peek(*later_closers, *self.openers)):
            return True
        return scanner.exhausted and (starts_line or not scanner.cut)


class CdataArguments(TaggedArguments):
    """Values that hold markup or several lines are wrapped in CDATA."""

    def write_value(self, value: Any) -> str:
        text = super().write_value(value)
        return f"{_CDATA_OPENER}{text}]]>" if isinstance(value, str) and re.search(r"[<&\n]", text) else text

    def _read_value(self, scanner: Scanner, declared: Container[str], seen: Container[str]) -> Scan[_Value]:
        if (yield from scanner.accept(_CDATA_OPENER)):
            return _Value((yield from scanner.text_until(f"]]>{self.value_closer}")))
        return (yield from super()._read_value(scanner, declared, seen))
