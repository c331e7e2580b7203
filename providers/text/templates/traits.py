"""The ways in which published templates differ, and how a conversation is written to suit each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ...core.changes import Changes
from ...core.jsonio import Json, spaced
from ...core.request import Tool
from .messages import Called, PromptMessage, paragraphs

type ForPublisher = Callable[[list[Json], list[Tool]], tuple[list[Json], Json]]

THINKING_PART = "a part of the content"  # in place of a key for reasoning
SYSTEM_MESSAGE = "a key of the system message"  # in place of a variable for tools
FIRST_QUESTION = "Begin."
_ACKNOWLEDGEMENT = "OK."


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """The defaults describe a template that takes whatever OpenAI's API takes."""

    null_tools: bool = True  # without tools, `tools` is None as in transformers, and not undefined
    content_as_parts: bool = False
    first_system: bool = True
    second_system: bool = True
    later_system: bool = True
    unclosed_system: tuple[str, str] | None = None  # what opens and closes a turn, if it may leave the first one open
    other_roles: frozenset[str] = frozenset()  # of those that dialects write, the ones that it shows
    image_placeholder: str = ""
    reasoning_key: str = ""  # empty if it has no place for earlier reasoning
    requires_reasoning: bool = False

    writes_calls: bool = True  # and their results. If not, the dialect writes both as text.
    lists_tools: bool = True
    tools_variable: str = "tools"
    arguments_as_text: bool = False
    null_content: bool = False  # it writes calls only if `content` is None
    name_in_id: bool = False  # it writes a call's id where the model expects `functions.NAME:0`
    parallel_calls: bool = True
    text_with_calls: bool = True
    text_with_reasoning: bool = True  # both beside one call


def _content(text: str, traits: Traits) -> str | list[Json]:
    return [{"type": "text", "text": text}] if traits.content_as_parts else text


def _encode_call(call: Called, call_id: str, traits: Traits) -> Json:
    arguments = call.json if traits.arguments_as_text else call.values
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def encode_messages(messages: list[PromptMessage], traits: Traits) -> list[Json]:
    """As transformers gives them to a template."""
    encoded: list[Json] = []
    call_count = 0
    for message in messages:
        entry: Json = {"role": message.role, "content": _content(message.text, traits)}
        encoded.append(entry)
        if message.reasoning and traits.reasoning_key == THINKING_PART:
            thinking = {"type": "thinking", "thinking": message.reasoning}
            entry["content"] = [thinking, {"type": "text", "text": message.text}]
        elif message.reasoning and traits.reasoning_key:
            entry[traits.reasoning_key] = message.reasoning
        elif traits.requires_reasoning and message.role == "assistant":
            entry["reasoning_content"] = ""
        if not message.calls:
            continue
        ids = [
            f"functions.{call.name}:{number}" if traits.name_in_id else call.id
            for number, call in enumerate(message.calls, call_count)
        ]
        call_count += len(ids)
        entry["tool_calls"] = [_encode_call(*pair, traits) for pair in zip(message.calls, ids, strict=True)]
        if traits.null_content:
            entry["content"] = None
        for result, call_id in zip(message.results, ids, strict=False):
            content = _content(result.text, traits)
            encoded.append({"role": "tool", "content": content, "name": result.name, "tool_call_id": call_id})
    return encoded


def template_inputs(
    messages: list[Json], tools: list[Tool], traits: Traits, for_publisher: ForPublisher
) -> tuple[list[Json], Json]:
    """The messages and variables, with the tools where this template looks for them."""
    messages, variables = for_publisher(messages, tools)
    listed = variables.pop("tools", None)
    if listed and traits.tools_variable == SYSTEM_MESSAGE:
        if not messages or messages[0]["role"] != "system":
            messages = [{"role": "system", "content": ""}, *messages]
        messages = [messages[0] | {"tools": spaced([tool.bare() for tool in tools])}, *messages[1:]]
    elif listed:
        variables[traits.tools_variable] = listed
    return messages, ({"tools": None} if traits.null_tools else {}) | variables


def _split_leading_system(messages: list[PromptMessage]) -> tuple[list[PromptMessage], list[PromptMessage]]:
    count = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    return messages[:count], messages[count:]


def _with_roles_it_shows(messages: list[PromptMessage], traits: Traits, changes: Changes) -> list[PromptMessage]:
    """A later system message stays where it is, so that the prompt's prefix is the same from turn to turn."""
    leading, rest = _split_leading_system(messages)
    instructions = paragraphs(*(message.text for message in leading))
    if leading and not traits.first_system:
        changes.inform("messages", "sent the system message as user text, since the template has no place for one")
        if rest and rest[0].role == "user":
            instructions = paragraphs(instructions, rest.pop(0).text)
        leading = [PromptMessage("user", instructions)]
    elif len(leading) > 1 and not traits.second_system:
        leading = [PromptMessage("system", instructions)]

    for index, message in enumerate(rest):
        if message.role == "system" and not traits.later_system:
            changes.inform("messages", "sent a later system message as user text, since the template takes only one")
        elif message.role in ("system", "user", "assistant") or message.role in traits.other_roles:
            continue
        rest[index] = replace(message, role="user")
    return leading + rest


def _with_calls_it_shows(message: PromptMessage, traits: Traits, changes: Changes) -> Iterator[PromptMessage]:
    takes_text = traits.text_with_calls and (traits.text_with_reasoning or not message.reasoning)
    if message.text and not takes_text:
        if traits.reasoning_key:
            changes.inform("messages", "sent the text beside a call as its reasoning, the template's only place for it")
            message = replace(message, text="", reasoning=paragraphs(message.reasoning, message.text))
        else:
            changes.omit("messages", "dropped the text beside a call, for which the template has no place")
            message = replace(message, text="")
    if traits.parallel_calls:
        yield message
        return
    yield replace(message, calls=message.calls[:1], results=message.results[:1])
    for call, result in zip(message.calls[1:], message.results[1:], strict=True):
        yield PromptMessage("assistant", "", calls=(call,), results=(result,))


def fit_messages(messages: list[PromptMessage], traits: Traits, changes: Changes) -> list[PromptMessage]:
    """Rewrite what the template is known to refuse, or to drop without a word."""
    fitted: list[PromptMessage] = []
    for message in _with_roles_it_shows(messages, traits, changes):
        if message.calls:
            fitted += _with_calls_it_shows(message, traits, changes)
        else:
            fitted.append(message)
    return fitted


def _merged(run: list[PromptMessage]) -> PromptMessage:
    text = paragraphs(*(message.text for message in run))
    reasoning = paragraphs(*(message.reasoning for message in run))
    return replace(run[-1], text=text, reasoning=reasoning)


def in_alternation(messages: list[PromptMessage]) -> list[PromptMessage]:
    """The user speaks first, each speaker once in a row, and only the assistant follows a tool's result."""
    leading, rest = _split_leading_system(messages)
    rest = [message for message in rest if message.role != "assistant" or message.text or message.calls]
    if not rest or rest[0].role == "assistant":
        rest.insert(0, PromptMessage("user", FIRST_QUESTION))
    runs = [leading] if leading else []
    previous = None
    for message in rest:
        if message.role != "assistant":
            message = replace(message, role="user")
        if previous and previous.role == message.role and not previous.calls:
            runs[-1].append(message)
        elif previous and previous.calls and message.role == "user":
            runs += ([PromptMessage("assistant", _ACKNOWLEDGEMENT)], [message])
        else:
            runs.append([message])
        previous = message
    return [_merged(run) for run in runs]
