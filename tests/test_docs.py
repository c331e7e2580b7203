"""The manual says what is true."""

import json
import re
import shutil
import tomllib

import dragoman.providers
import jsonschema
import pytest
from dragoman.addon.config.source import ConfigSource
from dragoman.addon.exchange.setup import Setup
from dragoman.providers.backends import PROVIDERS
from dragoman.providers.text.dialects import DIALECTS
from ruamel.yaml import YAML
from support.fakes import claude
from support.offline import WEATHER, routed, user
from support.process import ROOT, ask, chat, claude_at, serving
from support.reference import settings_page
from support.schema import config_schema
from support.upstream import as_events, as_json

PAGES = {
    path: path.read_text()
    for path in [
        ROOT / "README.md",
        *sorted((ROOT / "docs").glob("**/*.md")),
        ROOT / "CONTRIBUTING.md",
        ROOT / "SECURITY.md",
    ]
}
MANUAL = "\n".join(PAGES.values())
MANIFESTS = list(YAML(typ="safe").load_all((ROOT / "deploy" / "kubernetes.yaml").read_text()))
EXAMPLES = [
    *re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL),
    (ROOT / "mitm.conf").read_text(),
    MANIFESTS[0]["data"]["mitm.conf"],
]
POLICY = re.search(r"```python\n(.*?)```", PAGES[ROOT / "docs" / "filters.md"], re.DOTALL)[1]
SCHEMA = json.loads((ROOT / "docs" / "mitm.schema.json").read_text())


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_configuration_example_loads_and_fits_the_schema(example, tmp_path, monkeypatch, private_ca):
    for name in ("tls.crt", "tls.key"):
        shutil.copy(private_ca.server, tmp_path / name)
    (tmp_path / "policy.py").write_text(POLICY)
    for name in re.findall(r"\$\{(\w+)", example):
        monkeypatch.setenv(name, "redis://localhost" if "REDIS" in name else f"value-of-{name}")
    (path := tmp_path / "mitm.conf").write_text(example)
    assert Setup(ConfigSource(path)).config.model_fields_set
    jsonschema.validate(YAML(typ="safe").load(example), SCHEMA)


def test_the_schema_is_current_and_finds_mistakes():
    assert config_schema() == SCHEMA, "run `make schema`"
    assert settings_page() == PAGES[ROOT / "docs" / "reference" / "settings.md"], "run `make schema`"
    assert "|  |\n" not in settings_page(), "each setting needs a docstring"
    for wrong in ({"rotes": []}, {"providers": {"a": {"type": "triton", "region": "x"}}}, {"routes": [{"model": "m"}]}):
        assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(wrong)


def test_every_key_and_name_is_in_the_manual():
    keys = {key for section in (SCHEMA, *SCHEMA["$defs"].values()) for key in section.get("properties", ())}
    names = {*keys, *PROVIDERS.built_in, *DIALECTS.built_in, *dragoman.providers.__all__}
    assert {name for name in names if f"`{name}`" not in MANUAL and f" {name}: " not in MANUAL} == set()


def test_the_version_is_the_changelogs():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == version


def test_the_first_example_of_a_filter(tmp_path, upstream):
    (tmp_path / "policy.py").write_text(POLICY)
    filters = [{"use": "policy.py:Policy", "options": {"banned": "Bluebird"}}]
    upstream.play(claude("Gladly!"))
    with serving(tmp_path, claude_at(upstream, filters=filters)) as proxy:
        assert ask(proxy.sdk(), "m", True).choices[0].message.content == "Gladly."
        assert proxy.http().post("/v1/chat/completions", json=chat(content="On Bluebird")).status_code == 403


def anchors_of(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page, file)
            assert not anchor or anchor in anchors_of(PAGES.get(target, "")), (page, file, anchor)


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="}}
COLUMNS = [
    ("chat/completions", {"messages": [user("x")]}),
    ("chat/completions", {"messages": [user("x")], "tools": [WEATHER]}),
    ("chat/completions", {"messages": [user([IMAGE])]}),
    ("embeddings", {"input": "x"}),
    ("rerank", {"query": "x", "documents": ["y"]}),
    ("audio/speech", {"input": "x", "voice": "alloy"}),
]
ROWS = re.findall(
    r"^\| `(\w+)` \| ((?:(?:yes|no|by dialect|on vLLM|transcription) \| ?){6})", PAGES[ROOT / "README.md"], re.MULTILINE
)


@pytest.mark.parametrize(("kind", "cells"), ROWS)
def test_the_table_of_providers(kind, cells):
    def is_taken(endpoint, body, **route):
        proxy = routed(kind, "amazon.titan-x", as_json({"error": "reached"}, 418), **route)
        return proxy.post(endpoint, model="m", **body).status != 400

    found = [
        "yes" if is_taken(*each) else "by dialect" if is_taken(*each, tools="hermes") else "no" for each in COLUMNS
    ]
    stated = (
        re.sub("on vLLM|transcription", "no", cells).removesuffix(" |").split(" | ")
    )  # images need a published template; see test_triton.py
    assert found == stated and len(ROWS) == 10


def test_the_example_plugin_registers_through_entry_points(tmp_path, upstream, stream):
    source = ROOT / "docs" / "example-plugin"
    groups = tomllib.loads((source / "pyproject.toml").read_text())["project"]["entry-points"]
    (installed := tmp_path / "dragoman_example-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: dragoman-example\nVersion: 1\n")
    entries = (f"[{group}]\n{name} = {value}\n" for group, named in groups.items() for name, value in named.items())
    (installed / "entry_points.txt").write_text("".join(entries))
    config = {
        "providers": {"up": {"type": "parrot", "base_url": upstream.url, "voice": "shrill"}},
        "routes": [{"model": "m", "to": "up/polly", "tools": "at-sign"}],
    }
    upstream.play(as_events([{"said": "Sure. @ca"}, {"said": 'll weather {"city": "Oslo"}', "why": "done"}]))
    with serving(tmp_path, config, env={"PYTHONPATH": f"{tmp_path}:{source}"}) as proxy:
        message = ask(proxy.sdk(), "m", stream, tools=[WEATHER]).choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("Sure. ", '{"city": "Oslo"}')
    assert upstream.last.json["voice"] == "shrill" and "@call NAME" in upstream.last.json["prompt"]
