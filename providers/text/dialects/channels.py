"""Dialects in which one answer is several messages, each with a header that says what it is or whom it is for."""

import re

from ..parsing.base import CallScan, Parsed, Tools
from ..parsing.json_calls import read_arguments
from ..parsing.scanner import NAME, Scanner
from ..templates.messages import Called
from .delimited import Delimited, JsonObjects
from .tagged import TaggedArguments

_RECIPIENT = re.compile(r"to=([\w.:/-]+)")


class Harmony(Delimited):
    """gpt-oss. The recipient may stand before the channel or after it."""

    json_arguments = True
    call = " to=functions.{name}<|channel|>commentary json<|message|>{arguments}"
    separator = "<|end|><|start|>assistant"
    answer = "<|channel|>final<|message|>{text}"
    # Some tokenizers, such as LLM-jp's, decode a space after each special token.
    markup = ("<|start|>assistant", "<|start|> assistant", "<|end|>")
    thinking = (("<|channel|>analysis<|message|>", "<|end|>"), ("<|channel|> analysis<|message|>", "<|end|>"))
    efforts = ("low", "medium", "high")
    special_tokens = ("<|constrain|>",)
    first_openers = ("to=",)

    def __init__(self) -> None:
        super().__init__()
        self.openers = ("<|channel|>",)

    def write_arguments(self, call: Called) -> str:
        return call.json

    def write_answer(self, text: str, calls: list[Called]) -> str:
        if text and calls:
            return f"<|channel|>commentary<|message|>{text}{self.separator}{self.write_calls(calls)}"
        return super().write_answer(text, calls)

    def restarts(self, tools: Tools) -> tuple[str, ...]:
        return (*self.openers, *self.first_openers)

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        pieces = [scanner.skip(len(opener))]
        found = yield from scanner.until(("<|message|>", "<|channel|>"), pieces.append)
        header = "".join(pieces)
        recipient = _RECIPIENT.search(header)
        is_call = recipient is not None and recipient[1] not in ("assistant", "user")
        if found == "<|channel|>" and not is_call:
            return []  # that channel says what the message is
        yield from scanner.text_until("<|message|>")
        if recipient and is_call:
            return [Parsed(recipient[1], (yield from read_arguments(scanner, "<|call|>", *self.markup)))]
        if header.startswith("<|channel|> "):
            yield from scanner.accept(" ")
        return []


class Muse(TaggedArguments):
    """The header names the tool, and the message's XML names it again."""

    section = "<atem:function_calls>\n{calls}</atem:function_calls>"
    call = '<atem:invoke name="{name}">\n{arguments}</atem:invoke>\n'
    argument = '<atem:parameter name="{key}">{value}</atem:parameter>\n'
    answer = " to=user<|message|>{text}"
    markup = ("<|start|>assistant", "<|eom|>")
    thinking = (("to=self<|message|>", "<|eom|>"),)
    first_openers = ("to=", "<|message|>")

    def call_start(self, name: str | None) -> str:
        return f" to={name}<|message|>{super().call_start(name)}" if name else " to="

    def read(self, scanner: Scanner, opener: str, tools: Tools) -> CallScan:
        if opener not in self.first_openers:
            return (yield from super().read(scanner, opener, tools))
        yield from scanner.accept("to=")
        yield from scanner.run(NAME)
        return [] if (yield from scanner.accept("<|message|>")) else None


class Inkling(JsonObjects):
    """The header names the tool, and the message's JSON names it again."""

    section = "<|content_invoke_tool_json|>{calls}"
    call = '{"name": "{name}", "args": {arguments}}'
    answer = "<|content_text|>{text}"
    markup = ("<|message_model|>", "<|content_text|>", "<|end_message|>")
    thinking = (("<|content_thinking|>", "<|end_message|>"),)

    def first_openers_for(self, tools: Tools) -> tuple[str, ...]:
        return tuple(name + self.section_opener for name in tools)

    def call_start(self, name: str | None) -> str:
        return (name or "") + super().call_start(name)
