"""A vector is a list of floats, or little-endian float32 in base64. The second is not unpacked without need."""

import base64
import math
import struct

type Vector = list[float] | str

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


def _byte_count(text: str) -> int:
    return len(text) // 4 * 3 - text[-2:].count("=")


def size_of(vector: Vector) -> int:
    return _byte_count(vector) // 4 if isinstance(vector, str) else len(vector)


def check(vector: Vector) -> None:
    """Raises one of `SHAPE_ERRORS` unless it is a vector."""
    if not isinstance(vector, str):
        sum(vector, vector[0])
        return
    padding = vector.encode().translate(None, _ALPHABET)
    is_base64 = padding in (b"", b"=", b"==") and vector.endswith(padding.decode()) and not len(vector) % 4
    if not (vector and is_base64) or _byte_count(vector) % 4:
        raise ValueError("not packed floats")


def packed(vector: Vector) -> str:
    if isinstance(vector, str):
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def unpacked(vector: Vector) -> list[float]:
    if isinstance(vector, str):
        return list(struct.unpack(f"<{size_of(vector)}f", base64.b64decode(vector)))
    return vector


def shortened(vector: Vector, size: int) -> list[float]:
    start = unpacked(vector)[:size]
    length = math.hypot(*start) or 1
    return [value / length for value in start]
