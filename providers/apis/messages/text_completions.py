"""Claude's text-completion models (claude-2, claude-instant), on Anthropic and on Bedrock."""

import base64

from ...core.changes import Changes
from ...core.events import FinishReason
from ...core.jsonio import Json
from ...core.request import Request
from ...fitting.fit import DEFAULT_MAX_TOKENS, fit_limit, take_sampling
from ...wire.payloads import usage_from_counts
from ..decoder import Decoder

_HUMAN = "\n\nHuman:"
_ASSISTANT = "\n\nAssistant:"
_REASONS: dict[str, FinishReason] = {"stop_sequence": "stop", "end_turn": "stop", "max_tokens": "length"}


def with_cues(prompt: str) -> str:
    """Text before the first human turn is a system prompt, and text after the last assistant cue a prefill."""
    if prompt.lstrip().startswith("Human:"):
        prompt = "\n\n" + prompt.lstrip()
    elif _HUMAN not in prompt:
        prompt = f"{_HUMAN} {prompt}"
    if prompt.rfind(_ASSISTANT) > prompt.rfind(_HUMAN):
        return prompt.rstrip()
    return prompt + _ASSISTANT


def encode_claude_text(request: Request, changes: Changes, scales_temperature: bool) -> Json:
    limit = fit_limit(request.max_tokens, request.limit_field, DEFAULT_MAX_TOKENS, changes)
    body: Json = {"prompt": with_cues(request.prompt or ""), "max_tokens_to_sample": limit or DEFAULT_MAX_TOKENS}
    body |= take_sampling(request, changes, "both", scales_temperature)
    stops = [stop for stop in request.stop if not stop.isspace()]
    if stops:
        body["stop_sequences"] = stops
    return body


class ClaudeTextDecoder(Decoder):
    def whole(self, reply: Json) -> None:
        self.event("", {"completion": reply["completion"], "stop_reason": reply["stop_reason"]})
        counts = (self.headers.get(f"x-amzn-bedrock-{side}-token-count") for side in ("input", "output"))
        self.usage = usage_from_counts(*counts)

    def event(self, name: str, payload: Json) -> None:
        if name == "chunk":  # Bedrock's wrapping
            payload = self.document(base64.b64decode(payload["bytes"]))
        self.text(payload.get("completion"))
        reason = payload.get("stop_reason")
        if reason:
            self.stop(reason, _REASONS)
        metrics = payload.get("amazon-bedrock-invocationMetrics")
        if metrics:
            self.usage = usage_from_counts(metrics.get("inputTokenCount"), metrics.get("outputTokenCount"))
