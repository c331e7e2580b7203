"""OpenAI's Responses API."""

from ..api import Api
from .endpoints import Responses, ResponsesCompact, ResponsesInputTokens
from .facts import ResponsesFacts
from .stored import StoredResponses
from .transcript import ResponsesTranscript


class ResponsesApi(Api):
    endpoints = (Responses(), ResponsesCompact(), ResponsesInputTokens(), StoredResponses())
    facts = ResponsesFacts
    transcript = ResponsesTranscript()
