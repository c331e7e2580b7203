"""Usage and endings of transcripts, speech and images."""

import re

from ...core.events import Usage
from ...core.jsonio import Json, object_in, read_count, text_in
from ...wire.json_paths import value_at
from ..facts import Facts, output_fields

AUDIO_TOKENS_PER_SECOND = 20  # of ordinary speech, roughly

_MAX_SECONDS = 1e7


def _seconds(value: object) -> float | None:
    """Some hosts write a duration as text."""
    if not isinstance(value, int | float | str):
        return None
    try:
        seconds = float(value)
    except ValueError:
        return None
    return seconds if 0 <= seconds < _MAX_SECONDS else None


def _read_usage(payload: Json) -> Usage | None:
    fields = object_in(payload.get("usage"))
    prompt = read_count(fields.get("input_tokens", fields.get("prompt_tokens")))
    seconds = _seconds(fields.get("seconds") or fields.get("prompt_audio_seconds") or payload.get("duration"))
    if prompt is None and seconds is None:
        return None
    inputs = object_in(fields.get("input_tokens_details") or fields.get("input_token_details"))
    return Usage(
        prompt or 0,
        read_count(fields.get("output_tokens", fields.get("completion_tokens"))) or 0,
        audio_input=read_count(inputs.get("audio_tokens")),
        image_input=read_count(inputs.get("image_tokens")),
        image_output=read_count(value_at(fields, "output_tokens_details", "image_tokens")),
        seconds=seconds,
    )


class MediaFacts(Facts):
    telling = re.compile(rb'"usage": ?\{|"error"|\.done"|\.completed"')
    output = output_fields("delta")

    def read(self, payload: Json) -> None:
        self.named(payload.get("id"), payload.get("model"))
        usage = _read_usage(payload)
        if usage and usage.seconds and not usage.prompt:  # or a price or a limit in tokens would never see it
            usage.prompt = usage.audio_input = round(usage.seconds * AUDIO_TOKENS_PER_SECOND)
            self.outcome.usage_is_estimate = True
        self.outcome.usage = usage or self.outcome.usage
        if text_in(payload.get("type")).endswith((".done", ".completed")):
            self.outcome.ended("stop", has_calls=False)
