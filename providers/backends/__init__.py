"""The providers, by the `type` that mitm.conf gives them."""

from typing import Any

from ..core.registry import Registry
from .anthropic import Anthropic
from .base import Provider
from .bedrock import Bedrock
from .google import Google
from .llamacpp import LlamaCpp
from .ollama import Ollama
from .onnx import Onnx
from .openai import Azure, with_preset
from .presets import PRESETS
from .triton import Triton
from .vertex import Vertex

PROVIDERS = Registry[type[Provider[Any]]](
    "dragoman.providers",
    {
        "anthropic": Anthropic,
        "azure": Azure,
        "bedrock": Bedrock,
        "google": Google,
        "llamacpp": LlamaCpp,
        "ollama": Ollama,
        "onnx": Onnx,
        "triton": Triton,
        "vertex": Vertex,
        **{name: with_preset(name) for name in PRESETS},
    },
)
