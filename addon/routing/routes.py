"""Routes, ready to use, and the search for a model's route."""

import hashlib
import math
import random
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple

from ...providers.apis.base import Operation
from ...providers.backends import PROVIDERS
from ...providers.backends.job import Job
from ...providers.core.changes import Changes
from ...providers.core.jsonio import Json
from ...providers.core.registry import suggestion
from ...providers.pipeline.attempt import Plan
from ..config import schema
from ..config.document import Document, Place
from ..config.patterns import Matcher, matches_everything, text_matcher
from ..observe.prices import Rates
from .plans import PlanBuilder
from .upstreams import TYPE_MEANT_BY, Upstream, advice_for


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    settings: schema.Route
    matches: Matcher
    to: str
    upstream: Upstream
    model: str | None  # None keeps the caller's name
    plan: Plan
    quirks: Json
    price: Rates | None
    shares: tuple["Route", ...] = ()  # with weights, a route for each destination

    @property
    def destinations(self) -> tuple["Route", ...]:
        return self.shares or (self,)


class Target(NamedTuple):
    route: Route
    model: str  # as the provider knows it
    asked_as: str

    def destinations(self) -> list["Target"]:
        """One for each weight, or else just this one."""
        return [Target(route, route.model or self.asked_as, self.asked_as) for route in self.route.shares] or [self]

    def fallback_on(self, first: "Target") -> list[schema.FallbackCause]:
        """A fallback without fallbacks of its own is left for the same causes as the first target."""
        return (self if self.route.settings.fallback else first).route.settings.fallback_on

    def share_for(self, conversation: bytes, pinned_provider: str | None) -> "Target":
        """By weighted rendezvous hashing: every proxy chooses alike, and a new weight moves only what it must."""
        shares = self.route.shares
        if not shares:
            return self
        digest = hashlib.sha256(conversation).digest() if conversation else random.randbytes(16)

        def score(route: Route) -> tuple[bool, float]:
            draw = (int.from_bytes(hashlib.sha256(digest + route.to.encode()).digest()[:6]) + 0.5) / 2**48
            return route.upstream.name == pinned_provider, route.settings.to[route.to] / -math.log(draw)

        route = max(shares, key=score)
        return Target(route, route.model or self.asked_as, self.asked_as)

    def job(self, timeout: float, assumptions: list[str] | None = None) -> Job:
        """For a question of the proxy's own about the model."""
        replica = self.route.upstream.replicas[0]
        return Job(
            model=self.model,
            model_is_callers=False,
            key=replica.keys.take(self.model),
            changes=Changes(),
            quirks=self.route.quirks,
            timeout=timeout,
            size=0,
            headers=replica.provider.settings.headers,
            authorize=replica.provider.authorize,
            secrets=[],
            assumptions=assumptions,
        )


def _direct_route(upstream: Upstream, plan: Plan) -> Route:
    """For names written PROVIDER/MODEL."""
    settings = schema.Route(model=f"{upstream.name}/*", to={upstream.name: 1})
    matches = text_matcher(settings.model)
    return Route(
        settings=settings,
        matches=matches,
        to=upstream.name,
        upstream=upstream,
        model=None,
        plan=plan,
        quirks={},
        price=None,
    )


