"""OpenAI's custom tools, whose input is free text. The model gets a function with one string parameter."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..core.changes import Changes
from ..core.errors import bad_gateway
from ..core.jsonio import Json, compact, load_object
from ..core.request import Tool
from .fields import Shape

_PARAMETER = "input"
_SYNTAX_NAMES = {"lark": "Lark grammar", "regex": "regular expression"}


class _Grammar(Shape):
    syntax: Literal["lark", "regex"]
    definition: str


class _Format(Shape):
    type: Literal["text", "grammar"]
    grammar: _Grammar | None = None  # where Chat Completions has it
    syntax: Literal["lark", "regex"] | None = None  # where Responses has it
    definition: str | None = None

    @model_validator(mode="after")
    def _gather_grammar(self) -> Self:
        if self.type == "text":
            self.grammar = None
        elif self.grammar is None:
            if self.syntax is None or self.definition is None:
                raise ValueError("a grammar needs a syntax and a definition")
            self.grammar = _Grammar(syntax=self.syntax, definition=self.definition)
        return self


class CustomTool(Shape):
    """A tool of Responses, or the `custom` object of a tool of Chat Completions."""

    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    format: _Format | None = None

    def tool(self, changes: Changes, cache: Json | None = None) -> Tool:
        # Descriptions of such tools often say "do not wrap this in JSON", which the model can no longer obey.
        hint = "The tool's whole input, exactly as the tool is to get it. What the description says of it applies here."
        grammar = self.format.grammar if self.format else None
        if grammar:
            changes.note("tools.format", "a custom tool's grammar is shown to the model, but not enforced")
            hint += f" It must match this {_SYNTAX_NAMES[grammar.syntax]}:\n{grammar.definition}"
        parameters = {
            "type": "object",
            "properties": {_PARAMETER: {"type": "string", "description": hint}},
            "required": [_PARAMETER],
            "additionalProperties": False,
        }
        return Tool(self.name, self.description or "", parameters, cache=cache)


def arguments_from_input(text: str) -> str:
    """The function's arguments for an earlier call to a custom tool."""
    return compact({_PARAMETER: text})


def input_from_arguments(name: str, arguments: str) -> str:
    """The custom tool's input, from the complete arguments of the model's call. Raises a 502 if they hold none."""
    fields = load_object(arguments) or {}
    text = fields.get(_PARAMETER)
    if text is None and len(fields) == 1:  # small models rename the parameter, as `patch` or `code`
        [text] = fields.values()
    if not isinstance(text, str):
        raise bad_gateway(
            f"The model called the custom tool {name!r} without a text as its input.", "invalid_tool_call"
        )
    return text
