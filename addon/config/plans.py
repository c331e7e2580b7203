"""Loads what a route names for its model: the template, the dialect, the tokenizer and the context."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from ...providers.dialects import DIALECTS
from ...providers.errors import missing_extra
from ...providers.model_files import HUB_NAME
from ...providers.pipeline.attempt import Plan
from ...providers.prompts.templates import TEMPLATES, Template
from ...providers.registry import suggestion
from ...providers.textfile import read_text
from ...providers.token_counter import TokenCounter
from . import schema
from .document import Document, Place
from .upstreams import Upstream

_OPENERS = ("May", "Could", "Sure", "Definitely", "Certainly", "Of course", "Can")


class PlanBuilder:
    def __init__(self, document: Document, max_event_size: int) -> None:
        self._document = document
        self._max_event_size = max_event_size
        self._folder = document.path.parent if document.path else Path()
        self.files: list[Path] = []  # a change to one of these is a change of configuration

    def _template(self, given: schema.Route) -> Template | None:
        if given.template is None or given.template.lower() in TEMPLATES:
            return TEMPLATES.get((given.template or "").lower())
        if not (path := self._folder / Path(given.template).expanduser()).is_file():
            raise ValueError(f"{path} is no file, nor a built-in template; {suggestion(given.template, [*TEMPLATES])}")
        from ...providers.prompts.published import load_template  # Jinja is slow to import

        self.files.append(path)
        return load_template(path, given.template_variables)

    def _counter(self, name: str | None) -> TokenCounter | None:
        if name is None:
            return None
        path = self._folder / Path(name).expanduser()
        if not path.exists() and (name.endswith(".json") or not HUB_NAME.fullmatch(name)):
            raise ValueError(f"there is no file {path}; give a tokenizer.json, or a model's name on Hugging Face")
        if importlib.util.find_spec("tokenizers") is None:
            raise ValueError(missing_extra("A tokenizer", "tokenizer").message)
        return TokenCounter(name, self._folder)

    def _context(self, name: str | None) -> str | None:
        if not name:
            return None
        self.files.append(Path(name))
        return read_text(Path(name)).strip()

    def build(self, given: schema.Route, upstream: Upstream, place: Place) -> Plan:
        def load[T](key: str, loader: Callable[[], T]) -> T:
            try:
                return loader()
            except (ValueError, OSError) as error:
                raise self._document.error((*place, key), str(error)) from None

        plan = Plan(
            max_event_size=self._max_event_size,
            template=load("template", lambda: self._template(given)),
            dialect=load("tools", lambda: DIALECTS.find(given.tools)() if given.tools else None),
            openers=_OPENERS if given.prefill is True else tuple(given.prefill or ()),
            counter=load("tokenizer", lambda: self._counter(given.tokenizer)),
            context=load("context", lambda: self._context(given.context)),
            bos=given.bos,
        )
        if plan.openers and not plan.dialect:
            raise self._document.error((*place, "prefill"), "needs a dialect; add `tools: hermes`")
        return plan
