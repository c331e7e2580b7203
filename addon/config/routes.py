"""Routes, ready to use, and the search for a model's route."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from ...providers.backends import PROVIDERS
from ...providers.dialects import DIALECTS
from ...providers.errors import missing_extra
from ...providers.jsonio import Json
from ...providers.model_files import HUB_NAME
from ...providers.pipeline.attempt import Plan
from ...providers.prompts.templates import TEMPLATES, Template
from ...providers.registry import suggestion
from ...providers.textfile import read_text
from ...providers.token_counter import TokenCounter
from . import schema
from .document import Document, Place
from .patterns import Matcher, model_matcher
from .upstreams import Upstream, advice_for

_OPENERS = ("May", "Could", "Sure", "Definitely", "Certainly", "Of course", "Can")


@dataclass(slots=True)
class Route:
    settings: schema.Route
    matches: Matcher
    upstream: Upstream
    model: str | None  # None keeps the caller's name
    plan: Plan
    quirks: Json


class Target(NamedTuple):
    route: Route
    model: str  # as the provider knows it
    asked_as: str


class Router:
    """`forced` is the route of `--to`, which comes before all others."""

    def __init__(
        self, routes: list[Route], forced: Route | None, upstreams: dict[str, Upstream], max_event_size: int
    ) -> None:
        self.routes, self.forced = [forced, *routes] if forced else routes, forced
        plan = Plan(max_event_size=max_event_size)
        self._by_provider = {
            name: Route(schema.Route(model=f"{name}/*", to=name), model_matcher(f"{name}/*"), upstream, None, plan, {})
            for name, upstream in upstreams.items()
        }

    def find(self, model: str, embeds: bool = False) -> Target | None:
        routes = self.routes
        if embeds and self.forced and not self.forced.upstream.provider.embeds:
            routes = [*routes[1:], self.forced]
        for route in routes:
            if route.matches(model):
                return Target(route, route.model or model, model)
        provider, _, rest = model.partition("/")
        return Target(self._by_provider[provider], rest, model) if rest and provider in self._by_provider else None

    def provider_names(self) -> list[str]:
        return [*self._by_provider]

    def of_provider(self, name: str) -> Target | None:
        """For a call that names no model."""
        return Target(self._by_provider[name], "", "") if name in self._by_provider else None

    def with_fallbacks(self, first: Target) -> list[Target]:
        """Each fallback is followed by its own, and no name is tried twice."""
        found: dict[str, Target] = {}

        def visit(target: Target) -> None:
            found[target.asked_as] = target
            for name in target.route.settings.fallback:
                if name not in found and (following := self.find(name)):
                    visit(following)

        visit(first)
        return list(found.values())


class RouteBuilder:
    def __init__(self, document: Document, upstreams: dict[str, Upstream], max_event_size: int) -> None:
        self._document, self._upstreams, self._max_event_size = document, upstreams, max_event_size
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

    def _plan(self, given: schema.Route, place: Place) -> Plan:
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

    def _advice(self, name: str) -> str:
        if advice := advice_for(name):
            return advice
        close = get_close_matches(name.lower(), [*self._upstreams, *PROVIDERS.built_in], 1)
        return (
            f"did you mean {close[0]!r}?"
            if close
            else f"write PROVIDER/MODEL, and {suggestion('', [*self._upstreams])}"
        )

    def build(self, given: schema.Route, place: Place) -> Route:
        name, _, model = given.to.strip().partition("/")
        if name not in self._upstreams:
            cause = f"no provider is named {name!r}; {self._advice(name)}"
            raise self._document.error((*place, "to") if place else ("--to",), cause)
        return Route(
            settings=given,
            matches=model_matcher(given.model),
            upstream=self._upstreams[name],
            model=model or None,
            plan=self._plan(given, place),
            quirks=given.quirks.model_dump(exclude_unset=True) if given.quirks else {},
        )

    def build_forced(self, to: str, routes: list[Route]) -> Route:
        """It has the template, dialect and other settings of a route that leads to the same model."""
        if same := next((route for route in routes if route.settings.to == to), None):
            settings = same.settings.model_copy(update={"model": "*", "fallback": []})
            return replace(same, settings=settings, matches=model_matcher("*"))
        return self.build(schema.Route(model="*", to=to), ())
