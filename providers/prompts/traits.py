"""The ways in which published templates differ, and how a conversation is written to suit each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..changes import Changes
from ..jsonio import Json, is_list, is_object
from ..request import Tool
from .messages import Called, PromptMessage, paragraphs

THINKING_PART = "a part of the content"  # in place of a key for reasoning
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
    other_roles: frozenset[str] = frozenset()  # of those that dialects write, the ones that it shows
    image_placeholder: str = ""
    reasoning_key: str = ""  # empty if it has no place for earlier reasoning
    requires_reasoning: bool = False

    writes_calls: bool = True  # and their results. If not, the dialect writes both as text.
    lists_tools: bool = True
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


def _with_roles_it_shows(messages: list[PromptMessage], traits: Traits, changes: Changes) -> list[PromptMessage]:
    """A later system message stays where it is, so that the prompt's prefix is the same from turn to turn."""
    leading_count = next((index for index, each in enumerate(messages) if each.role != "system"), len(messages))
    leading = messages[:leading_count]
    rest = messages[leading_count:]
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
            changes.inform("messages", "dropped the text beside a call, for which the template has no place")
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
    runs: list[list[PromptMessage]] = []
    has_begun = False
    for message in messages:
        if message.role not in ("system", "assistant") or (has_begun and message.role == "system"):
            message = replace(message, role="user")
        if message.role == "assistant" and not (has_begun or message.text or message.calls):
            continue
        if message.role == "assistant" and not has_begun:
            runs.append([PromptMessage("user", FIRST_QUESTION)])
        has_begun = has_begun or message.role != "system"
        previous = runs[-1][-1] if runs else None
        if previous and previous.calls and message.role == "user":
            runs.append([PromptMessage("assistant", _ACKNOWLEDGEMENT)])
        if message.role == "assistant" and not (message.text or message.calls):
            continue
        if previous and previous.role == message.role and not previous.calls:
            runs[-1].append(message)
        else:
            runs.append([message])
    if not has_begun:
        runs.append([PromptMessage("user", FIRST_QUESTION)])
    return [_merged(run) for run in runs]


def _complete_schema(schema: object) -> Json:
    given: Json = schema if is_object(schema) else {}
    complete = dict(given)
    if not isinstance(given.get("description"), str):
        complete["description"] = ""
    declared = given.get("type")
    if is_list(declared):
        declared = next((name for name in declared if name != "null"), None)
    if not isinstance(declared, str):
        declared = "object" if "properties" in given else "array" if "items" in given else "any"
    complete["type"] = declared
    if declared == "array":
        complete["items"] = _complete_schema(given.get("items"))
    if declared == "object":
        properties: Json = given["properties"] if is_object(given.get("properties")) else {}
        complete["properties"] = {name: _complete_schema(each) for name, each in properties.items()}
        required: list[object] = given["required"] if is_list(given.get("required")) else []
        complete["required"] = [name for name in required if isinstance(name, str) and name in properties]
    if is_object(given.get("additionalProperties")):
        complete["additionalProperties"] = _complete_schema(given["additionalProperties"])
    for key in ("anyOf", "oneOf"):
        if is_list(given.get(key)):
            complete[key] = [_complete_schema(option) for option in given[key]]
    return complete


class _CompleteTool(Tool):
    def bare(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


def with_optional_fields(tool: Tool) -> Tool:
    """Many templates assume that every tool and parameter has a description, a single type, and so on."""
    parameters = _complete_schema(tool.parameters | {"type": "object"})
    if not parameters["description"]:
        del parameters["description"]
    return _CompleteTool(tool.name, tool.description, parameters)
