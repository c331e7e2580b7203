"""Llama 3.1 and later: a call is untagged JSON, or a list of calls in Python's syntax."""

from ...core.jsonio import spaced
from ...core.request import Tool
from ..parsing.base import CallScan, Dialect, Tools
from ..parsing.json_calls import call_object, call_object_start, read_call_objects
from ..parsing.python_calls import read_python_list
from ..parsing.scanner import Scanner
from ..templates.built_in import LLAMA3, SPECIAL_TOKEN, Turn
from ..templates.messages import Called, Result
from .delimited import PythonList

_PYTHON_TAG = "<|python_tag|>"
_PYTHON_START = "<|python_start|>"
_PYTHON_END = "<|python_end|>"
_FIRST_KEYS = ("name", "type", "function", "parameters", "arguments")
_OBJECT_STARTS = tuple(
    f"{{{space}{quote}{key}{quote}" for key in _FIRST_KEYS for space in ("", " ", "\n  ", "\n    ") for quote in "\"'"
)
_LIST_STARTS = tuple(f'[{outer}{{{inner}"name"' for outer in ("", " ", "\n  ") for inner in ("", " ", "\n    "))


def read_untagged_calls(scanner: Scanner, tools: Tools) -> CallScan:
    """Calls that no marker announces, so only their first words tell them from prose."""
    if (yield from scanner.peek(*_OBJECT_STARTS, *_LIST_STARTS)):
        return (yield from read_call_objects(scanner, tagged=False))
    if (yield from scanner.peek("[")):
        return (yield from read_python_list(scanner, tools, _PYTHON_END))
    return None


def _read_after_opener(scanner: Scanner, tools: Tools) -> CallScan:
    if (yield from scanner.accept(_PYTHON_TAG, _PYTHON_START)):
        return []
    return (yield from read_untagged_calls(scanner, tools))


class Llama3(Dialect):
    template = LLAMA3
    needs_prompt = True
    json_arguments = True
    markers = (SPECIAL_TOKEN,)
    openers = (_PYTHON_TAG, _PYTHON_START, "{", "[")
    closers = (_PYTHON_END,)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        has_system = turns[0].role == "system"
        system = Turn("system", "Environment: ipython\n\n" + (turns[0].text if has_system else ""))
        rest = turns[1:] if has_system else turns
        instruction = (
            "You can call the functions below. To call one, answer with JSON in the form "
            f'{{"name": function name, "parameters": object of arguments}}, using literal values. {demands}'
        )
        listed = "\n\n".join([instruction.strip(), *(spaced(tool.wrapped(), indent=4) for tool in tools)])
        first_user = next((index for index, turn in enumerate(rest) if turn.role == "user"), None)
        if first_user is None:
            return [system, Turn("user", listed), *rest]
        question = Turn("user", f"{listed}\n\n{rest[first_user].text}")
        return [system, *rest[:first_user], question, *rest[first_user + 1 :]]

    def write_answer(self, text: str, calls: list[Called]) -> str:
        written = "; ".join(call_object(call, "parameters") for call in calls)
        return "\n".join(filter(None, (text, written)))

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("ipython", spaced(result.text)) for result in results]

    def call_start(self, name: str | None) -> str:
        return call_object_start(name, "parameters")

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        starts = (f'{{"name": {spaced(name)}, "{key}"' for name in tools for key in ("parameters", "arguments"))
        return (_PYTHON_TAG, _PYTHON_START, *starts)

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        return _read_after_opener(scanner, tools)


class Pythonic(PythonList):
    """Reads what `Llama3` reads, but writes the list in Python's syntax."""

    section = "[{calls}]"
    quotes_every_value = True

    def __init__(self) -> None:
        super().__init__()
        self.openers = Llama3.openers
        self.closers = Llama3.closers

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        return _read_after_opener(scanner, tools)
