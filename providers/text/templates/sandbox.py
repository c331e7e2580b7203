"""Runs a Hugging Face chat template. It is foreign code, so it gets Jinja's sandbox and a time budget."""

import time
from copy import deepcopy

from ...core.jsonio import Json
from ...core.steps import raise_if_abandoned
from .sources import TemplateSource

MAX_SECONDS = 10  # of processor time, for one prompt
MAX_PROMPT_LENGTH = 128 * 1024 * 1024
_FUNCTIONS = ("raise_exception", "strftime_now", "range", "dict", "namespace", "cycler", "joiner")
RESERVED_NAMES = frozenset(("messages", "tools", "add_generation_prompt", "bos_token", "eos_token", *_FUNCTIONS))


class Refused(Exception):
    """The template raised an error."""


class OverBudget(Refused):
    pass


class TimeBudget:
    """Counts this thread's own time, so that a busy machine fails no request."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_SECONDS

    def check(self) -> None:
        raise_if_abandoned()
        if time.thread_time() > self._deadline:
            raise OverBudget(f"it takes more than {MAX_SECONDS} seconds")


class ChatTemplate:
    """`variables` are the route's."""

    def __init__(self, source: TemplateSource, variables: Json) -> None:
        from .jinja import BUDGET, compile_template

        self.source = source
        self._budget_variable = BUDGET
        self.variables: Json = {"bos_token": source.bos_token, "eos_token": source.eos_token} | variables
        self._default = compile_template(source.default)
        self._tool_use = compile_template(source.tool_use)
        self.names = self._default.names | self._tool_use.names

    def run(self, messages: list[Json], variables: Json, uses_tools: bool, budget: TimeBudget) -> str:
        compiled = self._tool_use if uses_tools else self._default
        context = {"add_generation_prompt": True, "documents": None} | deepcopy(self.variables) | variables
        pieces: list[str] = []
        length = 0
        try:
            for piece in compiled.template.generate(context | {"messages": messages, self._budget_variable: budget}):
                pieces.append(piece)
                length += len(piece)
                if length > MAX_PROMPT_LENGTH:
                    raise OverBudget("its output has no end")
        except Refused:
            raise
        except Exception as error:  # a template can raise anything
            raise Refused(str(error)) from None
        return "".join(pieces)
