"""Writes tools as the TypeScript namespace that Functionary models read."""

from typing import Any

from ...core.jsonio import Json, spaced
from ...core.request import Tool
from ...fitting.schemas import required_names
from ..parsing.parameters import ExpansionBudget, Parameters, allowed_values, alternatives_of

_NOTES = {"default": "Default", "format": "Format", "maximum": "Maximum", "minimum": "Minimum"}
_MAX_DEPTH = 8
_INDENT = "    "


def _comment(text: str, indent: str = "") -> str:
    return "".join(f"{indent}// {line}\n" for line in text.splitlines())


def _documentation(schema: Json) -> str:
    description = str(schema.get("description") or "").strip()
    if description and not description.endswith("."):
        description += "."
    notes = [f"{label}={schema[key]}" for key, label in _NOTES.items() if key in schema]
    return " ".join(filter(None, [description, *notes]))


class _TypeWriter:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self.left_references = False

    def _type(self, given: Any, depth: int) -> str:
        if depth > _MAX_DEPTH:
            return "any"
        schema = self._parameters.resolve(given)
        if "$ref" in schema:
            self.left_references = True
            return str(schema["$ref"]).rpartition("/")[2]
        values = allowed_values(schema)
        if values is not None:
            return " | ".join(map(spaced, values))
        if options := alternatives_of(schema):
            return " | ".join(self._type(option, depth + 1) for option in options)
        names = self._parameters.type_names(schema)
        return " | ".join(self._named_type(name, schema, depth) for name in names)

    def _named_type(self, name: str, schema: Json, depth: int) -> str:
        if name == "array":
            item = self._type(schema.get("items"), depth + 1)
            return f"({item})[]" if " | " in item else f"{item}[]"
        if name == "object" and self._parameters.properties_of(schema):
            return self.fields(schema, depth + 1)
        return "number" if name == "integer" else name

    def fields(self, schema: Json, depth: int) -> str:
        indent = _INDENT * depth
        required = required_names(schema)
        lines = ["{\n"]
        for name, given in self._parameters.properties_of(schema).items():
            field = self._parameters.resolve(given)
            lines.append(_comment(_documentation(field), indent))
            lines.append(f"{indent}{name}{'' if name in required else '?'}: {self._type(field, depth)},\n")
        return "".join(lines) + indent.removeprefix(_INDENT) + "}"


def _declaration(tool: Tool, budget: ExpansionBudget) -> str:
    parameters = Parameters(tool.parameters, budget)
    writer = _TypeWriter(parameters)
    argument = f"_: {writer.fields(tool.parameters, 0)}" if parameters.properties else ""
    comment = _comment(tool.description)
    definitions = tool.parameters.get("$defs") or tool.parameters.get("definitions")
    if writer.left_references and definitions:
        comment += _comment(f"Types, as JSON Schema: {spaced(definitions)}")
    return f"{comment}type {tool.name} = ({argument}) => any;\n\n"


def namespace(tools: list[Tool]) -> str:
    budget = ExpansionBudget()
    declarations = "".join(_declaration(tool, budget) for tool in tools)
    return (
        "// The functions that can be called when needed.\n"
        f"namespace functions {{\n\n{declarations}}} // namespace functions"
    )
