"""Rewrites names and ids that a provider refuses. The same one always gives the same result."""

import hashlib
import re
from collections.abc import Callable, Mapping

from ..core.jsonio import compact, load_object

_REFUSED_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")
_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")
_KIMI_ID = re.compile(r"functions\.[\w.-]+:\d+")
_JSON_STRING = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+"?)(?P<colon>\s*+:)?', re.DOTALL)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def safe_name(name: str, max_length: int = 64) -> str:
    """A name or id in the providers' alphabet. The digest keeps different ones apart."""
    is_identifier = name.isascii() and name.isidentifier()  # as most are, and this is quicker than the search
    if 0 < len(name) <= max_length and (is_identifier or not _REFUSED_CHARACTER.search(name)):
        return name
    readable = _REFUSED_CHARACTER.sub("_", name[: max_length - 9])
    return f"{readable}_{_digest(name)[:8]}"


def nine_character_id(call_id: str) -> str:
    """The only form that Mistral's tokenizer takes."""
    return call_id if _NINE_CHARACTERS.fullmatch(call_id) else _digest(call_id)[:9]


def kimi_id(call_id: str, tool_name: str, number: int) -> str:
    """Kimi reads a call's name from its id, and counts the calls of a conversation from zero."""
    return call_id if _KIMI_ID.fullmatch(call_id) else f"functions.{tool_name}:{number}"


ID_FORMS: dict[str, Callable[[str], str]] = {
    "nine_characters": nine_character_id,
    "forty_characters": lambda call_id: call_id if len(call_id) <= 40 else safe_name(call_id, 40),
}


def rename_keys(text: str, names: Mapping[str, str]) -> str:
    """Rename keys in JSON text. All else stays as it was written, so that long numbers keep their digits."""

    def rename(found: re.Match[str]) -> str:
        if not found["colon"]:
            return found[0]
        name = next(iter(load_object("{" + found[0] + "0}") or ()), "")  # undoes its escapes
        return compact(names[name]) + found["colon"] if name in names else found[0]

    return _JSON_STRING.sub(rename, text)
