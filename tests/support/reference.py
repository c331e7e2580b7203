"""Prints the manual's page of settings, made from their models. `make schema` writes it to the docs."""

import json
import typing

from dragoman.addon.config import rule_schema, schema
from dragoman.providers.backends import PROVIDERS
from dragoman.providers.core.settings import Section, Settings
from dragoman.providers.quirks.model import Quirks

SECTIONS = {
    "Top level": schema.Config,
    "An entry of `routes`": schema.Route,
    "A route's `price`": schema.Price,
    "A route's `quirks`": Quirks,
    "An entry of `client_keys`": schema.ClientKey,
    "A key's `limits`": schema.Limits,
    "An entry of `rules`": rule_schema.Rule,
    "A rule's or a filter's `match`": rule_schema.Match,
    "A rule's `request`, `upstream` and `response`": rule_schema.RequestChanges,
    "A rule's `reply`": rule_schema.DirectReply,
    "An entry of `filters`": schema.Filter,
    "`tls`": schema.Tls,
    "`log`": schema.Log,
    "Every provider": Settings,
}


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}) or isinstance(value, Section):
        return ""
    if getattr(field.annotation, "__name__", "") == "Size" and value % 1024 == 0:
        return f"`{value // 2**20}m`" if value % 2**20 == 0 else f"`{value // 1024}k`"
    return "`" + json.dumps(value).replace('"', "") + "`"


def choices_of(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    inner = [annotation.__value__] if isinstance(annotation, typing.TypeAliasType) else typing.get_args(annotation)
    return [choice for each in inner for choice in choices_of(each)]


def table(title, model, names):
    rows = []
    for name in names:
        field = model.model_fields[name]
        meaning = " ".join((field.description or "").split())
        choices = ", ".join(f"`{each}`" for each in choices_of(field.annotation))
        rows.append(f"| `{name}` | {default_of(field)} | {meaning}{f' Values: {choices}.' if choices else ''} |")
    return "\n".join([f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows])


def settings_page():
    parts = ["# Settings", "Every key of mitm.conf. `make schema` makes this page from the source."]
    parts += [table(title, model, model.model_fields) for title, model in SECTIONS.items()]
    kinds = {}
    for kind, provider in PROVIDERS.built_in.items():
        kinds.setdefault(provider.settings_model, []).append(f"`{kind}`")
    for model, names in kinds.items():
        own = [name for name in model.model_fields if name not in Settings.model_fields]
        if own:
            title = ", ".join(names) if len(names) < 5 else "`openai` and its presets"
            parts.append(table(f"Also for {title}", model, own))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(settings_page(), end="")
