"""Imports run one way, and each kind of knowledge has one home."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name

import pytest
from support.process import ROOT

ORDER = ["script", "cli", "commands", "hooks", "engine", "exchange", "config", "observe", "compression", "providers"]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in [*ROOT.glob("addon/**/*.py"), *ROOT.glob("providers/**/*.py")]
}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def imported_by(path):
    """Every import counts: those inside functions, and those only for types."""
    package = ".".join(["dragoman", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package).removeprefix("dragoman.")
            for each in node.names:
                yield f"{module}.{each.name}" if f"{module}.{each.name}" in SOURCES else module


IMPORTS = {name: set(imported_by(path)) for name, path in SOURCES.items()}
OWN_IMPORTS = [(importer, name) for importer, names in IMPORTS.items() for name in names if name in SOURCES]


def rank(name):
    return ORDER.index(name.removeprefix("addon.").partition(".")[0])


def test_no_module_imports_from_a_layer_above_it():
    assert len(OWN_IMPORTS) > 100
    assert [pair for pair in OWN_IMPORTS if rank(pair[0]) > rank(pair[1])] == []


def test_no_imports_form_a_circle():
    ordered = TopologicalSorter({name: imported & SOURCES.keys() for name, imported in IMPORTS.items()}).static_order()
    assert set(ordered) == set(SOURCES)


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [
        ("providers.endpoints", ("providers.formats", "providers.backends", "providers.pipeline")),
        ("providers.formats", ("providers.endpoints", "providers.backends", "providers.pipeline", "providers.job")),
        ("providers.backends", ("providers.endpoints", "providers.pipeline")),
        ("providers.job", ("providers.backends", "providers.pipeline", "providers.store", "providers.reply")),
        ("addon.engine.upstream", ("addon.engine.downstream",)),
    ],
)
def test_the_axes_stay_apart(importer, forbidden):
    imported = [name for source, name in OWN_IMPORTS if source.startswith(importer)]
    assert imported
    assert [name for name in imported if name.startswith(forbidden)] == []


def test_nothing_outside_endpoints_imports_a_particular_one():
    general = {f"providers.endpoints.{name}" for name in ("base", "route_fields", "watcher", "writer")}
    from_outside = {name for source, name in OWN_IMPORTS if not source.startswith("providers.endpoints")}
    assert {name for name in from_outside if name.startswith("providers.endpoints.")} <= general


def test_only_the_engine_touches_mitmproxys_layers():
    users = {source for source, names in IMPORTS.items() if any("mitmproxy.proxy.layers" in name for name in names)}
    assert {source.split(".")[1] for source in users} == {"engine"}


def private_names_of_others(path):
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "os"):
                yield node.attr
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from re.findall(r"\b_[a-z]\w*", " ".join([node.module, *(each.name for each in node.names)]))
        elif isinstance(node, ast.FunctionDef) and node.name == "_handle_event":
            yield node.name


def test_private_names_of_other_packages_are_used_in_one_file():
    users = {name for name, path in SOURCES.items() if name.startswith("addon") and any(private_names_of_others(path))}
    assert users == {"addon.engine.internals"}


def test_every_imported_package_is_declared():
    def normalised(name):
        return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", name)[0].lower())

    extras = PROJECT["project"]["optional-dependencies"]
    for_users = [each for name, listed in extras.items() if name not in ("test", "dev") for each in listed]
    declared = set(map(normalised, [*PROJECT["project"]["dependencies"], *for_users]))
    foreign = {name.partition(".")[0] for names in IMPORTS.values() for name in names if name not in SOURCES}
    foreign -= sys.stdlib_module_names
    providers = packages_distributions()
    assert "mitmproxy" in foreign
    assert [name for name in foreign if declared.isdisjoint(map(normalised, providers.get(name, [name])))] == []


def test_every_package_goes_into_the_wheel():
    packages = {f"dragoman.{name}" for name, path in SOURCES.items() if path.name == "__init__.py"}
    assert packages == set(PROJECT["tool"]["setuptools"]["packages"])


def test_the_translation_loads_nothing_heavy():
    script = "import sys, dragoman.providers.backends, dragoman.providers.pipeline.dispatch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "orjson" in loaded
    assert not loaded & {"mitmproxy", "dragoman.addon", "botocore", "jinja2", "onnxruntime", "redis"}
