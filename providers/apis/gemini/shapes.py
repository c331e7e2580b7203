"""The shapes of a request to Gemini. Each name may be in camel case or in snake case, and clients mix the two."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel, to_snake

from ...core.changes import Changes
from ...core.jsonio import Json, is_object, object_in
from ..fields import NO_SUCH_FIELD, Items, Shape, inner_name

type Path = tuple[str, ...]

_snake_case = lru_cache(maxsize=64)(to_snake)


def spelt(body: Json, *names: str) -> Path:
    """A path that is given in camel case, as this body spells it."""
    path: list[str] = []
    for name in names:
        if name not in body and (snake := _snake_case(name)) in body:
            name = snake
        path.append(name)
        body = object_in(body.get(name))
    return tuple(path)


def _as_list(value: Any) -> Any:
    return [value] if is_object(value) or isinstance(value, str) else value


type OneOrMore[T] = Annotated[Items[T], BeforeValidator(_as_list)]  # Google takes one value for a list of one


class GoogleShape(Shape):
    """It keeps the fields that it doesn't know, so that they can be reported."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")


def unread(shape: BaseModel) -> list[str]:
    """The names of the fields that a shape doesn't know, in camel case."""
    extra = shape.model_extra or {}
    return [to_camel(name[:64]) for name, value in extra.items() if value is not None and value is not False]


def report_unread(shape: BaseModel, field: str, changes: Changes) -> None:
    if shape.model_extra:
        for name in unread(shape):
            changes.lose(inner_name(field, name, changes), NO_SUCH_FIELD)


class Blob(GoogleShape):
    mime_type: str = ""
    data: str
    display_name: str | None = None


class FileData(GoogleShape):
    mime_type: str | None = None
    file_uri: str
    display_name: str | None = None


class FunctionCall(GoogleShape):
    id: str | None = None
    name: Annotated[str, Field(min_length=1)]
    args: Json | None = None


class FunctionResponse(GoogleShape):
    id: str | None = None
    name: str | None = None
    response: Any = None
    parts: "OneOrMore[Part] | None" = None


class Part(GoogleShape):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    inline_data: Blob | None = None
    file_data: FileData | None = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None
    executable_code: Json | None = None
    code_execution_result: Json | None = None


class Content(GoogleShape):
    role: str | None = None
    parts: OneOrMore[Part] | None = None
