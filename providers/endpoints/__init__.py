"""The APIs that callers speak. Each endpoint parses a body into the request model, and writes events in its shape."""

from collections.abc import Mapping

from ..jsonio import Json
from .base import Endpoint, EndpointMatch, ModelEndpoint
from .chat import ChatCompletions
from .completions import Completions
from .embeddings import Embeddings
from .models import Models
from .responses import Responses
from .stored import StoredResponses

# The first that matches applies, so a longer path stands before one that it ends in.
ENDPOINTS: tuple[Endpoint, ...] = (
    ChatCompletions(),
    Completions(),
    Embeddings(),
    Responses(),
    StoredResponses(),
    Models(),
)


def find_endpoint(path: str, headers: Mapping[str, str], direct: bool) -> EndpointMatch | None:
    for endpoint in ENDPOINTS:
        match = endpoint.match(path, headers, direct)
        if match:
            return match
    return None


def guess_endpoint(body: Json) -> Endpoint:
    for endpoint in ENDPOINTS:
        if isinstance(endpoint, ModelEndpoint) and endpoint.recognises(body):
            return endpoint
    return ENDPOINTS[0]
