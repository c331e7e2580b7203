"""The tools of a request to /v1/messages, and which of them the model is offered."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_object
from ...core.request import Request, Tool
from ..fields import Shape, validate
from .parse_blocks import OpenShape, Place, read_shape

_ONLY_ANTHROPIC = "is one of Anthropic's own tools, which this provider lacks"


class _Tool(OpenShape):
    name: Annotated[str, Field(min_length=1)]
    input_schema: Json
    description: str | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None

    def tool(self) -> Tool:
        description = self.description or ""
        if self.input_examples:
            examples = "\n".join(map(compact, self.input_examples))
            description = f"{description}\n\nExamples of input:\n{examples}".lstrip()
        return Tool(self.name, description, self.input_schema, bool(self.strict), self.cache_control)


class ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Reference(Shape):
    name: str


class Toolbox:
    """A deferred tool is offered once the conversation has loaded it, after the others, which so stay cached."""

    def __init__(self, given: list[Any], changes: Changes) -> None:
        self._changes = changes
        self._offered: dict[str, Tool] = {}
        self._deferred: dict[str, Tool] = {}
        self._server_tools: dict[str, str] = {}  # the type, by name
        for at, entry in enumerate(given):
            self._define(entry, ("tools", at))

    def _define(self, entry: Any, place: Place) -> str:
        """Returns the tool's name."""
        kind = entry.get("type") if is_object(entry) else None
        if isinstance(kind, str) and kind != "custom" and "input_schema" not in entry:
            name = str(entry.get("name") or kind)[:128]
            self._server_tools[name] = kind[:128]
            return name
        parsed = read_shape(_Tool, entry, place, self._changes)
        is_known = parsed.name in self._offered or parsed.name in self._deferred
        if is_known and place[0] == "tools":
            raise bad_request(f"tools[{place[1]}].name", f"another tool is named {parsed.name[:128]!r} too.")
        if parsed.defer_loading:
            self._deferred[parsed.name] = parsed.tool()
        else:
            self._offered[parsed.name] = parsed.tool()
        return parsed.name

    def load(self, name: str) -> None:
        if name in self._deferred:
            self._offered[name] = self._deferred.pop(name)

    def add(self, change: Json, place: Place) -> None:
        """Follow the `tool` of a `tool_addition` block."""
        if change.get("type") == "tool_definition":
            self.load(self._define(change.get("definition"), (*place, "definition")))
        elif change.get("type") == "tool_reference":
            self.load(validate(_Reference, change, *place).name)
        else:
            self._changes.lose("messages", "dropped the addition of a tool of an MCP server")

    def remove(self, change: Json, place: Place) -> None:
        """Follow the `tool` of a `tool_removal` block."""
        if change.get("type") == "tool_reference":
            name = validate(_Reference, change, *place).name
            if name in self._offered:
                self._deferred[name] = self._offered.pop(name)

    def _leave_out_server_tools(self, forced: str | None) -> None:
        """The model's guess must never pass for a search, so a request that depends on such a tool is refused."""
        if forced in self._server_tools:
            raise bad_request("tool_choice", f"{forced} {_ONLY_ANTHROPIC}.")
        if any(kind.startswith("tool_search_tool") for kind in self._server_tools.values()):
            for name in list(self._deferred):  # nothing else could load them
                self.load(name)
        for kind in self._server_tools.values():
            if not self._offered:
                raise bad_request("tools", f"{kind} {_ONLY_ANTHROPIC}, and the request offers no other.")
            self._changes.lack(f"tools.{kind[:64]}", f"left out: it {_ONLY_ANTHROPIC}")

    def offer(self, request: Request, choice: ToolChoice | None) -> None:
        """Give the request its tools, once its conversation has been read."""
        forced = None
        if choice and choice.type == "tool":
            if choice.name is None:
                raise bad_request("tool_choice.name", "is required with this type.")
            forced = choice.name
            self.load(forced)
        self._leave_out_server_tools(forced)
        request.tools = list(self._offered.values())
        if choice is None:
            return
        if forced is not None and forced not in self._offered:
            raise bad_request("tool_choice.name", f"{forced[:128]!r} is not one of the tools offered.")
        if choice.type == "any" and not request.tools:
            raise bad_request("tool_choice", "a call is required, but no tools are offered.")
        if request.tools:
            request.tool_choice = "required" if choice.type in ("any", "tool") else choice.type
            request.forced_tool = forced
            request.parallel_calls = not choice.disable_parallel_tool_use
