"""Turns the items of a conversation into messages."""

from typing import Any, Literal

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_list
from ...core.request import Block, Message, Role, TextPart, Thinking, ToolCall, ToolResult
from ..custom_tools import arguments_from_input
from ..fields import Items, Shape
from ..packed_state import unpack_state
from .client_tools import CLIENT_TOOLS
from .compaction import summary_text
from .parse_content import parse_content
from .parse_tools import ToolName, Toolset
from .references import is_reference, unknown_item
from .shapes import BOOKKEEPING, Namespace, read

_ITEMS_WITHOUT_MESSAGE = ("additional_tools", "configuration_update", "compaction_trigger")
_HOSTED_PREFIXES = ("mcp_", "program", "reasoning_deadline")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_PLAIN_MESSAGE_FIELDS = BOOKKEEPING | {"role", "content"}
_PLAIN_CALL_FIELDS = BOOKKEEPING | {"call_id", "name", "arguments"}
_PLAIN_OUTPUT_FIELDS = BOOKKEEPING | {"call_id", "output"}


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Items[Json]


class _AgentMessage(Shape):
    author: str | None = None
    recipient: str | None = None
    content: str | Items[Json]


class _Call(Shape):
    call_id: str
    name: str
    namespace: Namespace | None = None


class _FunctionCall(_Call):
    arguments: str


class _CustomCall(_Call):
    input: str


class _ClientCall(Shape):
    call_id: str
    arguments: Any = None
    action: Json | None = None
    operation: Json | None = None
    execution: str | None = None
    environment: Json | None = None


class _Output(Shape):
    call_id: str | None = None
    name: str | None = None
    namespace: Namespace | None = None
    output: str | Items[Json]


class _ReasoningPart(Shape):
    text: str = ""


class _Reasoning(Shape):
    summary: str | Items[_ReasoningPart | str] | None = None
    content: str | Items[_ReasoningPart | str] | None = None
    encrypted_content: str | None = None

    def text(self) -> str:
        """Some clients have bare texts where OpenAI has parts."""
        parts = self.content or self.summary or ""
        if isinstance(parts, str):
            return parts
        return "\n\n".join(part if isinstance(part, str) else part.text for part in parts)


