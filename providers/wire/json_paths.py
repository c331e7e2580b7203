"""Names the field that a validation error is about."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import ErrorDetails

from ..core.jsonio import is_list, is_object


def error_path(error: ErrorDetails, data: Any) -> list[str | int]:
    """pydantic's location without the names of union members, which are not in the data."""
    path: list[str | int] = []
    for place, step in enumerate(error["loc"], 1):
        if (is_object(data) and step in data) or (is_list(data) and isinstance(step, int)):
            data = data[step]  # pyright: ignore[reportArgumentType, reportCallIssue, reportUnknownVariableType]
            path.append(step)
        elif error["type"] == "missing" and place == len(error["loc"]):
            path.append(step)
    if error["type"].startswith("union_tag"):
        path.append(error.get("ctx", {})["discriminator"].strip("'"))
    return path


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
