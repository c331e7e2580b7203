"""Anthropic's own API."""

import os

from ..apis.chat.passthrough import fit_common_fields
from ..apis.decoder import Decoder
from ..apis.messages.encode import STATE_FORMAT, encode_messages, user_metadata
from ..apis.messages.text_completions import ClaudeTextDecoder, encode_claude_text
from ..core.jsonio import Json
from ..core.request import Request
from ..core.steps import Call, Steps
from ..quirks.hosts import compatible_quirks
from ..wire.payloads import read_count
from .base import path_segment
from .claude_host import ClaudeHost, ClaudeHostSettings, token_count
from .job import Job

_VERSION = "2023-06-01"  # the later version refuses any temperature, on every model
_NATIVE_ENDPOINTS = ("messages", "messages/count_tokens")
_COUNTED_FIELDS = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")


class Anthropic(ClaudeHost[ClaudeHostSettings]):
    settings_model = ClaudeHostSettings
    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    state_format = STATE_FORMAT

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        key = os.environ.get("ANTHROPIC_API_KEY")
        if not key:
            return None
        return {"type": kind, "api_key": key, "base_url": os.environ.get("ANTHROPIC_BASE_URL") or None}

    def key_header(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def call(self, path: str, body: Json | None = None) -> Call:
        call = super().call(path, body)
        call.headers["anthropic-version"] = _VERSION
        return call

    def speaks(self, endpoint: str) -> bool | None:
        return endpoint in _NATIVE_ENDPOINTS

    def native_path(self, model: str, endpoint: str) -> str | None:
        if endpoint in _NATIVE_ENDPOINTS and self.takes_messages(model):
            return f"/v1/{endpoint}"
        return None

    def passthrough_call(self, job: Job, endpoint: str, path: str, body: Json) -> Call:
        """This API's callers know Claude, so only the route's quirks and what was learnt apply, not the tables."""
        if job.quirks:
            body = fit_common_fields(body, compatible_quirks(None, job.quirks), job.changes)
        return self.call(path, body)

    def context_window(self, job: Job) -> Steps[int | None]:
        model = yield from job.fetch(self.call(f"/v1/models/{path_segment(job.model)}"))
        return read_count(model.get("max_input_tokens"))

    def _count_call(self, job: Job, request: Request) -> Call:
        fields, _ = encode_messages(request, self.fitting(job))
        counted = {name: fields[name] for name in _COUNTED_FIELDS if name in fields}
        return self.call("/v1/messages/count_tokens", {"model": job.model} | counted)

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        if request.prompt is not None:
            return None
        call = yield from job.compute(lambda: self._count_call(job, request))
        reply = yield from job.fetch(call)
        return token_count(reply, "input_tokens")

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body: Json = {"model": job.model}
        if request.stream:
            body["stream"] = True
        if request.prompt is not None:
            body |= user_metadata(request)
            body |= encode_claude_text(request, job.changes, self.scales_temperature)
            return self.call("/v1/complete", body), ClaudeTextDecoder()
        fields, decoder = encode_messages(request, self.fitting(job))
        return self.call("/v1/messages", body | fields), decoder
