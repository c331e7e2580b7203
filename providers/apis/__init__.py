"""The APIs that callers speak. Each endpoint parses a body into the request model, and writes events in its shape."""

from collections.abc import Mapping

from ..core.jsonio import Json
from .base import Endpoint, EndpointMatch, ModelEndpoint
from .chat.completions import Completions
from .chat.embeddings import Embeddings
from .chat.endpoints import ChatCompletions
from .messages import AnthropicModels, CountMessageTokens, Messages
from .models import Models
from .responses import Responses, ResponsesCompact, ResponsesInputTokens
from .responses.stored import StoredResponses

# The first that matches applies, so the more particular of two stands first.
ENDPOINTS: tuple[Endpoint, ...] = (
    Messages(),
    CountMessageTokens(),
    ChatCompletions(),
    Completions(),
    Embeddings(),
    Responses(),
    ResponsesCompact(),
    ResponsesInputTokens(),
    StoredResponses(),
    AnthropicModels(),
    Models(),
)


def find_endpoint(path: str, headers: Mapping[str, str], direct: bool) -> EndpointMatch | None:
    for endpoint in ENDPOINTS:
        match = endpoint.match(path, headers, direct)
        if match:
            return match
    return None


def usual_endpoint(headers: Mapping[str, str]) -> Endpoint:
    """Of the API that a caller speaks. It shapes the errors for a path that no endpoint has."""
    return Messages() if "anthropic-version" in headers else ChatCompletions()


def guess_endpoint(body: Json) -> Endpoint:
    for endpoint in ENDPOINTS:
        if isinstance(endpoint, ModelEndpoint) and endpoint.recognises(body):
            return endpoint
    return ChatCompletions()
