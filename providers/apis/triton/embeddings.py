"""Embeddings on Triton: through /infer from any model with a text input, and through the vLLM backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.jsonio import Json, compact
from .decode import load_python_json
from .tensors import DEFAULT_BATCH_SIZE, FloatOutput, choose_tensor, find_output, finite, text_inputs, text_tensor


@dataclass(frozen=True, slots=True)
class InferEmbedder:
    input_name: str
    input_rank: int
    output: FloatOutput
    batch_size: int

    def request(self, texts: Sequence[str]) -> Json:
        shape = [len(texts)] + [1] * (self.input_rank - 1)
        return self.output.request(text_tensor(self.input_name, shape, texts))


def rows_of(tensor: Json) -> list[list[float]]:
    data = tensor["data"]
    width = tensor["shape"][-1]
    if not width or len(data) % width:
        raise ValueError("the data does not fit its shape")
    return [data[start : start + width] for start in range(0, len(data), width)]


def find_embedder(
    model: str, metadata: Json, config: Json, input_name: str | None, output_name: str | None
) -> InferEmbedder:
    source = choose_tensor(model, "input_tensor", input_name, *text_inputs(metadata, config))
    output = find_output(model, metadata, output_name, ("sentence_embedding",))
    takes_many = source["shape"][0] == -1
    batch_size = config.get("max_batch_size") or (DEFAULT_BATCH_SIZE if takes_many else 1)
    return InferEmbedder(source["name"], len(source["shape"]), output, batch_size)


def vllm_request(text_or_tokens: str | list[int]) -> Json:
    """The body for generate. `dimensions` is left to the proxy, as vLLM refuses it for most models."""
    return {
        "text_input": "",  # required, though the backend doesn't read it
        "embedding_request": compact({"input": text_or_tokens, "pooling_params": {}}),
        "return_num_input_tokens": True,
    }


def vllm_vector(reply: Json) -> list[float]:
    return finite(load_python_json(reply["text_output"]))
