"""What differs between the endpoints for audio, images and moderation."""

from collections.abc import Mapping

from ...core.estimates import tokens_in
from ...core.events import Usage
from ...core.jsonio import Json, text_in
from ..base import Asked, MediaEndpoint, PathParts
from .facts import MediaFacts


class _OpenAIMedia(MediaEndpoint):
    facts = MediaFacts
    default_model = ""  # OpenAI's, for a request that names none

    def __init__(self, name: str) -> None:
        self.name = name

    def model_name(self, path: PathParts, body: Json | None) -> str:
        if body and not path.model and body.get("model") is None:
            return self.default_model
        return super().model_name(path, body)

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        stream = body.get("stream") in (True, "true", "True") or body.get("stream_format") == "sse"
        return super().read(path, query, headers, body)._replace(stream=stream)

    def check(self, asked: Asked) -> None:
        """The host judges the body."""


class Transcriptions(_OpenAIMedia):
    takes_form = True

    def answers_in_json(self, body: Json) -> bool:
        return text_in(body.get("response_format") or "json").endswith("json")


class Speech(_OpenAIMedia):
    def answers_in_json(self, body: Json) -> bool:
        return False

    def usage_of_request(self, body: Json) -> Usage | None:
        characters = len(text_in(body.get("input")))
        return Usage(tokens_in(characters), 0)


class Images(_OpenAIMedia):
    takes_form = True
    default_model = "dall-e-2"


class Moderations(_OpenAIMedia):
    default_model = "omni-moderation-latest"
