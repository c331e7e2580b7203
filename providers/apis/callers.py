"""Recognises the apps that need something which others of their API don't."""

from collections.abc import Mapping


def is_codex(headers: Mapping[str, str]) -> bool:
    return any(headers.get(name, "").lower().startswith("codex") for name in ("originator", "user-agent"))
