"""Fits a request's token limit, sampling and stop strings."""

from ..core.changes import Changes
from ..core.jsonio import Json, without_none
from ..core.request import Request
from ..quirks.model import Quirks
from .capabilities import Capabilities

DEFAULT_MAX_TOKENS = 4096  # for servers whose own default is tiny, or that need a limit
SAMPLING_FIELDS = ("temperature", "top_p", "top_k")


def fit_limit(limit: int | None, field: str, highest: int | None, changes: Changes) -> int | None:
    if limit and highest and limit > highest:
        changes.note(field, f"lowered to {highest}, the model's highest")
        return highest
    return limit


def limit_or_default(request: Request, quirks: Quirks) -> int:
    return request.max_tokens or min(DEFAULT_MAX_TOKENS, quirks.max_output_tokens or DEFAULT_MAX_TOKENS)


def fit_sampling(fields: Json, allowed: str, is_reasoning: bool, changes: Changes) -> None:
    """Takes out of `fields` what the model refuses. `allowed` is the quirk `sampling`."""
    temperature = fields.get("temperature")
    top_p = fields.get("top_p")
    if allowed == "none" or (allowed == "without_reasoning" and is_reasoning):
        given = {name: fields.pop(name, None) for name in SAMPLING_FIELDS}
        changes.drop(without_none(given), "the model refuses it here")
    elif allowed == "either" and temperature is not None and top_p is not None:
        unneeded = "temperature" if temperature == 1 and top_p != 1 else "top_p"
        changes.drop({unneeded: fields.pop(unneeded)}, "the model refuses temperature and top_p together")


def fit_temperature(options: Json, scales: bool, changes: Changes) -> None:
    """For providers whose temperature ends at 1."""
    given = options.get("temperature")
    if given is None:
        return
    options["temperature"] = given / 2 if scales else min(given, 1)
    if options["temperature"] != given:
        changes.note("temperature", "halved" if scales else "lowered to 1, the provider's highest")


def stops_to_send(stops: list[str], capabilities: Capabilities) -> list[str]:
    """The proxy cuts at every stop string itself, so those that would be refused are only left out."""
    if not capabilities.quirks.stop_sequences:
        return []
    if capabilities.format.follows_claude:
        stops = [stop for stop in stops if not stop.isspace()]
    return stops[: capabilities.format.max_stops]
