"""What differs between the endpoints for audio, images and moderation."""

import contextlib
import io
import wave
from collections.abc import Mapping

from ...core.estimates import tokens_in
from ...core.events import Usage
from ...core.jsonio import Json, text_in
from ...wire.forms import Upload
from ..base import Asked, MediaEndpoint, PathParts
from .facts import AUDIO_TOKENS_PER_SECOND, MediaFacts

# Of ordinary speech, roughly.
_CHARACTERS_PER_SECOND = 15
_COMPRESSED_BYTES_PER_SECOND = 16_000

_TOKENS_PER_IMAGE = 1056  # what OpenAI counts for a square one of medium quality
_MAX_WAV_HEADER = 4096


def _seconds_of(sound: object, transcript_size: int) -> float:
    """Exact for WAV. Any other is judged by its transcript or, until there is one, by its size."""
    data = sound.data if isinstance(sound, Upload) else b""
    unreadable = (wave.Error, EOFError, RuntimeError, ZeroDivisionError)
    with contextlib.suppress(*unreadable), wave.open(io.BytesIO(data[:_MAX_WAV_HEADER])) as wav:
        return len(data) / (wav.getframerate() * wav.getsampwidth() * wav.getnchannels())
    return transcript_size / _CHARACTERS_PER_SECOND or len(data) / _COMPRESSED_BYTES_PER_SECOND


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
        stream = str(body.get("stream")).lower() in ("true", "1") or body.get("stream_format") == "sse"
        return super().read(path, query, headers, body)._replace(stream=stream)

    def check(self, asked: Asked) -> None:
        """The host judges the body."""


class Transcriptions(_OpenAIMedia):
    takes_form = True

    def answers_in_json(self, body: Json) -> bool:
        return text_in(body.get("response_format") or "json").endswith("json")

    def estimate_usage(self, body: Json, reply_size: int) -> Usage | None:
        seconds = _seconds_of(body.get("file"), reply_size)
        audio_tokens = round(seconds * AUDIO_TOKENS_PER_SECOND)
        return Usage(audio_tokens, tokens_in(reply_size), audio_input=audio_tokens, seconds=seconds)


class Speech(_OpenAIMedia):
    answers_in_audio = True

    def keep_alive(self, asked: Asked) -> bytes:
        return b""  # it might land in the audio

    def answers_in_json(self, body: Json) -> bool:
        return False

    def estimate_usage(self, body: Json, reply_size: int) -> Usage | None:
        characters = len(text_in(body.get("input")))
        audio_tokens = round(characters / _CHARACTERS_PER_SECOND * AUDIO_TOKENS_PER_SECOND)
        return Usage(tokens_in(characters), audio_tokens, audio_output=audio_tokens, characters=characters)


class Images(_OpenAIMedia):
    takes_form = True
    default_model = "dall-e-2"

    def estimate_usage(self, body: Json, reply_size: int) -> Usage | None:
        count = str(body.get("n"))[:3]
        images = int(count) if count.isdecimal() else 1
        return Usage(tokens_in(len(text_in(body.get("prompt")))), images * _TOKENS_PER_IMAGE)


class Moderations(_OpenAIMedia):
    default_model = "omni-moderation-latest"
