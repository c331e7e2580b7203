"""The kinds of value in mitm.conf, each with the forms in which people write it."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from ...providers.core.jsonio import load_object
from ...providers.core.settings import listed
from .patterns import parse_address, text_matcher

MEGABYTE = 1024 * 1024

_SIZE_UNITS = {"": 1, "k": 1024, "m": MEGABYTE, "g": 1024 * MEGABYTE}
_AMOUNT_UNITS = {"": 1, "k": 1000, "m": 1_000_000}
_PERIOD_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 7 * 86400),
    **dict.fromkeys(("mo", "month"), 30 * 86400),
}
_RATE = re.compile(
    r"\$?(?P<amount>\d[\d_]{0,15}(?:\.\d+)?) ?(?P<scale>[km]?) ?(?:/|per) ?(?P<periods>[1-9]\d{0,5})? ?(?P<unit>[a-z]+)"
)
_NUMERIC_FIELD = re.compile(
    r"max_\w*tokens|temperature|top_[pk]|\w+_penalty|min_p|seed|n|dimensions|parallel_tool_calls|store"
)


class Rate(NamedTuple):
    amount: float
    seconds: int
    written: str


def _parse_rate(value: Any) -> Rate:
    written = str(value).strip()
    found = _RATE.fullmatch(written.lower())
    unit = found["unit"] if found else ""
    if len(unit) > 3:
        unit = unit.removesuffix("s")
    if found is None or unit not in _PERIOD_UNITS:
        raise ValueError("should be an amount for a period (s, m, h, d, week or month), like 60/m, 200k/h or 500/30d")
    amount = float(found["amount"].replace("_", "")) * _AMOUNT_UNITS[found["scale"]]
    if amount == 0:
        raise ValueError("should be more than 0; to shut a caller out, remove its key")
    return Rate(amount, int(found["periods"] or 1) * _PERIOD_UNITS[unit], written)


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]?)(?:i?b)?", value.strip().lower())
    if found is None:
        raise ValueError("should be a size, like 512k or 64m")
    return int(float(found[1]) * _SIZE_UNITS[found[2]])


def parse_count(value: Any) -> Any:
    found = re.fullmatch(r"(\d{1,9}) ?([km])", value.strip().lower()) if isinstance(value, str) else None
    return int(found[1]) * _AMOUNT_UNITS[found[2]] if found else value


def checked_by(parse: Callable[[str], object]) -> AfterValidator:
    """The value stays text, but `parse` must accept it."""

    def check(text: str) -> str:
        text = text.strip()
        parse(text)
        return text

    return AfterValidator(check)


def host_pattern(text: str) -> str:
    address = parse_address(text.strip())
    if not address.host:
        raise ValueError("should be a host's name, like api.openai.com")
    return f"{address.host}:{address.port}" if address.port else address.host


def _request_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Numbers in quotes count as numbers, where OpenAI's API has numbers."""
    for name, value in fields.items():
        if name in ("model", "stream", "messages"):
            raise ValueError(f"cannot hold {name}: `to` names the model, `context` adds a message, callers stream")
        if isinstance(value, str) and _NUMERIC_FIELD.fullmatch(name):
            parsed = load_object(f'{{"value": {value.lower()}}}')
            if parsed is None:
                raise ValueError(f"{name} should be a number, or true or false")
            fields[name] = parsed["value"]
    return fields


type Many[T] = Annotated[list[T], BeforeValidator(listed)]
type Size = Annotated[int, Field(ge=1), BeforeValidator(_parse_size), WithJsonSchema({"type": ["integer", "string"]})]
type RateValue = Annotated[Rate, PlainValidator(_parse_rate), WithJsonSchema({"type": "string"})]
type TextPattern = Annotated[str, checked_by(text_matcher)]
type ModelPattern = Annotated[str, Field(min_length=1), checked_by(text_matcher)]
type HostPattern = Annotated[str, AfterValidator(host_pattern)]
type RequestFields = Annotated[dict[str, Any], AfterValidator(_request_fields)]
