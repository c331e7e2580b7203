"""Anthropic's Messages API."""

from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from .endpoints import AnthropicModels, CountMessageTokens, Messages
from .errors import error_body, error_status
from .facts import MessagesFacts
from .transcript import MessagesTranscript


class MessagesApi(Api):
    endpoints = (Messages(), CountMessageTokens(), AnthropicModels())
    key_headers = ("x-api-key", "authorization")
    facts = MessagesFacts
    transcript = MessagesTranscript()

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error_status(error), error_body(error))

    def reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        request_id = headers.get("x-request-id")
        return headers | {"request-id": request_id} if request_id else headers
