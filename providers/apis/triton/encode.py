"""Requests for Triton's text models: the vLLM backend, TensorRT-LLM's two interfaces, and generic ones."""

import random
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact
from ...core.request import MediaPart, Request
from ...fitting.capabilities import PLAIN_PROMPT, Capabilities, Format
from ...fitting.options import limit_or_default
from ...quirks.model import Quirks
from .decode import TritonDecoder
from .models import NO_ECHO_FLAGS, PENALTIES, TOKEN_COUNT_FLAGS, TextModel

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "repetition_penalty", *PENALTIES)
_INTEGER_INPUTS = ("top_k", "seed", "min_tokens", "lora_task_id")
_ALWAYS_ON = (*NO_ECHO_FLAGS, "return_finish_reason", *TOKEN_COUNT_FLAGS)
_MIN_TOP_P = 1e-6  # the engines refuse 0; this too leaves only the likeliest token
_MAX_TOKEN_LIMIT = 2**30  # Triton wraps a larger number round in a 32-bit tensor
_MAX_TOP_LOGPROBS = 20  # at OpenAI, and by default in vLLM
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


class LoraAdapter(NamedTuple):
    """What TensorRT-LLM needs in place of an adapter's name."""

    id: int
    path: str | None


class TritonInfo(NamedTuple):
    model: TextModel
    adapters: Mapping[str, LoraAdapter]
    forces_call: bool


def _top_p_in_range(sampling: Json, changes: Changes) -> None:
    if sampling.get("top_p", 1) < _MIN_TOP_P:
        sampling["top_p"] = _MIN_TOP_P
        changes.inform("top_p", f"raised to {_MIN_TOP_P:f}, as the engine refuses 0")


def _drop_disabled_top_k(sampling: Json) -> None:
    """Callers turn it off with 0 or -1, and some release of each engine refuses one of those."""
    if sampling.get("top_k", 1) < 1:
        del sampling["top_k"]


def _take_logprobs(request: Request) -> int | None:
    """How many alternatives the caller wants for each token, or None if it wants no logprobs."""
    wanted = request.options.get("logprobs")
    if wanted is None or wanted is False:
        return None
    name = "top_logprobs" if wanted is True else "logprobs"  # Completions has the number in `logprobs` itself
    count = request.take("logprobs", name).get(name) or 0
    if type(count) is not int or not 0 <= count <= _MAX_TOP_LOGPROBS:
        raise bad_request(name, f"should be an integer from 0 to {_MAX_TOP_LOGPROBS}.")
    return count


def _image_data(images: list[MediaPart], changes: Changes) -> list[str]:
    for image in images:
        if not image.data:
            raise bad_request("messages", "Triton cannot fetch an image from a URL; send it as a data: URL.")
        if image.detail not in (None, "auto"):
            changes.lose("messages.detail", "dropped the detail of images")
    return [image.data for image in images]


def _vllm_sampling(model: TextModel, request: Request, changes: Changes) -> Json:
    # Only keys that vLLM knows: any other fails the request.
    sampling = request.take(*SAMPLING, "stop_token_ids", "ignore_eos", "lora_name")
    _top_p_in_range(sampling, changes)
    _drop_disabled_top_k(sampling)
    seed = sampling.get("seed", 0)
    if seed == -1 or not -(2**63) <= seed < 2**63:  # to vLLM, -1 means no seed
        sampling["seed"] = seed % 2**63
        changes.inform("seed", "brought into the engine's range")
    if request.stop:
        sampling["stop"] = request.stop
    # vLLM looks for stop strings in the text after it has left special tokens out.
    if request.special_tokens or any(_SPECIAL_TOKEN.search(stop) for stop in request.stop):
        sampling["skip_special_tokens"] = False
        sampling["spaces_between_special_tokens"] = False
    if request.json_format:
        schema = request.json_format.schema
        sampling[model.json_parameter] = compact({"json": schema} if schema else {"json_object": True})
    return sampling


def _vllm_tensors(
    model: TextModel, request: Request, changes: Changes, limit: int | None, top_logprobs: int | None
) -> Json:
    tensors: Json = {}
    sampling = _vllm_sampling(model, request, changes) | {"max_tokens": limit}
    if top_logprobs is not None:
        sampling["logprobs"] = top_logprobs
        tensors["return_logprobs"] = True
    if request.images:
        tensors["image"] = _image_data(request.images, changes)
    tensors["sampling_parameters"] = compact(sampling)
    return tensors


def _number(name: str, value: Any) -> int | float:
    """Triton answers 500 to a value of the wrong type, and that includes 20.0 for an integer."""
    if type(value) not in (int, float):
        raise bad_request(name, "should be a number.")
    if name not in _INTEGER_INPUTS:
        return value
    if value != int(value):
        raise bad_request(name, "should be an integer.")
    return int(value)


