"""MeetKai's Functionary, versions 2 and 3: every part of an answer has a recipient, and `all` is the user."""

from ..prompts.templates import LLAMA3, SPECIAL_TOKEN, Frame, Turn
from ..request import Tool
from .base import Called, CallScan, Dialect, Parsed, Result, Tools, as_arguments, at_bracket, with_system
from .hermes import NAME
from .literals import properties_of, read_value
from .scanner import Malformed, Scanner
from .typescript import namespace

_FROM_ASSISTANT = "<|from|>assistant\n<|recipient|>"


class _Functionary(Dialect):
    needs_prompt = True
    json_arguments = True
    arguments_as_text = True
    between = ""  # the parts of an answer
    after_recipient: tuple[str, ...] = ()  # the first is the proper one

    def write_answer(self, text: str, calls: list[Called]) -> str:
        parts = [("all", text)] * (bool(text) or not calls) + [(call.name, call.json) for call in calls]
        return self.between.join(f"{self.lead}{to}{self.after_recipient[0]}{content}" for to, content in parts)

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", result.text, result.name) for result in results]

    def call_start(self, name: str | None) -> str:
        return self.lead + (name + self.after_recipient[0] if name else "")

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return self.openers

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        spaced = yield from scanner.accept(" ")
        # Wait only for a name that can count, so that prose without a header still streams at once.
        if self.between == "" and (spaced or not (yield from scanner.peek("all", "functions.", *tools))):
            return None
        name = yield from scanner.run(NAME)
        if not (yield from scanner.accept(*self.after_recipient)):
            return None
        if name == "all" and not ("all" in tools and (yield from scanner.peek("{"))):
            return []
        if (yield from at_bracket(scanner, "{")):
            return [Parsed(name, as_arguments(read_value((yield from scanner.bracketed(*self.openers)))))]
        if name == "python" and name in tools:  # it carries raw code
            code: list[str] = []
            if (yield from scanner.until(self.openers if self.between else (), code.append)) is None and scanner.cut:
                raise Malformed
            return [Parsed(name, {next(iter(properties_of(tools[name].parameters)), "code"): "".join(code)})]
        raise Malformed


class FunctionaryV2(_Functionary):
    template = Frame(
        around={
            "*": ("<|from|>{role}\n<|recipient|>all\n<|content|>", "\n"),
            "tool": ("<|from|>{name}\n<|recipient|>all\n<|content|>", "\n"),
            "assistant": ("", "<|stop|>\n"),
        },
        opening=_FROM_ASSISTANT,
        stops=("<|stop|>",),
        markers=(SPECIAL_TOKEN, r"</?s>"),
    )
    lead, between = _FROM_ASSISTANT, "\n"
    # Decoding may put a space after a special token.
    after_recipient = ("\n<|content|>", "\n <|content|>", "<|content|>")
    openers = tuple(
        f"{newline}<|from|>{space}assistant\n<|recipient|>" for newline in ("\n", "") for space in ("", " ")
    )
    markers = (SPECIAL_TOKEN,)
    special_tokens = ("<|from|>", "<|recipient|>", "<|content|>", "<|stop|>")

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        persona = f"You are a helpful assistant. You call functions, with fitting input, when that is needed. {demands}"
        return [Turn("system", namespace(tools)), Turn("system", persona.strip()), *turns]


class FunctionaryV3(_Functionary):
    template = LLAMA3
    lead = ">>>"
    after_recipient = ("\n",)
    openers = (">>>",)
    markers = (">>>",)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        rules = (
            "You can call the functions below when they are needed. Give each part of your answer a recipient: "
            "a function's name, followed by its arguments as JSON, or all, followed by text for the user.\n"
            ">>>${recipient}\n${content}"
        )
        return [*with_system([], rules, demands, namespace(tools)), *turns]
