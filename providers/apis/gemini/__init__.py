"""Gemini's generateContent API, on the Gemini API and on Vertex."""

from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from .code_assist import (
    WrappedCountTokens,
    WrappedFacts,
    WrappedGenerateContent,
    WrappedStreamGenerateContent,
    WrappedTranscript,
)
from .embed_endpoints import BatchEmbedContents, EmbedContent, PredictEmbeddings
from .endpoints import CountTokens, GeminiModels, GenerateContent, StreamGenerateContent
from .errors import error_body
from .facts import GeminiFacts
from .transcript import GeminiTranscript


class Gemini(Api):
    endpoints = (
        GenerateContent(),
        StreamGenerateContent(),
        CountTokens(),
        EmbedContent(),
        BatchEmbedContents(),
        PredictEmbeddings(),
        GeminiModels(),
    )
    key_headers = ("x-goog-api-key", "authorization")
    key_parameters = ("key",)
    facts = GeminiFacts
    transcript = GeminiTranscript()

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "x-goog-api-key" in headers or "x-goog-api-client" in headers or path.startswith("/v1beta/")

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error.status, error_body(error))


class CodeAssist(Gemini):
    endpoints = (WrappedGenerateContent(), WrappedStreamGenerateContent(), WrappedCountTokens())
    facts = WrappedFacts
    transcript = WrappedTranscript()
