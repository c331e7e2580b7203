"""Ollama's own API."""

import re
from collections.abc import Mapping

from ...core.errors import ApiError
from ..api import Api, ErrorReply

_PATH = re.compile(r"/api/(chat|generate|embed|embeddings|show|tags|version|ps|pull|push|create|copy|delete)")


class Ollama(Api):
    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return bool(_PATH.fullmatch(path))

    def error_reply(self, error: ApiError) -> ErrorReply:
        return ErrorReply(error.status, {"error": error.message})
