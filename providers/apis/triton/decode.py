"""Reads the replies of Triton's generate and generate_stream."""

import codecs
import json
import math
import re
from typing import Any

import orjson

from ...core.changes import Changes
from ...core.errors import bad_gateway, cut_short, error_from_payload
from ...core.estimates import tokens_in
from ...core.events import FinishReason
from ...core.jsonio import Json, is_list, load_object
from ...wire.payloads import SHAPE_ERRORS, usage_from_counts
from ..decoder import Decoder
from .models import TOKEN_COUNT_FLAGS, TextModel

_REASONS: dict[str, FinishReason] = {"stop": "stop", "eos": "stop", "length": "length"}
_FAILED_REASONS = ("abort", "error", "cancelled", "timeout")
_REPLACEMENT = "\ufffd"
_MAX_PARTIAL_CHARACTER = 4  # replacement characters, one for each byte
_LOWEST_LOGPROB = -9999.0  # OpenAI's value for a token that has no chance
_TEXT_TAIL = 256  # characters; more than any token has
_HALF_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # the surrogates in between stand for raw bytes
_BROKEN_CHARACTERS = "the model decodes each token alone, which broke characters; use BLS with accumulate_tokens"


def load_python_json(text: str) -> Any:
    """JSON as Python models write it, which may hold NaN or -Infinity."""
    try:
        return json.loads(text, strict=False, parse_int=float)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _scalar(value: Any) -> Any:
    """Triton gives an output of one element bare, but gateways may keep the list."""
    if is_list(value):
        return value[0] if value else None
    return value


def _count(value: Any) -> int | None:
    try:
        return int(_scalar(value))
    except (TypeError, ValueError, OverflowError):
        return None


def _original_bytes(text: str) -> bytes:
    return _HALF_PAIR.sub(_REPLACEMENT, text).encode(errors="surrogateescape")


def _token_logprob(candidate: Json) -> Json:
    token = _original_bytes(candidate["decoded_token"] or "").decode(errors="replace")
    logprob = candidate["logprob"]
    if logprob is None or not math.isfinite(logprob):
        logprob = _LOWEST_LOGPROB
    # vLLM gives a part of a character as a replacement character, so its bytes are not known.
    token_bytes = None if _REPLACEMENT in token else list(token.encode())
    return {"token": token, "logprob": logprob, "bytes": token_bytes}


def _logprob_entry(candidates: Json, top_count: int) -> Json:
    """From vLLM's candidates for one place, by token id. The chosen token is the first, whatever its rank."""
    chosen = next(iter(candidates.values()))
    likeliest = sorted(candidates.values(), key=lambda candidate: candidate["rank"])[:top_count]
    return _token_logprob(chosen) | {"top_logprobs": [_token_logprob(candidate) for candidate in likeliest]}


class _Deltas:
    """Turns events that each repeat the text so far into what is new in each."""

    def __init__(self) -> None:
        self._shown = 0  # bytes
        self.held = b""

    def new_part(self, text: bytes) -> bytes:
        # Replacement characters at the end may turn into a real one in the next event.
        replacement = _REPLACEMENT.encode()
        end = len(text)
        for _ in range(_MAX_PARTIAL_CHARACTER):
            if text.endswith(replacement, 0, end):
                end -= len(replacement)
        start = self._shown
        self._shown = max(start, end)
        self.held = text[self._shown :]
        return text[start:end]


