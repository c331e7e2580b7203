"""Reads a request to Converse into the request model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...core.changes import Changes
from ...core.errors import ApiError, bad_request
from ...core.jsonio import Json, deeper_than, load_object, object_in, without_none
from ...core.request import Request, Tool
from ...wire.json_paths import value_at, with_value
from ..fields import (
    NO_SUCH_FIELD,
    Count,
    Effort,
    Function,
    Integer,
    Items,
    Number,
    Schema,
    Shape,
    effort_of_budget,
    inner_name,
    stop_list,
    validate,
)
from ..messages.parse import PROVIDER_OPTIONS, ParsedMessages
from ..messages.write import ReplyOptions
from .parse_content import CachePoint, ContentReader, OpenShape

MODEL_FIELDS = "additionalModelRequestFields"
_OWN_NAMES = {
    "max_tokens": "inferenceConfig.maxTokens",
    "temperature": "inferenceConfig.temperature",
    "top_p": "inferenceConfig.topP",
    "stop": "inferenceConfig.stopSequences",
    "top_k": MODEL_FIELDS,
    "reasoning_effort": MODEL_FIELDS,
    "reasoning_content": "messages.reasoningContent",
    "response_format": "outputConfig",
    "tools": "toolConfig",
    "tools.strict": "toolConfig.tools.strict",
    "tool_choice": "toolConfig.toolChoice",
    "cache_control": "cachePoint",
}
# Without these the request would mean something else, so they cannot be dropped.
_NEED_BEDROCK = ("guardrailConfig", "promptVariables")
_BOOKKEEPING = ("modelId", "model", "requestMetadata", "projectIdentifier")
_DEFAULTS = {"performanceConfig": {"latency": "standard"}, "serviceTier": {"type": "default"}}
_ONLY_BEDROCK = "is one of Bedrock's own tools, which this provider lacks"
# Where the families of models take their effort.
EFFORT_PATHS = (
    ("outputConfig", "effort"),
    (MODEL_FIELDS, "output_config", "effort"),
    (MODEL_FIELDS, "reasoning_effort"),
    (MODEL_FIELDS, "reasoning", "effort"),
    (MODEL_FIELDS, "reasoningConfig", "maxReasoningEffort"),
)
THINKING_PATHS = ((MODEL_FIELDS, "thinking"), (MODEL_FIELDS, "reasoning_config"))
TOP_K_PATHS = ((MODEL_FIELDS, "top_k"), (MODEL_FIELDS, "inferenceConfig", "topK"))
_MAX_SCHEMA_DEPTH = 64  # it comes as text, so the limits on a body's JSON have not seen it


class _Inference(OpenShape):
    max_tokens: Count | None = None
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    stop_sequences: str | Items[str] | None = None


class _InputSchema(OpenShape):
    definition: Json = Field(alias="json")


class _Named(OpenShape):
    name: Annotated[str, Field(min_length=1)]


class _Spec(_Named):
    description: str | None = None
    input_schema: _InputSchema
    strict: bool | None = None


class _Tool(OpenShape):
    tool_spec: _Spec | None = None
    system_tool: _Named | None = None
    cache_point: CachePoint | None = None


class _Choice(OpenShape):
    auto: Json | None = None
    any: Json | None = None
    tool: _Named | None = None


class _ToolConfig(OpenShape):
    tools: Items[_Tool]
    tool_choice: _Choice | None = None


class _JsonSchema(OpenShape):
    text: str = Field(alias="schema")
    name: str | None = None
    description: str | None = None


class _Structure(OpenShape):
    json_schema: _JsonSchema


class _TextFormat(OpenShape):
    type: Literal["json_schema"]
    structure: _Structure


class _Output(OpenShape):
    text_format: _TextFormat | None = None
    effort: Effort | None = None


class _Thinking(OpenShape):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Count | None = Field(None, alias="budget_tokens")


class _Options(Shape):
    """A model's own fields that other providers have too, and a route's, by the names of Chat Completions."""

    thinking: _Thinking | None = None
    top_k: Annotated[Integer, Field(ge=-1, lt=2**31)] | None = None
    reasoning_effort: Effort | None = None
    parallel_tool_calls: bool = True
    max_prompt_tokens: Count | None = None


class _Body(OpenShape):
    messages: Annotated[list[Any], Field(min_length=1)]  # `ContentReader` checks each
    system: list[Any] | None = None
    inference_config: _Inference | None = None
    tool_config: _ToolConfig | None = None
    output_config: _Output | None = None
    additional_model_request_fields: Json | None = None
    provider_options: Json | None = Field(None, alias=PROVIDER_OPTIONS)


def _drop_other_fields(parsed: _Body, changes: Changes) -> None:
    for name, value in (parsed.model_extra or {}).items():
        if value and name in _NEED_BEDROCK:
            raise bad_request(name, "only Bedrock can apply this, and this route translates.")
        if value and name not in _BOOKKEEPING and value != _DEFAULTS.get(name):
            changes.lose(name, "dropped: the provider has no such setting")
    inner = {
        "inferenceConfig": parsed.inference_config,
        "tools": parsed.tool_config,
        "outputConfig": parsed.output_config,
    }
    for field, shape in inner.items():
        for name in without_none((shape and shape.model_extra) or {}):
            changes.lose(inner_name(field, name, changes), NO_SUCH_FIELD)


def _offer_tools(request: Request, config: _ToolConfig, changes: Changes) -> None:
    tools: dict[str, Tool] = {}
    hosted: list[str] = []
    for at, entry in enumerate(config.tools):
        spec = entry.tool_spec
        if spec and spec.name in tools:
            raise bad_request(f"toolConfig.tools[{at}]", f"another tool is named {spec.name[:128]!r} too.")
        if spec:
            schema = spec.input_schema.definition
            function = Function(name=spec.name, description=spec.description, parameters=schema, strict=spec.strict)
            request.tools.append(tools.setdefault(spec.name, function.tool()))
        elif entry.system_tool:
            hosted.append(entry.system_tool.name[:128])
        elif entry.cache_point is None:
            raise bad_request(f"toolConfig.tools[{at}]", "should be a toolSpec, a systemTool or a cachePoint.")
        elif request.tools:
            request.tools[-1].cache = entry.cache_point.mark()
    for name in hosted:
        if not tools:  # the model's guess must never pass for a search
            raise ApiError(400, f"toolConfig.tools: {name} {_ONLY_BEDROCK}, and there is no other.", param="tools")
        changes.lack(inner_name("tools", name, changes), f"left out: it {_ONLY_BEDROCK}")
    choice = config.tool_choice or _Choice()
    if choice.tool and choice.tool.name not in tools:
        raise bad_request("toolConfig.toolChoice", f"{choice.tool.name[:128]!r} is no toolSpec of the request.")
    if choice.any is not None and not tools:
        raise bad_request("toolConfig.toolChoice", "a call is required, but no tools are offered.")
    if choice.tool or choice.any is not None:
        request.tool_choice = "required"
        request.forced_tool = choice.tool.name if choice.tool else None


def _set_answer_format(request: Request, given: _JsonSchema) -> None:
    schema = load_object(given.text)
    if schema is None or deeper_than(schema, _MAX_SCHEMA_DEPTH):
        param = "outputConfig.textFormat.structure.jsonSchema.schema"
        raise bad_request(param, f"should hold a JSON object of at most {_MAX_SCHEMA_DEPTH} levels.")
    request.json_format = Schema(
        name=given.name, description=given.description, schema=schema, strict=True
    ).json_format()


def _model_options(body: Json, changes: Changes) -> Json:
    """Of what Converse hands to the model unread, that which any provider can take."""
    options: Json = {}
    for name, paths in (("reasoning_effort", EFFORT_PATHS), ("top_k", TOP_K_PATHS), ("thinking", THINKING_PATHS)):
        for path in paths:
            if (value := value_at(body, *path)) is not None:
                options.setdefault(name, value)
                body = with_value(body, path, None)
    if isinstance(options.get("thinking"), str):  # DeepSeek's `reasoning_config` is an effort
        options.setdefault("reasoning_effort", options.pop("thinking"))
    for name in object_in(body.get(MODEL_FIELDS)):
        if name not in ("anthropic_beta", "reasoningConfig"):
            changes.lose(inner_name(MODEL_FIELDS, name, changes), NO_SUCH_FIELD)
    return options


def _set_options(request: Request, options: Json) -> None:
    known = validate(_Options, options, MODEL_FIELDS)
    request.options |= options
    request.take("thinking", "parallel_tool_calls")
    request.parallel_calls = known.parallel_tool_calls
    if known.thinking is None:
        return
    request.claude_thinking = known.thinking.model_dump(exclude_none=True, by_alias=True)
    budget = known.thinking.budget_tokens
    if known.thinking.type in ("disabled", "between_tools"):
        request.options["reasoning_effort"] = "none"
    elif known.thinking.type == "enabled":
        request.options.setdefault("reasoning_effort", effort_of_budget(budget or 1))


def parse_converse(body: Json, stream: bool, changes: Changes) -> ParsedMessages:
    parsed = validate(_Body, body)
    changes.callers_names |= _OWN_NAMES
    _drop_other_fields(parsed, changes)
    reader = ContentReader(changes)
    reader.add("system", parsed.system or [], ("system",))
    reader.read_all(parsed.messages)
    messages = reader.messages
    if all(message.role == "system" for message in messages):
        raise bad_request("messages", "no message has any content.")

    inference = parsed.inference_config or _Inference()
    request = Request(
        messages=messages,
        max_tokens=inference.max_tokens,
        stop=stop_list(inference.stop_sequences),
        stream=stream,
        is_prefilled=messages[-1].role == "assistant" and not messages[-1].calls,
        options=without_none({"temperature": inference.temperature, "top_p": inference.top_p}),
    )
    if parsed.tool_config:
        _offer_tools(request, parsed.tool_config, changes)
    if parsed.output_config and parsed.output_config.text_format:
        _set_answer_format(request, parsed.output_config.text_format.structure.json_schema)
    _set_options(request, without_none(parsed.provider_options or {}) | _model_options(body, changes))
    effort = request.options.get("reasoning_effort")
    thinks = effort != "none" and bool(effort or request.claude_thinking)
    return ParsedMessages(
        request, ReplyOptions(frozenset(reader.call_ids), effort != "none", thinks or bool(request.tools))
    )
