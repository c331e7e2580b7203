"""Says where a provider keeps state, such as a stored response, so that later requests go to the same place."""

import hashlib
from typing import NamedTuple


class Pin(NamedTuple):
    provider: str  # its name in the configuration
    key_digest: str = ""  # of the pool's key; empty if there was none, or if it is not known
    address: str = ""  # the replica's origin and base path; empty if it is not known


def key_digest(key: str | None) -> str:
    """Names a key in the store, which must not hold the key itself."""
    return hashlib.sha256(key.encode()).hexdigest()[:16] if key else ""
