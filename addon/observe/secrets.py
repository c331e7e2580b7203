"""Masks keys and signatures, and makes foreign text safe for a terminal."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from urllib.parse import quote

MASK = "[masked]"
_SECRET_NAME = re.compile(r"key|token(?!s|izer|-count)|secret|passw|auth(?!enticate|ority)|signature|cookie|credential")
_AWS_SIGNATURE = re.compile(r"(?<=Signature=)[0-9a-f]{16,}|(?<=Credential=)\w{8,}")
_QUERY_PARAMETER = re.compile(r"([?&])([^=&]{1,80})=[^&]*")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MIN_DISTINCT_LENGTH = 8  # a shorter key, like "test" or "ollama", is also an ordinary word
_MIN_WORD_LENGTH = 4


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name.lower()) is not None


def printable(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(filter(None, secrets))

    def knowing(self, more: Iterable[str]) -> "Masker":
        """A masker for these secrets too."""
        secrets = self._secrets.union(more)
        return self if secrets == self._secrets else Masker(secrets)

    @cached_property
    def _spellings(self) -> list[str]:
        """Each secret as it is, as JSON may write it, and as a URL does. The longest come first."""
        spellings: set[str] = set()
        for secret in self._secrets:
            if len(secret) >= _MIN_DISTINCT_LENGTH:
                spellings |= {secret, secret.replace("/", "\\/"), quote(secret, "", errors="replace")}
        return sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return _AWS_SIGNATURE.sub(MASK, text) if "Signature=" in text else text

    def data(self, data: bytes) -> bytes:
        return self.text(data.decode("latin-1")).encode("latin-1")

    def message(self, text: str) -> str:
        """An error's text, where a short key is masked too if it stands alone."""
        for secret in self._secrets:
            if _MIN_WORD_LENGTH <= len(secret) < _MIN_DISTINCT_LENGTH and secret in text:
                text = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w-])", MASK, text)
        return self.text(text)

    def url(self, url: str) -> str:
        def mask_parameter(found: re.Match[str]) -> str:
            separator, name = found.groups()
            return f"{separator}{name}={MASK}" if is_secret_name(name) else found[0]

        return self.text(_QUERY_PARAMETER.sub(mask_parameter, url))

    def header(self, name: str, value: str) -> str:
        # A browser's WebSocket can send its key only as the name of a protocol.
        is_secret = is_secret_name(name) or value in self._secrets or "insecure-api-key" in value
        return MASK if is_secret else self.text(value)

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self.header(name, value) for name, value in headers.items()}
