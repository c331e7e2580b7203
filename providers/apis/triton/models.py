"""What a text model on Triton can do, as its metadata and its configuration show."""

from dataclasses import dataclass, replace
from typing import Literal

from ...core.jsonio import Json

type Backend = Literal["vllm", "tensorrt-llm", "tensorrt-llm-api", "generic"]
type JsonParameter = Literal["structured_outputs", "guided_decoding", "none"]

PENALTIES = ("presence_penalty", "frequency_penalty")
TOKEN_COUNT_FLAGS = ("return_num_input_tokens", "return_num_output_tokens")
NO_ECHO_FLAGS = ("exclude_input_in_output", "sampling_param_exclude_input_from_output")

# What older releases and hand-written models call an input.
_OTHER_NAMES = {
    "max_tokens": ("max_new_tokens",),
    "seed": ("random_seed",),
    "min_tokens": ("min_length",),
    "stream": ("streaming",),
    "stop": ("stop_words",),
}
_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")


@dataclass(frozen=True, slots=True)
class TextModel:
    backend: Backend
    inputs: frozenset[str]
    streams: bool = True  # it is decoupled
    cumulative: bool = False  # each event repeats the text so far
    adds_first_token: bool = True
    keeps_special_tokens: bool = True
    enforces_json: bool = False
    json_parameter: JsonParameter = "none"  # the key for a schema among vLLM's sampling parameters

    @property
    def is_tensorrt(self) -> bool:
        return self.backend in ("tensorrt-llm", "tensorrt-llm-api")

    @property
    def echoes_prompt(self) -> bool:
        return self.inputs.isdisjoint(NO_ECHO_FLAGS)

    @property
    def decodes_tokens_alone(self) -> bool:
        """If so, a stream loses every character that takes more than one token."""
        return self.backend == "tensorrt-llm" and not self.cumulative

    def input_for(self, name: str) -> str | None:
        for candidate in (f"sampling_param_{name}", *_OTHER_NAMES.get(name, ()), name):
            if candidate in self.inputs:
                return candidate
        return None

    def with_json_parameter(self, name: JsonParameter) -> "TextModel":
        return replace(self, json_parameter=name, enforces_json=name != "none")


def input_names(description: Json) -> frozenset[str]:
    """From a model's metadata or from its configuration, which spell their keys differently."""
    names: set[str] = set()
    tensors: list[Json] = description["inputs"] if "inputs" in description else description.get("input", [])
    for tensor in tensors:
        datatype = tensor.get("datatype") or tensor.get("data_type")
        cancels_request = tensor["name"] == "stop" and datatype in ("BOOL", "TYPE_BOOL")
        if not cancels_request:
            names.add(tensor["name"])
    return frozenset(names)


def backend_of(inputs: frozenset[str]) -> Backend:
    """Input names tell the backend. A model's `backend` field doesn't: it is empty for an ensemble."""
    if "sampling_parameters" in inputs:
        return "vllm"
    if "sampling_param_max_tokens" in inputs:
        return "tensorrt-llm-api"
    if {"max_tokens", "stop_words"} <= inputs:
        return "tensorrt-llm"
    return "generic"


def _vllm_json_parameter(inputs: frozenset[str]) -> JsonParameter:
    """The backend doesn't give its release, but these inputs date it."""
    if "embedding_request" in inputs:  # since 25.11
        return "structured_outputs"
    if "return_finish_reason" in inputs:  # since 24.12, one release before guided_decoding
        return "guided_decoding"
    return "none"


def as_shipped(backend: Backend, inputs: frozenset[str]) -> TextModel:
    """A model with these inputs, and NVIDIA's defaults for all else."""
    if backend == "vllm":
        return TextModel(backend, inputs).with_json_parameter(_vllm_json_parameter(inputs))
    return TextModel(
        backend,
        inputs,
        cumulative=backend == "tensorrt-llm-api",
        adds_first_token=backend != "generic",
        keeps_special_tokens=backend == "generic",
        enforces_json="guided_decoding_guide_type" in inputs,
    )


def _parameter(config: Json, name: str) -> str:
    """Empty if it is missing, or is still the placeholder that NVIDIA ships."""
    value: str = config.get("parameters", {}).get(name, {}).get("string_value", "")
    return "" if value.startswith("${") else value


def step_names(config: Json) -> list[str]:
    """The models that an ensemble or a BLS model calls: to tokenize, to generate and to decode."""
    if "ensemble_scheduling" in config:
        return [step["model_name"] for step in config["ensemble_scheduling"]["step"]]
    if "tensorrt_llm_model_name" in config.get("parameters", {}):
        return ["preprocessing", _parameter(config, "tensorrt_llm_model_name") or "tensorrt_llm", "postprocessing"]
    return []


def configured(model: TextModel, config: Json, steps: list[Json]) -> TextModel:
    """A TensorRT-LLM model with what its configuration, and those of its steps, say. Any of them may be empty."""
    if config:
        # Triton leaves the policy out unless the model sets one, and the default is not decoupled.
        is_complete = "input" in config
        model = replace(model, streams=config.get("model_transaction_policy", {}).get("decoupled", not is_complete))
    if _parameter(config, "accumulate_tokens").lower() in _TRUE:
        model = replace(model, cumulative=True)
    for step in steps:
        if _parameter(step, "add_special_tokens").lower() in _FALSE:
            model = replace(model, adds_first_token=False)
        if _parameter(step, "skip_special_tokens").lower() in _FALSE:
            model = replace(model, keeps_special_tokens=True)
        # The ensemble has the inputs for a schema even if its engine was started without the means to follow one.
        is_engine = "gpt_model_type" in step.get("parameters", {})
        if is_engine and not _parameter(step, "guided_decoding_backend"):
            model = replace(model, enforces_json=False)
    return model


_SAMPLING_INPUTS = ("max_tokens", "temperature", "top_p", "top_k", "seed", *PENALTIES)
_CURRENT_INPUTS: dict[Backend, tuple[str, ...]] = {
    "vllm": (
        "stream",
        "image",
        "sampling_parameters",
        "embedding_request",
        "exclude_input_in_output",
        "return_finish_reason",
        "return_logprobs",
        *TOKEN_COUNT_FLAGS,
    ),
    "tensorrt-llm": (
        "stream",
        "stop_words",
        "min_tokens",
        "repetition_penalty",
        "lora_task_id",
        "guided_decoding_guide_type",
        "guided_decoding_guide",
        "exclude_input_in_output",
        *_SAMPLING_INPUTS,
        *TOKEN_COUNT_FLAGS,
    ),
    "tensorrt-llm-api": (
        "streaming",
        "sampling_param_exclude_input_from_output",
        "return_finish_reason",
        *(f"sampling_param_{name}" for name in _SAMPLING_INPUTS),
    ),
    "generic": (),
}

# What is assumed of a model that cannot be looked up.
CURRENT_MODELS: dict[Backend, TextModel] = {
    backend: as_shipped(backend, frozenset(("text_input", *inputs))) for backend, inputs in _CURRENT_INPUTS.items()
}