class Conversation:
    """Call `add` for each item in its order, once all tools have been declared. The result is in `messages`."""

    def __init__(self, tools: Toolset, changes: Changes) -> None:
        self.messages: list[Message] = []
        self._tools = tools
        self._changes = changes
        self._thinking: list[Block] = []  # waits for the text or call that it led to
        self._calling_turn: Message | None = None  # the latest message with a call
        self._hosted_call_ids: set[str] = set()

    def add(self, item: Json, index: int) -> None:
        """`index` is negative for the items of earlier responses."""
        kind = item.get("type") or "message"
        if self._add_if_plain(kind, item, index):
            return
        if not isinstance(kind, str):
            raise bad_request(f"input[{index}].type", "should be a text.")
        if is_reference(item):
            raise unknown_item(item.get("id"), f"input[{index}].id")
        if kind == "message":
            self._add_message(item, index)
        elif kind in ("function_call", "custom_tool_call"):
            self._add_call(self._call(item, index), index)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._add_output(item, index)
        elif kind == "reasoning":
            self._add_reasoning(item, index)
        elif kind == "agent_message":
            self._add_agent_message(item, index)
        elif kind == "compaction":
            self._append(Message("user", [TextPart(summary_text(item, f"input[{index}]"))], index))
        elif kind == "current_time_reminder":
            self._append(Message("system", [TextPart(f"The time is {item.get('current_time')}.")], index))
        elif kind not in _ITEMS_WITHOUT_MESSAGE:
            self._add_built_in(kind, item, index)

    def _add_if_plain(self, kind: object, item: Json, index: int) -> bool:
        """Most of a long history has one of three forms, and a pydantic model for each would be most of its cost."""
        if kind == "message" and _PLAIN_MESSAGE_FIELDS.issuperset(item):
            role = item.get("role")
            content = item.get("content")
            if type(role) is str and role in _ROLES and (type(content) is str or is_list(content)):
                self._add_content(_ROLES[role], content, index)
                return True
        elif kind == "function_call" and _PLAIN_CALL_FIELDS.issuperset(item):
            call_id = item.get("call_id")
            name = item.get("name")
            arguments = item.get("arguments")
            if type(call_id) is str and type(name) is str and type(arguments) is str:
                self._add_call(ToolCall(call_id, name, arguments), index)
                return True
        elif kind == "function_call_output" and _PLAIN_OUTPUT_FIELDS.issuperset(item):
            call_id = item.get("call_id")
            text = item.get("output")
            if call_id and type(call_id) is str and type(text) is str:
                self._append(Message("tool", [ToolResult(call_id, [TextPart(text)])], index))
                return True
        return False

    def _current_assistant_turn(self) -> Message | None:
        return self.messages[-1] if self.messages and self.messages[-1].role == "assistant" else None

    def _take_thinking(self) -> list[Block]:
        thinking = self._thinking
        self._thinking = []
        return thinking

    def _append(self, message: Message) -> None:
        if self._thinking:
            thinking = self._take_thinking()
            previous_turn = self._current_assistant_turn()
            if message.role == "assistant":
                message.blocks[:0] = thinking
            elif previous_turn:
                previous_turn.blocks += thinking
        self.messages.append(message)

    def _add_message(self, item: Json, index: int) -> None:
        given = read(_Message, item, ("input", index), self._changes)
        self._add_content(_ROLES[given.role], given.content, index)

    def _add_content(self, role: Role, content: str | list[Any], index: int) -> None:
        parts = parse_content(content, ("input", index, "content"), self._changes)
        turn = self._calling_turn
        if role == "assistant" and turn and turn is self.messages[-1]:  # text that followed a call
            turn.blocks += [*self._take_thinking(), *parts]
        else:
            self._append(Message(role, [*parts], index))

    def _add_agent_message(self, item: Json, index: int) -> None:
        given = read(_AgentMessage, item, ("input", index), self._changes)
        heading = f"[Message from {given.author or 'another agent'} to {given.recipient or 'you'}]"
        parts = parse_content(given.content, ("input", index, "content"), self._changes)
        self._append(Message("user", [TextPart(heading), *parts], index))

    def _add_reasoning(self, item: Json, index: int) -> None:
        given = read(_Reasoning, item, ("input", index), self._changes)
        text = given.text()
        state = unpack_state(given.encrypted_content) if given.encrypted_content else None
        if given.encrypted_content and state is None:
            self._changes.omit("input.encrypted_content", "dropped reasoning that only another service can read")
        if text or state:
            self._thinking.append(Thinking(text, state))

    def _call(self, item: Json, index: int) -> ToolCall:
        if item["type"] == "function_call":
            function = read(_FunctionCall, item, ("input", index), self._changes)
            name = self._tools.flat_name(ToolName("function", function.name, function.namespace))
            return ToolCall(function.call_id, name, function.arguments)
        custom = read(_CustomCall, item, ("input", index), self._changes)
        name = self._tools.flat_name(ToolName("custom", custom.name, custom.namespace))
        return ToolCall(custom.call_id, name, arguments_from_input(custom.input))

    def _add_call(self, call: ToolCall, index: int) -> None:
        turn = self._current_assistant_turn()
        if turn is None:
            turn = Message("assistant", [], index)
            self.messages.append(turn)
        if self._thinking:
            turn.blocks += self._take_thinking()
        turn.blocks.append(call)
        self._calling_turn = turn

    def _add_output(self, item: Json, index: int) -> None:
        given = read(_Output, item, ("input", index), self._changes)
        parts = parse_content(given.output, ("input", index, "output"), self._changes)
        if given.call_id:
            self._append(Message("tool", [ToolResult(given.call_id, parts)], index))
            return
        # A notice that no call asked for, which providers take only from the user.
        name = self._tools.flat_name(ToolName("function", given.name, given.namespace)) if given.name else None
        heading = f"[Output of the tool {name}]" if name else "[Output of a tool]"
        self._append(Message("user", [TextPart(heading), *parts], index))

    def _add_built_in(self, kind: str, item: Json, index: int) -> None:
        """An item of one of OpenAI's own tools."""
        tool = kind.removesuffix("_output").removesuffix("_call")
        if tool == kind and not kind.startswith(_HOSTED_PREFIXES):
            cause = f"items of type {kind[:64]!r} need a provider that speaks Responses."
            raise bad_request(f"input[{index}].type", cause)
        call_id = item.get("call_id")
        if kind == "local_shell_call_output":  # OpenAI's schema has the call's id under this name
            call_id = call_id or item.get("id")
        if tool not in CLIENT_TOOLS or not isinstance(call_id, str) or self._was_hosted(item, call_id):
            self._changes.lose(f"input.{kind[:64]}", "left out: it needs a provider that speaks Responses")
        elif kind.endswith("_output"):
            result = ToolResult(call_id, [TextPart(self._result_text(item))], failed=item.get("status") == "failed")
            self._append(Message("tool", [result], index))
        else:
            given = read(_ClientCall, item, ("input", index), self._changes)
            arguments = getattr(given, CLIENT_TOOLS[tool].arguments_field)
            text = arguments if isinstance(arguments, str) else compact(arguments or {})
            self._add_call(ToolCall(call_id, self._tools.flat_name(ToolName(tool, tool)), text), index)

    def _was_hosted(self, item: Json, call_id: str) -> bool:
        """A search or a shell may run on either side. A shell's output does not say on which, but its call does."""
        match item:
            case {"execution": "server"} | {"environment": {"type": "container_reference"}}:
                self._hosted_call_ids.add(call_id)
                return True
            case _:
                return call_id in self._hosted_call_ids

    def _result_text(self, item: Json) -> str:
        if item["type"] == "tool_search_output":
            names = ", ".join(self._tools.flat_names_in(item["tools"]))
            return f"These tools can now be called: {names}" if names else "No tool was found."
        output = item.get("output")
        if is_list(output):
            return compact(output)
        return str(output or item.get("status") or "")
