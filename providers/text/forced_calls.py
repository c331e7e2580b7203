"""`tool_choice` for a model that only writes text: the prompt begins the call, and a schema may hold the rest."""

from typing import Any, NamedTuple

from ..core.jsonio import Json, is_list, is_object
from ..core.request import Tool
from .parsing.base import Dialect
from .parsing.json_calls import NAME_START


class ForcedCall(NamedTuple):
    start: str  # of the answer
    schema: Json | None = None  # for all that the model writes after it

    @property
    def open_brackets(self) -> int:
        """The brackets that `start` opens, and that the schema keeps the model from closing."""
        if self.schema is None:
            return 0
        return sum(map(self.start.count, "[{")) - sum(map(self.start.count, "]}"))


def _moved(schema: Any, new_root: str) -> Any:
    """A schema whose references still hold once it stands at `new_root`."""
    if is_list(schema):
        return [_moved(each, new_root) for each in schema]
    if not is_object(schema):
        return schema
    moved = {key: _moved(value, new_root) for key, value in schema.items()}
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference.startswith("#"):
        moved["$ref"] = new_root + reference[1:]
    return moved


def _arguments_schema(tool: Tool) -> Json:
    return {"type": "object"} | tool.parameters


def _any_call_schema(tools: list[Tool], arguments_key: str) -> Json:
    definitions: Json = {}
    options: list[Json] = []
    for number, tool in enumerate(tools):
        place = f"#/$defs/tool{number}"
        definitions[f"tool{number}"] = _moved(_arguments_schema(tool), place)
        properties = {"name": {"const": tool.name}, arguments_key: {"$ref": place}}
        options.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    return {"anyOf": options, "$defs": definitions}


def force_call(dialect: Dialect, tools: list[Tool], can_enforce: bool) -> ForcedCall:
    """A call of one of these tools. A schema can hold it only where the dialect reads JSON."""
    holds = can_enforce and dialect.json_arguments
    if len(tools) == 1:
        [tool] = tools
        # JSON is foreign to such a model, so it is imposed only if the caller asks for the guarantee.
        if can_enforce and tool.strict and dialect.also_reads_json:
            holds = True
        return ForcedCall(dialect.call_start(tool.name), _arguments_schema(tool) if holds else None)
    start = dialect.call_start(None)
    if not holds or not start.endswith(NAME_START):
        return ForcedCall(start)
    arguments_key = dialect.call_start("name").rstrip('":').rpartition('"')[2]
    return ForcedCall(start.removesuffix(NAME_START), _any_call_schema(tools, arguments_key))
