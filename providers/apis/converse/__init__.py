"""Bedrock's runtime: Converse, and `invoke` with a model's own body."""

from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from ..messages.transcript import MessagesTranscript
from .endpoints import Converse, ConverseStream, CountTokens
from .errors import error_message, error_name
from .facts import ConverseFacts
from .invoke import Invoke, InvokeEmbeddings, InvokeFacts, InvokeStream
from .transcript import ConverseTranscript


class _BedrockApi(Api):
    key_headers = ("authorization",)

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith("/model/") or headers.get("authorization", "").startswith("AWS4-")

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error.status, {"message": error_message(error)}, {"x-amzn-errortype": error_name(error)})

    def reply_headers(self, headers: dict[str, str]) -> dict[str, str]:
        request_id = headers.get("x-request-id") or headers.get("x-dragoman-request-id")
        return headers | {"x-amzn-requestid": request_id} if request_id else headers


class ConverseApi(_BedrockApi):
    endpoints = (Converse(), ConverseStream(), CountTokens())
    facts = ConverseFacts
    transcript = ConverseTranscript()


class InvokeApi(_BedrockApi):
    endpoints = (InvokeEmbeddings(), Invoke(), InvokeStream())
    facts = InvokeFacts
    transcript = MessagesTranscript()
