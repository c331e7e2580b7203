"""Writes a request in Gemini's generateContent format, for the Gemini API and for Vertex."""

import mimetypes
import posixpath

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, without_none
from ...core.request import JsonFormat, MediaPart, Message, Part, Request, TextPart, Tool, ToolCall, ToolResult
from ...fitting.capabilities import Capabilities, Format
from ...fitting.names import safe_name
from ...fitting.schemas import without_keywords
from ...quirks.gemini import GEMINI_ROWS
from ...quirks.model import Quirks
from ..decoder import Decoder
from ..turns import arguments_object
from .decode import GeminiDecoder
from .signatures import PLACEHOLDER_SIGNATURE
from .thinking import effort_fields

_MAX_NAME_LENGTH = 128
_NEWER_TYPES = {".webp": "image/webp", ".md": "text/markdown"}  # older Pythons lack these
_USUAL_TYPES = {"image": "image/jpeg", "file": "application/pdf"}  # for an address with no telling suffix


def function_name(name: str) -> str:
    """It must begin with a letter or an underscore."""
    return safe_name(name if name[:1].isalpha() or name[:1] == "_" else f"_{name}", _MAX_NAME_LENGTH)


def _type_by_suffix(name: str) -> str | None:
    """`name` is a file's, or its address."""
    _, suffix = posixpath.splitext(name.partition("?")[0].partition("#")[0])
    return mimetypes.types_map.get(suffix.lower()) or _NEWER_TYPES.get(suffix.lower())


class Contents:
    def __init__(self, quirks: Quirks, changes: Changes, state_format: str) -> None:
        self._quirks = quirks
        self._changes = changes
        self._state_format = state_format
        self.system: list[Json] = []
        self.turns: list[Json] = []

    def _media(self, part: MediaPart) -> Json:
        if part.detail not in (None, "auto"):
            self._changes.note("messages", "dropped the detail setting of an image")
        if part.url:
            return {"fileData": {"mimeType": _type_by_suffix(part.url) or _USUAL_TYPES[part.kind], "fileUri": part.url}}
        media_type = f"audio/{part.media_type}" if part.kind == "audio" else part.media_type
        media_type = media_type or _type_by_suffix(part.filename)
        if not media_type:
            raise bad_request("messages", "a file is of no known type; give it one in a data: URL.")
        return {"inlineData": {"mimeType": media_type, "data": part.data}}

    def _parts(self, parts: list[Part]) -> list[Json]:
        encoded: list[Json] = []
        for part in parts:
            if isinstance(part, MediaPart):
                encoded.append(self._media(part))
            elif part.text:
                encoded.append({"text": part.text})
        return encoded

    def _call(self, call: ToolCall, is_first: bool) -> Json:
        function: Json = {"name": call.name, "args": arguments_object(call, self._changes)}
        part: Json = {"functionCall": function}
        if self._quirks.call_ids != "none":
            function["id"] = call.id
        if is_first and self._quirks.thinking_field == "thought_signature":
            part["thoughtSignature"] = PLACEHOLDER_SIGNATURE
        if call.state and call.state.format == self._state_format and "thoughtSignature" in call.state.data:
            part["thoughtSignature"] = call.state.data["thoughtSignature"]
        return part

    def _result(self, result: ToolResult, name: str) -> Json:
        # The output stays one string: Gemini would take a `$ref` key inside it for a reference to media.
        text = "\n".join(part.text for part in result.parts if type(part) is TextPart)
        response: Json = {"name": name, "response": {"error" if result.failed else "output": text}}
        if self._quirks.call_ids != "none":
            response["id"] = result.call_id
        if media := [self._media(part) for part in result.parts if type(part) is MediaPart]:
            response["parts"] = media
        return {"functionResponse": response}

    def _append(self, role: str, parts: list[Json]) -> None:
        """Turns of one role are joined, except that results stand alone in theirs."""
        if not parts:
            return
        last = self.turns[-1] if self.turns else None
        are_results = "functionResponse" in parts[0]
        if last and last["role"] == role and ("functionResponse" in last["parts"][0]) == are_results:
            last["parts"] += parts
        else:
            self.turns.append({"role": role, "parts": parts})

    def add(self, message: Message) -> None:
        result = message.result
        if result:
            self._append("user", [self._result(result, message.name or "")])
            return
        parts = self._parts(message.parts)
        if message.role == "assistant":
            calls = [self._call(call, is_first=at == 0) for at, call in enumerate(message.calls)]
            self._append("model", parts + calls)
        elif message.role == "user":
            self._append("user", parts)
        elif all("text" in part for part in parts):
            self.system += parts
        else:
            raise bad_request("messages", "a system message can hold only text; put media in a user message.")


