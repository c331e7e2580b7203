"""Fireworks' FireFunction, versions 1 and 2."""

from datetime import date

from ...core.jsonio import Json, spaced
from ...core.request import Tool
from ..parsing.base import CallScan, Dialect, Tools, with_system
from ..parsing.json_calls import at_bracket, call_object, call_object_start, read_call_objects
from ..parsing.scanner import Scanner
from ..templates.built_in import LLAMA3, Frame, Turn
from ..templates.messages import Called, Result

_PERSONA = "You are a helpful assistant who can call functions. Use them when they are needed."
_ROLES = ("system", "functions", "user", "assistant", "tool")


def _listed(tools: list[Tool]) -> str:
    return spaced([tool.bare() for tool in tools], indent=4)


class _FireFunction(Dialect):
    needs_prompt = True
    json_arguments = True
    arguments_as_text = True

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", result.text) for result in results]


class FireFunctionV1(_FireFunction):
    template = Frame(
        bos="<s>",
        around={role: (f"{role.upper()}: ", "\n\n") for role in _ROLES},
        opening="ASSISTANT: ",
        stops=("</s>",),
        markers=(r"</?s>", rf"^(?:{'|'.join(_ROLES).upper()}):"),
    )
    markers = (r"<(?:plain|functioncall)>",)
    openers = ("<functioncall>",)
    first_openers = ("<plain>",)
    closers = ("<plain>",)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        system, *rest = with_system(turns, demands, default=_PERSONA)
        return [system, Turn("functions", _listed(tools)), *rest]

    def for_publisher(self, messages: list[Json], tools: list[Tool]) -> tuple[list[Json], Json]:
        position = 1 if messages[0]["role"] == "system" else 0
        functions = {"role": "functions", "content": _listed(tools)}
        return [*messages[:position], functions, *messages[position:]], {}

    def write_answer(self, text: str, calls: list[Called]) -> str:
        if not calls:
            return f"<plain>{text}"
        return text + "".join(f"<functioncall>{call_object(call)}" for call in calls)

    def call_start(self, name: str | None) -> str:
        return f"<functioncall>{call_object_start(name)}"

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return (*self.openers, *self.first_openers)

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        if scanner.skip(len(opener)) == "<plain>":
            return []
        if not (yield from at_bracket(scanner)):
            return None
        return (yield from read_call_objects(scanner, opener))


class FireFunctionV2(_FireFunction):
    template = LLAMA3
    markers = (r"functools\[",)
    openers = (" functools[", "functools[")
    offer_phrases = ("functools[",)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        return with_system(
            turns,
            "Answer in plain text, or call the functions below. Put all calls in one JSON list after the marker "
            'functools, like this: functools[{"name": NAME, "arguments": {...}}, ...]\n'
            f"Follow each function's schema, and invent no values. {demands}".strip(),
            f"The functions, as JSON:\n{_listed(tools)}\nToday is {date.today():%b %d %Y}.",
            default=_PERSONA,
        )

    def for_publisher(self, messages: list[Json], tools: list[Tool]) -> tuple[list[Json], Json]:
        messages, variables = super().for_publisher(messages, tools)
        return messages, variables | {"functions": _listed(tools), "datetime": f"{date.today():%b %d %Y}"}

    def write_answer(self, text: str, calls: list[Called]) -> str:
        return f"{text} functools[{', '.join(map(call_object, calls))}]" if calls else text

    def call_start(self, name: str | None) -> str:
        return f" functools[{call_object_start(name)}"

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener) - 1)  # the bracket is the list's
        if not (yield from scanner.peek("[{", "[ {", "[\n")):  # functools is an ordinary word too
            return None
        return (yield from read_call_objects(scanner, "functools["))
