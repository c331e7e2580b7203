"""Recognises a refusal of an image, a file or a sound."""

import re
from typing import Literal

from ..core.errors import BAD_IMAGE_CODES, ApiError

type MediaKind = Literal["image", "file", "audio"]

_STATUSES = (400, 404, 413, 415, 422, 500)
# The model takes none of this kind.
_UNSUPPORTED: dict[MediaKind, re.Pattern[str]] = {
    "image": re.compile(
        r"holds image content"  # the proxy's own words
        r"|not a multimodal model|at most 0 image"  # vLLM
        r"|image inputs? (is|are) not (supported|enabled)"  # llama.cpp, Mistral, xAI
        r"|(not|n't|that) support (the )?(image|vision|multimodal)"  # Bedrock, Ollama, LM Studio, OpenRouter
        r"|image input modality is not enabled|content type 'image_url' is not supported"  # Gemini, Cerebras
        r"|missing data required for image input"  # Ollama
        r"|\]\.content must be a string"  # Groq
        r"|image_url is only supported|unknown variant `image_url`",  # OpenAI, DeepSeek
        re.IGNORECASE,
    ),
    "file": re.compile(
        r"holds file content|takes no file_url"  # the proxy's own words
        r"|(not|n't|that) support (the )?(document|file|pdf)"  # Bedrock, OpenAI, OpenRouter
        r"|(unknown|invalid|unsupported) (chat )?(content )?(part )?type\W{1,3}file|unknown variant `file`"
        r"|unsupported content\[\]\.type|invalid message format",  # llama.cpp, Ollama
        re.IGNORECASE,
    ),
    "audio": re.compile(r"holds audio content|takes no input_audio|audio input is not supported", re.IGNORECASE),
}
# The model takes this kind, but not one of those that were sent.
_UNREADABLE: dict[MediaKind, re.Pattern[str]] = {
    "image": re.compile(
        r"(could not|unable to|failed to|cannot) (process|load|decode|identify) (the |input )?image"
        r"|(invalid|unsupported|not represent a valid) image|image (is not valid|exceeds|dimensions exceed)"
        r"|too many images|at most \d+ image|image: unknown format",
        re.IGNORECASE,
    ),
    "file": re.compile(
        r"pdf specified (was not valid|is password protected)|maximum of \d+ pdf pages|document has no pages"
        r"|file you uploaded is badly formatted|file_data.{0,200}unsupported mime type",
        re.IGNORECASE,
    ),
}


def _kind_in(error: ApiError, wordings: dict[MediaKind, re.Pattern[str]]) -> MediaKind | None:
    if error.status not in _STATUSES:
        return None
    return next((kind for kind, wording in wordings.items() if wording.search(error.message)), None)


def refused_media(error: ApiError) -> MediaKind | None:
    """The kind of which this error says that the model takes none."""
    return _kind_in(error, _UNSUPPORTED)


def unreadable_media(error: ApiError) -> MediaKind | None:
    return "image" if error.code in BAD_IMAGE_CODES else _kind_in(error, _UNREADABLE)
