"""Rough token counts, for where neither the provider nor a tokenizer gives one."""

from typing import Any

from .jsonio import is_list, is_object

CHARACTERS_PER_TOKEN = 4  # about right for English and for code
TOKENS_PER_MEDIA_PART = 1500  # about what a large image takes on Claude
_MIN_BLOB_LENGTH = 4000


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def prompt_tokens(body: Any) -> int:
    """Of a request's body in any format."""
    characters = 0
    blobs = 0
    waiting = [body]
    while waiting:
        value = waiting.pop()
        if is_object(value):
            waiting += value.values()
        elif is_list(value):
            waiting += value
        elif isinstance(value, str):
            if len(value) >= _MIN_BLOB_LENGTH and value.isascii() and " " not in value:  # base64
                blobs += 1
            else:
                characters += len(value)
    return tokens_in(characters) + TOKENS_PER_MEDIA_PART * blobs
