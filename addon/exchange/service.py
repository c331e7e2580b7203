"""The requests that Dragoman serves, as against those that it passes on: it finds the route, and makes the attempts."""

from dataclasses import dataclass

import orjson

from ...providers.changes import Changes
from ...providers.endpoints.base import ModelEndpoint, ProviderResource, ResourceEndpoint, ResourceRequest
from ...providers.endpoints.route_fields import with_route_fields
from ...providers.errors import ApiError, bad_request
from ...providers.job import Job
from ...providers.jsonio import Json
from ...providers.pipeline.attempt import Attempt, Outcome
from ...providers.pipeline.dispatch import serve
from ...providers.pipeline.passthrough import pass_resource
from ...providers.reply import Reply
from ...providers.steps import Steps
from ...providers.store import CallerStore
from ..config.routes import Target
from ..config.setup import ClientKey, Setup
from . import access
from .attempts import Attempts
from .catalog import MAX_MODEL_NAME_LENGTH, RouteCatalog
from .edge import Edge
from .gateway import Gateway
from .incoming import Incoming
from .report import Report

_NEVER_FORWARDED = frozenset({"host", "content-type", "content-encoding", "accept-encoding", "proxy-authorization"})


@dataclass(slots=True)
class Service:
    """`run_model` and `look_up` return whether the caller has its answer. If not, the request is another host's."""

    gateway: Gateway
    setup: Setup
    incoming: Incoming
    edge: Edge
    report: Report
    reply: Reply
    key: ClientKey | None

    def _catalog(self) -> RouteCatalog:
        return RouteCatalog(self.setup.router, self.key, self.incoming.direct)

    def _store(self) -> CallerStore:
        return CallerStore(self.setup.store, self.key.id if self.key else "")

    def _check_origin(self) -> None:
        access.require_allowed_origin(self.setup, self.incoming)

    def _forwarded_headers(self, names: list[str]) -> dict[str, str]:
        """The caller's headers with these names, and those that a rule set."""
        headers = self.incoming.headers
        chosen = [name for name in (*names, *self.edge.headers) if name in headers and name not in _NEVER_FORWARDED]
        withheld = access.client_key_headers(self.setup, headers) if chosen else []
        return {name: headers[name] for name in chosen if name not in withheld}

    def _new_attempt(self, target: Target, key: str | None, size: int, is_fallback: bool) -> Attempt:
        route = target.route
        provider = route.upstream.provider
        job = Job(
            model=target.model,
            model_is_callers=route.model is None and not is_fallback,
            key=key,
            changes=Changes(route.settings.strict, self.edge.changed),
            quirks=route.quirks,
            timeout=route.settings.timeout,
            connect_timeout=provider.settings.connect_timeout,
            adds_cache_marks=route.settings.prompt_cache == "auto",
            size=size,
            headers=self._forwarded_headers(provider.settings.forward_headers) | provider.settings.headers,
            authorize=provider.authorize,
            secrets=self.report.secrets,
            offline=self.gateway.offline,
            assumptions=self.gateway.assumptions,
        )
        attempt = Attempt(
            job=job,
            provider=provider,
            provider_name=route.upstream.name,
            plan=route.plan,
            store=self._store(),
            reply=self.reply,
            request_headers=self.incoming.headers,
            outcome=Outcome(target.model, headers={"x-dragoman-fallback": target.asked_as} if is_fallback else {}),
        )
        self.report.attempt_began(route.settings.model, attempt, price=route.price)
        return attempt

    def _find_target(self, model: object, embeds: bool) -> Target | None:
        direct = self.incoming.direct
        if not isinstance(model, str) or not 0 < len(model) <= MAX_MODEL_NAME_LENGTH:
            if direct:
                raise bad_request("model", f"is required, as a text of up to {MAX_MODEL_NAME_LENGTH} characters.")
            return None
        self.report.trace.asked = model
        target = self.setup.router.find(model, embeds)
        if target is None and direct:
            raise self._catalog().unknown_model(model)
        return target

    def run_model(self, endpoint: ModelEndpoint, model: object, body: Json, size: int) -> Steps[bool]:
        self.report.routed(endpoint, body)
        first = self._find_target(model, endpoint.embeds)
        if first is None:
            return False
        self._check_origin()
        if not isinstance(body.get("stream"), bool | None):
            raise bad_request("stream", "should be true or false.")
        body["model"] = first.asked_as

        def new_attempt(target: Target, key: str | None) -> Attempt:
            return self._new_attempt(target, key, size, is_fallback=target is not first)

        def run_attempt(target: Target, attempt: Attempt) -> Steps[None]:
            route = target.route.settings
            edited = with_route_fields(endpoint, body, route.defaults, route.overrides, attempt.job.changes)
            return serve(attempt, endpoint, edited)

        targets = self.setup.router.with_fallbacks(first) if first.route.settings.fallback else [first]
        yield from Attempts(new_attempt, run_attempt, self.setup.masker).run(targets)
        return True

    def look_up(self, endpoint: ResourceEndpoint, rest: str) -> Steps[bool]:
        incoming = self.incoming
        request = ResourceRequest(
            method=incoming.method,
            rest=rest,
            query=incoming.query,
            direct=incoming.direct,
            store=self._store(),
            catalog=self._catalog(),
            check_access=self._check_origin,
        )
        found = yield from endpoint.answer(request)
        if isinstance(found, ProviderResource):
            yield from self._ask_provider(found)
        elif found is not None:
            yield from self.reply.answer(orjson.dumps(found), {})
        return found is not None

    def _ask_provider(self, resource: ProviderResource) -> Steps[None]:
        target = self.setup.router.of_provider(resource.provider)
        if target is None:
            message = f"The provider {resource.provider!r}, which keeps this, is no longer configured."
            raise ApiError(404, message, code="response_not_found")
        attempt = self._new_attempt(target, target.route.upstream.pool.take(), size=0, is_fallback=False)
        yield from pass_resource(attempt, resource, self.incoming.method, self.incoming.query)
