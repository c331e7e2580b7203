"""What the endpoints' parsers share: validation that names the field, content parts and tools."""

import base64
import binascii
import re
from collections.abc import Set
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..changes import Changes
from ..errors import bad_request
from ..field_paths import dotted, error_path
from ..jsonio import Json, is_list, is_object, without_none
from ..request import JsonFormat, MediaPart, Request, Tool


def _whole_number(value: Any) -> Any:
    """JSON has one kind of number, so 20.0 is an integer too."""
    return int(value) if type(value) is float and value.is_integer() else value


type Integer = Annotated[int, Field(strict=True), BeforeValidator(_whole_number)]
type Count = Annotated[int, Field(ge=1, lt=2**31, strict=True), BeforeValidator(_whole_number)]
type Items[T] = Annotated[list[T], Field(fail_fast=True)]  # a plain list would make an error for each bad item
type Number = Annotated[float, Field(strict=True)]
type Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# SDKs return these with a reply's message when they replay it. No model reads them.
_INNER_BOOKKEEPING = frozenset(
    {"annotations", "id", "index", "logprobs", "parsed", "parsed_arguments", "provider_specific_fields", "status"}
)
_SIGNATURES = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG": "image/png", b"GIF8": "image/gif", b"%PDF": "application/pdf"}
_DATA_URL = re.compile(r"data:([^;,]{0,100})([^,]{0,200}),", re.IGNORECASE)


class Shape(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Cacheable(Shape):
    """A content part, which may mark the end of a cached prefix in Anthropic's way or in OpenAI's."""

    cache_control: Json | None = None
    prompt_cache_breakpoint: Json | bool | None = None

    def cache(self) -> Json | None:
        return self.cache_control or ({"type": "ephemeral"} if self.prompt_cache_breakpoint else None)


class Body(Shape):
    """Fields common to the generating endpoints. Those that a parser doesn't consume become `Request.options`."""

    stream: bool = False
    stream_options: dict[str, Any] = {}
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    presence_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31, strict=True)] | None = None
    seed: Annotated[int, Field(strict=True)] | None = None
    n: Count = 1
    user: str | None = None
    cache_control: Json | None = None
    max_prompt_tokens: Count | None = None


class Function(Shape):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def tool(self, cache: Json | None = None) -> Tool:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return Tool(self.name, self.description or "", parameters, bool(self.strict), cache)


class Schema(Shape):
    name: str | None = None
    description: str | None = None
    definition: Json | None = Field(None, alias="schema")
    strict: bool | None = None

    def json_format(self) -> JsonFormat:
        schema = self.definition
        if schema is not None and self.description:
            schema = {"description": self.description} | schema
        return JsonFormat(schema, self.name or "answer", self.strict)


def validate[T: BaseModel](shape: type[T], data: Json, *within: str | int) -> T:
    try:
        return shape.model_validate(data)
    except ValidationError as invalid:
        # Of a union's complaints, the deepest is about the member that the caller meant.
        faults = [(error_path(error, data), error) for error in invalid.errors(include_url=False)[:20]]
        path, error = max(faults, key=lambda fault: len(fault[0]))
        cause = "should be an object" if error["type"] == "model_type" else error["msg"][:300]
        raise bad_request(dotted([*within, *path]), f"{cause}.") from None


def base_request(body: Json, parsed: Body, consumed: frozenset[str]) -> Request:
    options = {name: value for name, value in without_none(body).items() if name not in consumed}
    for name in ("model", "stream", "stream_options"):
        options.pop(name, None)
    for name in ("n", "best_of"):
        if options.pop(name, 1) != 1:
            raise bad_request(name, "this route gives one choice a request; send several requests.")
    return Request(stream=parsed.stream, options=options)


def report_unread(given: Json, known: Set[str], field: str, changes: Changes) -> None:
    """Report the keys of a message, part or tool that the parser doesn't read. `field` is the top-level one."""
    if given.keys() <= known:
        return
    for name, value in given.items():
        if name not in known and name not in _INNER_BOOKKEEPING and value not in (None, False, "", [], {}):
            changes.inform(field, f"dropped the field {name[:64]!r}")


def with_context(body: Json, name: str, context: str | None) -> Json:
    """The body with a route's context put before the text in its field `name`."""
    if not context:
        return body
    text = body.get(name) or ""
    if not isinstance(text, str):
        raise bad_request(name, "must be one text on a route with a context.")
    return body | {name: f"{context}\n\n{text}" if text else context}


def stop_list(stop: str | list[str] | None) -> list[str]:
    return [text for text in ([stop] if isinstance(stop, str) else stop or []) if text]


def choose_tools(request: Request, choice: str | Json | None, param: str = "tool_choice") -> None:
    """Read `tool_choice` in the form of Chat Completions or of Responses."""

    def offered(entry: Any) -> str:
        inner = entry.get("function", entry) if is_object(entry) else None
        name = inner.get("name") if is_object(inner) else None
        if not any(tool.name == name for tool in request.tools):
            raise bad_request(param, f"{name or entry!r} is not one of the functions offered.")
        return str(name)

    if is_object(choice) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        if not is_object(allowed) or not is_list(allowed.get("tools")):
            raise bad_request(param, "allowed_tools needs a list of tools.")
        names = {offered(entry) for entry in allowed["tools"]}
        request.tools = [tool for tool in request.tools if tool.name in names]
        choice = allowed.get("mode") or "auto"
    if is_object(choice):
        request.tool_choice, request.forced_tool = "required", offered(choice)
    elif choice == "required" and not request.tools:
        raise bad_request(param, "a call is required, but no tools are offered.")
    elif isinstance(choice, str) and choice in ("auto", "none", "required"):
        request.tool_choice = choice if request.tools else None
    elif choice is not None:
        raise bad_request(param, "should be 'auto', 'none', 'required' or a named function.")


def media(kind: Literal["image", "file"], source: str, param: str) -> MediaPart:
    if source[:8].lower().startswith(("http://", "https://", "s3://")):
        return MediaPart(kind, url=source)
    declared, data = "", source
    if match := _DATA_URL.match(source):
        declared, data = match[1].lower(), source[match.end() :]
        if "base64" not in match[2].lower():
            data = base64.b64encode(unquote_to_bytes(data)).decode()
    elif kind == "image":
        raise bad_request(param, "should be an http(s) address or a data: URL.")
    if "\n" in data:
        data = "".join(data.split())
    try:
        start = base64.b64decode(data[:16], validate=True)
    except (binascii.Error, ValueError):
        start = b""
    if not start:
        raise bad_request(param, "holds no valid base64 data.")
    # Apps often declare the wrong type, which OpenAI forgives and other providers don't.
    found = next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)
    return MediaPart(kind, found or ("image/webp" if start[8:12] == b"WEBP" else declared), data)
