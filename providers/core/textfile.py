"""Reads text files as editors save them: in UTF-8 or UTF-16, with or without a byte order mark."""

import io
import json
from pathlib import Path


def decode_text(data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is neither UTF-8 nor UTF-16; save the file as UTF-8") from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
