"""Gemini's generateContent format, on the Gemini API and on Vertex."""

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, without_none
from ..request import Request, Tool
from .body_fields import drop_fields
from .gemini_contents import Contents, function_name
from .gemini_decoder import GeminiDecoder
from .gemini_families import is_gemini_3
from .history import NEW_TURN
from .quirks import Quirks
from .reasoning import nearest_effort
from .schemas import map_schemas, without_keywords

_MAX_STOP_STRINGS = 5
_SAMPLING = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_PENALTIES = {"presence_penalty": "presencePenalty", "frequency_penalty": "frequencyPenalty"}
_BUDGETS = {"minimal": 512, "low": 1024, "medium": 8192, "high": 24576}  # every Gemini 2.5 takes these
_NOT_ENFORCED = ("pattern", "minLength", "maxLength", "multipleOf", "uniqueItems", "not", "propertyNames")
_CALLING_MODES = {"none": "NONE", "required": "ANY"}


def _thinking_config(request: Request, quirks: Quirks, changes: Changes) -> Json | None:
    effort = request.options.pop("reasoning_effort", None)
    if quirks.thinking == "none":
        changes.drop({"reasoning_effort": None if effort == "none" else effort}, "the model has no such setting")
        return None
    if effort is None:
        return {"includeThoughts": True} if request.claude_thinking else None
    if effort == "none" and quirks.thinking_off:
        return {"thinkingBudget": 0}
    config: Json = {"includeThoughts": effort != "none"}
    if quirks.thinking != "budget":
        level = nearest_effort(effort, quirks, changes)
        return config | without_none({"thinkingLevel": level and level.upper()})
    if effort not in _BUDGETS:
        effort = "minimal" if effort == "none" else "high"
        changes.note("reasoning_effort", f"sent as {effort}, the nearest that the model has")
    return config | {"thinkingBudget": _BUDGETS[effort]}


def _token_limit(request: Request, quirks: Quirks, changes: Changes) -> int | None:
    highest = quirks.max_output_tokens
    if request.max_tokens and highest and request.max_tokens > highest:
        changes.note(request.limit_field, f"lowered to {highest}, the model's highest")
        return highest
    return request.max_tokens


def _generation_config(request: Request, quirks: Quirks, changes: Changes) -> Json:
    config: Json = {"maxOutputTokens": _token_limit(request, quirks, changes)}
    if quirks.sampling == "none":
        changes.drop(request.take(*_SAMPLING), "the model ignores it")
    for name, field in (_SAMPLING | _PENALTIES).items():
        if name in request.options and f"generationConfig.{field}" not in quirks.drop_fields:
            config[field] = request.options.pop(name)
    if "seed" in request.options:
        config["seed"] = (request.options.pop("seed") + 2**31) % 2**32 - 2**31  # it has only 32 bits
    if quirks.stop_sequences:
        config["stopSequences"] = request.stop[:_MAX_STOP_STRINGS] or None  # the proxy applies the rest
    config["thinkingConfig"] = _thinking_config(request, quirks, changes)
    return without_none(config)


def _restated(schema: Json) -> Json:
    """The same meaning, in the keywords that Gemini honours."""
    restated = {name: value for name, value in schema.items() if name != "$schema"}
    if "const" in restated:
        restated["enum"] = [restated.pop("const")]
    if "$ref" in restated and "anyOf" not in restated and any(not name.startswith("$") for name in restated):
        restated["anyOf"] = [{"$ref": restated.pop("$ref")}]  # a `$ref` may have no ordinary siblings
    return restated


def _answer_format(request: Request, contents: Contents, quirks: Quirks, changes: Changes) -> Json:
    wanted = request.json_format
    if wanted is None:
        return {}
    if not quirks.structured_output or (request.tools and not is_gemini_3(quirks)):
        changes.note("response_format", "asked for in the system prompt, but not enforced")
        contents.add_instruction(wanted.instruction())
        return {}
    if wanted.schema is None:
        return {"responseMimeType": "application/json"}
    schema, moved = without_keywords(map_schemas(wanted.schema, _restated), (*_NOT_ENFORCED, *quirks.drop_keywords))
    if moved:
        changes.note("response_format", f"the provider does not enforce {', '.join(sorted(moved))} as given")
    return {"responseMimeType": "application/json", "responseJsonSchema": schema}


def _declaration(tool: Tool, quirks: Quirks, changes: Changes) -> Json:
    schema = {name: value for name, value in tool.parameters.items() if name != "$schema"} | {"type": "object"}
    if quirks.drop_keywords:
        schema, moved = without_keywords(schema, quirks.drop_keywords)
        if moved:
            changes.note("tools", f"moved {', '.join(sorted(moved))} into descriptions, as the provider refuses it")
    if tool.cache:
        changes.note("cache_control", "dropped: Gemini caches by itself")
    described = {"description": tool.description} if tool.description else {}
    return {"name": function_name(tool.name), **described, "parametersJsonSchema": schema}


def _tool_fields(request: Request, quirks: Quirks, changes: Changes) -> Json:
    tools = {tool.name: tool for tool in request.tools}
    if len(tools) < len(request.tools):
        changes.note("tools", "kept only the last of the tools that share a name")
    fields: Json = {
        "tools": [{"functionDeclarations": [_declaration(tool, quirks, changes) for tool in tools.values()]}]
    }
    mode = _CALLING_MODES.get(request.tool_choice or "auto")
    if mode is None and any(tool.strict for tool in request.tools):
        if quirks.strict_tools:
            mode = "VALIDATED"
        else:
            changes.note("tools", "dropped strict, which the model cannot enforce here")
    if mode:
        allowed = [function_name(request.forced_tool)] if request.forced_tool else None
        fields["toolConfig"] = {"functionCallingConfig": without_none({"mode": mode, "allowedFunctionNames": allowed})}
    if not (request.parallel_calls or request.answers_in_functions):
        changes.note("parallel_tool_calls", "Gemini has no such setting, so only the first call is passed on")
    return fields


def generate_action(request: Request) -> str:
    """What follows the model's name and a colon in the path."""
    return "streamGenerateContent?alt=sse" if request.stream else "generateContent"


def encode_gemini(request: Request, quirks: Quirks, changes: Changes, state_format: str) -> tuple[Json, GeminiDecoder]:
    """The Gemini API and Vertex refuse each other's signatures, so each has a `state_format` of its own."""
    if request.continues and not quirks.prefill:
        raise bad_request("model", "the model cannot continue an answer, which this route's prefill needs.")
    if request.is_prefilled and quirks.prefill:
        changes.note("messages", NEW_TURN)
    contents = Contents(quirks, changes, state_format)
    contents.add_all(request.messages)
    config = _generation_config(request, quirks, changes) | _answer_format(request, contents, quirks, changes)
    body: Json = {"contents": contents.turns}
    if contents.system:
        body["systemInstruction"] = {"parts": contents.system}
    if request.tools:
        body |= _tool_fields(request, quirks, changes)
    if config:
        body["generationConfig"] = config
    body |= request.take("safetySettings", "cachedContent")
    tool_names = {function_name(tool.name): tool.name for tool in request.tools}
    return drop_fields(body, quirks.drop_fields, changes), GeminiDecoder(state_format, tool_names)
