"""Routes, ready to use, and the search for a model's route."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple

from ...providers.backends import PROVIDERS
from ...providers.jsonio import Json
from ...providers.pipeline.attempt import Plan
from ...providers.registry import suggestion
from ..observe.prices import Rates
from . import schema
from .document import Document, Place
from .patterns import Matcher, matches_everything, model_matcher
from .plans import PlanBuilder
from .upstreams import Upstream, advice_for


@dataclass(slots=True)
class Route:
    settings: schema.Route
    matches: Matcher
    upstream: Upstream
    model: str | None  # None keeps the caller's name
    plan: Plan
    quirks: Json
    price: Rates | None = None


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

    @property
    def routes_every_name(self) -> bool:
        return any(matches_everything(route.settings.model) for route in self.routes)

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
        self._document = document
        self._upstreams = upstreams
        self._plans = PlanBuilder(document, max_event_size)
        self.files = self._plans.files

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
            plan=self._plans.build(given, self._upstreams[name], place),
            quirks=given.quirks.model_dump(exclude_unset=True) if given.quirks else {},
            price=Rates(**given.price.model_dump()) if given.price else None,
        )

    def build_forced(self, to: str, routes: list[Route]) -> Route:
        """It has the template, dialect and other settings of a route that leads to the same model."""
        if same := next((route for route in routes if route.settings.to == to), None):
            settings = same.settings.model_copy(update={"model": "*", "fallback": []})
            return replace(same, settings=settings, matches=model_matcher("*"))
        return self.build(schema.Route(model="*", to=to), ())
