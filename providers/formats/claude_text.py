"""Claude's text-completion models (claude-2, claude-instant), on Anthropic and on Bedrock."""

import base64

from ..changes import Changes
from ..events import FinishReason
from ..jsonio import Json
from ..payloads import usage_from_counts
from ..request import Request
from .decoder import Decoder
from .fitting import DEFAULT_MAX_TOKENS, limit_for, sampling_for

_HUMAN, _ASSISTANT = "\n\nHuman:", "\n\nAssistant:"
_REASONS: dict[str, FinishReason] = {"stop_sequence": "stop", "end_turn": "stop", "max_tokens": "length"}


def with_cues(prompt: str) -> str:
    """Text before the first human turn is a system prompt, and text after the last assistant cue a prefill."""
    if prompt.lstrip().startswith("Human:"):
        prompt = "\n\n" + prompt.lstrip()
    elif _HUMAN not in prompt:
        prompt = f"{_HUMAN} {prompt}"
    return prompt.rstrip() if prompt.rfind(_ASSISTANT) > prompt.rfind(_HUMAN) else prompt + _ASSISTANT


def encode_claude_text(request: Request, changes: Changes, scale: bool) -> Json:
    stops = [stop for stop in request.stop if not stop.isspace()]
    return {
        "prompt": with_cues(request.prompt or ""),
        "max_tokens_to_sample": limit_for(request, changes, DEFAULT_MAX_TOKENS) or DEFAULT_MAX_TOKENS,
        **sampling_for(request, changes, "both", scale),
        **({"stop_sequences": stops} if stops else {}),
    }


class ClaudeTextDecoder(Decoder):
    def whole(self, reply: Json) -> None:
        self.event("", {"completion": reply["completion"], "stop_reason": reply["stop_reason"]})
        counts = (self.headers.get(f"x-amzn-bedrock-{side}-token-count") for side in ("input", "output"))
        self.usage = usage_from_counts(*counts)

    def event(self, name: str, payload: Json) -> None:
        if name == "chunk":  # Bedrock's wrapping
            payload = self.document(base64.b64decode(payload["bytes"]))
        self.text(payload.get("completion"))
        if reason := payload.get("stop_reason"):
            self.stop(reason, _REASONS)
        if metrics := payload.get("amazon-bedrock-invocationMetrics"):
            self.usage = usage_from_counts(metrics.get("inputTokenCount"), metrics.get("outputTokenCount"))
