"""The format of llama-server's /completion."""

from ...core.changes import Changes
from ...core.jsonio import Json, without_none
from ...core.request import Request
from ...fitting.capabilities import PLAIN_PROMPT, Capabilities, Format
from ...wire.payloads import usage_from_counts
from ..decoder import Decoder

_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "typical_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repeat_penalty",
    "repeat_last_n",
    "logit_bias",
    "grammar",
    "cache_prompt",
    "ignore_eos",
)


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    wanted = request.json_format
    fields = {
        "n_predict": request.max_tokens,
        "stop": request.stop or None,
        "stream": request.stream or None,
        "json_schema": wanted and (wanted.schema or {"type": "object"}),
        "preserved_tokens": request.special_tokens or None,
    }
    return {"prompt": request.prompt} | request.take(*_SAMPLING) | without_none(fields), CompletionDecoder()


LLAMA_PROMPT = Format("llama-server's prompts", PLAIN_PROMPT.rows, _encode, is_prompt=True)


class CompletionDecoder(Decoder):
    def whole(self, reply: Json) -> None:
        self.event("", reply | {"stop": True})

    def event(self, name: str, payload: Json) -> None:
        self.text(payload["content"])
        if payload.get("stop"):
            hit_limit = payload.get("stop_type") == "limit" or payload.get("stopped_limit")
            self.reason = "length" if hit_limit else "stop"
            self.done = True
            self.usage = usage_from_counts(payload.get("tokens_evaluated"), payload.get("tokens_predicted"))
