"""The tensors of Triton's text models: the vLLM backend, TensorRT-LLM's two interfaces, and generic ones."""

import codecs
import json
from dataclasses import dataclass
from typing import Any

import orjson

from ..changes import Changes
from ..errors import bad_gateway, cut_short, error_from_payload
from ..events import FinishReason
from ..jsonio import Json, compact, is_list
from ..payloads import usage_from_counts
from ..request import Request
from .decoder import Decoder
from .fitting import DEFAULT_MAX_TOKENS

_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", *_PENALTIES)
_COUNTS = ("return_num_input_tokens", "return_num_output_tokens")
_NO_ECHO = ("exclude_input_in_output", "sampling_param_exclude_input_from_output")
_OTHER_NAMES = {
    "max_tokens": ("max_new_tokens",),
    "seed": ("random_seed",),
    "min_tokens": ("min_length",),
    "stream": ("streaming",),
    "stop": ("stop_words",),
}
_REASONS: dict[str, FinishReason] = {"stop": "stop", "eos": "stop", "length": "length"}


@dataclass
class TextModel:
    backend: str
    inputs: frozenset[str]
    streams: bool = True
    cumulative: bool = False

    @classmethod
    def described(cls, metadata: Json, generic: bool) -> "TextModel":
        """Input names tell the backend. Its `backend` field doesn't: that is empty for an ensemble."""
        # The LLM API's `stop` is a flag that cancels the request.
        inputs = frozenset(t["name"] for t in metadata["inputs"] if (t["name"], t["datatype"]) != ("stop", "BOOL"))
        if generic:
            return cls("generic", inputs)
        if "sampling_parameters" in inputs:
            return cls("vllm", inputs)
        if "sampling_param_max_tokens" in inputs:
            return cls("tensorrt-llm-api", inputs, cumulative=True)
        return cls("tensorrt-llm" if {"max_tokens", "stop_words"} <= inputs else "generic", inputs)

    def configure(self, config: Json) -> None:
        self.streams = config.get("model_transaction_policy", {}).get("decoupled", True)
        accumulates = config.get("parameters", {}).get("accumulate_tokens", {}).get("string_value", "")
        self.cumulative |= accumulates.lower() in ("true", "yes", "1", "t")

    @property
    def echoes(self) -> bool:
        return self.inputs.isdisjoint(_NO_ECHO)

    @property
    def enforces_json(self) -> bool:
        return self.backend == "vllm" or _GUIDE[0] in self.inputs

    def input_for(self, name: str) -> str | None:
        names = (f"sampling_param_{name}", *_OTHER_NAMES.get(name, ()), name)
        return next((each for each in names if each in self.inputs), None)


def _standard(backend: str, *inputs: str) -> tuple[str, TextModel]:
    return backend, TextModel(backend, frozenset(("text_input", *inputs)), cumulative=backend == "tensorrt-llm-api")


_GUIDE = ("guided_decoding_guide_type", "guided_decoding_guide")
_API_PARAMETERS = [f"sampling_param_{name}" for name in (*_SAMPLING, "max_tokens", "stop")]
STANDARD = dict(
    [
        _standard("vllm", "stream", "sampling_parameters", _NO_ECHO[0], "return_finish_reason", *_COUNTS),
        _standard("tensorrt-llm", "stream", "max_tokens", "stop_words", _NO_ECHO[0], *_SAMPLING, *_COUNTS, *_GUIDE),
        _standard("tensorrt-llm-api", "streaming", _NO_ECHO[1], "return_finish_reason", *_API_PARAMETERS),
        _standard("generic"),
    ]
)


def _vllm_sampling(request: Request, limit: int) -> str:
    # Only keys that vLLM knows: any other fails the request with an unrelated message.
    sampling = request.take(*_SAMPLING, "stop_token_ids", "ignore_eos") | {"max_tokens": limit}
    if request.stop:
        sampling["stop"] = request.stop
    if request.special_tokens:
        sampling |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    if wanted := request.json_format:
        sampling["structured_outputs"] = compact({"json": wanted.schema} if wanted.schema else {"json_object": True})
    return compact(sampling)


