"""Hosts that speak OpenAI's API. Each name is a provider `type`, and a new host is one line.

What each of them refuses is in formats/compatible_hosts.py.
"""

from typing import NamedTuple


class Preset(NamedTuple):
    url: str | None
    key_variable: str | None = None
    responses: bool = False  # it serves /responses for all its models
    batch_size: int = 64  # embedding inputs a call; the default is cautious, for hosts that document no limit
    token_ids: bool = False  # embeds OpenAI's token ids
    limit_field: str = "max_tokens"
    keeps_responses: bool = False  # it is known to honour previous_response_id; for others the proxy keeps the history


_QWEN = Preset(
    "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    "DASHSCOPE_API_KEY",
    responses=True,
    keeps_responses=True,
    batch_size=10,
)

PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        responses=True,
        keeps_responses=True,
        batch_size=2048,
        token_ids=True,
        limit_field="max_completion_tokens",
    ),
    "vllm": Preset("http://localhost:8000/v1"),
    "lmstudio": Preset("http://localhost:1234/v1"),
    "sglang": Preset("http://localhost:30000/v1"),
    "baseten": Preset("https://inference.baseten.co/v1", "BASETEN_API_KEY"),
    "cerebras": Preset("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "cohere": Preset("https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY"),
    "deepinfra": Preset("https://api.deepinfra.com/v1/openai", "DEEPINFRA_TOKEN"),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "fireworks": Preset(
        "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", responses=True, keeps_responses=True
    ),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY", responses=True),
    "huggingface": Preset("https://router.huggingface.co/v1", "HF_TOKEN", responses=True),
    "minimax": Preset("https://api.minimax.io/v1", "MINIMAX_API_KEY", responses=True),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", batch_size=32),
    "moonshot": Preset("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "nebius": Preset("https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY", responses=True),
    "nvidia": Preset("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", responses=True),
    "qwen": _QWEN,
    "qwen-cn": _QWEN._replace(url="https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "sambanova": Preset("https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    "scaleway": Preset("https://api.scaleway.ai/v1", "SCW_SECRET_KEY", responses=True),
    "together": Preset("https://api.together.ai/v1", "TOGETHER_API_KEY"),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", responses=True, keeps_responses=True),
    "zai": Preset("https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
    "zhipu": Preset("https://open.bigmodel.cn/api/paas/v4", "ZAI_API_KEY"),
}