def _sample_like_openai(sampling: Json, changes: Changes) -> None:
    """Left alone, TensorRT-LLM takes the likeliest token at any temperature, and uses one seed for every request."""
    if sampling.get("temperature") == 0:
        # Older releases refuse a temperature of 0.
        del sampling["temperature"]
        sampling.pop("top_p", None)
        sampling["top_k"] = 1
        return
    _top_p_in_range(sampling, changes)
    _drop_disabled_top_k(sampling)
    sampling.setdefault("temperature", 1.0)
    sampling.setdefault("top_p", 1.0)
    sampling.setdefault("seed", random.getrandbits(31))


def _sampling_values(model: TextModel, request: Request, changes: Changes) -> Json:
    """For a model that takes each as a tensor of its own."""
    names = [name for name in (*SAMPLING, "lora_task_id") if name in request.options and model.input_for(name)]
    sampling: Json = {name: _number(name, value) for name, value in request.take(*names).items()}
    if not 0 <= sampling.get("seed", 0) < 2**64:
        sampling["seed"] %= 2**64
        changes.inform("seed", "brought into the range of the model's unsigned input")
    if model.is_tensorrt:
        _sample_like_openai(sampling, changes)
    return sampling


def _as_tensors(model: TextModel, values: Json) -> Json:
    """The values that the model has an input for, under its names for them."""
    return {tensor: value for name, value in values.items() if (tensor := model.input_for(name))}


def _separate_tensors(model: TextModel, request: Request, changes: Changes, limit: int | None) -> Json:
    values = {"max_tokens": limit} | _sampling_values(model, request, changes)
    # The LLM API model has an input for stop strings, but fails on any. The proxy cuts at them anyway.
    if request.stop and model.backend != "tensorrt-llm-api":
        values["stop"] = request.stop
    tensors = _as_tensors(model, values)
    if request.json_format and request.json_format.schema:
        tensors["guided_decoding_guide_type"] = "json_schema"
        tensors["guided_decoding_guide"] = compact(request.json_format.schema)
    elif request.json_format:
        tensors["guided_decoding_guide_type"] = "json"
    return tensors


def _lora_tensors(model: TextModel, request: Request, adapters: Mapping[str, LoraAdapter]) -> Json:
    if not model.is_tensorrt or "lora_name" not in request.options:
        return {}
    if model.inputs.isdisjoint(("lora_task_id", "lora_path")):
        return {}
    name = str(request.options.pop("lora_name"))
    if name not in adapters:
        raise bad_request("lora_name", f"{name[:100]!r} is not among the provider's `adapters`.")
    adapter = adapters[name]
    if "lora_task_id" in model.inputs:
        return {"lora_task_id": adapter.id}
    if adapter.path is None:
        raise bad_request("lora_name", f"the LLM API model needs a path for {name!r} in the provider's `adapters`.")
    return {"lora_id": adapter.id, "lora_name": name, "lora_path": adapter.path}


def _token_limit(model: TextModel, request: Request, quirks: Quirks, changes: Changes) -> int | None:
    if model.backend != "vllm" and not model.input_for("max_tokens"):
        if request.max_tokens:
            changes.lose(request.limit_field, "dropped: the model has no input for it")
        return None
    limit = limit_or_default(request, quirks)
    if limit > _MAX_TOKEN_LIMIT:
        changes.inform(request.limit_field, f"lowered to {_MAX_TOKEN_LIMIT}")
    return min(limit, _MAX_TOKEN_LIMIT)


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, TritonDecoder]:
    """The body for generate or generate_stream, and the decoder for its reply."""
    info: TritonInfo = capabilities.model_info
    model = info.model
    limit = _token_limit(model, request, capabilities.quirks, changes)
    # A character lost from a call's arguments would be acted on, so such an answer is fetched whole.
    would_corrupt_calls = request.expects_calls and model.decodes_tokens_alone
    streams = request.stream and model.streams and not would_corrupt_calls

    body: Json = {"text_input": request.prompt}
    body |= {flag: True for flag in _ALWAYS_ON if flag in model.inputs}
    body |= _as_tensors(model, {"stream": streams})
    top_logprobs = None
    if model.backend == "vllm":
        if "return_logprobs" in model.inputs:
            top_logprobs = _take_logprobs(request)
        body |= _vllm_tensors(model, request, changes, limit, top_logprobs)
    else:
        body |= _separate_tensors(model, request, changes, limit)
        body |= _lora_tensors(model, request, info.adapters)
    return body, TritonDecoder(model, changes, streams, limit, top_logprobs)


TRITON = Format("Triton's prompts", PLAIN_PROMPT.rows, _encode, ("json_parameter",), is_prompt=True)
