"""Recognises the apps that need something which others of their API don't."""

from collections.abc import Mapping


def is_codex(headers: Mapping[str, str]) -> bool:
    return any(headers.get(name, "").lower().startswith("codex") for name in ("originator", "user-agent"))


def is_mistrals_sdk(headers: Mapping[str, str]) -> bool:
    """It refuses a piece of a streamed call that has no `name`. Other clients may take an empty one for the name."""
    return headers.get("user-agent", "").startswith("mistral-client-")
