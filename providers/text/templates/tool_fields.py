"""Many templates assume that every tool and parameter has a description, one known type, and so on."""

from typing import Any

from ...core.jsonio import Json, is_list, is_object, spaced
from ...core.request import Tool
from ...fitting.schemas import required_names
from ..parsing.parameters import ExpansionBudget, Parameters


class _CompleteTool(Tool):
    def bare(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


def _complete(schema: Any, parameters: Parameters) -> Json:
    given: Json = schema if is_object(schema) else {}
    complete = dict(given)
    if not isinstance(given.get("description"), str):
        complete["description"] = ""
    complete["type"] = next((name for name in parameters.types_of(schema) if name != "null"), "string")
    if complete["type"] == "array":
        complete["items"] = _complete(given.get("items"), parameters)
    if complete["type"] == "object":
        properties: Json = given["properties"] if is_object(given.get("properties")) else {}
        required = required_names(given)
        others = given.get("additionalProperties", True)
        complete["properties"] = {name: _complete(each, parameters) for name, each in properties.items()}
        complete["required"] = [name for name in properties if name in required]
        complete["additionalProperties"] = _complete(others, parameters) if is_object(others) else others
    for key in ("anyOf", "oneOf"):
        if is_list(given.get(key)):
            complete[key] = [_complete(option, parameters) for option in given[key]]
    # gpt-oss's template takes the default of a choice to be a string.
    if ("enum" in given or "oneOf" in given) and not isinstance(given.get("default", ""), str):
        complete["default"] = spaced(given["default"])
    return complete


def _complete_tool(tool: Tool, budget: ExpansionBudget) -> Tool:
    schema = _complete(tool.parameters | {"type": "object"}, Parameters(tool.parameters, budget))
    if not schema["description"]:
        del schema["description"]
    return _CompleteTool(tool.name, tool.description, schema)


def with_optional_fields(tools: list[Tool]) -> list[Tool]:
    budget = ExpansionBudget()
    return [_complete_tool(tool, budget) for tool in tools]
