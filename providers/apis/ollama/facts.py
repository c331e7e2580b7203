"""Usage and endings in Ollama's words."""

import re

from ...core.events import FinishReason, Usage
from ...core.jsonio import Json, object_in
from ...core.reply import Framing
from ...wire.payloads import usage_from_counts
from ..facts import Facts, known_reason, output_fields

JSON_LINES = Framing("application/x-ndjson")
SAMPLING_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "repeat_penalty"),
)
# These are for Ollama's own runner, and mean nothing to another provider.
RUNNER_OPTIONS = (
    *("num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "use_mlock", "low_vram"),
    "numa",
)
OPTIONS = (*SAMPLING_OPTIONS, *RUNNER_OPTIONS, "typical_p", "repeat_last_n")

_DONE_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "load": "stop",
    "unload": "stop",
    "length": "length",
    "content_filter": "content_filter",
}


def finish_reason(last: Json) -> FinishReason:
    """Ollama leaves the reason out when its runner has broken off."""
    return known_reason(last.get("done_reason") or "", _DONE_REASONS)


def read_usage(last: Json) -> Usage | None:
    """Ollama leaves out a count of zero."""
    if "prompt_eval_count" not in last and "eval_count" not in last:
        return None
    return usage_from_counts(last.get("prompt_eval_count", 0), last.get("eval_count", 0))


def message_in(payload: Json) -> Json:
    """What the model wrote, in a reply of /api/chat or of /api/generate."""
    if "message" in payload:
        return object_in(payload["message"])
    return {"content": payload.get("response"), "thinking": payload.get("thinking")}


class OllamaFacts(Facts):
    telling = re.compile(rb'"done": ?true|"tool_calls"|"error"')
    output = output_fields("content", "thinking", "response")

    def read(self, payload: Json) -> None:
        self.named(None, payload.get("model"))
        self.has_calls |= bool(message_in(payload).get("tool_calls"))
        self.outcome.usage = read_usage(payload) or self.outcome.usage
        if payload.get("done"):
            self.outcome.ended(finish_reason(payload), self.has_calls)
