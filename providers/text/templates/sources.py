"""Where a model's own chat template comes from: a file, a folder, or Hugging Face. All of it blocks."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import ApiError
from ...core.jsonio import Json, is_list, is_object
from ...core.textfile import read_text
from ..model_files import ModelFiles

_CONFIG_FILE = "tokenizer_config.json"
_TEMPLATE_FILE = "chat_template.jinja"
_PROCESSOR_FILE = "chat_template.json"  # where models that read images used to keep theirs


@dataclass(frozen=True, slots=True)
class TemplateSource:
    default: str
    tool_use: str  # some models have a second template, for conversations with tools
    bos_token: str
    eos_token: str
    special_tokens: frozenset[str]
    adds_bos: bool  # the tokenizer puts bos_token before a text, as far as is known


def _token_text(value: Any) -> str:
    text = value.get("content") if is_object(value) else value
    return text if isinstance(text, str) else ""


def _special_tokens(config: Json) -> frozenset[str]:
    added = config.get("added_tokens_decoder")
    tokens: list[Any] = []
    if is_object(added):
        tokens += (each for each in added.values() if is_object(each) and each.get("special"))
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = config.get(key)
        if is_object(listed):
            tokens += listed.values()
        elif is_list(listed):
            tokens += listed
    return frozenset(map(_token_text, tokens))


def source_from_config(config: Json, origin: str) -> TemplateSource:
    """`config` has the form of a tokenizer_config.json. `origin` names it in an error."""
    given = config.get("chat_template")
    by_name: dict[Any, Any] = {"default": given}
    if is_list(given):
        by_name = {each.get("name"): each.get("template") for each in given if is_object(each)}
    default = by_name.get("default")
    if not default or not isinstance(default, str):
        raise ValueError(f"{origin} holds no chat_template")
    tool_use = by_name.get("tool_use")
    return TemplateSource(
        default=default,
        tool_use=tool_use if isinstance(tool_use, str) else default,
        bos_token=_token_text(config.get("bos_token")),
        eos_token=_token_text(config.get("eos_token")),
        special_tokens=_special_tokens(config),
        adds_bos=config.get("add_bos_token") is not False,
    )


def _read_object(path: Path | None) -> Json:
    if path is None or not path.is_file():
        return {}
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path.name} is not JSON: {error}") from None
    if not is_object(value):
        raise ValueError(f"{path.name} is not a JSON object")
    return value


def source_from_file(path: Path) -> TemplateSource:
    """A template, or a JSON file that holds one. The tokenizer's configuration beside it gives the tokens."""
    config = _read_object(path.with_name(_CONFIG_FILE))
    if path.suffix.lower() != ".json":
        return source_from_config(config | {"chat_template": read_text(path)}, path.name)
    config |= _read_object(path)
    if not config.get("chat_template") and path.with_name(_TEMPLATE_FILE).is_file():
        config["chat_template"] = read_text(path.with_name(_TEMPLATE_FILE))
    return source_from_config(config, path.name)


def source_from_model(name: str, folder: Path) -> TemplateSource:
    """`name` is a model's folder, or its name on Hugging Face."""
    try:
        files = ModelFiles(name, folder)
        config = _read_object(files.find(_CONFIG_FILE))
        # The separate file wins, as in transformers. It is asked for only if needed, so a cached model works offline.
        template_path = files.at_hand(_TEMPLATE_FILE) if config.get("chat_template") else files.find(_TEMPLATE_FILE)
        if template_path:
            config["chat_template"] = read_text(template_path)
        elif not config.get("chat_template"):
            config |= _read_object(files.find(_PROCESSOR_FILE))
    except ApiError as error:
        raise ValueError(error.message) from None
    if not config:
        raise ValueError(
            f"found no chat template for {name!r}. Check the path, or the name on Hugging Face; "
            "a gated model needs HF_TOKEN"
        )
    return source_from_config(config, name)