class TritonDecoder(Decoder):
    def __init__(
        self, model: TextModel, changes: Changes, streams: bool, limit: int | None, top_logprobs: int | None
    ) -> None:
        """`streams` is what the model was asked to do. `top_logprobs` is None if no logprobs were asked for."""
        super().__init__()
        self.echoes_prompt = model.echoes_prompt
        self.gives_usage = TOKEN_COUNT_FLAGS[1] in model.inputs
        self._changes = changes
        self._limit = limit
        self._top_logprobs = top_logprobs
        self._deltas = _Deltas() if model.cumulative else None
        # BLS accumulates only the text: its token counts are still those of each event.
        self._counts_are_totals = model.cumulative and model.backend != "tensorrt-llm"
        self._has_event_per_token = streams and model.backend == "tensorrt-llm"
        self._may_break_characters = streams and model.decodes_tokens_alone
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._text_tail = ""
        self._event_count = 0
        self._output_size = 0
        self._input_tokens: int | None = None
        self._output_tokens: int | None = None
        self._reports_reason = False

    @staticmethod
    def document(data: bytes) -> Json:
        try:
            payload = orjson.loads(data)
        except orjson.JSONDecodeError:
            # Triton sends a character that spans two responses as broken UTF-8. Keep its bytes, to join them.
            payload = load_python_json(data.decode(errors="surrogateescape"))
        if payload.get("error"):
            raise error_from_payload(load_object(data) or load_python_json(data.decode(errors="replace")))
        return payload

    def whole(self, reply: Json) -> None:
        self.event("", reply)

    def event(self, name: str, payload: Json) -> None:
        self._event_count += 1
        text = self._new_text(_scalar(payload["text_output"]) or "")
        self.text(text)
        self._read_counts(payload)
        self._read_reason(_scalar(payload.get("finish_reason")))
        if self._top_logprobs is not None:
            self._text_tail = (self._text_tail + text)[-_TEXT_TAIL:]
            self._read_logprobs(_scalar(payload.get("logprobs")), self._top_logprobs)

    def _new_text(self, output: str) -> str:
        try:
            data = output.encode()
        except UnicodeEncodeError:
            data = _original_bytes(output)
        if self._deltas:
            data = self._deltas.new_part(data)
        if self._may_break_characters and _REPLACEMENT in output:
            self._changes.inform("stream", _BROKEN_CHARACTERS)
        self._output_size += len(data)
        return self._utf8.decode(data)

    def _read_counts(self, payload: Json) -> None:
        if "num_input_tokens" in payload:
            self._input_tokens = _count(payload["num_input_tokens"]) or self._input_tokens
        count = _count(payload["num_output_tokens"]) if "num_output_tokens" in payload else None
        if count is None:
            return
        if self._counts_are_totals or self._output_tokens is None:
            self._output_tokens = count
        else:
            self._output_tokens += count
        self.usage = usage_from_counts(self._input_tokens, self._output_tokens)

    def _read_reason(self, reason: Any) -> None:
        if not reason or not isinstance(reason, str):
            return
        self._reports_reason = True
        if reason in _FAILED_REASONS:
            raise bad_gateway(f"The Triton model gave up: its finish reason is {reason!r}.")
        if reason != "None":  # Python's None as text, until the last event
            self.stop(reason, _REASONS)

    def _read_logprobs(self, output: Any, top_count: int) -> None:
        try:
            places: list[Json] = load_python_json(output)
            entries = [_logprob_entry(candidates, top_count) for candidates in places]
        except (*SHAPE_ERRORS, StopIteration):
            self._changes.omit("logprobs", "left out where the model's were missing or unreadable")
            return
        if entries and self.reason == "stop":
            # vLLM lists the token that ended the answer, which is not in its text.
            last_token = entries[-1]["token"]
            if not last_token or not self._text_tail.endswith(last_token):
                entries.pop()
        self.logprobs(entries)

    def _guess_reason(self) -> None:
        written = self._output_tokens or (self._event_count if self._has_event_per_token else 0)
        self.guessed = not (self._limit and written)
        if not (written or self.echoes_prompt):
            written = tokens_in(self._output_size)
        self.reason = "length" if self._limit and written >= self._limit else "stop"

    def end(self) -> None:
        if not self._event_count:
            raise bad_gateway("Triton's stream ended without any response from the model.")
        if self.reason is None:
            if self._reports_reason:
                raise cut_short()
            self._guess_reason()
        self.text(self._utf8.decode(self._deltas.held if self._deltas else b"", final=True))
        super().end()
