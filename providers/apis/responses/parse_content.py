"""Turns the content of a message, or the output of a tool, into parts."""

from typing import Any, Literal

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import is_object
from ...core.request import MediaPart, Part, TextPart
from ...wire.json_paths import dotted
from ..fields import Cacheable, Shape, media
from .shapes import BOOKKEEPING, Path, read

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav"}  # where the name is not that of the media type
_OPENAI_CIPHER_PREFIX = "gAAAAA"
_PLAIN_TEXT_FIELDS = BOOKKEEPING | {"text"}


class _Audio(Shape):
    data: str
    format: str


class _Part(Cacheable):
    type: Literal[
        "input_text", "output_text", "text", "refusal", "encrypted_content", "input_image", "input_file", "input_audio"
    ]
    text: str | None = None
    refusal: str | None = None
    encrypted_content: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None
    audio_url: str | None = None
    input_audio: _Audio | None = None


def _part(given: _Part, path: Path) -> Part:
    source = given.file_data or given.file_url
    text = given.refusal if given.type == "refusal" else given.text
    part: Part
    if given.type == "input_image" and given.image_url:
        part = media("image", given.image_url, dotted((*path, "image_url")))
        part.detail = given.detail
    elif given.type == "input_file" and source:
        part = media("file", source, dotted((*path, "file_data")))
        part.filename = given.filename or ""
    elif given.type == "input_audio" and given.input_audio:
        part = MediaPart("audio", given.input_audio.format, given.input_audio.data)
    elif given.type == "input_audio" and given.audio_url and given.audio_url.startswith("data:audio/"):
        sound = media("file", given.audio_url, dotted((*path, "audio_url")))
        subtype = sound.media_type.removeprefix("audio/")
        part = MediaPart("audio", _AUDIO_FORMATS.get(subtype, subtype), sound.data)
    elif given.encrypted_content is not None:
        # Codex puts here what one agent wrote to another. Only OpenAI's models write it encrypted.
        if given.encrypted_content.startswith(_OPENAI_CIPHER_PREFIX):
            raise bad_request(dotted(path), "was encrypted by OpenAI, which alone can read it.")
        part = TextPart(given.encrypted_content)
    elif text is not None:
        part = TextPart(text)
    else:
        raise bad_request(dotted(path), "has no text, data or address; a file_id names a file that only OpenAI has.")
    part.cache = given.cache()
    return part


def _is_plain_text(fields: Any) -> bool:
    """Most parts are, and they need no pydantic model."""
    return (
        is_object(fields)
        and fields.get("type") in ("input_text", "output_text")
        and type(fields.get("text")) is str
        and _PLAIN_TEXT_FIELDS.issuperset(fields)
    )


def parse_content(content: str | list[Any], path: Path, changes: Changes) -> list[Part]:
    if isinstance(content, str):
        return [TextPart(content)]
    parts: list[Part] = []
    for index, fields in enumerate(content):
        if _is_plain_text(fields):
            parts.append(TextPart(fields["text"]))
            continue
        given = read(_Part, fields, (*path, index), changes)
        if given.type == "input_file" and given.detail not in (None, "auto"):
            changes.omit("input.content.detail", "dropped: the provider decides how closely it reads a file")
        parts.append(_part(given, (*path, index)))
    return parts
