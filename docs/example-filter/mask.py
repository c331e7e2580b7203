"""Keeps secrets from a provider: it gets a stand-in for each, and the caller gets the secret back."""

import base64
import dataclasses
import hashlib
import json
import re
from typing import Any

from dragoman.providers import CallArguments, Event, Filter, MediaPart, Reasoning, Request, Text, ToolCall

KEY_STARTS = ("sk-", "gh[pousr]_", "github_pat_", "xox[abprs]-", "hf_", "AIza")
# Each begins with plain letters, which makes the search several times faster. A key never begins inside a word.
PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]{0,16000}?-----END [A-Z ]*PRIVATE KEY-----",
    *(rf"{start}(?:(?<![A-Za-z]{start})|(?<=\\[nrt]{start}))[\w-]{{16,}}" for start in KEY_STARTS),
    r"A[KS]IA[A-Z0-9]{16}",
)
STAND_IN = re.compile(r"SECRET_[0-9a-f]{16}")
START_OF_STAND_IN = re.compile(r"(?:S|SE|SEC|SECR|SECRE|SECRET|SECRET_[0-9a-f]{0,15})\Z")


class MaskSecrets(Filter):
    def __init__(self, patterns: tuple[str, ...] = ()) -> None:
        self.pattern = re.compile("|".join([*PATTERNS, *patterns]))
        self.secrets: dict[str, str] = {}  # by stand-in
        self.held: Text | Reasoning | CallArguments | None = None  # it may be the start of a stand-in

    def on_request(self, request: Request) -> None:
        self.masked(request)

    def stand_in_for(self, found: re.Match[str]) -> str:
        """The same in every turn, so that the provider's cache and its signed thinking stay valid."""
        stand_in = "SECRET_" + hashlib.sha256(found[0].encode()).hexdigest()[:16]
        self.secrets[stand_in] = found[0]
        return stand_in

    def masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.pattern.sub(self.stand_in_for, value)
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item) for key, item in value.items()}
        if isinstance(value, ToolCall):
            value.arguments = self.masked_json(value.arguments)
        elif isinstance(value, MediaPart):
            self.mask_media(value)
        elif dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                setattr(value, field.name, self.masked(getattr(value, field.name)))
        return value

    def masked_json(self, text: str) -> str:
        try:
            value = json.loads(text)
        except ValueError:
            return self.masked(text)
        masked = self.masked(value)
        return text if masked == value else json.dumps(masked, ensure_ascii=False)

    def mask_media(self, part: MediaPart) -> None:
        part.url = self.masked(part.url)
        part.filename = self.masked(part.filename)
        if part.kind != "file":
            return
        text = base64.urlsafe_b64decode(part.data + "==").decode(errors="surrogateescape")  # it takes either alphabet
        masked = self.masked(text)
        if masked != text:
            part.data = base64.b64encode(masked.encode(errors="surrogateescape")).decode()

    def on_events(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            held, self.held = self.held, None
            if held and type(held) is not type(event):
                passed.append(held)
                held = None
            if self.secrets and isinstance(event, Text | Reasoning | CallArguments):
                event = self.restored(event, held.text if held else "")
            passed.append(event)
        return passed

    def restored(self, event: Text | Reasoning | CallArguments, held_text: str) -> Event:
        def secret_for(found: re.Match[str]) -> str:
            secret = self.secrets.get(found[0], found[0])
            return json.dumps(secret)[1:-1] if isinstance(event, CallArguments) else secret

        text = held_text + event.text
        if start := START_OF_STAND_IN.search(text):
            self.held = dataclasses.replace(event, text=start[0])
            text = text[: start.start()]
        return dataclasses.replace(event, text=STAND_IN.sub(secret_for, text))
