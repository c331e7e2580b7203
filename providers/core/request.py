"""The one request model between endpoints and formats."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .errors import bad_request
from .jsonio import Json, compact

type Role = Literal["system", "user", "assistant", "tool"]
type ToolChoice = Literal["auto", "none", "required"]

TOKEN_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class ProviderState(NamedTuple):
    """Opaque data, such as a signature, that a provider wants back. Only the format that made it may send it."""

    format: str
    data: Json


@dataclass(slots=True)
class TextPart:
    text: str
    cache: Json | None = None


@dataclass(slots=True)
class MediaPart:
    """An image, a file or a sound: base64 `data`, or a `url` that the proxy never fetches."""

    kind: Literal["image", "file", "audio"]
    media_type: str = ""
    data: str = ""
    url: str = ""
    filename: str = ""
    detail: str | None = None
    cache: Json | None = None


type Part = TextPart | MediaPart


@dataclass(slots=True)
class Thinking:
    """The model's reasoning in an earlier turn. `text` is empty if the provider hid it."""

    text: str
    state: ProviderState | None = None


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    cache: Json | None = None
    state: ProviderState | None = None


@dataclass(slots=True)
class ToolResult:
    call_id: str
    parts: list[Part]
    failed: bool = False


type Block = TextPart | MediaPart | Thinking | ToolCall | ToolResult


@dataclass(slots=True)
class Message:
    """A role, and its blocks in their order. A message of the role `tool` holds exactly one `ToolResult`."""

    role: Role
    blocks: list[Block]
    index: int = -1  # its place in the caller's list; negative for what the proxy added
    name: str | None = None  # of the speaker, or of the tool

    @property
    def result(self) -> ToolResult | None:
        first = self.blocks[0] if self.blocks else None
        return first if type(first) is ToolResult else None

    @property
    def call_id(self) -> str:
        result = self.result
        return result.call_id if result else ""

    @property
    def parts(self) -> list[Part]:
        """Its text and media. For a tool's message, those of the result."""
        result = self.result
        if result:
            return result.parts
        return [block for block in self.blocks if type(block) is TextPart or type(block) is MediaPart]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if type(part) is TextPart)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(block for block in self.blocks if type(block) is ToolCall)

    @property
    def thinking(self) -> tuple[Thinking, ...]:
        return tuple(block for block in self.blocks if type(block) is Thinking)


def text_message(role: Role, text: str) -> Message:
    return Message(role, [TextPart(text)])


@dataclass(slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False
    cache: Json | None = None

    def bare(self) -> Json:
        """As OpenAI writes a function."""
        described = {"description": self.description} if self.description else {}
        return {"name": self.name, **described, "parameters": self.parameters}

    def wrapped(self) -> Json:
        """As OpenAI writes an entry of `tools`."""
        return {"type": "function", "function": self.bare()}


@dataclass(slots=True)
class JsonFormat:
    """The answer must be JSON, and match `schema` if there is one."""

    schema: Json | None = None
    name: str = "answer"
    strict: bool | None = None

    def instruction(self) -> str:
        shape = f" It must match this JSON Schema: {compact(self.schema)}" if self.schema else ""
        return f"Answer with valid JSON alone, with no code fence and no other text.{shape}"


@dataclass
class Request:
    """A conversation in `messages`, or a finished `prompt`.

    `options` holds every other field that the caller set. A provider removes those that it sends, and
    whatever is left is reported, so no field can be forgotten.
    """

    messages: list[Message] = field(default_factory=list[Message])
    prompt: str | None = None
    tools: list[Tool] = field(default_factory=list[Tool])
    tool_choice: ToolChoice | None = None
    forced_tool: str | None = None
    parallel_calls: bool = True
    answers_in_functions: bool = False  # the deprecated `functions` form, which has room for one call
    json_format: JsonFormat | None = None
    max_tokens: int | None = None
    limit_field: str = "max_tokens"  # the caller's name for the token limit
    stop: list[str] = field(default_factory=list[str])
    stream: bool = False
    continues: bool = False  # the last message is the start of the answer, written by the proxy
    special_tokens: tuple[str, ...] = ()  # the server must not strip these from its output
    options: Json = field(default_factory=dict[str, Any])
    images: list[MediaPart] = field(default_factory=list[MediaPart])  # those that `prompt` has placeholders for
    expects_calls: bool = False  # `prompt` offers tools, so the answer may hold calls
    claude_thinking: Json | None = None  # the caller's `thinking` in Claude's form; `reasoning_effort` is for others
    claude_attribution: str | None = None  # Claude Code's first system block, which only Claude's hosts read
    hides_thinking: bool = False  # the caller wanted none, and the model cannot do without
    is_prefilled: bool = False  # the caller's API promises that its last message, the assistant's, is continued

    def copy(self) -> "Request":
        """A shallow copy with options of its own."""
        copied = Request(**vars(self))
        copied.options = dict(self.options)
        return copied

    def take(self, *names: str) -> Json:
        """Remove these options, and return those that were set."""
        return {name: self.options.pop(name) for name in names if name in self.options}


@dataclass(slots=True)
class EmbeddingRequest:
    inputs: list[str] | list[list[int]]
    dimensions: int | None = None
    base64: bool = False
    options: Json = field(default_factory=dict[str, Any])
    hints: Json = field(default_factory=dict[str, Any])  # like options, but no host is sent them unread


type _OpenCalls = dict[str, deque[tuple[int, ToolCall]]]  # by id: where each call's result belongs, and the call


def _require_results(open_calls: _OpenCalls) -> None:
    for waiting in open_calls.values():
        if waiting:
            _, call = waiting[0]
            raise bad_request("messages", f"the tool call {call.id!r} ({call.name}) has no result.")


def in_call_order(messages: list[Message]) -> list[Message]:
    """Put each turn's results straight after it, in the order of its calls, and name them after their tools."""
    ordered: list[Message] = []
    open_calls: _OpenCalls = {}
    for message in messages:
        if message.role == "tool":
            waiting = open_calls.get(message.call_id)
            if not waiting:
                raise bad_request("messages", f"the tool result {message.call_id!r} follows no open call with that id.")
            place, call = waiting.popleft()
            ordered[place] = Message("tool", message.blocks, message.index, call.name)
            continue
        ordered.append(message)
        is_first_call = True
        for block in message.blocks:
            if type(block) is not ToolCall:
                continue
            if is_first_call:
                _require_results(open_calls)
                open_calls = {}
                is_first_call = False
            open_calls.setdefault(block.id, deque()).append((len(ordered), block))
            ordered.append(message)  # a placeholder for the result
    _require_results(open_calls)
    return ordered
