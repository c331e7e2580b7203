"""Claude's text-completion models (claude-2, claude-instant), on Anthropic and on Bedrock."""

import base64

from ...core.changes import Changes
from ...core.jsonio import Json
from ...core.request import Request
from ...fitting.capabilities import Capabilities, Format
from ...fitting.options import SAMPLING_FIELDS, limit_or_default
from ...quirks.claude import CLAUDE_TEXT_ROWS
from ...wire.payloads import usage_from_counts
from ..decoder import Decoder
from .facts import finish_reason

_HUMAN = "\n\nHuman:"
_ASSISTANT = "\n\nAssistant:"


def with_cues(prompt: str) -> str:
    """Text before the first human turn is a system prompt, and text after the last assistant cue a prefill."""
    if prompt.lstrip().startswith("Human:"):
        prompt = "\n\n" + prompt.lstrip()
    elif _HUMAN not in prompt:
        prompt = f"{_HUMAN} {prompt}"
    if prompt.rfind(_ASSISTANT) > prompt.rfind(_HUMAN):
        return prompt.rstrip()
    return prompt + _ASSISTANT


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    limit = limit_or_default(request, capabilities.quirks)
    body: Json = {"prompt": with_cues(request.prompt or ""), "max_tokens_to_sample": limit}
    body |= request.take(*SAMPLING_FIELDS)
    if request.stop:
        body["stop_sequences"] = request.stop
    return body, ClaudeTextDecoder()


CLAUDE_TEXT = Format("Claude's text completions", CLAUDE_TEXT_ROWS, _encode, is_prompt=True, follows_claude=True)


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
            self.reason = finish_reason(reason)
        metrics = payload.get("amazon-bedrock-invocationMetrics")
        if metrics:
            self.usage = usage_from_counts(metrics.get("inputTokenCount"), metrics.get("outputTokenCount"))
