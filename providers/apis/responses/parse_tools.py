"""The tools of a request, from wherever they were declared, as the flat list of functions that a model gets."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, is_object
from ...core.request import Request, Tool
from ...wire.json_paths import dotted
from ..custom_tools import CustomTool
from ..fields import Function, Items, Shape, choose_tools, validate
from .client_tools import CLIENT_TOOLS
from .shapes import Namespace, Path, read

_DEFAULT_NAMESPACE = "functions"  # where OpenAI's models have every tool that names no other
_MAX_NAME_LENGTH = 64
_MAX_TOOLS_NAMED = 50_000  # by tool_choice and updates together: a few bytes can name a whole namespace
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class _Loading(Shape):
    defer_loading: bool | None = None


class _Function(Function, _Loading):
    pass


class _Custom(CustomTool, _Loading):
    pass


class _Namespace(Shape):
    name: Namespace
    description: str | None = None
    tools: Items[Json]


class _ClientTool(Shape):
    description: str | None = None
    parameters: Json | None = None
    execution: Literal["client", "server"] | None = None
    environment: Json | None = None


class _Reference(Shape):
    type: str = "function"
    name: str | None = None
    namespace: Namespace | None = None


class _UpdateEntry(Shape):
    definition: Json | None = None
    reference: Json | None = None


class _Update(Shape):
    replace: Items[_UpdateEntry] | None = None
    add: Items[_UpdateEntry] | None = None
    remove: Items[Json] | None = None


class ToolName(NamedTuple):
    """A tool as the caller knows it."""

    kind: str  # "function", "custom", or a key of CLIENT_TOOLS
    name: str
    namespace: str | None = None


type _Key = tuple[str | None, str]  # a namespace and a name


@dataclass(slots=True)
class _Declared:
    name: ToolName
    tool: Tool
    is_deferred: bool
    is_removed: bool = False


def is_hosted(definition: Json) -> bool:
    """Whether it is OpenAI that would run this tool."""
    kind = definition.get("type")
    if kind in ("function", "custom", "namespace"):
        return False
    if kind == "tool_search":
        return definition.get("execution") != "client"
    if kind == "shell":
        environment = definition.get("environment")
        return is_object(environment) and environment.get("type") != "local"
    return not (isinstance(kind, str) and kind in CLIENT_TOOLS)


def function_fields(definition: Json) -> Json:
    """Some clients wrap a function as Chat Completions does."""
    return definition["function"] if is_object(definition.get("function")) else definition


def _key(name: ToolName) -> _Key:
    if name.kind in CLIENT_TOOLS:
        return _DEFAULT_NAMESPACE, name.kind  # apart from a function that has the same name
    return name.namespace or None, name.name


class Toolset:
    """Declare every tool first. Then `flat_name` and `offer` give the names that the model sees."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._declared: dict[_Key, _Declared] = {}
        self._members: dict[str | None, dict[_Key, None]] = {}  # of each namespace
        self._namespace_descriptions: dict[str | None, str] = {}
        self._hosted: dict[str, str] = {}  # the type of each hosted tool, and where it was declared
        self._flat_names: dict[_Key, str] = {}
        self._taken_names: set[str] = set()
        self._tools_named = 0

    def declare(self, definitions: list[Json], path: Path, loads: bool = False) -> None:
        """With `loads`, they were found by a search, and so are deferred no longer."""
        for index, definition in enumerate(definitions):
            self._declare(definition, (*path, index), None, loads)

    def _declare(self, definition: Json, path: Path, namespace: str | None, loads: bool) -> None:
        changes = self._changes
        kind = definition.get("type")
        if not isinstance(kind, str):
            raise bad_request(dotted((*path, "type")), "is required.")
        if is_hosted(definition):
            self._hosted.setdefault(kind[:64], dotted(path))
        elif kind == "namespace":
            if namespace is not None:
                raise bad_request(dotted(path), "a namespace cannot hold another.")
            group = read(_Namespace, definition, path, changes)
            if group.description:
                self._namespace_descriptions[group.name] = group.description
            for index, member in enumerate(group.tools):
                self._declare(member, (*path, "tools", index), group.name, loads)
        elif kind in CLIENT_TOOLS:
            given = read(_ClientTool, definition, path, changes)
            if given.environment and given.environment.get("skills"):
                changes.lose("tools.environment", "dropped: the model is not told of the shell's skills")
            usual = CLIENT_TOOLS[kind]
            tool = Tool(kind, given.description or usual.description, given.parameters or usual.parameters)
            self._add(ToolName(kind, kind), tool, is_deferred=False)
        elif kind == "custom":
            custom = read(_Custom, definition, path, changes)
            tool = custom.tool(changes)
            self._add(ToolName(kind, custom.name, namespace), tool, bool(custom.defer_loading) and not loads)
        else:
            function = read(_Function, function_fields(definition), path, changes)
            tool = function.tool()
            self._add(ToolName(kind, function.name, namespace), tool, bool(function.defer_loading) and not loads)

    def _add(self, name: ToolName, tool: Tool, is_deferred: bool) -> None:
        key = _key(name)
        earlier = self._declared.get(key)
        if earlier and earlier.tool != tool and not earlier.is_deferred:
            self._changes.inform("tools", f"{name.name[:64]!r} is defined twice, and the later definition is used")
        self._declared[key] = _Declared(name, tool, is_deferred)
        self._members.setdefault(name.namespace, {})[key] = None

    def _all_of(self, keys: Collection[_Key], path: Path) -> list[_Declared]:
        self._tools_named += len(keys)
        if self._tools_named > _MAX_TOOLS_NAMED:
            raise bad_request(dotted(path), f"a request may name at most {_MAX_TOOLS_NAMED} tools in this way.")
        return [self._declared[key] for key in keys]

    def _referred_to(self, fields: Json, path: Path) -> list[_Declared]:
        reference = validate(_Reference, fields, *path)
        if reference.type == "namespace":
            return self._all_of(self._members.get(reference.name or "", ()), path)
        if reference.type not in ("function", "custom", "tool", *CLIENT_TOOLS):  # "tool" is Anthropic's word
            return []
        key = _key(ToolName(reference.type, reference.name or "", reference.namespace))
        found = self._declared.get(key)
        if found is None and reference.namespace in (None, _DEFAULT_NAMESPACE):
            found = self._declared.get((_DEFAULT_NAMESPACE, key[1])) or self._declared.get((None, key[1]))
        return [found] if found else []

    def update(self, fields: Json, path: Path) -> None:
        """Apply the `tools` of a configuration_update."""
        update = validate(_Update, fields, *path)
        if update.replace is not None:
            self._hosted.clear()
            for declared in self._all_of(self._declared, path):
                declared.is_removed = True
        for index, reference in enumerate(update.remove or ()):
            self._hosted.pop(str(reference.get("type")), None)
            for declared in self._referred_to(reference, (*path, "remove", index)):
                declared.is_removed = True
        for field, entries in (("replace", update.replace), ("add", update.add)):
            for index, entry in enumerate(entries or ()):
                self._apply_entry(entry, (*path, field, index))

    def _apply_entry(self, entry: _UpdateEntry, path: Path) -> None:
        if entry.definition:
            self._declare(entry.definition, (*path, "definition"), None, loads=False)
        elif entry.reference is None:
            raise bad_request(dotted(path), "needs a definition or a reference.")
        else:
            self._restore(entry.reference, (*path, "reference"))

    def _restore(self, reference: Json, path: Path) -> None:
        found = self._referred_to(reference, path)
        for declared in found:
            declared.is_removed = False
        if found:
            return
        if not is_hosted(reference):
            raise bad_request(dotted(path), "names no tool that was declared before.")
        self._hosted.setdefault(str(reference.get("type"))[:64], dotted(path))

    def flat_name(self, name: ToolName) -> str:
        """One name for a namespace and a name, which no other tool has. A tool without a namespace keeps its own."""
        key = _key(name)
        namespace, own_name = key
        if namespace is None:
            return own_name
        if namespace == _DEFAULT_NAMESPACE and name.namespace and key not in self._declared:
            return own_name  # an earlier call that spells out the namespace of a tool declared with none
        if key not in self._flat_names:
            flat = own_name if namespace == _DEFAULT_NAMESPACE else f"{namespace}__{own_name}"
            is_taken = flat in self._taken_names or (None, flat) in self._declared
            if is_taken or len(flat) > _MAX_NAME_LENGTH or _ILLEGAL_IN_NAME.search(flat):
                suffix = hashlib.sha256(f"{namespace}\n{own_name}".encode()).hexdigest()[:8]
                room = _MAX_NAME_LENGTH - len(suffix) - 1
                ending = _ILLEGAL_IN_NAME.sub("_", flat)[-room:]  # the end of a long name says more than its start
                flat = f"{ending.lstrip('_-')}_{suffix}"
            self._flat_names[key] = flat
            self._taken_names.add(flat)
        return self._flat_names[key]

    def flat_names_in(self, definitions: list[Json], namespace: str | None = None) -> list[str]:
        """The names of tools that have been declared by these definitions."""
        names: list[str] = []
        for definition in definitions:
            if definition["type"] == "namespace":
                names += self.flat_names_in(definition["tools"], definition["name"])
            elif definition["type"] in ("function", "custom") and isinstance(definition.get("name"), str):
                names.append(self.flat_name(ToolName(definition["type"], definition["name"], namespace)))
        return names

    def _chosen(self, fields: Any) -> list[Json]:
        """The functions that one entry of `tool_choice` stands for."""
        if not is_object(fields):
            raise bad_request("tool_choice", "should name tools by objects.")
        fields = function_fields(fields)
        found = [declared for declared in self._referred_to(fields, ("tool_choice",)) if not declared.is_removed]
        if not found:
            kind = fields.get("type", "function")
            if kind in ("function", "custom", "namespace"):
                raise bad_request("tool_choice", f"{str(fields.get('name'))[:100]!r} is not one of the tools offered.")
            raise bad_request("tool_choice", f"the tool {kind[:64]!r} needs a provider that speaks Responses.")
        for declared in found:
            declared.is_deferred = False
        return [{"type": "function", "name": self.flat_name(declared.name)} for declared in found]

    def _flat_choice(self, choice: str | Json | None) -> str | Json | None:
        if not is_object(choice):
            return choice
        if choice.get("type") != "allowed_tools":
            chosen = self._chosen(choice)
            return chosen[0] if len(chosen) == 1 else {"type": "allowed_tools", "mode": "required", "tools": chosen}
        allowed = choice.get("allowed_tools", choice)
        if not is_object(allowed) or not is_list(allowed.get("tools")):
            raise bad_request("tool_choice", "allowed_tools needs a list of tools.")
        chosen = [function for entry in allowed["tools"] for function in self._chosen(entry)]
        return {"type": "allowed_tools", "mode": allowed.get("mode"), "tools": chosen}

    def _report_hosted(self, has_others: bool) -> None:
        for kind, param in self._hosted.items():
            if not has_others:  # the model's guess would pass for the tool's result
                raise bad_request(param, f"the tool {kind!r} needs a provider that speaks Responses.")
            self._changes.lack(f"tools.{kind}", "left out: it needs a provider that speaks Responses")

    def offer(self, request: Request, choice: str | Json | None) -> dict[str, ToolName]:
        """Give the request its tools and its choice among them. Returns what each of their names stands for."""
        active = [declared for declared in self._declared.values() if not declared.is_removed]
        self._report_hosted(has_others=bool(active))
        flat_choice = self._flat_choice(choice)
        # Without a search that the client runs, nothing would ever load a deferred tool.
        can_search = any(declared.name.kind == "tool_search" for declared in active)
        names: dict[str, ToolName] = {}
        for declared in active:
            if declared.is_deferred and can_search:
                continue
            tool = declared.tool
            flat = self.flat_name(declared.name)
            about = self._namespace_descriptions.pop(declared.name.namespace, None)  # said once, by its first tool
            if about:
                description = f"{tool.description}\n\nAbout the {declared.name.namespace} tools: {about}"
                tool = replace(tool, description=description.lstrip())
            request.tools.append(tool if flat == tool.name else replace(tool, name=flat))
            names[flat] = declared.name
        choose_tools(request, flat_choice)
        return names
