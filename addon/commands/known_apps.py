"""What `dragoman run` knows of particular apps: how their commands are written, and the hosts that they call."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePath

OPENAI_URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")

_AUTHORITY = re.compile(r"https?://(?:[^/@]*@)?([^/?#]+)")
_LAUNCHERS = ("npx", "bunx", "pnpx")


@dataclass(frozen=True, slots=True)
class KnownApp:
    names: tuple[str, ...] = ()  # its command, and its package as a launcher names it
    host: str | None = None  # intercepted for this app, whatever the configuration says
    url_variables: tuple[str, ...] = ()  # they name a host that it calls instead
    draws: bool = False  # it takes over a terminal


CODEX = KnownApp(("codex", "@openai/codex"), "api.openai.com", draws=True)
CLAUDE_CODE = KnownApp(
    ("claude", "@anthropic-ai/claude-code"), "api.anthropic.com", url_variables=("ANTHROPIC_BASE_URL",), draws=True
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
    return next((app for app in (CODEX, CLAUDE_CODE) if name in app.names), OTHER_APP)


def hosts_in_variables(names: tuple[str, ...] = OPENAI_URL_VARIABLES) -> dict[str, str]:
    """By variable, the host and port of each base URL that is set."""
    hosts: dict[str, str] = {}
    for name in names:
        found = _AUTHORITY.match(os.environ.get(name, "").strip())
        if found:
            hosts[name] = found[1]
    return hosts


def app_hosts(command: list[str]) -> list[str]:
    """The hosts to intercept for this command, beside those of the configuration."""
    app = find_app(command)
    if app.host is None:
        return []
    return [app.host, *hosts_in_variables(app.url_variables).values()]
