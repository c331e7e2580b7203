"""Llama 3.1 and later: a call is untagged JSON, or a list of calls in Python's syntax."""

from ..jsonio import spaced
from ..prompts.templates import LLAMA3, SPECIAL_TOKEN, Turn
from ..request import Tool
from .base import Called, CallScan, Dialect, Parsed, Result, Tools, call_object, call_object_start, read_call_objects
from .gorilla import read_more_python_calls, read_python_call
from .literals import properties_of, typed, types_of
from .scanner import Malformed, Scanner

_TAG = "<|python_tag|>"
_FIRST_KEYS = ("name", "type", "function", "parameters", "arguments")
_STARTS = tuple(
    f"{{{space}{quote}{key}{quote}" for key in _FIRST_KEYS for space in ("", " ", "\n  ", "\n    ") for quote in "\"'"
)
_LIST_STARTS = tuple(f'[{outer}{{{inner}"name"' for outer in ("", " ", "\n  ") for inner in ("", " ", "\n    "))


def _containers_unquoted(call: Parsed, tools: Tools) -> Parsed:
    """Llama often writes a list or an object as a string."""
    schema = tools[call.name].parameters if call.name in tools else {}
    for key, value in call.arguments.items():
        if isinstance(value, str) and types_of(properties_of(schema).get(key), schema) in (["array"], ["object"]):
            call.arguments[key] = typed(value, key, schema)
    return call


class Llama3(Dialect):
    template = LLAMA3
    needs_prompt = True
    json_arguments = True
    markers = (SPECIAL_TOKEN,)
    openers = (_TAG, "{", "[")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        has_system = turns[0].role == "system"
        system = Turn("system", "Environment: ipython\n\n" + (turns[0].text if has_system else ""))
        lead_in = (
            "You can call the functions below. To call one, answer with JSON in the form "
            f'{{"name": function name, "parameters": object of arguments}}, using literal values. {demands}'
        )
        listed = "\n\n".join([lead_in.strip(), *(spaced(tool.wrapped(), indent=4) for tool in tools)])
        rest = turns[has_system:]
        if (first := next((at for at, turn in enumerate(rest) if turn.role == "user"), None)) is None:
            return [system, Turn("user", listed), *rest]
        return [system, *rest[:first], Turn("user", f"{listed}\n\n{rest[first].text}"), *rest[first + 1 :]]

    def write_answer(self, text: str, calls: list[Called]) -> str:
        return "\n".join(filter(None, (text, "; ".join(call_object(call, "parameters") for call in calls))))

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("ipython", spaced(result.text)) for result in results]

    def call_start(self, name: str | None) -> str:
        return call_object_start(name, "parameters")

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return (_TAG, *(f'{{"name": {spaced(name)}, "{key}"' for name in tools for key in ("parameters", "arguments")))

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        if (yield from scanner.accept(_TAG)):
            return []
        if opener == "[" and (yield from scanner.peek(*(f"[{name}(" for name in tools))):
            scanner.skip(1)
            first = yield from read_python_call(scanner, tools)
            calls = [*filter(None, [first]), *(yield from read_more_python_calls(scanner, tools))]
            if not (yield from scanner.after_space("]")) and not scanner.exhausted:
                raise Malformed
            return calls
        if not (yield from scanner.peek(*(_STARTS if opener == "{" else _LIST_STARTS))):
            return None
        calls = yield from read_call_objects(scanner, tagged=False)
        return [_containers_unquoted(call, tools) for call in calls]
