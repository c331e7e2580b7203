"""Rough token counts, for where neither the provider nor a tokenizer gives one."""

import re
from typing import Any

from .jsonio import is_list, is_object

CHARACTERS_PER_TOKEN = 4  # about right for English and for code
TOKENS_PER_MEDIA_PART = 1500  # about what a large image takes on Claude
_MIN_BLOB_LENGTH = 4000
_BLOB_FIELDS = frozenset(
    {"bytes", "data", "encrypted_content", "file_data", "image_url", "images", "signature", "thoughtSignature", "url"}
)
_BASE64 = re.compile(r"data:[^,]{0,200};base64,|[\w+/\r\n-]{1000}", re.ASCII)


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def _is_blob(name: str, text: str) -> bool:
    return len(text) >= _MIN_BLOB_LENGTH and name in _BLOB_FIELDS and _BASE64.match(text) is not None


def prompt_tokens(body: Any) -> int:
    """Of a request's body in any format."""
    size = 0
    tokens = 0
    waiting: list[tuple[str, Any]] = [("", body)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, str):
            if _is_blob(name, value):
                tokens += TOKENS_PER_MEDIA_PART
            else:  # in bytes, as other scripts take more tokens
                size += len(value) if value.isascii() else len(value.encode(errors="replace"))
        elif is_object(value):
            waiting += value.items()
        elif is_list(value) and value and type(value[0]) is int:  # token ids
            tokens += len(value)
        elif is_list(value):
            waiting += ((name, item) for item in value)
    return tokens + tokens_in(size)
