"""What the parsers of items and tools share: validation that also reports the fields that nothing reads."""

from functools import cache
from typing import Annotated

from pydantic import Field

from ...core.changes import Changes
from ...core.jsonio import Json
from ..fields import Shape, validate

type Namespace = Annotated[str, Field(max_length=256)]
type Path = tuple[str | int, ...]

# These cannot affect the answer.
BOOKKEEPING = frozenset(
    {
        "type",
        "id",
        "status",
        "phase",
        "created_by",
        "caller",
        "annotations",
        "logprobs",
        "parsed",
        "parsed_arguments",
        "provider_specific_fields",
        "internal_chat_message_metadata_passthrough",
    }
)


@cache
def _known_fields(shape: type[Shape]) -> frozenset[str]:
    return BOOKKEEPING | {field.alias or name for name, field in shape.model_fields.items()}


def read[T: Shape](shape: type[T], fields: Json, path: Path, changes: Changes) -> T:
    """Validate an object, and report the fields that are set in it but have no place in the shape."""
    parsed = validate(shape, fields, *path)
    known = _known_fields(shape)
    if not known.issuperset(fields):
        within = ".".join(step for step in path if isinstance(step, str))
        for name, value in fields.items():
            if value and name not in known:
                changes.omit(f"{within}.{name}", "dropped: it needs a provider that speaks Responses")
    return parsed
