"""Finds the classes that `filters` names."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ...providers.core.filter import Filter
from ..config import rule_schema, schema
from ..config.document import Document
from ..rules.rules import Rule, build_rule


@dataclass(frozen=True, slots=True)
class LoadedFilter:
    settings: schema.Filter
    kind: type[Filter]
    conditions: Rule
    file: Path | None

    @property
    def name(self) -> str:
        return self.kind.__name__

    @property
    def sees_events(self) -> bool:
        return self.kind.on_events is not Filter.on_events


def _run_file(path: Path) -> ModuleType:
    """Not imported, since Python's cache of bytecode could hide an edit from a reload."""
    module = ModuleType(f"dragoman_filter_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look there
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def load_filter(given: schema.Filter, index: int, document: Document) -> LoadedFilter:
    source, _, name = given.use.rpartition(":")
    file = document.folder / Path(source).expanduser() if source.endswith(".py") else None
    try:
        kind = getattr(_run_file(file) if file else importlib.import_module(source), name)
        if not (isinstance(kind, type) and issubclass(kind, Filter)):
            raise TypeError(f"{name} must extend dragoman.providers.Filter")
        if kind.on_request is Filter.on_request and kind.on_events is Filter.on_events:
            raise TypeError(f"{name} has neither on_request nor on_events")
        kind(**given.options)
    except Exception as error:
        raise document.error(("filters", index, "use"), f"{type(error).__name__}: {error}") from None
    return LoadedFilter(given, kind, build_rule(rule_schema.Rule(match=given.match), index + 1), file)
