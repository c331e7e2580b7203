"""Parses the bodies of /api/chat and /api/generate."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, object_in, without_none
from ...core.request import JsonFormat, Message, Request, TextPart, Tool, text_message
from ..fields import Body, Effort, Function, Integer, Items, Shape, base_request, report_unread, stop_list, validate
from .facts import SAMPLING_OPTIONS
from .parse_history import images, parse_history

PROVIDER_OPTIONS = "provider_options"  # holds fields that Ollama's API lacks, such as a route's `service_tier`
# The rest of the proxy reports changes under the names of Chat Completions.
_OWN_NAMES = {"reasoning_effort": "think", "reasoning_content": "thinking", "response_format": "format"}
_EFFORTS: dict[bool | str, Effort] = {True: "medium", False: "none"}
# Ollama's clients write out some of its defaults. These values ask for nothing.
_NEUTRAL_OPTIONS: Json = {"seed": -1, "top_k": 0, "min_p": 0, "repeat_penalty": 1}


class _Options(Body):
    num_predict: Annotated[Integer, Field(lt=2**31)] | None = None  # below 1 for no limit
    stop: str | Items[str] | None = None


class _Common(Shape):
    model: Any = None
    stream: bool = True
    options: Json = Field({})
    format: Literal["json", ""] | Json | None = None
    think: bool | Effort | None = None
    logprobs: bool = False
    top_logprobs: Annotated[Integer, Field(ge=0, le=20)] | None = None
    provider_options: Json = Field({})


class _Tool(Shape):
    type: Literal["function", ""] | None = None
    function: Function


class _Chat(_Common):
    messages: list[Any]
    tools: Items[_Tool] | None = None


class _Generate(_Common):
    prompt: str = ""
    system: str = ""
    images: Items[str] = Field([])
    raw: bool = False


def _drop_unread(fields: Json, known: tuple[str, ...], changes: Changes) -> None:
    """Another Ollama may ignore any of them too, so even a strict route goes on."""
    for name, value in fields.items():
        if name not in known and value not in (None, "", [], {}):
            changes.omit(name[:64], "dropped: it is Ollama's own")


def _request(body: Json, parsed: _Common, changes: Changes) -> Request:
    """With all but the conversation."""
    changes.callers_names |= _OWN_NAMES
    given = {name: value for name, value in parsed.options.items() if value not in (None, _NEUTRAL_OPTIONS.get(name))}
    _drop_unread(body, tuple(type(parsed).model_fields), changes)
    _drop_unread(given, (*SAMPLING_OPTIONS, "num_predict", "stop"), changes)
    options = validate(_Options, given, "options")

    extras = without_none(parsed.provider_options)
    request = base_request(extras, validate(Body, extras, PROVIDER_OPTIONS), frozenset())
    request.options |= {name: getattr(options, name, given[name]) for name in SAMPLING_OPTIONS if name in given}
    request.stream = parsed.stream
    request.stop = stop_list(options.stop)
    request.limit_field = "num_predict"
    request.max_tokens = max(options.num_predict or 0, 0) or None
    if parsed.format:
        request.json_format = JsonFormat(object_in(parsed.format) or None)
    if parsed.think is not None:
        request.options["reasoning_effort"] = _EFFORTS.get(parsed.think, parsed.think)
    if parsed.logprobs:
        request.options |= without_none({"logprobs": True, "top_logprobs": parsed.top_logprobs})
    return request


def _tool(given: _Tool, fields: Json, changes: Changes) -> Tool:
    report_unread(fields["function"], Function.model_fields.keys(), "tools", changes)
    return given.function.tool()


def parse_chat(body: Json, changes: Changes) -> Request:
    chat = validate(_Chat, without_none(body))
    request = _request(body, chat, changes)
    request.messages = parse_history(chat.messages, changes)
    request.is_prefilled = request.messages[-1].role == "assistant"
    request.tools = [_tool(tool, body["tools"][index], changes) for index, tool in enumerate(chat.tools or ())]
    return request


def parse_generate(body: Json, changes: Changes) -> Request:
    generate = validate(_Generate, without_none(body))
    if body.get("context"):
        raise bad_request("context", "holds the tokens of an Ollama model, which this route cannot read.")
    if body.get("suffix"):
        raise bad_request("suffix", "this route cannot fill in the middle of a text.")
    request = _request(body, generate, changes)
    if generate.raw:
        if generate.system or generate.images:
            raise bad_request("raw", "on this route, a raw prompt goes without `system` and `images`.")
        request.prompt = generate.prompt
        return request
    question = Message("user", [*images(generate.images, "images"), TextPart(generate.prompt)], 0)
    request.messages = [text_message("system", generate.system), question] if generate.system else [question]
    return request
