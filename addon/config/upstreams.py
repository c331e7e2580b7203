"""The configured providers, each with its pool of keys."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...providers.backends import PROVIDERS
from ...providers.backends.base import Provider
from ...providers.jsonio import Json
from .document import Document
from .validation import validated, without_blanks

_SPELLINGS = {"llama.cpp": "llamacpp", "llama-cpp": "llamacpp", "llama_cpp": "llamacpp"}


class KeyPool:
    """Hands its keys out in turn. When all are resting, the one that wakes first is still used."""

    def __init__(self, keys: list[str]) -> None:
        self._cools_until = dict.fromkeys(keys, 0.0)

    def available(self) -> list[str]:
        now = time.monotonic()
        return [key for key, until in self._cools_until.items() if until <= now]

    def take(self) -> str | None:
        rests = self._cools_until
        if len(rests) < 2:
            return next(iter(rests), None)
        key = next(iter(self.available()), None) or min(rests, key=rests.__getitem__)
        self._cools_until = {other: until for other, until in rests.items() if other != key} | {key: rests[key]}
        return key

    def cool_down(self, key: str, seconds: float) -> None:
        self._cools_until[key] = time.monotonic() + seconds


@dataclass(slots=True)
class Upstream:
    name: str
    provider: Provider[Any]
    pool: KeyPool


def usual_providers() -> dict[str, Json]:
    """Those that the environment has credentials for, and those that need none."""
    found = {kind: provider.from_environment(kind) for kind, provider in PROVIDERS.built_in.items()}
    return {kind: settings for kind, settings in found.items() if settings}


def build_upstream(name: str, given: Json, document: Document, earlier: Upstream | None) -> Upstream:
    """An unchanged provider is kept over a reload, with its loaded models and resting keys."""
    place = ("providers", name)
    kind = str(given.get("type") or name).strip().lower()
    try:
        provider_class = PROVIDERS.find(kind := _SPELLINGS.get(kind, kind))
    except ValueError as error:
        cause = str(error) if given.get("type") else f"is required, unless the provider's name is a type: {error}"
        raise document.error((*place, "type"), cause) from None
    settings = validated(provider_class.settings_model, without_blanks(given) | {"type": kind}, document, place)
    if earlier and earlier.provider.settings == settings:
        return earlier
    try:
        provider = provider_class(settings, document.path.parent if document.path else Path())
    except ValueError as error:
        raise document.error(place, str(error)) from None
    return Upstream(name, provider, KeyPool(provider.keys))


def advice_for(kind: str) -> str | None:
    """What would make a built-in provider usable without a configuration file."""
    if provider := PROVIDERS.built_in.get(kind):
        variable = f"set {provider.key_variable}, or " if provider.key_variable else ""
        return f"to use {kind}, {variable}add it under `providers` in mitm.conf"
    return None
