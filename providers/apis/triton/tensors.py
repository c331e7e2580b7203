"""What embedding and reranking through /infer share: finding a model's tensors, and reading its floats."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import bad_gateway, bad_request
from ...core.jsonio import Json
from ...core.steps import Head
from ...wire.payloads import load_payload

DEFAULT_BATCH_SIZE = 32  # for a model that takes any number of texts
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


def finite(numbers: list[Any]) -> list[float]:
    if None in numbers or not math.isfinite(sum(numbers)):
        raise bad_gateway("The Triton model gave numbers that are not finite. Half precision may have overflowed.")
    return numbers


def text_tensor(name: str, shape: list[int], texts: Sequence[str]) -> Json:
    return {"name": name, "datatype": "BYTES", "shape": shape, "data": texts}


@dataclass(frozen=True, slots=True)
class FloatOutput:
    name: str
    datatype: str

    def request(self, *inputs: Json) -> Json:
        output: Json = {"name": self.name}
        if self.datatype in _BINARY_ONLY_TYPES:
            output["parameters"] = {"binary_data": True}
        return {"inputs": inputs, "outputs": [output]}

    def load(self, body: bytes, head: Head) -> Json:
        """The tensor, as if it were all JSON. In a binary reply, its bytes follow the JSON."""
        json_size = int(head.headers.get("inference-header-content-length") or len(body))
        [output] = [each for each in load_payload(body[:json_size])["outputs"] if each["name"] == self.name]
        if json_size < len(body):
            if len(body) - json_size != 2 * math.prod(output["shape"]):
                raise ValueError("the data does not fit its shape")
            output["data"] = _unpack(body[json_size:], self.datatype)
        finite(output["data"])
        return output


def choose_tensor(model: str, setting: str, named: str | None, fitting: list[Json], likely: list[Json]) -> Json:
    if named:
        chosen = [tensor for tensor in fitting if tensor["name"] == named]
    else:
        chosen = fitting if len(fitting) == 1 else likely
    if len(chosen) != 1:
        names = ", ".join(tensor["name"] for tensor in fitting) or "none of the right type"
        raise bad_request("model", f"set the provider's {setting}; {model} has: {names}.")
    return chosen[0]


def text_inputs(metadata: Json, config: Json) -> tuple[list[Json], list[Json]]:
    """All of them, and those that are required."""
    optional = {tensor["name"] for tensor in config.get("input", ()) if tensor.get("optional")}
    texts = [tensor for tensor in metadata["inputs"] if tensor["datatype"] == "BYTES"]
    return texts, [tensor for tensor in texts if tensor["name"] not in optional]


def find_output(model: str, metadata: Json, named: str | None, usual_names: tuple[str, ...]) -> FloatOutput:
    floats = [tensor for tensor in metadata["outputs"] if tensor["datatype"] in _FLOAT_TYPES]
    usual = [tensor for tensor in floats if tensor["name"].lower() in usual_names]
    output = choose_tensor(model, "output_tensor", named, floats, usual)
    return FloatOutput(output["name"], output["datatype"])
