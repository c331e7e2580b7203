"""The hosts that serve models, and the calls to them that carry nothing of a conversation."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ...providers.backends.presets import PRESETS
from ..config.patterns import glob, is_loopback, matches_address

OLLAMA_PORT = 11434


class ModelHost(NamedTuple):
    names: tuple[str, ...]  # globs, each with or without a port
    harmless: tuple[str, ...] = ()  # METHOD and path, where * is one plain segment


_PRESET_HOSTS = dict.fromkeys(urlsplit(preset.url or "").hostname or "" for preset in PRESETS.values())

MODEL_HOSTS = (
    ModelHost(("api.openai.com", "*.api.openai.com"), ("GET /v1/me",)),
    ModelHost(
        ("chatgpt.com", "ab.chatgpt.com", "chat.openai.com"),
        (
            "GET /backend-api/wham/accounts/check",
            "GET /backend-api/wham/agent-identities/jwks",
            "GET /backend-api/wham/config/bundle",
            "GET /backend-api/wham/profiles/me",
            "GET /backend-api/wham/settings/user",
            "GET /backend-api/wham/usage",
        ),
    ),
    ModelHost(
        (
            "*.openai.azure.com",
            "*.openai.azure.us",
            "*.openai.azure.cn",
            "*.services.ai.azure.com",
            "*.inference.ai.azure.com",
            "*.models.ai.azure.com",
            "models.inference.ai.azure.com",
            "*.cognitiveservices.azure.com",
            "*.api.cognitive.microsoft.com",
        )
    ),
    ModelHost(
        ("api.anthropic.com",),
        (
            "GET /api/hello",
            "HEAD /api/hello",
            "GET /api/oauth/profile",
            "GET /api/oauth/usage",
            "GET /api/oauth/account/settings",
            "GET /api/oauth/claude_cli/roles",
            "POST /api/oauth/claude_cli/create_api_key",
            "POST /v1/oauth/token",
            "GET /api/claude_cli_profile",
            "GET /api/claude_cli/bootstrap",
            "GET /api/claude_code/settings",
            "GET /api/claude_code/policy_limits",
            "GET /api/claude_code/organizations/metrics_enabled",
        ),
    ),
    ModelHost(("aws-external-anthropic.*.api.aws", "claude.googleapis.com")),
    ModelHost(("generativelanguage.googleapis.com", "*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com")),
    ModelHost(
        ("*cloudcode-pa.googleapis.com",),
        (
            "POST /v1internal:fetchAdminControls",
            "POST /v1internal:listExperiments",
            "POST /v1internal:loadCodeAssist",
            "POST /v1internal:onboardUser",
            "POST /v1internal:retrieveUserQuota",
        ),
    ),
    ModelHost(("*bedrock-runtime*.amazonaws.com", "*bedrock-agent-runtime*.amazonaws.com", "bedrock-*.api.aws")),
    ModelHost(("bedrock-runtime*.amazonaws.eu", "bedrock-agent-runtime*.amazonaws.eu")),
    ModelHost(
        tuple(f"{host}:{OLLAMA_PORT}" for host in ("localhost", "127.0.0.1", "0.0.0.0", "host.docker.internal")),
        ("GET /", "HEAD /", "GET /api/version", "GET /api/tags", "GET /api/ps", "POST /api/show"),
    ),
    ModelHost(tuple(host for host in _PRESET_HOSTS if not is_loopback(host))),
    # Other addresses of the presets' vendors, and vendors that have no preset.
    ModelHost(
        (
            "*dashscope*.aliyuncs.com",
            "ai-gateway.vercel.sh",
            "api-inference.huggingface.co",
            "*.endpoints.huggingface.cloud",
            "api.cohere.com",
            "api.jina.ai",
            "api.llama.com",
            "api.minimaxi.com",
            "api.moonshot.cn",
            "api.novita.ai",
            "api.perplexity.ai",
            "api.siliconflow.cn",
            "api.together.xyz",
            "api.voyageai.com",
            "codestral.mistral.ai",
            "gateway.ai.cloudflare.com",
            "models.github.ai",
        )
    ),
    # These are also sites, with manuals that an agent may read.
    ModelHost(("ollama.com", "opencode.ai", "openrouter.ai"), ("GET /docs", "GET /docs/*", "GET /docs/*/*")),
    # Agents' own back ends.
    ModelHost(("chat.mistral.ai",), ("GET /api/v1/code/managed-config",)),
    ModelHost(
        (
            "*.githubcopilot.com",
            "api*.cursor.sh",
            "api.cline.bot",
            "api.continue.dev",
            "api.kilo.ai",
            "api.kilocode.ai",
            "api.kimi.com",
            "hyper.charm.land",
            "llm-proxy.*.all-hands.dev",
            "portal.qwen.ai",
        )
    ),
)
MODEL_HOST_NAMES = list(dict.fromkeys(name for host in MODEL_HOSTS for name in host.names))

_SEGMENT = r"\w[\w.-]*"  # so neither `..` nor an escape
_LIST_OF_MODELS = re.compile(rf"GET (/{_SEGMENT})*/models", re.ASCII)  # harmless at any host
_HARMLESS = [
    (glob(host.names), re.compile("|".join(map(re.escape, host.harmless)).replace(r"\*", _SEGMENT), re.ASCII))
    for host in MODEL_HOSTS
    if host.harmless
]


def is_harmless(host: str, port: int, method: str, path: str) -> bool:
    call = f"{method} {path}"
    if _LIST_OF_MODELS.fullmatch(call):
        return True
    return any(matches_address(is_host, host, port) and calls.fullmatch(call) for is_host, calls in _HARMLESS)
