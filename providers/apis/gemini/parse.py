"""Reads a request to Gemini's generateContent into the request model."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, without_none
from ...core.request import Block, JsonFormat, Message, Request, Tool, text_message
from ...quirks.model import EFFORTS
from ..fields import Count, Function, Integer, Number, effort_of_budget, stop_list, validate
from .parse_contents import ContentsReader, visible_parts
from .schemas import json_schema
from .shapes import Content, GoogleShape, OneOrMore, report_unread, unread

PROVIDER_OPTIONS = "provider_options"  # holds a route's fields that Gemini's API lacks
THOUGHTS_FIELD = "contents.thoughtSignature"
# By the name in Chat Completions: the one in `generationConfig`.
SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_OWN_NAMES = {name: f"generationConfig.{own}" for name, own in SETTINGS.items()} | {
    "max_tokens": "generationConfig.maxOutputTokens",
    "stop": "generationConfig.stopSequences",
    "reasoning_effort": "generationConfig.thinkingConfig",
    "response_format": "generationConfig.responseSchema",
    "messages": "contents",
    "reasoning_content": THOUGHTS_FIELD,
    "tool_choice": "toolConfig",
    "tools.strict": "toolConfig.functionCallingConfig.mode",
}
_MODES = ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED")  # by their numbers
_ONLY_GOOGLE = "is one of Google's own tools, which this provider lacks"


class _Thinking(GoogleShape):
    include_thoughts: bool | None = None
    thinking_budget: Annotated[Integer, Field(ge=-1, lt=2**31)] | None = None
    thinking_level: str | None = None


class _Config(GoogleShape):
    max_output_tokens: Count | None = None
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    top_k: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**63)] | None = None
    presence_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    stop_sequences: OneOrMore[str] | None = None
    candidate_count: Count | None = None
    response_mime_type: str | None = None
    response_schema: Json | None = None
    response_json_schema: Json | None = None
    response_modalities: OneOrMore[str] | None = None
    thinking_config: _Thinking | None = None


class _Declaration(GoogleShape):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: Json | None = None
    parameters_json_schema: Json | None = None
    response: Json | None = None
    response_json_schema: Json | None = None

    def tool(self, strict: bool) -> Tool:
        description = self.description or ""
        if returned := self.response_json_schema or self.response:
            description = f"{description}\n\nReturns: {compact(json_schema(returned))}".lstrip()
        parameters = json_schema(self.parameters_json_schema or self.parameters or {})
        return Function(name=self.name, description=description, parameters=parameters, strict=strict).tool()


class _Tools(GoogleShape):
    function_declarations: OneOrMore[_Declaration] | None = None


class _CallingConfig(GoogleShape):
    mode: str | Annotated[Integer, Field(ge=0, lt=len(_MODES))] | None = None
    allowed_function_names: OneOrMore[str] | None = None


class _ToolConfig(GoogleShape):
    function_calling_config: _CallingConfig | None = None


class _RouteOptions(GoogleShape):
    parallel_tool_calls: bool = True
    max_prompt_tokens: Count | None = None


class _Body(GoogleShape):
    contents: Annotated[OneOrMore[Any], Field(min_length=1)]  # `ContentsReader` checks each
    system_instruction: Content | str | None = None
    tools: OneOrMore[_Tools] | None = None
    tool_config: _ToolConfig | None = None
    generation_config: _Config | None = None
    cached_content: str | None = None
    provider_options: Json | None = None
    model: Any = None
    labels: Any = None  # for the sender's own records


class ParsedContents(NamedTuple):
    request: Request
    shows_thoughts: bool


def _system_blocks(given: Content | str | None, changes: Changes) -> list[Block]:
    if isinstance(given, str):
        return text_message("system", given).blocks
    blocks: list[Block] = []
    for at, part in enumerate((given and given.parts) or ()):
        blocks += visible_parts(part, f"systemInstruction.parts[{at}]", changes)
    return blocks


def _leave_out_hosted_tools(given: list[_Tools], has_functions: bool, changes: Changes) -> None:
    """The model's guess must never pass for a search, so a request that depends on such a tool is refused."""
    for name in (name for entry in given for name in unread(entry)):
        if not has_functions:
            raise bad_request("tools", f"{name} {_ONLY_GOOGLE}, and the request offers no other.")
        changes.lack(f"tools.{name}", f"left out: it {_ONLY_GOOGLE}")


