"""Imports run one way, and each kind of knowledge has one home."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name

from support.process import ROOT

# Left may import right, never the reverse.
ADDON = (
    "script cli commands hooks engine exchange viewer routing filters access rules incoming config observe compression"
)
PROVIDERS = "pipeline backends text apis fitting quirks wire core"
ORDER = [
    *(f"addon.{name}" for name in ADDON.split()),
    "providers",
    *(f"providers.{name}" for name in PROVIDERS.split()),
]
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
    return ORDER.index(".".join(name.split(".")[:2]))


def test_no_module_imports_from_a_layer_above_it():
    assert len(OWN_IMPORTS) > 100
    assert [pair for pair in OWN_IMPORTS if rank(pair[0]) > rank(pair[1])] == []


def test_no_imports_form_a_circle():
    ordered = TopologicalSorter({name: imported & SOURCES.keys() for name, imported in IMPORTS.items()}).static_order()
    assert set(ordered) == set(SOURCES)


def api_of(module):
    found = re.match(r"providers\.apis\.(\w+)", module)
    return found and (ROOT / "providers/apis" / found[1]).is_dir() and found[1]


def test_only_backends_and_the_list_of_apis_name_a_particular_api():
    crossings = {(source, name) for source, name in OWN_IMPORTS if api_of(name) and api_of(name) != api_of(source)}
    others = {pair for pair in crossings if not re.fullmatch(r"providers\.(backends.*|apis)", pair[0])}
    assert {(api_of(source), api_of(name)) for source, name in others} <= {("converse", "messages")}  # Claude's body


def test_the_pipeline_names_no_host():
    imported = {name for source, name in OWN_IMPORTS if source.startswith("providers.pipeline")}
    general = {f"providers.backends.{name}" for name in ("base", "batches", "job")}
    assert {name for name in imported if name.startswith("providers.backends")} <= general


def test_the_upstream_side_of_the_engine_knows_no_front():
    imported = {name for source, name in OWN_IMPORTS if source.startswith("addon.engine.upstream")}
    assert [name for name in imported if name.startswith("addon.engine.downstream")] == []


def test_no_module_lies_loose_at_the_top_of_providers():
    assert [path.name for path in ROOT.glob("providers/*.py")] == ["__init__.py"]


def test_only_the_engine_touches_mitmproxys_layers():
    users = {source for source, names in IMPORTS.items() if any("mitmproxy.proxy.layers" in name for name in names)}
    assert {source.split(".")[1] for source in users} == {"engine"}


def private_names_of_others(path):
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "os") and node.attr not in ("_replace", "_asdict"):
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
    script = "import sys, dragoman.providers.backends, dragoman.providers.pipeline.recovery; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "orjson" in loaded
    assert not loaded & {"mitmproxy", "dragoman.addon", "botocore", "jinja2", "onnxruntime", "redis"}