def tensors(model: TextModel, request: Request, changes: Changes) -> tuple[Json, int | None]:
    """The request's body, and the token limit in it."""
    body: Json = {"text_input": request.prompt}
    body |= {flag: True for flag in (*_NO_ECHO, "return_finish_reason", *_COUNTS) if flag in model.inputs}

    def put(name: str, value: Any) -> bool:
        if tensor := model.input_for(name):
            body[tensor] = value
        return tensor is not None

    put("stream", request.stream and model.streams)
    limit = request.max_tokens or DEFAULT_MAX_TOKENS
    if model.backend == "vllm":
        return body | {"sampling_parameters": _vllm_sampling(request, limit)}, limit
    limited = put("max_tokens", limit)
    if request.max_tokens and not limited:
        changes.note(request.limit_field, "dropped: the model has no input for it")
    if request.stop:
        put("stop", request.stop)
    for name in _SAMPLING:
        if name in request.options and model.input_for(name):
            value = request.options.pop(name)
            if name == "seed" and value < 0:
                changes.note("seed", "made positive, as the model's input is unsigned")
                value %= 2**64
            put(name, value)
    if wanted := request.json_format:
        body[_GUIDE[0]] = "json_schema" if wanted.schema else "json"
        body |= {_GUIDE[1]: compact(wanted.schema)} if wanted.schema else {}
    return body, limit if limited else None


def _scalar(value: Any) -> Any:
    return (value[0] if value else None) if is_list(value) else value


class TritonDecoder(Decoder):
    def __init__(self, cumulative: bool, limit: int | None, token_an_event: bool, echoes_prompt: bool) -> None:
        super().__init__()
        self.echoes_prompt = echoes_prompt
        self._cumulative, self._limit, self._token_an_event = cumulative, limit, token_an_event
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._shown = 0  # bytes of a cumulative text
        self._unsettled = b""
        self._responses = 0
        self._input: int | None = None
        self._output: int | None = None
        self._reports_reason = False

    @staticmethod
    def document(data: bytes) -> Json:
        try:
            payload = orjson.loads(data)
        except orjson.JSONDecodeError:
            # Triton sends a character that spans two responses as broken UTF-8. Keep its bytes, to join them.
            payload = json.loads(data.decode(errors="surrogateescape"), strict=False)
        if payload.get("error"):
            raise error_from_payload(json.loads(data.decode(errors="replace"), strict=False))
        return payload

    def whole(self, reply: Json) -> None:
        self.event("", reply)

    def event(self, name: str, payload: Json) -> None:
        self._responses += 1
        piece = (_scalar(payload["text_output"]) or "").encode(errors="surrogateescape")
        if self._cumulative:
            # A replacement character at the end may turn into a real one in the next event.
            settled = piece
            while settled.endswith(b"\xef\xbf\xbd") and len(piece) - len(settled) < 12:
                settled = settled[:-3]
            self._unsettled = piece[max(len(settled), self._shown) :]
            piece, self._shown = settled[self._shown :], max(len(settled), self._shown)
        self.text(self._utf8.decode(piece))
        if (count := _scalar(payload.get("num_input_tokens"))) is not None:
            self._input = count
        if (count := _scalar(payload.get("num_output_tokens"))) is not None:
            self._output = count + (0 if self._cumulative else self._output or 0)
            self.usage = usage_from_counts(self._input, self._output)
        if reason := _scalar(payload.get("finish_reason")):
            self._reports_reason = True
            if reason in ("abort", "error", "cancelled", "timeout"):
                raise bad_gateway(f"The Triton model gave up: its finish reason is {reason!r}.")
            if reason != "None":
                self.stop(reason, _REASONS)

    def end(self) -> None:
        if not self._responses:
            raise bad_gateway("Triton's stream ended without any response from the model.")
        if self.reason is None:
            if self._reports_reason:
                raise cut_short()
            written = self._output or (self._responses if self._token_an_event else 0)
            self.reason = "length" if self._limit and written >= self._limit else "stop"
            self.guessed = not (self._limit and written)
        self.text(self._utf8.decode(self._unsettled, final=True))
        super().end()
