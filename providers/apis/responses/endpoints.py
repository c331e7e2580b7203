"""/v1/responses, /v1/responses/compact and /v1/responses/input_tokens."""

from ...core.changes import Changes
from ...core.errors import ApiError
from ...core.jsonio import Json, objects_in
from ...core.request import Request
from ...core.steps import Steps
from ...core.store import CallerStore, Pin
from ..base import Asked, CountingEndpoint, GenerationEndpoint, PassingEndpoint, Translation
from ..callers import is_codex
from ..passage import COMMON_QUIRKS, Passage
from ..reply_io import data_event
from .compaction import ask_for_summary
from .compaction_writers import CompactWriter, TriggeredCompactionWriter
from .parse import parse_request
from .passthrough import body_for_provider, native_body
from .references import find_pin, load_conversation, load_copy, load_copy_after_refusal
from .socket_session import ResponsesSession
from .watch import ResponsesWatcher
from .write import ResponsesWriter


class _TakesItems(PassingEndpoint):
    """An endpoint whose body may refer to earlier responses and their items."""

    passthrough_quirks = COMMON_QUIRKS | {"thinking", "efforts", "strict_tools", "drop_keywords", "plain_schemas"}

    def pinned_to(self, body: Json, store: CallerStore) -> Steps[Pin | None]:
        return find_pin(body, store)

    def lasting_key(self, body: Json, store: CallerStore) -> Steps[bytes]:
        if conversation := body.get("conversation"):
            return str(conversation).encode()
        return self.conversation_key(body | {"input": (yield from load_copy(body, store)) or body.get("input")})

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        return load_conversation(body, store)

    def history_after_refusal(self, body: Json, error: ApiError, store: CallerStore) -> Steps[list[Json] | None]:
        return load_copy_after_refusal(body, error, store)

    def with_stored_state(self, body: Json, history: list[Json] | None, passage: Passage) -> Steps[Json]:
        return body_for_provider(body, history, passage.store, passage.changes)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        return native_body(body, passage)


class Responses(_TakesItems, GenerationEndpoint):
    name = "responses"
    limit_field = "max_output_tokens"
    socket_session = ResponsesSession

    def keep_alive(self, asked: Asked) -> bytes:
        """Only events reset Codex's idle timer. OpenAI's SDKs refuse any event that comes before `response.created`."""
        if is_codex(asked.headers):
            return data_event({"type": "keepalive"}, "keepalive")
        return super().keep_alive(asked)

    def routine_losses(self, body: Json) -> tuple[str, ...]:
        """Codex offers a search of OpenAI's own index with every call, unless its user asks for a live one."""
        tools = objects_in(body.get("tools")) if "client_metadata" in body else []
        return ("tools.web_search",) if any(tool.get("external_web_access") is False for tool in tools) else ()

    def recognises(self, body: Json) -> bool:
        return "input" in body

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        if name == "reasoning_effort":
            return [("reasoning", "effort")]
        return super().route_field_paths(name, body)

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        parsed = parse_request(asked.body, history, changes)
        if parsed.asks_for_compaction:
            ask_for_summary(parsed.request)
            return Translation(parsed.request, TriggeredCompactionWriter(asked.body, parsed, store, changes))
        return Translation(parsed.request, ResponsesWriter(asked.body, parsed, store, changes))

    def watcher(self, asked: Asked, passage: Passage) -> ResponsesWatcher:
        return ResponsesWatcher(asked.body, passage, stores=asked.body.get("store") is not False)


class ResponsesCompact(_TakesItems, GenerationEndpoint):
    name = "responses/compact"

    def takes_route_field(self, name: str) -> bool:
        return False

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        parsed = parse_request(asked.body, history, changes)
        ask_for_summary(parsed.request)
        parsed.request.stream = False
        return Translation(parsed.request, CompactWriter(parsed.items))

    def watcher(self, asked: Asked, passage: Passage) -> ResponsesWatcher:
        return ResponsesWatcher(asked.body, passage, stores=False)


class ResponsesInputTokens(_TakesItems, CountingEndpoint):
    name = "responses/input_tokens"

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        return load_conversation(body, store, uses_copies=True)  # a host that keeps nothing cannot count it

    def parse(self, asked: Asked, history: list[Json] | None, changes: Changes) -> Request:
        return parse_request(asked.body, history, changes).request

    def reply(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}
