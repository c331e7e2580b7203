"""Embeddings on Triton: through /infer from any model with a text input, and through the vLLM backend."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact
from ...core.steps import Head
from ...wire.payloads import load_payload
from .decode import load_python_json

_DEFAULT_BATCH_SIZE = 32  # for a model that takes any number of texts
_FLOAT_TYPES = ("FP16", "BF16", "FP32", "FP64")
_BINARY_ONLY_TYPES = ("FP16", "BF16")  # Triton refuses to write these as JSON


def _unpack(data: bytes, datatype: str) -> list[float]:
    count = len(data) // 2
    if datatype == "FP16":
        return list(struct.unpack_from(f"<{count}e", data))
    # A bfloat16 is the upper half of a float32.
    widened = bytearray(4 * count)
    widened[2::4] = data[0::2]
    widened[3::4] = data[1::2]
    return list(struct.unpack(f"<{count}f", widened))


def finite(vector: list[Any], changes: Changes) -> list[float]:
    """JSON has no way to write the infinities that half precision easily gives."""
    if None not in vector and math.isfinite(sum(vector)):
        return vector
    changes.inform("input", "the model's vector had numbers that are not finite, which became 0")
    return [value if value is not None and math.isfinite(value) else 0.0 for value in vector]


@dataclass(frozen=True, slots=True)
class InferEmbedder:
    input_name: str
    input_rank: int
    output_name: str
    output_type: str
    batch_size: int

    def request(self, texts: Sequence[str]) -> Json:
        shape = [len(texts)] + [1] * (self.input_rank - 1)
        output: Json = {"name": self.output_name}
        if self.output_type in _BINARY_ONLY_TYPES:
            output["parameters"] = {"binary_data": True}
        return {
            "inputs": [{"name": self.input_name, "datatype": "BYTES", "shape": shape, "data": texts}],
            "outputs": [output],
        }

    def load(self, body: bytes, head: Head) -> Json:
        """The reply, as if it were all JSON. In a binary one, the tensor's bytes follow the JSON."""
        json_size = int(head.headers.get("inference-header-content-length") or len(body))
        reply = load_payload(body[:json_size])
        if json_size < len(body):
            [output] = reply["outputs"]
            if len(body) - json_size != 2 * math.prod(output["shape"]):
                raise ValueError("the data does not fit its shape")
            output["data"] = _unpack(body[json_size:], self.output_type)
        return reply

    def vectors(self, reply: Json) -> list[list[float]]:
        [output] = [each for each in reply["outputs"] if each["name"] == self.output_name]
        data = output["data"]
        width = output["shape"][-1]
        if not width or len(data) % width:
            raise ValueError("the data does not fit its shape")
        return [data[start : start + width] for start in range(0, len(data), width)]


def _choose_tensor(model: str, setting: str, named: str | None, fitting: list[Json], likely: list[Json]) -> Json:
    if named:
        chosen = [tensor for tensor in fitting if tensor["name"] == named]
    else:
        chosen = fitting if len(fitting) == 1 else likely
    if len(chosen) != 1:
        names = ", ".join(tensor["name"] for tensor in fitting) or "none of the right type"
        raise bad_request("model", f"set the provider's {setting}; {model} has: {names}.")
    return chosen[0]


def find_embedder(
    model: str, metadata: Json, config: Json, input_name: str | None, output_name: str | None
) -> InferEmbedder:
    optional = {tensor["name"] for tensor in config.get("input", ()) if tensor.get("optional")}
    texts = [tensor for tensor in metadata["inputs"] if tensor["datatype"] == "BYTES"]
    required_texts = [tensor for tensor in texts if tensor["name"] not in optional]
    source = _choose_tensor(model, "input_tensor", input_name, texts, required_texts)

    floats = [tensor for tensor in metadata["outputs"] if tensor["datatype"] in _FLOAT_TYPES]
    pooled = [tensor for tensor in floats if tensor["name"] == "sentence_embedding"]
    target = _choose_tensor(model, "output_tensor", output_name, floats, pooled)

    takes_many = source["shape"][0] == -1
    batch_size = config.get("max_batch_size") or (_DEFAULT_BATCH_SIZE if takes_many else 1)
    return InferEmbedder(source["name"], len(source["shape"]), target["name"], target["datatype"], batch_size)


def vllm_request(text_or_tokens: str | list[int]) -> Json:
    """The body for generate. `dimensions` is left to the proxy, as vLLM refuses it for most models."""
    return {
        "text_input": "",  # required, though the backend doesn't read it
        "embedding_request": compact({"input": text_or_tokens, "pooling_params": {}}),
        "return_num_input_tokens": True,
    }


def vllm_vector(reply: Json) -> list[float]:
    return load_python_json(reply["text_output"])
