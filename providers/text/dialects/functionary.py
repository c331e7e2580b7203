"""MeetKai's Functionary, versions 2 and 3: every part of an answer has a recipient, and `all` is the user."""

from ...core.request import Tool
from ..parsing.base import CallScan, Dialect, Parsed, Tools, parameters_of, with_system
from ..parsing.json_calls import at_bracket, read_arguments
from ..parsing.scanner import NAME, Malformed, Scanner
from ..templates.built_in import LLAMA3, SPECIAL_TOKEN, Frame, Turn
from ..templates.messages import Called, Result
from ..templates.typescript import namespace

_FROM_ASSISTANT = "<|from|>assistant\n<|recipient|>"


class _Functionary(Dialect):
    needs_prompt = True
    json_arguments = True
    arguments_as_text = True
    separator = ""  # between the parts of an answer
    after_recipient: tuple[str, ...] = ()  # the first is the proper one
    opener_may_be_prose = False

    def write_answer(self, text: str, calls: list[Called]) -> str:
        parts = [(call.name, call.json) for call in calls]
        if text or not calls:
            parts.insert(0, ("all", text))
        return self.separator.join(self.call_start(recipient) + content for recipient, content in parts)

    def write_results(self, results: list[Result]) -> list[Turn]:
        return [Turn("tool", result.text, result.name) for result in results]

    def call_start(self, name: str | None) -> str:
        return self.lead + name + self.after_recipient[0] if name else self.lead

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        scanner.skip(len(opener))
        has_space = yield from scanner.accept(" ")
        # Wait only for a name that can count, so that prose without a header still streams at once.
        if self.opener_may_be_prose and (has_space or not (yield from scanner.peek("all", "functions.", *tools))):
            return None
        name = yield from scanner.run(NAME)
        if not (yield from scanner.accept(*self.after_recipient)):
            return None
        if name == "all" and not ("all" in tools and (yield from scanner.peek("{"))):
            return []
        if name == "python" and name in tools and not (yield from at_bracket(scanner, "{")):
            return (yield from self._read_code(scanner, tools))
        return [Parsed(name, (yield from read_arguments(scanner, *self.openers)))]

    def _read_code(self, scanner: Scanner, tools: Tools) -> CallScan:
        """The recipient `python` gets raw code, not JSON."""
        code: list[str] = []
        next_opener = yield from scanner.until(() if self.opener_may_be_prose else self.openers, code.append)
        if next_opener is None and scanner.cut:
            raise Malformed
        key = next(iter(parameters_of("python", tools).properties), "code")
        return [Parsed("python", {key: "".join(code)})]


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
    lead = _FROM_ASSISTANT
    separator = "\n"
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
    opener_may_be_prose = True
    markers = (">>>",)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        rules = (
            "You can call the functions below when they are needed. Give each part of your answer a recipient: "
            "a function's name, followed by its arguments as JSON, or all, followed by text for the user.\n"
            ">>>${recipient}\n${content}"
        )
        return [*with_system([], rules, demands, namespace(tools)), *turns]
