"""The usage of a reranking, wherever its host puts it."""

from ...core.events import Usage
from ...core.jsonio import Json, read_count
from ...wire.json_paths import value_at
from ..facts import Facts

_TOKEN_COUNTS = (
    ("usage", "total_tokens"),
    ("usage", "prompt_tokens"),
    ("meta", "tokens", "input_tokens"),
    ("meta", "billed_units", "input_tokens"),
    ("meta", "billed_units", "total_tokens"),
    ("tokens", "input_tokens"),
)


def read_tokens(reply: Json) -> int | None:
    """No reranking takes 0 tokens, so a host that says so does not count them."""
    return next(filter(None, (read_count(value_at(reply, *path)) for path in _TOKEN_COUNTS)), None)


class RerankFacts(Facts):
    def read(self, payload: Json) -> None:
        self.named(payload.get("id"), payload.get("model"))
        if tokens := read_tokens(payload):
            self.outcome.usage = Usage(tokens, 0)
