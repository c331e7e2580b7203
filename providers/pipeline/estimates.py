"""Counts for a reply whose provider gives none."""

from ..core.estimates import TOKENS_PER_MEDIA_PART, tokens_in
from ..core.request import MediaPart, Request
from ..text.token_counter import request_text

_TOKENS_PER_MESSAGE = 4  # for its role and separators


def media_tokens(request: Request) -> int:
    parts = (part for message in request.messages for part in message.parts)
    return TOKENS_PER_MEDIA_PART * (len(request.images) + sum(type(part) is MediaPart for part in parts))


def estimated_tokens(request: Request) -> int:
    text_tokens = tokens_in(len(request_text(request).encode()))  # bytes, as other scripts take more tokens
    return text_tokens + _TOKENS_PER_MESSAGE * len(request.messages) + media_tokens(request)
