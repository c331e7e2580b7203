"""Finds the hosts that an app may call for a model: those of the table, and those that its settings name."""

import contextlib
import glob
import json
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from ..config.patterns import parse_address
from ..routing.model_hosts import MODEL_HOST_NAMES, OLLAMA_PORT
from .known_apps import APPS, find_app

# Not every name that ends in BASE_URL: the app's own server has one too, and its calls must not be refused.
_VENDORS = (
    "ANTHROPIC|BEDROCK|CEREBRAS|COHERE|COPILOT_PROVIDER|DASHSCOPE|DEEPINFRA|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE_VERTEX"
    "|GROQ|HF_INFERENCE|KIMI|LITELLM|LLM|LM_STUDIO|MINIMAX|MISTRAL|MOONSHOT|OLLAMA|OPENAI|OPENROUTER|QWEN|TOGETHER"
    "|VERTEXAI|VLLM|XAI|ZAI"
)
_ADDRESS_WORDS = "BASE_URL|API_BASE|API_URL|ENDPOINT|HOST"
# An app may put words of its own around a vendor's, as in AIDER_OPENAI_API_BASE or AZURE_OPENAI_ENDPOINT_EU.
_VARIABLE = re.compile(
    rf"(?:.*[_-])?(?:{_VENDORS})(?:(?:_[A-Z0-9]+){{0,2}}_(?:{_ADDRESS_WORDS})|_URL)(?:_[A-Z0-9]+)?"
    rf"|AZURE(?:_AI)?(?:_FOUNDRY|_INFERENCE)?_(?:{_ADDRESS_WORDS})"  # others are for its logins, storage and search
    r"|AWS_ENDPOINT_URL_BEDROCK_RUNTIME|CO_API_URL|CODE_ASSIST_ENDPOINT"
)
_SETTING = re.compile(r"(?:.*-|CHATGPT_)?(?:BASE[_-]?URL|API[_-]?BASE)")
# This reads the environment, a command line, JSON, TOML, YAML and .env files. It starts at a name's telling word,
# which is quick to find in a large file.
_find_assignments = re.compile(
    r"""(?:URL|Url|url|BASE|Base|base|ENDPOINT|endpoint|HOST|host)\w{0,30}+"""
    r"""(?=\\?["']?(?:\s*+[:=]|\s)\s*+\\?["'`]?(?P<address>[^\s"'`,;\\]{1,500}))"""
).finditer
_MAX_NAME_LENGTH = 100
_find_definitions = re.compile(r"""\b(\w++)[ \t]*+=[ \t]*+["'`]?([^\s"'`;]+)""").finditer
_REFERENCE = re.compile(r"(?:\$\{?|\{env:)(?P<name>\w+)(?::?-(?P<default>[^}]*)(?=\}))?\}?")
_COMMENT_LINE = re.compile(r"^[ \t]*+#[^\r\n]*", re.MULTILINE)
_MAX_ADDRESS_LENGTH = 500  # variables that name each other could grow without end
_URL = re.compile(r"(?P<scheme>https?://)?(?:[^/@]*@)?(?P<authority>[^/?#*]+)(?:[/?#]|$)", re.IGNORECASE)


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    def value(reference: re.Match[str]) -> str:
        return variables.get(reference["name"]) or reference["default"] or reference[0]

    return _REFERENCE.sub(value, text)[:_MAX_ADDRESS_LENGTH]


def _host_in(name: str, address: str) -> str | None:
    """With its port, since another port of that host may serve something else."""
    url = _URL.match(address)
    if url is None or not (url["scheme"] or name == "OLLAMA_HOST"):
        return None
    try:
        _, host, port = parse_address(url["authority"].encode("idna").decode())
    except ValueError:
        return None
    usual_port = {"http://": 80, "https://": 443, "": OLLAMA_PORT}[(url["scheme"] or "").lower()]
    return f"[{host}]:{port or usual_port}" if ":" in host else f"{host or '127.0.0.1'}:{port or usual_port}"


def _addresses_in(text: str, has_settings: bool) -> Iterator[tuple[str, str]]:
    """Each with the name that it is given to, in capitals."""
    for found in _find_assignments(text):
        before = text[max(found.end() - _MAX_NAME_LENGTH, 0) : found.end()]
        name = re.split(r"[^\w-]", before)[-1].upper()
        if _VARIABLE.fullmatch(name) or (has_settings and _SETTING.fullmatch(name)):
            yield name, found["address"]


def _hosts_in(text: str, has_settings: bool) -> Iterator[str | None]:
    defined: dict[str, str] = {}
    # Apps differ in whether a file's own variables beat the environment's.
    readings = (ChainMap(defined, os.environ), ChainMap(os.environ, defined))
    for definition in () if has_settings else _find_definitions(text):
        defined[definition[1]] = _expanded(definition[2], readings[0])
    for name, address in _addresses_in(text, has_settings):
        yield from (_host_in(name, _expanded(address, variables)) for variables in readings)


def _files(pattern: str, starts: list[Path]) -> Iterator[Path]:
    expanded = os.path.expanduser(os.path.expandvars(pattern)).replace("[", "[[]")
    folders = [Path()] if os.path.isabs(expanded) else [each for start in starts for each in (start, *start.parents)]
    for folder in dict.fromkeys(folders):
        yield from (folder / name for name in glob.glob(expanded, root_dir=folder))


def _text_of(path: Path) -> str:
    """Leniently, as Node and shells read it."""
    with contextlib.suppress(OSError):  # the app cannot read it either
        if os.path.isfile(path):
            data = path.read_bytes()
            text = data.decode(json.detect_encoding(data), "replace")
            return _COMMENT_LINE.sub("", text).replace("\\/", "/")
    return ""


def _holds_variables(path: Path) -> bool:
    return path.name.startswith(".env") or path.suffix == ".env"


def _settings_files(command: list[str]) -> Iterator[Path]:
    words = [word for argument in command for word in argument.split("=", 1)]
    named = [Path(word).absolute() for word in words[1:] if os.path.isfile(word)]
    starts = [Path.cwd(), *(path.parent for path in named)]  # python-dotenv looks beside the script
    # A script may start any app, so the settings of all count.
    for pattern in (pattern for app in APPS for pattern in app.settings_files):
        yield from _files(pattern, starts)
    yield from filter(_holds_variables, named)
    app = find_app(command)
    if app.names:
        yield from (Path(value) for flag, value in pairwise(words) if flag in (app.settings_flag, "--config"))


def app_hosts(command: list[str]) -> list[str]:
    texts = [(f"{name}={value}", False) for name, value in os.environ.items()]
    texts += [(_text_of(path), not _holds_variables(path)) for path in dict.fromkeys(_settings_files(command))]
    texts.append((" ".join(command), bool(find_app(command).names)))
    named = [host for text, has_settings in texts for host in _hosts_in(text, has_settings) if host]
    return list(dict.fromkeys([*MODEL_HOST_NAMES, *named]))
