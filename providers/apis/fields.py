"""What the endpoints' parsers share: validation that names the field, content parts and tools."""

import base64
import re
from collections.abc import Set
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.jsonio import Json, is_list, is_object, without_none
from ..core.request import JsonFormat, MediaPart, Request, Tool
from ..wire.json_paths import dotted, error_path


def _whole_number(value: Any) -> Any:
    """JSON has one kind of number, so 20.0 is an integer too."""
    return int(value) if type(value) is float and value.is_integer() else value


type Integer = Annotated[int, Field(strict=True), BeforeValidator(_whole_number)]
type Count = Annotated[int, Field(ge=1, lt=2**31, strict=True), BeforeValidator(_whole_number)]
type Number = Annotated[float, Field(strict=True)]
type Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
type Items[T] = Annotated[list[T], Field(fail_fast=True)]  # a plain list would make an error for each bad item

NO_SUCH_FIELD = "dropped: the provider has no such field"
# SDKs return these with a reply's message when they replay it. No model reads them.
_INNER_BOOKKEEPING = frozenset(
    {"annotations", "id", "index", "logprobs", "parsed", "parsed_arguments", "provider_specific_fields", "status"}
)
_EFFORTS_FROM: tuple[tuple[int, Effort], ...] = ((16384, "high"), (4096, "medium"), (1, "low"), (0, "none"))
_INTEGER_OPTIONS = ("top_k", "seed", "top_logprobs", "max_prompt_tokens")
_MAGIC_NUMBERS = {
    b"\xff\xd8\xff": "image/jpeg",
    b"\x89PNG": "image/png",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}
_DATA_URL = re.compile(r"data:(?P<type>[^;,]{0,100})(?P<parameters>[^,]{0,200}),", re.IGNORECASE)
_WHITE_SPACE = str.maketrans("", "", " \t\r\n")


class Shape(BaseModel):
    """The expected form of a part of a request."""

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
    stream_options: Json | None = None
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    presence_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31, strict=True), BeforeValidator(_whole_number)] | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=20, strict=True), BeforeValidator(_whole_number)] | None = None
    seed: Integer | None = None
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
    """`within` is the path of `data` in the request, for the error's message."""
    try:
        return shape.model_validate(data)
    except ValidationError as invalid:
        # Of a union's complaints, the deepest is about the member that the caller meant.
        errors = [(error_path(error, data), error) for error in invalid.errors(include_url=False)[:20]]
        path, error = max(errors, key=lambda pair: len(pair[0]))
        cause = "should be an object" if error["type"] == "model_type" else error["msg"][:300]
        raise bad_request(dotted([*within, *path]), f"{cause}.") from None


def base_request(body: Json, parsed: Body, consumed: frozenset[str], takes_n: bool = False) -> Request:
    """A request with the options that the endpoint's parser has not `consumed`."""
    options = {name: value for name, value in without_none(body).items() if name not in consumed}
    for name in ("model", "stream", "stream_options", "n"):
        options.pop(name, None)
    if parsed.n != 1 and not takes_n:
        raise bad_request("n", "this endpoint gives one answer a request.")
    if options.pop("best_of", parsed.n) not in (1, parsed.n):
        raise bad_request("best_of", "this route cannot rank answers; use n alone.")
    for name in _INTEGER_OPTIONS:
        if name in options:
            options[name] = getattr(parsed, name)
    return Request(stream=parsed.stream, options=options)


def inner_name(field: str, name: str, changes: Changes) -> str:
    """For reporting a loss inside a field. The field's name alone would suggest that all of it was lost."""
    return f"{changes.callers_names.get(field, field)}.{name[:64]}"


def report_unread(given: Json, known: Set[str], field: str, changes: Changes) -> None:
    """Report the keys of a message, part or tool that the parser doesn't read. `field` is the top-level one."""
    if given.keys() <= known:
        return
    for name, value in given.items():
        if name not in known and name not in _INNER_BOOKKEEPING and value not in (None, False, "", [], {}):
            changes.omit(inner_name(field, name, changes), NO_SUCH_FIELD)


def with_context(body: Json, name: str, context: str | None) -> Json:
    """The body with a route's context put before the text in its field `name`."""
    if not context:
        return body
    text = body.get(name) or ""
    if not isinstance(text, str):
        raise bad_request(name, "must be one text on a route with a context.")
    return body | {name: f"{context}\n\n{text}" if text else context}


def effort_of_budget(budget: int) -> Effort | None:
    """None for a negative one, which leaves it to the model."""
    return next((effort for least, effort in _EFFORTS_FROM if budget >= least), None)


def stop_list(stop: str | list[str] | None) -> list[str]:
    listed = [stop] if isinstance(stop, str) else stop or []
    return [text for text in listed if text]


def _named_tool(entry: Any, offered: Set[str], param: str) -> str:
    """Chat Completions nests the name under the tool's type, and Responses doesn't."""
    fields = (entry.get("function") or entry.get("custom") or entry) if is_object(entry) else None
    name = fields.get("name") if is_object(fields) else None
    if not isinstance(name, str) or name not in offered:
        raise bad_request(param, f"{repr(name or entry)[:200]} is not one of the functions offered.")
    return name


def choose_tools(request: Request, choice: str | Json | None, param: str = "tool_choice") -> None:
    """Read `tool_choice` in the form of Chat Completions or of Responses."""
    if is_object(choice) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        if not is_object(allowed) or not is_list(allowed.get("tools")):
            raise bad_request(param, "allowed_tools needs a list of tools.")
        offered = {tool.name for tool in request.tools}
        names = {_named_tool(entry, offered, param) for entry in allowed["tools"]}
        request.tools = [tool for tool in request.tools if tool.name in names]
        choice = allowed.get("mode") or "auto"
    if is_object(choice):
        request.forced_tool = _named_tool(choice, {tool.name for tool in request.tools}, param)
        request.tool_choice = "required"
    elif choice == "required" and not request.tools:
        raise bad_request(param, "a call is required, but no tools are offered.")
    elif isinstance(choice, str) and choice in ("auto", "none", "required"):
        request.tool_choice = choice if request.tools else None
    elif choice is not None:
        raise bad_request(param, "should be 'auto', 'none', 'required' or a named function.")


def _media_type(start: bytes) -> str | None:
    if start[8:12] == b"WEBP":
        return "image/webp"
    return next((name for magic, name in _MAGIC_NUMBERS.items() if start.startswith(magic)), None)


def media(kind: Literal["image", "file"], source: str, param: str) -> MediaPart:
    """`source` is an address, a data: URL, or for a file also bare base64."""
    if source[:8].lower().startswith(("http://", "https://", "s3://", "gs://")):
        return MediaPart(kind, url=source)
    declared_type = ""
    data = source
    data_url = _DATA_URL.match(source)
    if data_url:
        declared_type = data_url["type"].lower()
        data = source[data_url.end() :]
        if "base64" not in data_url["parameters"].lower():
            data = base64.b64encode(unquote_to_bytes(data)).decode()
    elif kind == "image":
        raise bad_request(param, "should be an http(s) address or a data: URL.")
    if "\n" in data:
        data = data.translate(_WHITE_SPACE)
    try:
        start = base64.b64decode(data[:16], validate=True)
    except ValueError:
        start = b""
    if not start:
        raise bad_request(param, "holds no valid base64 data.")
    # Apps often declare the wrong type, which OpenAI forgives and other providers don't.
    return MediaPart(kind, _media_type(start) or declared_type, data)
