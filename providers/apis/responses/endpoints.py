"""/v1/responses, /v1/responses/compact and /v1/responses/input_tokens."""

from collections.abc import Mapping

from ...core.changes import Changes
from ...core.errors import ApiError
from ...core.jsonio import Json
from ...core.pins import Pin
from ...core.request import Request
from ...core.steps import Steps
from ...core.store import CallerStore
from ..base import CountingEndpoint, GenerationEndpoint, ModelEndpoint, Translation
from ..callers import is_codex
from ..fields import with_context
from ..writer import data_event
from .compaction import ask_for_summary
from .compaction_writers import CompactWriter, TriggeredCompactionWriter
from .parse import parse_request
from .passthrough import body_for_provider
from .references import find_pin, load_conversation, load_copy_after_refusal
from .watch import ResponsesWatcher
from .write import ResponsesWriter


class _TakesItems(ModelEndpoint):
    """An endpoint whose body may refer to earlier responses and their items."""

    def pinned_to(self, body: Json, store: CallerStore) -> Steps[Pin | None]:
        return find_pin(body, store)

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        return load_conversation(body, store)

    def history_after_refusal(self, body: Json, error: ApiError, store: CallerStore) -> Steps[list[Json] | None]:
        return load_copy_after_refusal(body, error, store)

    def resolve_references(
        self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes
    ) -> Steps[Json]:
        return body_for_provider(body, history, store, changes)


class Responses(_TakesItems, GenerationEndpoint):
    name = "responses"
    limit_field = "max_output_tokens"
    has_websocket = True

    def keep_alive(self, headers: Mapping[str, str]) -> bytes:
        """Only events reset Codex's idle timer. OpenAI's SDKs refuse any event that comes before `response.created`."""
        if is_codex(headers):
            return data_event({"type": "keepalive"}, "keepalive")
        return super().keep_alive(headers)

    def recognises(self, body: Json) -> bool:
        return "input" in body

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        if name == "reasoning_effort":
            return [("reasoning", "effort")]
        return super().route_field_paths(name, body)

    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        parsed = parse_request(body, history, changes)
        if parsed.asks_for_compaction:
            ask_for_summary(parsed.request)
            return Translation(parsed.request, TriggeredCompactionWriter(body, parsed, store, changes))
        return Translation(parsed.request, ResponsesWriter(body, parsed, store, changes))

    def passthrough_body(self, body: Json, context: str | None) -> Json:
        return with_context(body, "instructions", context)

    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ResponsesWatcher:
        return ResponsesWatcher(body, store, changes, stores=body.get("store") is not False)


class ResponsesCompact(_TakesItems, GenerationEndpoint):
    name = "responses/compact"

    def takes_route_field(self, name: str) -> bool:
        return False

    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        parsed = parse_request(body, history, changes)
        ask_for_summary(parsed.request)
        parsed.request.stream = False
        return Translation(parsed.request, CompactWriter(parsed.items))

    def passthrough_body(self, body: Json, context: str | None) -> Json:
        return with_context(body, "instructions", context)

    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ResponsesWatcher:
        return ResponsesWatcher(body, store, changes, stores=False)


class ResponsesInputTokens(_TakesItems, CountingEndpoint):
    name = "responses/input_tokens"

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        return load_conversation(body, store, uses_copies=True)  # a host that keeps nothing cannot count it

    def parse(self, body: Json, history: list[Json] | None, changes: Changes) -> Request:
        return parse_request(body, history, changes).request

    def reply(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}
