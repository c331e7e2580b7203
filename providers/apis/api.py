"""What all endpoints of one API share. The defaults are OpenAI's."""

from collections.abc import Mapping
from typing import NamedTuple

from ..core.errors import ApiError
from ..core.jsonio import Json
from .base import Endpoint
from .facts import Facts
from .transcript import Transcript


class ErrorReply(NamedTuple):
    status: int
    body: Json
    headers: Mapping[str, str] = {}


class Api:
    endpoints: tuple[Endpoint, ...] = ()  # the first that matches applies
    key_headers: tuple[str, ...] = ("authorization", "api-key")  # where its callers put their key
    key_parameters: tuple[str, ...] = ()  # the same in a query
    facts: type[Facts] = Facts
    transcript = Transcript()

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        """Whether a request that no endpoint takes is in this API. It then gets its errors in this API's shape."""
        return False

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error.status, error.body())

    def reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        """A reply's headers under the names that this API has for them."""
        return headers
