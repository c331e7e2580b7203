"""Gemini's generateContent format, on the Gemini API and on Vertex."""

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, without_none
from ...core.request import JsonFormat, Request, Tool
from ...fitting.body_fields import drop_fields
from ...fitting.fit import fit_limit, forced_call_wish
from ...fitting.history import NEW_TURN
from ...fitting.reasoning import nearest_effort
from ...fitting.schemas import without_keywords
from ...fitting.tools import unique_tools, without_refused_keywords
from ...quirks.gemini import is_gemini_3
from ...quirks.model import Quirks
from .decode import GeminiDecoder
from .encode_contents import Contents, function_name

_MAX_STOP_STRINGS = 5
_SAMPLING = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_PENALTIES = {"presence_penalty": "presencePenalty", "frequency_penalty": "frequencyPenalty"}
_BUDGETS = {"minimal": 512, "low": 1024, "medium": 8192, "high": 24576}  # every Gemini 2.5 takes these
_NOT_ENFORCED = (
    *("pattern", "minLength", "maxLength", "multipleOf", "uniqueItems", "contains", "allOf", "not", "if", "then"),
    *("else", "propertyNames", "patternProperties", "minProperties", "maxProperties", "dependentRequired"),
)
_RESTATED = frozenset({"$schema", "const", "allOf", "$ref"})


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


def _generation_config(request: Request, quirks: Quirks, changes: Changes) -> Json:
    config: Json = {
        "maxOutputTokens": fit_limit(request.max_tokens, request.limit_field, quirks.max_output_tokens, changes)
    }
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
    if _RESTATED.isdisjoint(schema):
        return schema
    restated = {name: value for name, value in schema.items() if name != "$schema"}
    if "const" in restated:
        restated["enum"] = [restated.pop("const")]
    if "anyOf" in restated:
        return restated
    if is_list(restated.get("allOf")) and len(restated["allOf"]) == 1:
        restated["anyOf"] = restated.pop("allOf")
    elif "$ref" in restated and any(not name.startswith("$") for name in restated):
        restated["anyOf"] = [{"$ref": restated.pop("$ref")}]  # a `$ref` may have no ordinary siblings
    return restated


def _enforced_format(wanted: JsonFormat, quirks: Quirks, changes: Changes) -> Json:
    if wanted.schema is None:
        return {"responseMimeType": "application/json"}
    refused = {*_NOT_ENFORCED, *quirks.drop_keywords}
    schema, moved = without_keywords(wanted.schema, refused, _restated)
    if moved:
        changes.note("response_format", f"the provider does not enforce {', '.join(sorted(moved))} as given")
    return {"responseMimeType": "application/json", "responseJsonSchema": schema}


def _declaration(tool: Tool, quirks: Quirks, changes: Changes) -> Json:
    schema = {name: value for name, value in tool.parameters.items() if name != "$schema"} | {"type": "object"}
    if tool.cache:
        changes.note("cache_control", "dropped: Gemini caches by itself")
    described = {"description": tool.description} if tool.description else {}
    parameters = without_refused_keywords(schema, quirks, changes, "tools")
    return {"name": function_name(tool.name), **described, "parametersJsonSchema": parameters}


def _calling_config(request: Request, contents: Contents, quirks: Quirks, changes: Changes) -> Json | None:
    if request.tool_choice == "none":
        return {"mode": "NONE"}
    if request.tool_choice == "required":
        name = request.forced_tool and function_name(request.forced_tool)
        if quirks.forced_tools:
            return {"mode": "ANY", "allowedFunctionNames": [name]} if name else {"mode": "ANY"}
        contents.add_instruction(forced_call_wish(name, changes))
    if not any(tool.strict for tool in request.tools):
        return None
    if quirks.strict_tools:
        return {"mode": "VALIDATED"}
    changes.note("tools", "dropped strict, which the model cannot enforce here")
    return None


def _tool_fields(request: Request, contents: Contents, quirks: Quirks, changes: Changes) -> Json:
    declarations = [_declaration(tool, quirks, changes) for tool in unique_tools(request.tools, changes)]
    fields: Json = {"tools": [{"functionDeclarations": declarations}]}
    calling_config = _calling_config(request, contents, quirks, changes)
    if calling_config:
        fields["toolConfig"] = {"functionCallingConfig": calling_config}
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
    changes.drop(request.take(*quirks.drop_fields), "the provider refuses it")
    config = _generation_config(request, quirks, changes)

    # Gemini refuses JSON output beside a forced call, and then there is no answer to hold to it.
    is_call_forced = request.tool_choice == "required" and quirks.forced_tools
    wanted = None if is_call_forced else request.json_format
    enforces_json = quirks.structured_output and (is_gemini_3(quirks) or not request.tools)
    if wanted and enforces_json:
        config |= _enforced_format(wanted, quirks, changes)
    elif wanted:
        changes.note("response_format", "asked for in the system prompt, but not enforced")
        contents.add_instruction(wanted.instruction())

    tool_fields = _tool_fields(request, contents, quirks, changes) if request.tools else {}
    body: Json = {"contents": contents.turns}
    if contents.system:
        body["systemInstruction"] = {"parts": contents.system}
    body |= tool_fields
    if config:
        body["generationConfig"] = config
    body |= request.take("safetySettings", "cachedContent")
    tool_names = {function_name(tool.name): tool.name for tool in request.tools}
    decoder = GeminiDecoder(state_format, tool_names, extracts_json=wanted is not None and not enforces_json)
    return drop_fields(body, quirks.drop_fields, changes), decoder
