"""Finds the hosts that an app may call for a model: those of the table, and those that its settings name."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ...providers.core.textfile import read_text
from ..config.patterns import parse_address
from ..routing.model_hosts import MODEL_HOST_NAMES, OLLAMA_PORT
from .known_apps import APPS, find_app

# Not every name that ends in BASE_URL: the app's own server has one too, and its calls must not be refused.
_VENDORS = (
    "ANTHROPIC|AZURE|AZURE_AI|AZURE_OPENAI|BEDROCK|CEREBRAS|CO|COHERE|COPILOT_PROVIDER|DASHSCOPE|DEEPINFRA|DEEPSEEK"
    "|FIREWORKS|GEMINI|GOOGLE_GEMINI|GOOGLE_VERTEX|GROQ|HF_INFERENCE|HOSTED_VLLM|KIMI|LITELLM|LLM|LM_STUDIO|MINIMAX"
    "|MISTRAL|MOONSHOT|OLLAMA|OPENAI|OPENROUTER|QWEN|TOGETHER|VERTEXAI|XAI|ZAI"
)
_VARIABLE = rf"(?:{_VENDORS})(?:_[A-Z]+){{0,2}}_(?:BASE_URL|API_BASE|API_URL|ENDPOINT|HOST)"
_OTHER_VARIABLES = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME|CODE_ASSIST_ENDPOINT"
_SETTING = r"(?:openai[_-]|chatgpt_)?(?:base[_-]url|api[_-]base)|baseU(?:RL|rl)|apiBase"
# One pattern reads the environment, a command line, JSON, TOML, YAML and .env files.
_ASSIGNMENT = r"""\b(?P<name>{names})\\?["']?\s{{0,9}}[:=\s]\s{{0,9}}\\?["']?(?P<address>[^\s"',;\\]+)"""
_find_variables = re.compile(_ASSIGNMENT.format(names=f"{_VARIABLE}|{_OTHER_VARIABLES}")).finditer
_find_settings = re.compile(_ASSIGNMENT.format(names=f"{_VARIABLE}|{_OTHER_VARIABLES}|{_SETTING}")).finditer
_URL = re.compile(r"(?P<scheme>https?://)?(?:[^/@]*@)?(?P<authority>[^/?#*]+)(?:[/?#]|$)", re.IGNORECASE)


def _host_in(assignment: re.Match[str]) -> str | None:
    """With its port, since another port of that host may serve something else."""
    url = _URL.match(assignment["address"])
    if url is None or not (url["scheme"] or assignment["name"] == "OLLAMA_HOST"):
        return None
    try:
        _, host, port = parse_address(url["authority"])
    except ValueError:
        return None
    usual_port = {"http://": 80, "https://": 443, "": OLLAMA_PORT}[(url["scheme"] or "").lower()]
    return f"[{host}]:{port or usual_port}" if ":" in host else f"{host or 'localhost'}:{port or usual_port}"


def _files(pattern: str) -> Iterator[Path]:
    expanded = os.path.expanduser(os.path.expandvars(pattern))
    folders = [Path()] if os.path.isabs(expanded) else [Path.cwd(), *Path.cwd().parents]
    for folder in folders:
        yield from (folder / name for name in glob.glob(expanded, root_dir=folder))


def _text_of(path: Path) -> str:
    with contextlib.suppress(ValueError):  # the app cannot read it either
        if os.path.isfile(path):
            return read_text(path).replace("\\/", "/")
    return ""


def _assignments(command: list[str]) -> Iterator[re.Match[str]]:
    for name, value in os.environ.items():
        yield from _find_variables(f"{name}={value}")
    # A script may start any app, so the settings of all count.
    for path in dict.fromkeys(path for app in APPS for pattern in app.settings_files for path in _files(pattern)):
        find = _find_variables if path.name.startswith(".env") else _find_settings
        yield from find(_text_of(path))
    app = find_app(command)
    yield from (_find_settings if app.names else _find_variables)(" ".join(command))
    words = [word for argument in command for word in argument.split("=", 1)]
    for flag, value in pairwise(words):
        if flag == app.settings_flag:
            yield from _find_settings(_text_of(Path(value)))


def app_hosts(command: list[str]) -> list[str]:
    named = filter(None, map(_host_in, _assignments(command)))
    return list(dict.fromkeys([*MODEL_HOST_NAMES, *named]))