def _offer_tools(request: Request, given: list[_Tools], config: _ToolConfig, changes: Changes) -> None:
    param = "toolConfig.functionCallingConfig"
    calling = config.function_calling_config or _CallingConfig()
    mode = _MODES[calling.mode] if isinstance(calling.mode, int) else (calling.mode or "AUTO").upper()
    if mode not in _MODES:
        raise bad_request(f"{param}.mode", "should be AUTO, ANY, NONE or VALIDATED.")
    declarations = [each for entry in given for each in entry.function_declarations or ()]
    _leave_out_hosted_tools(given, bool(declarations), changes)
    for shape in (config, calling):
        report_unread(shape, "toolConfig", changes)
    tools: dict[str, Tool] = {}
    for each in declarations:
        if each.name in tools:
            raise bad_request("tools", f"two functions are named {each.name[:128]!r}.")
        report_unread(each, "tools", changes)
        tools[each.name] = each.tool(strict=mode == "VALIDATED")
    allowed = set(calling.allowed_function_names or tools)
    if unknown := allowed - tools.keys():
        raise bad_request(f"{param}.allowedFunctionNames", f"{min(unknown)[:128]!r} is not a declared function.")
    if mode == "ANY" and not tools:
        raise bad_request(f"{param}.mode", "a call is required, but no functions are declared.")
    if mode == "ANY" and calling.allowed_function_names and len(allowed) == 1:
        request.forced_tool = allowed.pop()
        allowed = set(tools)  # so that the cached prefix holds
    request.tools = [tool for name, tool in tools.items() if name in allowed]
    if tools and mode in ("ANY", "NONE"):
        request.tool_choice = "required" if mode == "ANY" else "none"


def _set_thinking(request: Request, thinking: _Thinking) -> None:
    budget = thinking.thinking_budget
    level = (thinking.thinking_level or "").lower().removeprefix("thinking_level_unspecified")
    if level and level not in EFFORTS:
        raise bad_request("generationConfig.thinkingConfig.thinkingLevel", "should be MINIMAL, LOW, MEDIUM or HIGH.")
    effort = level if budget is None else effort_of_budget(budget)
    if effort:
        request.options["reasoning_effort"] = effort
    if budget and budget > 0:
        request.claude_thinking = {"type": "enabled", "budget_tokens": budget}
    elif not effort and (budget or thinking.include_thoughts):  # the model decides how much
        request.claude_thinking = {"type": "adaptive", "display": "summarized"}


def _set_answer_format(request: Request, config: _Config, changes: Changes) -> None:
    if any(modality.upper() != "TEXT" for modality in config.response_modalities or ()):
        raise bad_request("generationConfig.responseModalities", "a translated reply has room only for text.")
    if config.candidate_count not in (None, 1):
        raise bad_request("generationConfig.candidateCount", "a route that translates gives one answer a request.")
    given = config.response_json_schema or config.response_schema
    schema = json_schema(given) if given else None
    media_type = config.response_mime_type or ("application/json" if schema else "text/plain")
    if media_type == "application/json":
        request.json_format = JsonFormat(schema, strict=True if schema else None)
    elif media_type == "text/x.enum" and schema and "enum" in schema:
        changes.note("response_format", "asked for in the system prompt, but not enforced")
        wish = f"Answer with exactly one of these values, without quotes or other text: {compact(schema['enum'])}"
        request.messages.insert(0, text_message("system", wish))
    elif media_type != "text/plain" or schema:
        cause = "should be application/json, text/x.enum with an enum, or text/plain without a schema."
        raise bad_request("generationConfig.responseMimeType", cause)


def _configure(request: Request, config: _Config, changes: Changes) -> None:
    request.max_tokens = config.max_output_tokens
    request.stop = stop_list(config.stop_sequences)
    request.options |= without_none({name: getattr(config, name) for name in SETTINGS})
    _set_answer_format(request, config, changes)
    if config.thinking_config:
        report_unread(config.thinking_config, "reasoning_effort", changes)
        _set_thinking(request, config.thinking_config)
    for name in unread(config):
        changes.lose(f"generationConfig.{name}", "dropped: the provider has no such setting")


def parse_contents(body: Json, stream: bool, changes: Changes) -> ParsedContents:
    parsed = validate(_Body, body)
    changes.callers_names |= _OWN_NAMES
    if parsed.cached_content:
        raise bad_request("cachedContent", "names a cache that only Google has; send its contents.")
    for name in unread(parsed):
        changes.lose(name, "dropped: the provider has no such setting")
    messages = ContentsReader(changes).read(parsed.contents)
    if system := _system_blocks(parsed.system_instruction, changes):
        messages.insert(0, Message("system", system))
    if not messages:
        raise bad_request("contents", "no entry has any content.")

    request = Request(messages, stream=stream, options=without_none(parsed.provider_options or {}))
    request.parallel_calls = validate(_RouteOptions, request.options, PROVIDER_OPTIONS).parallel_tool_calls
    request.take("parallel_tool_calls")
    _offer_tools(request, parsed.tools or [], parsed.tool_config or _ToolConfig(), changes)
    config = parsed.generation_config or _Config()
    _configure(request, config, changes)
    return ParsedContents(request, bool(config.thinking_config and config.thinking_config.include_thoughts))
