"""Qwen3-Coder and Qwen3.5: Hermes's outer tags around XML with raw values. It lists its tools as XML too."""

from typing import Any

from ...core.jsonio import Json, spaced
from ...core.request import Tool
from ..parsing.base import DEFAULT_PERSONA, with_system
from ..parsing.parameters import ExpansionBudget, Parameters
from ..templates.built_in import Turn
from ..templates.messages import Called, paragraphs
from .tagged import TaggedArguments

_SAMPLE_CALL = Called("", "function_name", "", {"parameter_name": "the value, which may\nhave several lines"})


def _raw(value: Any) -> str:
    return spaced(value) if isinstance(value, dict | list) else str(value)


def _elements(fields: Json, *skipped: str) -> str:
    return "".join(f"<{key}>{_raw(value)}</{key}>\n" for key, value in fields.items() if key not in skipped)


def _describe(tool: Tool, budget: ExpansionBudget) -> str:
    parameters = Parameters(tool.parameters, budget)
    pieces = ["<function>\n", _elements(tool.bare(), "parameters"), "<parameters>\n"]
    for name, given in parameters.properties.items():
        schema = parameters.resolve(given)
        head = {"name": name, "type": " | ".join(parameters.type_names(schema))}
        pieces.append(f"<parameter>\n{_elements(head)}{_elements(schema, 'type')}</parameter>\n")
    pieces.append(_elements(tool.parameters, "type", "properties"))
    return "".join(pieces) + "</parameters>\n</function>"


class QwenCoder(TaggedArguments):
    needs_own_template = False
    section = "<tool_call>\n{calls}\n</tool_call>"
    call = "<function={name}>\n{arguments}</function>"
    separator = "\n</tool_call>\n<tool_call>\n"
    argument = "<parameter={key}>\n{value}\n</parameter>\n"

    def __init__(self) -> None:
        super().__init__()
        self.markers += (r"<(?:function|parameter)=",)

    def write_value(self, value: Any) -> str:
        return _raw(value)

    def offer(self, turns: list[Turn], tools: list[Tool], demands: str) -> list[Turn]:
        if not tools:
            return turns
        budget = ExpansionBudget()
        return with_system(
            turns,
            "# Tools",
            "You can call these functions:",
            "<tools>\n" + "\n".join(_describe(tool, budget) for tool in tools) + "\n</tools>",
            "To call one, write exactly this form, with every required parameter, and write nothing after it:",
            self.write_calls([_SAMPLE_CALL]),
            demands,
            default=DEFAULT_PERSONA,
        )

    def write_answer(self, text: str, calls: list[Called]) -> str:
        return paragraphs(text, self.write_calls(calls)) if calls else text
