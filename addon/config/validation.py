"""Checks a part of the document against its model, and words each error for the person who wrote it."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ...providers.core.jsonio import is_object
from ...providers.core.registry import suggestion
from ...providers.wire.json_paths import error_path
from .document import ConfigError, Document, Place

_MAPPING = "should be a mapping: `key: value` lines, indented below it"
_CAUSES = {
    "missing": "is required",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": "should be a list: lines that start with `- `, or [a, b]",
    "string_type": "should be one text; put quotes around a value with brackets or `: ` in it",
    "bool_parsing": "should be true or false",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
}
# What other tools call a key, where the spelling is too far from ours to suggest it.
_OTHER_WORDS = {
    **dict.fromkeys(("url", "urls", "host", "endpoint", "api_base", "replicas"), "base_url"),
    **dict.fromkeys(("key", "token"), "api_key"),
    **dict.fromkeys(("provider", "target"), "to"),
    **dict.fromkeys(("budget", "max_budget", "spend"), "cost"),
    "rpm": "requests",
    "tpm": "tokens",
    "port": "listen",
    "keys": "client_keys",
    "model_list": "routes",
}
_MAX_ERRORS_SHOWN = 10


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    for step in place:
        field = model.model_fields.get(str(step))
        if field:
            model = next(_models_in(field.annotation), model)
    return list(model.model_fields)


def _cause(model: type[BaseModel], error: ErrorDetails, place: Place) -> str:
    if error["type"] == "extra_forbidden":
        return f"unknown key; {_suggest_key(str(place[-1]), _keys_at(model, place[:-1]))}"
    if error["input"] is None:
        return "has no value; give it one, or remove it"
    return _CAUSES.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _suggest_key(unknown: str, known: list[str]) -> str:
    meant = _OTHER_WORDS.get(unknown.lower())
    return suggestion(meant if meant in known else unknown, known)


def validated[T: BaseModel](model: type[T], data: Any, document: Document, within: Place = ()) -> T:
    try:
        return model.model_validate(data, context={"folder": document.folder})
    except ValidationError as invalid:
        causes: dict[tuple[str | int, ...], str] = {}
        # A mistyped key comes first, since it is often why another is missing.
        for error in sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden"):
            place = error_path(error, data)
            causes.setdefault((*within, *place), _cause(model, error, place))
        lines = [document.describe(place, cause) for place, cause in causes.items()]
        raise ConfigError("\n".join(lines[:_MAX_ERRORS_SHOWN])) from None


def without_blanks(section: Any) -> Any:
    """A key with nothing under it, as when its lines are commented out, counts as absent."""
    return {key: value for key, value in section.items() if value is not None} if is_object(section) else section
