"""/v1/messages and /v1/messages/count_tokens, also at Vertex's paths, and /v1/models in Anthropic's shape."""

import re
from collections.abc import Mapping
from functools import cached_property

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, objects_in
from ...core.request import TOKEN_LIMIT_FIELDS, Request
from ...core.store import CallerStore
from ..base import (
    Asked,
    CountingEndpoint,
    GenerationEndpoint,
    ModelInfo,
    PassingEndpoint,
    PathParts,
    Translation,
)
from ..models import Models
from ..passage import Passage
from ..reply_io import data_event
from .parse import PROVIDER_OPTIONS, parse_messages
from .passthrough import native_body, report_native_changes
from .vertex import COUNTING_MODEL, body_for_host, model_in_path, with_betas
from .watch import MessagesWatcher
from .write import MessagesWriter

_OWN_BLOCK_TYPES = ("tool_use", "tool_result", "image", "document")  # Chat Completions has none of these
# A route's `defaults` and `overrides` may have these as they are. Any that is not listed is a provider's option.
_OWN_FIELDS = frozenset(
    {
        "cache_control",
        "context_management",
        "inference_geo",
        "max_prompt_tokens",
        "metadata",
        "output_config",
        "service_tier",
        "speed",
        "stop_sequences",
        "stream",
        "system",
        "temperature",
        "thinking",
        "top_k",
        "top_p",
    }
)
_RENAMED_FIELDS: dict[str, list[tuple[str, ...]]] = {
    "stop": [("stop_sequences",)],
    "user": [("metadata", "user_id")],
    "reasoning_effort": [(PROVIDER_OPTIONS, "reasoning_effort"), ("output_config", "effort")],
    **{name: [("max_tokens",)] for name in TOKEN_LIMIT_FIELDS},
}


class _MessagesEndpoint(PassingEndpoint):
    passthrough_headers = ("anthropic-beta", "anthropic-version")

    @cached_property
    def _base_url_path(self) -> re.Pattern[str]:
        # Anthropic's SDKs add /v1 themselves, and people give them a base URL that has it too.
        return re.compile(rf"(?:/anthropic|/v1)?(?:/v1)?/{self.name}/?")

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if model := model_in_path(path):
            return self._match_on_vertex(model)
        if "/messages" not in path:
            return None
        if direct:
            return PathParts() if self._base_url_path.fullmatch(path) else None
        # Not any path that ends in /messages: OpenAI has /v1/threads/ID/messages.
        return PathParts() if path.removesuffix("/").endswith(f"/v1/{self.name}") else None

    def _match_on_vertex(self, model: str) -> PathParts | None:
        return None if model == COUNTING_MODEL else PathParts(model)

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        return super().read(path, query, with_betas(headers, body), body)

    def fitted_body(self, body: Json, passage: Passage) -> Json:
        """For any host that takes Claude's own body."""
        return super().passthrough_body(native_body(body, passage.context, passage.drops_thinking), passage)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        return body_for_host(self.fitted_body(body, passage), passage.native.path)


class Messages(_MessagesEndpoint, GenerationEndpoint):
    name = "messages"
    limit_field = "max_tokens"

    def keep_alive(self, asked: Asked) -> bytes:
        return data_event({"type": "ping"}, "ping")

    def recognises(self, body: Json) -> bool:
        if "messages" not in body:
            return False
        if "system" in body or "stop_sequences" in body or "output_config" in body:
            return True
        if any("input_schema" in tool for tool in objects_in(body.get("tools"))):
            return True
        blocks = (block for message in objects_in(body.get("messages")) for block in objects_in(message.get("content")))
        return any(block.get("type") in _OWN_BLOCK_TYPES for block in blocks)

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        if name in _OWN_FIELDS:
            return [(name,)]
        return _RENAMED_FIELDS.get(name) or [(PROVIDER_OPTIONS, name)]

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        request, reply_options = parse_messages(asked.body, changes)
        if request.max_tokens is None:
            raise bad_request("max_tokens", "is required.")
        return Translation(request, MessagesWriter(asked.model, reply_options))

    def watcher(self, asked: Asked, passage: Passage) -> MessagesWatcher:
        report_native_changes(asked.body, passage.changes)
        return MessagesWatcher(asked.body, passage)


class CountMessageTokens(_MessagesEndpoint, CountingEndpoint):
    name = "messages/count_tokens"

    def _match_on_vertex(self, model: str) -> PathParts | None:
        return PathParts() if model == COUNTING_MODEL else None

    def parse(self, asked: Asked, history: list[Json] | None, changes: Changes) -> Request:
        return parse_messages(asked.body, changes).request

    def reply(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


class AnthropicModels(Models):
    """OpenAI's list has the same path. Anthropic's callers are known by their version header."""

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if "anthropic-version" not in headers:
            return None
        return super().match(re.sub(r"^(?:/anthropic|/v1)(?=/v1/)", "", path), headers, direct)

    def entry(self, model: ModelInfo) -> Json:
        return {
            "type": "model",
            "id": model.name,
            "display_name": model.name,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": model.context_window,
            "max_tokens": None,
        }

    def listing(self, entries: list[Json]) -> Json:
        return {
            "data": entries,
            "has_more": False,
            "first_id": entries[0]["id"] if entries else None,
            "last_id": entries[-1]["id"] if entries else None,
        }
