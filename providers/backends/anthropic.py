"""Anthropic's own API."""

import os

from ..formats.claude_text import ClaudeTextDecoder, encode_claude_text
from ..formats.decoder import Decoder
from ..formats.messages import STATE_FORMAT, encode_messages, user_metadata
from ..formats.quirks import quirks_for
from ..job import Job
from ..jsonio import Json
from ..request import Request
from ..steps import Call
from .claude_host import ClaudeHost, ClaudeHostSettings

_VERSION = "2023-06-01"  # the later version refuses any temperature, on every model


class Anthropic(ClaudeHost[ClaudeHostSettings]):
    settings_model = ClaudeHostSettings
    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    state_format = STATE_FORMAT

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        key = os.environ.get("ANTHROPIC_API_KEY")
        return {"type": kind, "api_key": key, "base_url": os.environ.get("ANTHROPIC_BASE_URL") or None} if key else None

    def key_header(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def call(self, path: str, body: Json | None = None) -> Call:
        call = super().call(path, body)
        call.headers["anthropic-version"] = _VERSION
        return call

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body: Json = {"model": job.model}
        if request.stream:
            body["stream"] = True
        if request.prompt is not None:
            body |= user_metadata(request)
            body |= encode_claude_text(request, job.changes, self.scales_temperature)
            return self.call("/v1/complete", body), ClaudeTextDecoder()
        quirks = quirks_for(job.model, job.quirks, claude_by_default=True)
        fields, decoder = encode_messages(request, quirks, job.changes, self.scales_temperature)
        return self.call("/v1/messages", body | fields), decoder