_SAMPLING = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_PENALTIES = {"presence_penalty": "presencePenalty", "frequency_penalty": "frequencyPenalty"}
_NOT_ENFORCED = (
    *("pattern", "minLength", "maxLength", "multipleOf", "uniqueItems", "contains", "allOf", "not", "if", "then"),
    *("else", "propertyNames", "patternProperties", "minProperties", "maxProperties", "dependentRequired"),
)
_RESTATED = frozenset({"$schema", "const", "allOf", "$ref"})


def _thinking_config(request: Request, quirks: Quirks) -> Json | None:
    effort = request.options.pop("reasoning_effort", None)
    if effort is None:
        return {"includeThoughts": True} if request.claude_thinking and quirks.thinking != "none" else None
    shown = {} if effort == "none" else {"includeThoughts": not request.hides_thinking}
    return shown | effort_fields(effort, quirks)


def _generation_config(request: Request, quirks: Quirks) -> Json:
    config: Json = {"maxOutputTokens": request.max_tokens}
    for name, field in (_SAMPLING | _PENALTIES).items():
        if name in request.options and f"generationConfig.{field}" not in quirks.drop_fields:
            config[field] = request.options.pop(name)
    if "seed" in request.options:
        config["seed"] = (request.options.pop("seed") + 2**31) % 2**32 - 2**31  # it has only 32 bits
    config["stopSequences"] = request.stop or None
    config["thinkingConfig"] = _thinking_config(request, quirks)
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


def _enforced_format(wanted: JsonFormat, changes: Changes) -> Json:
    if wanted.schema is None:
        return {"responseMimeType": "application/json"}
    schema, moved = without_keywords(wanted.schema, set(_NOT_ENFORCED), _restated)
    if moved:
        changes.note("response_format", f"the provider does not enforce {', '.join(sorted(moved))} as given")
    return {"responseMimeType": "application/json", "responseJsonSchema": schema}


def _declaration(tool: Tool) -> Json:
    schema = {name: value for name, value in tool.parameters.items() if name != "$schema"}
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "parametersJsonSchema": schema}


def _calling_config(request: Request) -> Json | None:
    if request.tool_choice == "none":
        return {"mode": "NONE"}
    if request.forced_tool:
        return {"mode": "ANY", "allowedFunctionNames": [request.forced_tool]}
    if request.tool_choice == "required":
        return {"mode": "ANY"}
    return {"mode": "VALIDATED"} if any(tool.strict for tool in request.tools) else None


def _tool_fields(request: Request, changes: Changes) -> Json:
    fields: Json = {"tools": [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]}
    if calling_config := _calling_config(request):
        fields["toolConfig"] = {"functionCallingConfig": calling_config}
    if not (request.parallel_calls or request.answers_in_functions):
        changes.note("parallel_tool_calls", "Gemini has no such setting, so only the first call is passed on")
    return fields


_ACTIONS = {
    "generateContent": "generateContent",
    "streamGenerateContent": "streamGenerateContent?alt=sse",
    "countTokens": "countTokens",
}


def native_action(endpoint: str) -> str | None:
    """What follows the model's name and a colon in the path, if the endpoint's body can pass through."""
    return _ACTIONS.get(endpoint.removeprefix("v1internal:"))


def generate_action(request: Request) -> str:
    return _ACTIONS["streamGenerateContent" if request.stream else "generateContent"]


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    contents = Contents(capabilities.quirks, changes, capabilities.state_format)
    for message in request.messages:
        contents.add(message)
    config = _generation_config(request, capabilities.quirks)
    # Gemini refuses JSON output beside a forced call, and then there is no answer to hold to it.
    if request.json_format and request.tool_choice != "required":
        config |= _enforced_format(request.json_format, changes)
    body: Json = {"contents": contents.turns}
    if contents.system:
        body["systemInstruction"] = {"parts": contents.system}
    if request.tools:
        body |= _tool_fields(request, changes)
    if config:
        body["generationConfig"] = config
    return body | request.take("safetySettings", "cachedContent"), GeminiDecoder(capabilities.state_format)


GEMINI = Format(
    "Gemini",
    GEMINI_ROWS,
    _encode,
    ("thinking_field", "thinking_off"),
    fit_name=function_name,
    max_stops=5,
    has_strict_turns=True,
    has_addresses_in_results=False,
    continues_answers=False,
)
