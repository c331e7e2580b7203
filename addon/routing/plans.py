"""Loads what a route names for its model: the template, the dialect, the tokenizer and the context."""

import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...providers.core.errors import missing_extra
from ...providers.core.registry import suggestion
from ...providers.core.textfile import read_text
from ...providers.pipeline.attempt import Plan
from ...providers.text.detection.model_template import AUTO, ModelTemplate, no_dialect_found
from ...providers.text.dialects import DIALECTS
from ...providers.text.model_files import HUB_NAME
from ...providers.text.parsing.base import Dialect
from ...providers.text.prompt_format import Prompting
from ...providers.text.templates.built_in import CHATML, LLAMA3, MISTRAL, TEMPLATES
from ...providers.text.templates.sources import source_from_file, source_from_model
from ...providers.text.token_counter import TokenCounter
from ..config import schema
from ..config.document import ConfigError, Document, Place
from .upstreams import Upstream

_OPENERS = ("May", "Could", "Sure", "Definitely", "Certainly", "Of course", "Can")
_DIALECTS_OF_BUILT_IN = {
    "chatml": "hermes",
    "llama3": "llama3",
    "mistral": "mistral",
    "claude-2": "claude-xml",
    "claude-2.1": "claude-xml",
}


def _is_hub_name(name: str) -> bool:
    return "/" in name and bool(HUB_NAME.fullmatch(name)) and not name.lower().endswith((".jinja", ".json", ".j2"))


def _dialect_name(given: schema.Route) -> str | None:
    """For a route whose template is a built-in one, or none."""
    if given.tools != AUTO:
        return given.tools
    if given.template is None:
        raise ValueError("`auto` finds the dialect from the model's template; add `template`, or name a dialect")
    if given.template.lower() not in _DIALECTS_OF_BUILT_IN:
        raise ValueError(no_dialect_found())
    return _DIALECTS_OF_BUILT_IN[given.template.lower()]


def _require_dialect(model_template: ModelTemplate) -> None:
    if model_template.is_auto and model_template.dialect(model_template.load()) is None:
        raise ValueError(no_dialect_found())


def describe_template(settings: schema.Route, plan: Plan) -> list[str]:
    """What was found in a route's template, for `check` and `explain`. It may download the template."""
    model_template = plan.prompting.template
    if not isinstance(model_template, ModelTemplate):
        return [f"dialect: {_dialect_name(settings)}"] if settings.tools == AUTO else []
    if model_template.is_servers:
        return ["template: the server's own; the log says what it holds, at the first request"]
    try:
        _require_dialect(model_template)
        return model_template.describe(model_template.load())
    except ValueError as error:
        raise ConfigError(f"the template of the route {settings.model!r}: {error}") from None


class PlanBuilder:
    def __init__(self, document: Document, max_event_size: int) -> None:
        self._document = document
        self._max_event_size = max_event_size
        self._folder = document.path.parent if document.path else Path()
        self.files: list[Path] = []  # a change to one of these is a change of configuration

    def _model_template(self, given: schema.Route, upstream: Upstream, dialect: Dialect | None) -> ModelTemplate | None:
        """None if the route uses a built-in template."""
        name = given.template
        if name is None:
            # A dialect with turns of its own is older than chat templates, so the server's would be a guess.
            needs_one = given.tools == AUTO or (dialect is not None and dialect.template in (CHATML, LLAMA3, MISTRAL))
            is_available = needs_one and "template" in upstream.provider.operations
            return ModelTemplate(None, given.template_variables, given.tools) if is_available else None
        if name.lower() in TEMPLATES:
            return None
        path = self._folder / Path(name).expanduser()
        load = partial(source_from_file, path) if path.is_file() else partial(source_from_model, name, self._folder)
        model_template = ModelTemplate(load, given.template_variables, given.tools)
        if path.exists():
            self.files += [path] if path.is_file() else sorted(path.glob("*_template.*"))
            model_template.load()
        elif not _is_hub_name(name):
            advice = suggestion(name, [*TEMPLATES])
            raise ValueError(f"{path} is no file, nor a name on Hugging Face, nor a built-in template; {advice}")
        elif importlib.util.find_spec("huggingface_hub") is None:
            raise ValueError(missing_extra("A template from Hugging Face", "tokenizer").message)
        return model_template

    def _dialect(self, name: str | None) -> Dialect | None:
        return DIALECTS.find(name)() if name else None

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

        dialect = load("tools", lambda: self._dialect(None if given.tools == AUTO else given.tools))
        model_template = load("template", lambda: self._model_template(given, upstream, dialect))
        if model_template is None:
            dialect = load("tools", lambda: self._dialect(_dialect_name(given)))
        elif model_template.loaded:
            load("tools", lambda: _require_dialect(model_template))
        plan = Plan(
            max_event_size=self._max_event_size,
            prompting=Prompting(model_template or TEMPLATES.get((given.template or "").lower()), dialect, given.bos),
            openers=_OPENERS if given.prefill is True else tuple(given.prefill or ()),
            counter=load("tokenizer", lambda: self._counter(given.tokenizer)),
            context=load("context", lambda: self._context(given.context)),
            reasoning_field=given.reasoning_field,
            keeps_media="unsupported" in given.fallback_on,
        )
        if plan.openers and not given.tools:
            raise self._document.error((*place, "prefill"), "needs a dialect; add `tools: hermes`")
        return plan
