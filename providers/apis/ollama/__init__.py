"""Ollama's own API."""

import re
from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply
from .endpoints import OllamaChat, OllamaEmbed, OllamaEmbedding, OllamaGenerate
from .facts import OllamaFacts
from .models import Heartbeat, Loaded, Pull, Show, Tags, Version
from .transcript import OllamaTranscript
from .write import error_body

_PATH = re.compile(r"/api/(chat|generate|embed|embeddings|show|tags|version|ps|pull|push|create|copy|delete)")


class Ollama(Api):
    endpoints = (
        *(OllamaChat(), OllamaGenerate(), OllamaEmbed(), OllamaEmbedding()),
        *(Show(), Pull(), Tags(), Loaded(), Version(), Heartbeat()),
    )
    facts = OllamaFacts
    transcript = OllamaTranscript()

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return bool(_PATH.fullmatch(path))

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error.status, error_body(error))