class Router:
    """`forced` is the route of `--to`, which comes before all others."""

    def __init__(
        self, routes: list[Route], forced: Route | None, upstreams: dict[str, Upstream], config: schema.Config
    ) -> None:
        self.routes = [forced, *routes] if forced else routes
        self.forced = forced
        self.has_weights = any(route.shares for route in routes)
        self._priced = [each for route in routes for each in route.destinations if each.price]
        self.allows_direct_models = config.direct_models
        plan = Plan(max_event_size=config.max_event_size)
        self._direct_routes = {name: _direct_route(upstream, plan) for name, upstream in upstreams.items()}

    def _find_routed(self, model: str, operation: Operation) -> Target | None:
        routes = self.routes
        if self.forced and operation not in self.forced.upstream.provider.operations:
            routes = [*routes[1:], self.forced]
        for route in routes:
            if route.matches(model):
                return Target(route, route.model or model, model)
        return None

    def _find_direct(self, name: str) -> Target | None:
        provider, _, model = name.partition("/")
        if not model or provider not in self._direct_routes:
            return None
        route = self._direct_routes[provider]
        for priced in self._priced:  # a model costs the same under every name
            leads_here = priced.model in (model, "auto") if priced.model else priced.matches(model)
            if leads_here and priced.upstream is route.upstream:
                return Target(replace(route, price=priced.price), model, name)
        return Target(route, model, name)

    def find(self, model: str, operation: Operation = "generate", direct: bool = True) -> Target | None:
        """For a name that a caller gave. Unless it is `direct`, VENDOR/MODEL is a name of the host that it called."""
        target = self._find_routed(model, operation)
        if target is None and direct and self.allows_direct_models:
            return self._find_direct(model)
        return target

    def find_fallback(self, name: str) -> Target | None:
        """For a name in the configuration, which `direct_models` does not restrict."""
        return self._find_routed(name, operation="generate") or self._find_direct(name)

    @property
    def routes_every_name(self) -> bool:
        return any(matches_everything(route.settings.model) for route in self.routes)

    def provider_names(self) -> list[str]:
        return list(self._direct_routes)

    def of_provider(self, name: str) -> Target | None:
        """For a call that names no model."""
        route = self._direct_routes.get(name)
        return Target(route, "", "") if route else None

    def with_fallbacks(self, first: Target) -> list[Target]:
        """Each fallback is followed by its own, and no name is tried twice."""
        if not first.route.settings.fallback:
            return [first]
        found: dict[str, Target] = {}
        self._collect_fallbacks(first, found)
        return list(found.values())

    def _collect_fallbacks(self, target: Target, found: dict[str, Target]) -> None:
        found[target.asked_as] = target
        for name in target.route.settings.fallback:
            fallback = None if name in found else self.find_fallback(name)
            if fallback:
                self._collect_fallbacks(fallback, found)


class RouteBuilder:
    def __init__(self, document: Document, upstreams: dict[str, Upstream], max_event_size: int) -> None:
        self._document = document
        self._upstreams = upstreams
        self._plans = PlanBuilder(document, max_event_size)
        self.files = self._plans.files

    def _advice(self, name: str) -> str:
        advice = advice_for(name)
        if advice:
            return advice
        meant = TYPE_MEANT_BY.get(name.lower(), name.lower())
        close = get_close_matches(meant, [*self._upstreams, *PROVIDERS.built_in], 1)
        if close:
            return f"did you mean {close[0]!r}?"
        return f"write PROVIDER/MODEL, and {suggestion('', list(self._upstreams))}"

    def build(self, given: schema.Route, place: Place) -> Route:
        if not any(given.to.values()):
            raise self._document.error((*place, "to"), "needs a weight above 0")
        shares = tuple(self._build_one(given, to, place) for to in given.to)
        return replace(max(shares, key=lambda route: given.to[route.to]), shares=shares if len(shares) > 1 else ())

    def _build_one(self, given: schema.Route, to: str, place: Place) -> Route:
        name, _, model = to.strip().partition("/")
        if name not in self._upstreams:
            cause = f"no provider is named {name!r}; {self._advice(name)}"
            raise self._document.error((*place, "to") if place else ("--to",), cause)
        return Route(
            settings=given,
            matches=text_matcher(given.model),
            to=to,
            upstream=self._upstreams[name],
            model=model or None,
            plan=self._plans.build(given, self._upstreams[name], place),
            quirks=given.quirks.model_dump(exclude_unset=True) if given.quirks else {},
            price=Rates(**given.price.model_dump()) if given.price else None,
        )

    def build_forced(self, to: str, routes: list[Route]) -> Route:
        """It has the template, dialect and other settings of a route that leads to the same model."""
        for route in (each for listed in routes for each in listed.destinations):
            if route.to == to:
                settings = route.settings.model_copy(update={"model": "*", "fallback": []})
                return replace(route, settings=settings, matches=text_matcher("*"))
        return self.build(schema.Route(model="*", to={to: 1}), ())
