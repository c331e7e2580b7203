"""What `dragoman run` knows of particular apps. Each is a row of `APPS`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import PurePath

from ..routing.model_hosts import OLLAMA_PORT

_LAUNCHERS = ("npx", "bunx", "pnpx")
_OPENAI_URL = "https://api.openai.com/v1"


class When(Flag):
    """What is true of one run."""

    ANY_ROUTE = auto()  # there is a route, or a replay
    ITS_MODELS_ROUTED = auto()  # one of those takes every model that the app usually asks for
    ALL_ROUTED = auto()  # a route takes every name
    REFUSING = auto()  # what no route takes is refused
    IS_COMMAND = auto()  # the command is this app. If not, it may still start it, as a script or an SDK does.
    IS_OTHER_COMMAND = auto()
    HEADLESS = auto()
    ON_TERMINAL = auto()


@dataclass(frozen=True, slots=True)
class Adjustment:
    """In a value, $model, $window, $room and $key are filled in. It is left out if one of them is unknown."""

    when: When
    variables: Mapping[str, str] = field(default_factory=dict[str, str])  # unless the user has set them
    unless_set: str = ""  # with this variable, the user has made a choice that the adjustment would spoil
    cleared: tuple[str, ...] = ()  # variables
    flags: tuple[tuple[str, str], ...] = ()  # only a command can get these, and the next
    settings: Mapping[str, object] = field(default_factory=dict[str, object])


@dataclass(frozen=True, slots=True)
class KnownApp:
    names: tuple[str, ...] = ()  # its command, and its package as a launcher names it
    any_model: str = "a-model-of-any-name"  # only a route for all of the app's usual models matches it
    draws: bool = False  # it takes over a terminal
    headless_argument: str | None = None
    settings_files: tuple[str, ...] = ()  # they may name a base URL; a relative one is looked for in every parent
    settings_flag: str | None = None  # takes JSON or a file, whose `env` beats that of its other settings
    adjustments: tuple[Adjustment, ...] = ()


def _codex_options(*options: str) -> tuple[tuple[str, str], ...]:
    return tuple(("-c", option) for option in options)


def _in_config_home(folder: str) -> tuple[str, ...]:
    return f"$XDG_CONFIG_HOME/{folder}/*.json*", f"~/.config/{folder}/*.json*"


CODEX = KnownApp(
    names=("codex", "@openai/codex"),
    any_model="gpt-of-any-name",
    draws=True,
    headless_argument="exec",
    settings_files=("$CODEX_HOME/*.toml", "~/.codex/*.toml", "/etc/codex/*.toml", ".codex/config.toml"),
    adjustments=(
        Adjustment(When.ANY_ROUTE, {"CODEX_API_KEY": "$key"}),  # `codex exec` prefers it to a login
        # Without a base URL, it waits for chatgpt.com's list of models.
        Adjustment(
            When.ALL_ROUTED | When.HEADLESS,
            flags=_codex_options("model_provider=openai", f'openai_base_url="{_OPENAI_URL}"'),
        ),
        # On a terminal, it would ask for a login, or use its own.
        Adjustment(
            When.ITS_MODELS_ROUTED | When.ON_TERMINAL,
            flags=_codex_options(
                "model_provider=dragoman",
                f'model_providers.dragoman={{name="Dragoman", base_url="{_OPENAI_URL}", env_key="CODEX_API_KEY"}}',
            ),
        ),
        Adjustment(When.ITS_MODELS_ROUTED, flags=_codex_options("model_context_window=$window")),
        Adjustment(When.REFUSING, flags=_codex_options("web_search=disabled", "analytics.enabled=false")),
    ),
)
CLAUDE_CODE = KnownApp(
    names=("claude", "@anthropic-ai/claude-code"),
    any_model="claude-of-any-name",
    draws=True,
    settings_files=(
        "$CLAUDE_CONFIG_DIR/settings.json",
        "~/.claude/settings.json",
        "~/.claude.json",
        ".claude/settings*.json",
        "/etc/claude-code/managed-settings.json",
        "/etc/claude-code/managed-settings.d/*.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
    ),
    settings_flag="--settings",
    adjustments=(
        # Auto mode then has the routed model check each command. Only Anthropic's servers do it unasked.
        Adjustment(When.ANY_ROUTE, {"CLAUDE_CODE_AUTO_MODE_SERVER": "0"}),
        # It asks before it uses an API key, but not before it uses a token.
        Adjustment(
            When.ITS_MODELS_ROUTED | When.IS_COMMAND, {"ANTHROPIC_AUTH_TOKEN": "$key"}, unless_set="ANTHROPIC_API_KEY"
        ),
        Adjustment(When.ITS_MODELS_ROUTED | When.IS_OTHER_COMMAND, {"ANTHROPIC_API_KEY": "$key"}),
        Adjustment(
            When.ITS_MODELS_ROUTED,
            {
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a first line that changes with each call, and defeats caches
                "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "$window",  # for a model that it doesn't know
                "CLAUDE_CODE_AUTO_COMPACT_WINDOW": "$window",  # and for one that it does
                "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "$room",  # it keeps this free, and its default fills a small window
                # It fits its token limit and its thinking to the model's name.
                "ANTHROPIC_MODEL": "$model",
                "ANTHROPIC_DEFAULT_OPUS_MODEL": "$model",
                "ANTHROPIC_DEFAULT_SONNET_MODEL": "$model",
                "ANTHROPIC_DEFAULT_HAIKU_MODEL": "$model",
            },
        ),
        Adjustment(
            When.ALL_ROUTED,
            {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"},  # its settings can then name no other proxy or provider
            # With one of these, it would want that cloud's credentials.
            cleared=(
                "CLAUDE_CODE_USE_ANTHROPIC_AWS",
                "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_FOUNDRY",
                "CLAUDE_CODE_USE_MANTLE",
                "CLAUDE_CODE_USE_VERTEX",
            ),
        ),
        Adjustment(When.REFUSING, settings={"skipWebFetchPreflight": True}),  # which tells Anthropic each site's name
    ),
)
GEMINI_CLI = KnownApp(
    names=("gemini", "@google/gemini-cli"),
    any_model="gemini-of-any-name",
    draws=True,
    settings_files=("~/.gemini/.env", ".gemini/.env"),
    adjustments=(
        # For no other command: many apps choose their vendor by the keys that they find.
        Adjustment(When.ITS_MODELS_ROUTED | When.IS_COMMAND, {"GEMINI_API_KEY": "$key"}),
        # With one of these, it would want Google's credentials.
        Adjustment(When.ALL_ROUTED | When.IS_COMMAND, cleared=("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")),
    ),
)
COPILOT = KnownApp(
    names=("copilot", "@github/copilot"),
    draws=True,
    adjustments=(
        Adjustment(
            When.ALL_ROUTED,
            {
                "COPILOT_PROVIDER_BASE_URL": _OPENAI_URL,  # with a model, this does away with the login
                "COPILOT_PROVIDER_API_KEY": "$key",
                "COPILOT_MODEL": "$model",
                "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": "$window",
            },
        ),
        Adjustment(When.REFUSING, {"COPILOT_OFFLINE": "true"}),
    ),
)
QWEN_CODE = KnownApp(
    names=("qwen", "@qwen-code/qwen-code"),
    draws=True,
    settings_files=("~/.qwen/settings.json", "~/.qwen/.env", ".qwen/settings.json", ".qwen/.env"),
    adjustments=(
        Adjustment(When.ALL_ROUTED | When.IS_COMMAND, {"OPENAI_BASE_URL": _OPENAI_URL, "OPENAI_MODEL": "$model"}),
    ),
)
KIMI_CODE = KnownApp(
    names=("kimi", "@moonshot-ai/kimi-code"),
    draws=True,
    settings_files=("~/.kimi/config.toml", "~/.kimi-code/config.toml"),
    adjustments=(Adjustment(When.ALL_ROUTED, {"KIMI_MODEL_MAX_CONTEXT_SIZE": "$window"}),),
)
# Go uses no proxy for `localhost` or a loopback address, but it knows that name only in small letters.
_OLLAMA_BY_PROXY = {"OLLAMA_HOST": f"http://LOCALHOST:{OLLAMA_PORT}"}
OLLAMA = KnownApp(
    names=("ollama",),
    adjustments=(Adjustment(When.ALL_ROUTED, _OLLAMA_BY_PROXY), Adjustment(When.IS_COMMAND, _OLLAMA_BY_PROXY)),
)
OPENAI_LIBRARIES = KnownApp(
    settings_files=(".env", ".env.local", ".env.dev*", ".env.prod*"),
    adjustments=(
        # Only with a route: many apps choose their vendor by the keys that they find.
        Adjustment(When.ANY_ROUTE, {"OPENAI_API_KEY": "$key"}),
        Adjustment(When.REFUSING, {"OPENAI_AGENTS_DISABLE_TRACING": "1"}),  # traces hold tools' arguments and results
    ),
)
APPS = (
    CODEX,
    CLAUDE_CODE,
    GEMINI_CLI,
    COPILOT,
    QWEN_CODE,
    KIMI_CODE,
    OLLAMA,
    OPENAI_LIBRARIES,
    KnownApp(("aider",), settings_files=("~/.aider.conf.yml", ".aider.conf.yml", ".aider.model.settings.yml")),
    KnownApp(("cline",), draws=True, settings_files=("~/.cline/data/settings/providers.json",)),
    KnownApp(("cn", "@continuedev/cli"), draws=True, settings_files=("~/.continue/config.*",)),
    KnownApp(("crush",), draws=True, settings_files=(*_in_config_home("crush"), "crush.json", ".crush.json")),
    KnownApp(("kilo", "@kilocode/cli"), draws=True, settings_files=(*_in_config_home("kilo"), "kilo.json*")),
    KnownApp(
        ("opencode", "opencode-ai"),
        draws=True,
        settings_files=(*_in_config_home("opencode"), "$OPENCODE_CONFIG", "opencode.json*", ".opencode/opencode.json*"),
    ),
    KnownApp(("openhands",), draws=True, settings_files=("~/.openhands/*settings.json",)),
    KnownApp(("pi", "@mariozechner/pi-coding-agent"), draws=True, settings_files=("~/.pi/agent/models.json",)),
    KnownApp(("vibe",), draws=True, settings_files=("~/.vibe/config.toml", ".vibe/config.toml")),
)
OTHER_APP = KnownApp()


def _program_name(path: str) -> str:
    return re.sub(r"\.(exe|cmd)$", "", PurePath(path).name.lower())


def app_position(command: list[str]) -> int:
    """Where the command names the app: first, or after a launcher and its flags."""
    if _program_name(command[0]) not in _LAUNCHERS:
        return 0
    return next((at for at, argument in enumerate(command) if at and not argument.startswith("-")), 0)


def find_app(command: list[str]) -> KnownApp:
    position = app_position(command)
    name = _program_name(command[0])
    if position:
        name = re.sub(r"(?<=.)@.*", "", command[position])  # a package, without its version
    return next((app for app in APPS if name in app.names), OTHER_APP)
