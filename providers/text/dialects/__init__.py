"""Tool calling for models that only write text. The dialects, by the name that a route's `tools` gives."""

from ...core.registry import Registry
from ..parsing.base import Dialect
from . import families
from .channels import Harmony, Inkling, Muse
from .claude_xml import ClaudeXml
from .firefunction import FireFunctionV1, FireFunctionV2
from .functionary import FunctionaryV2, FunctionaryV3
from .gemma import FunctionGemma, Gemma4
from .gorilla import Gorilla
from .hermes import Hermes
from .llama3 import Llama3, Pythonic
from .minimax_m3 import MiniMaxM3
from .mistral import Ministral, Mistral
from .qwen_coder import QwenCoder

# Of two dialects that fit a template equally well, `tools: auto` takes the earlier.
DIALECTS = Registry[type[Dialect]](
    "dragoman.dialects",
    {
        "hermes": Hermes,
        "qwen3-coder": QwenCoder,
        "llama3": Llama3,
        "ministral": Ministral,
        "mistral": Mistral,
        "harmony": Harmony,
        "gemma-4": Gemma4,
        "glm": families.Glm,
        "deepseek-v3": families.DeepSeekV3,
        "deepseek-v3.1": families.DeepSeekV31,
        "deepseek-v3.2": families.DeepSeekV32,
        "deepseek-v4": families.DeepSeekV4,
        "deepseek-v4.1": families.DeepSeekV41,
        "kimi-k2": families.KimiK2,
        "kimi-k3": families.KimiK3,
        "minimax-m1": families.MiniMaxM1,
        "minimax-m2": families.MiniMaxM2,
        "minimax-m3": MiniMaxM3,
        "apertus": families.Apertus,
        "apriel": families.Apriel,
        "cohere": families.Cohere,
        "command-r": families.CommandR,
        "functiongemma": FunctionGemma,
        "gigachat-3": families.GigaChat3,
        "gigachat-3.1": families.GigaChat31,
        "granite-3": families.Granite3,
        "hunyuan": families.Hunyuan,
        "inkling": Inkling,
        "lfm2": families.Lfm2,
        "minicpm": families.MiniCpm,
        "muse": Muse,
        "nemotron-v2": families.NemotronV2,
        "phi-4": families.Phi4,
        "pythonic": Pythonic,
        "seed-oss": families.SeedOss,
        "solar": families.Solar,
        "claude-xml": ClaudeXml,
        "firefunction-v1": FireFunctionV1,
        "firefunction-v2": FireFunctionV2,
        "functionary-v2": FunctionaryV2,
        "functionary-v3": FunctionaryV3,
        "gorilla": Gorilla,
    },
)
