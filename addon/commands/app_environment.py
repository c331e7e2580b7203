"""What `dragoman run` starts an app with: its proxy, the roots that it trusts, and its keys."""

import json
import os
import socket
import ssl
import urllib.request
from pathlib import Path

import certifi

from ..config.setup import Setup
from .known_apps import CLAUDE_CODE, CODEX, KnownApp, app_position
from .sockets import url_of

PLACEHOLDER_KEY = "dragoman-placeholder"

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_ANY_CLAUDE = "claude-of-any-name"  # only a route for all of Claude's models matches it
_ANY_GPT = "gpt-of-any-name"
_CODEX_AT_OPENAI = ("model_provider=openai", 'openai_base_url="https://api.openai.com/v1"')
_CODEX_WITHOUT_LOGIN = (
    "model_provider=dragoman",
    'model_providers.dragoman={name="Dragoman", base_url="https://api.openai.com/v1", env_key="CODEX_API_KEY"}',
)
# With one of these, Claude Code calls that cloud in its own format, which no route could take.
_CLAUDE_CLOUD_VARIABLES = (
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
)
_CLAUDE_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
)


def ca_bundle(proxys_certificate: Path) -> bytes:
    """Every root that the app trusted before, and the proxy's."""
    usual = ssl.get_default_verify_paths()
    names = [os.environ.get(variable) for variable in _CA_VARIABLES]
    names += [usual.openssl_cafile, usual.cafile, certifi.where()]
    files = dict.fromkeys(Path(name).resolve() for name in names if name and os.path.isfile(name))
    return b"\n".join(path.read_bytes() for path in [proxys_certificate, *files])


def _covers_intercepted_host(entry: str, setup: Setup) -> bool:
    """`entry` is from NO_PROXY, where a name stands for all names below it too."""
    domain = entry.lower().lstrip("*.").rsplit(":", 1)[0]
    if not domain or setup.intercepts(domain, 443):
        return True
    hosts = (pattern.replace("*", "x").rsplit(":", 1)[0] for pattern in setup.config.intercept)
    return any(f".{host}".endswith(f".{domain}") for host in hosts)


def _no_proxy(setup: Setup) -> str:
    """What went round a proxy before still does, unless it covers a host to intercept."""
    before = urllib.request.getproxies_environment().get("no", "").split(",")
    entries = dict.fromkeys(entry.strip() for entry in [*before, "localhost", "127.0.0.1"])
    return ",".join(entry for entry in entries if not _covers_intercepted_host(entry, setup))


def _proxy_variables(setup: Setup, listener: socket.socket) -> dict[str, str]:
    url = url_of(listener)
    variables = {"https_proxy": url, "http_proxy": url, "no_proxy": _no_proxy(setup)}
    return variables | {name.upper(): value for name, value in variables.items()}


def _node_variables(setup: Setup, listener: socket.socket) -> dict[str, str]:
    host, port = listener.getsockname()[:2]
    preload = json.dumps(str(Path(__file__).with_name("preload.cjs")), ensure_ascii=False)
    return {
        "NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}".strip(),
        "NODE_USE_ENV_PROXY": os.environ.get("NODE_USE_ENV_PROXY", "1"),
        "DRAGOMAN_NODE": json.dumps({"host": host, "port": port, "intercept": setup.config.intercept}),
    }


def _answers_all_of_claude(setup: Setup, replays: bool) -> bool:
    is_routed = replays or setup.router.find(_ANY_CLAUDE) is not None
    return is_routed and setup.intercepts("api.anthropic.com", 443)


def _placeholder_keys(setup: Setup, app: KnownApp, replays: bool) -> dict[str, str]:
    """Codex and Claude Code prefer such a key to their login, so they get one only if it will not be needed."""
    variables = ["OPENAI_API_KEY"]
    if replays or setup.router.routes:
        variables.append("CODEX_API_KEY")
    if _answers_all_of_claude(setup, replays) and not os.environ.get("ANTHROPIC_API_KEY"):
        # Claude Code asks before it uses an API key, but not before it uses a token.
        variables.append("ANTHROPIC_AUTH_TOKEN" if app is CLAUDE_CODE else "ANTHROPIC_API_KEY")
    return dict.fromkeys(variables, PLACEHOLDER_KEY)


def _claude_code_settings(setup: Setup) -> dict[str, str]:
    """For a Claude Code whose calls all take a route."""
    settings = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",  # it would go to Anthropic, with the placeholder as its key
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a first line that changes with each call, and so defeats caches
    }
    forced = setup.router.forced
    if forced and forced.model:  # it fits its token limit and its thinking to the model's name
        settings |= dict.fromkeys(_CLAUDE_MODEL_VARIABLES, forced.model)
    return settings


def app_environment(
    setup: Setup, app: KnownApp, listener: socket.socket, bundle: Path, replays: bool
) -> dict[str, str]:
    environment = dict(os.environ)
    environment |= _proxy_variables(setup, listener)
    environment |= dict.fromkeys(_CA_VARIABLES, str(bundle))
    environment |= _node_variables(setup, listener)
    defaults = _placeholder_keys(setup, app, replays)
    if app is CLAUDE_CODE and _answers_all_of_claude(setup, replays):
        defaults |= _claude_code_settings(setup)
    for name, value in defaults.items():
        if not environment.get(name):
            environment[name] = value
    if app is CLAUDE_CODE and setup.router.routes_every_name:
        for name in _CLAUDE_CLOUD_VARIABLES:
            environment.pop(name, None)
    return environment


def _codex_settings(setup: Setup, command: list[str], replays: bool) -> tuple[str, ...]:
    if "exec" in command:
        # Its own configuration may name another host. And without a base URL, it waits for chatgpt.com's model list.
        return _CODEX_AT_OPENAI if setup.router.routes_every_name else ()
    # Only `codex exec` reads CODEX_API_KEY by itself. On a terminal, Codex would ask for a login, or use its own.
    is_routed = replays or setup.router.find(_ANY_GPT) is not None
    return _CODEX_WITHOUT_LOGIN if is_routed and os.isatty(1) else ()


def app_command(setup: Setup, app: KnownApp, command: list[str], replays: bool) -> list[str]:
    """The command, with the settings that its app takes from no variable. The user's own flags come later, and win."""
    if app is not CODEX:
        return command
    flags = [argument for setting in _codex_settings(setup, command, replays) for argument in ("-c", setting)]
    first_argument = app_position(command) + 1
    return [*command[:first_argument], *flags, *command[first_argument:]]
