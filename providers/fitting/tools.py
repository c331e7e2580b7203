"""Fits the tools and schemas of one request to its model."""

from ..core.changes import Changes
from ..core.jsonio import Json
from ..core.request import Tool
from ..quirks.model import Quirks
from .capabilities import Capabilities
from .openai_schemas import plain_parameters, strict_form
from .schemas import UNIONS, has_safe_properties, with_safe_properties, without_keywords, without_root_union
from .strict_schemas import CompilerBudget, enforceable

_UNIONS = frozenset(UNIONS)


def without_refused_keywords(schema: Json, quirks: Quirks, changes: Changes, field: str) -> Json:
    if not quirks.drop_keywords:
        return schema
    schema, moved = without_keywords(schema, set(quirks.drop_keywords))
    if moved:
        changes.note(field, f"took {', '.join(sorted(moved))} out of a schema, as the provider refuses that")
    return schema


def unique_tools(tools: list[Tool], changes: Changes) -> list[Tool]:
    by_name: dict[str, Tool] = {}
    for tool in tools:
        earlier = by_name.get(tool.name)
        if earlier and earlier.bare() != tool.bare():
            changes.note("tools", f"kept only the last of the tools named {tool.name[:64]!r}")
        elif earlier:
            changes.inform("tools", "sent a repeated tool once")
        by_name[tool.name] = tool
    return list(by_name.values())


class ToolFitter:
    """It keeps the names that it changes, so that the history and the reply can be made to match."""

    def __init__(self, capabilities: Capabilities, changes: Changes) -> None:
        self._quirks = capabilities.quirks
        self._changes = changes
        self._format = capabilities.format
        self._budget = CompilerBudget()
        self._fitting_names: set[str] = set()  # a history calls the same few tools again and again
        self.callers_names: dict[str, str] = {}  # of renamed tools, by the name that is sent
        self.property_names: dict[str, dict[str, str]] = {}  # by a tool's sent name: from the caller's to those sent

    def enforced(self, schema: Json, field: str) -> Json | None:
        """The schema as the provider can enforce it, if it can. Those that come first have the first claim."""
        if not (self._quirks.structured_output and self._budget.has_room_for(schema)):
            return None
        enforced = enforceable(without_refused_keywords(schema, self._quirks, self._changes, field))
        if enforced is None or (self._quirks.claude and not self._budget.admit(enforced, is_tool=field == "tools")):
            return None
        if enforced.loosened:
            keywords = ", ".join(sorted(enforced.loosened))
            self._changes.note(field, f"the provider does not enforce {keywords} as given")
        return enforced.schema

    def _parameters(self, schema: Json, sent_name: str) -> Json:
        quirks = self._quirks
        if self._format.has_strict_turns and schema.get("type") != "object":
            if "type" in schema:
                self._changes.note("tools", "made the type of a tool's parameters an object")
            schema = schema | {"type": "object"}
        if quirks.plain_schemas and self._format.follows_openai:
            schema = plain_parameters(schema, self._changes)
        elif self._format.follows_openai and "properties" not in schema:
            schema = {"type": "object"} | schema | {"properties": {}}
        if quirks.claude and not _UNIONS.isdisjoint(schema):
            self._changes.note("tools", "merged a union at the top of a tool's parameters into one object")
            schema = without_root_union(schema)
        if quirks.rename_properties == "all" or (quirks.rename_properties == "top" and not has_safe_properties(schema)):
            new_names: dict[str, str] = {}
            schema = with_safe_properties(schema, quirks.rename_properties == "all", new_names)
            if new_names:
                self.property_names[sent_name] = new_names
        return without_refused_keywords(schema, quirks, self._changes, "tools")

    def _strict_parameters(self, schema: Json) -> Json | None:
        enforced = schema if self._quirks.strict_tools else None
        if enforced is not None and self._format.follows_claude:
            closed = schema if schema.get("properties") else {"additionalProperties": False} | schema
            enforced = self.enforced(closed, "tools")
        elif enforced is not None and self._quirks.strict_needs_required and self._format.follows_openai:
            enforced = strict_form(schema)
        if enforced is None:
            self._changes.lose("tools.strict", "dropped: the model cannot enforce it here")
        return enforced

    def name(self, given: str) -> str:
        """The very same string, if it needs no change."""
        if given in self._fitting_names or self._format.fit_name is None:
            return given
        name = self._format.fit_name(given)
        if name is given:
            self._fitting_names.add(given)
        else:
            self.callers_names[name] = given
        return name

    def tool(self, tool: Tool) -> Tool:
        name = self.name(tool.name)
        schema = self._parameters(tool.parameters, name)
        if name is tool.name and schema is tool.parameters and not tool.strict:
            return tool
        enforced = self._strict_parameters(schema) if tool.strict else None
        return Tool(name, tool.description, enforced or schema, enforced is not None, tool.cache)

    def tools(self, tools: list[Tool]) -> list[Tool]:
        return [self.tool(tool) for tool in unique_tools(tools, self._changes)]
