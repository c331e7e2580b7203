"""Keeps a body from naming one model to the proxy and another to its host."""

import itertools

from ...providers.core.errors import ApiError, bad_request
from ...providers.core.jsonio import Json

_OTHER_CASES = frozenset(map("".join, itertools.product(*zip("model", "MODEL", strict=True)))) - {"model"}


def misnamed_model(body: Json) -> ApiError | None:
    """Servers in Go, such as Ollama, read a field's name in any case, and obey the last that they find."""
    if body.keys().isdisjoint(_OTHER_CASES):
        return None
    return bad_request(min(body.keys() & _OTHER_CASES), "should be written `model`, and given once.")
