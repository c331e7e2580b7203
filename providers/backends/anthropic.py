"""Anthropic's own API."""

import os

from ..apis.decoder import Decoder
from ..apis.messages.encode import MESSAGES, user_metadata
from ..apis.passage import Native
from ..core.jsonio import Json, read_count
from ..core.request import Request
from ..core.steps import Call, Steps, immediately
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.model import NO_QUIRKS, with_overrides
from .base import path_segment
from .claude_host import ClaudeHost, ClaudeHostSettings
from .job import Job

_VERSION = "2023-06-01"  # the later version refuses any temperature, on every model
_NATIVE_ENDPOINTS = ("messages", "messages/count_tokens")
_COUNTED_FIELDS = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")


class Anthropic(ClaudeHost[ClaudeHostSettings]):
    settings_model = ClaudeHostSettings
    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"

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

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        return immediately(self._capabilities(job, MESSAGES))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        """This API's callers know Claude, so only the route's quirks and what was learnt apply, not the tables."""
        is_native = endpoint in _NATIVE_ENDPOINTS and self.takes_messages(job.model)
        return immediately(Native(f"/v1/{endpoint}", with_overrides(NO_QUIRKS, job.quirks)) if is_native else None)

    def context_window(self, job: Job) -> Steps[int | None]:
        model = yield from job.fetch(self.call(f"/v1/models/{path_segment(job.model)}"))
        return read_count(model.get("max_input_tokens"))

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        def count_call() -> Call:
            counted = job.counted_fields(request, *_COUNTED_FIELDS)
            return self.call("/v1/messages/count_tokens", {"model": job.model} | counted)

        return job.count(count_call, "input_tokens") if request.prompt is None else immediately(None)

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body: Json = {"model": job.model}
        if request.stream:
            body["stream"] = True
        if request.prompt is not None:
            body |= user_metadata(request)
        fields, decoder = job.encode(request)
        return self.call("/v1/messages" if request.prompt is None else "/v1/complete", body | fields), decoder
