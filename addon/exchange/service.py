"""The requests that Dragoman serves, as against those that it forwards: it finds the route, and makes the attempts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import orjson

from ...providers.apis.base import (
    Asked,
    ProviderResource,
    ResourceEndpoint,
    ResourceRequest,
)
from ...providers.apis.route_fields import with_route_fields
from ...providers.backends.base import Provider
from ...providers.backends.job import Job
from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError, bad_request
from ...providers.core.jsonio import Json, is_list
from ...providers.core.outcome import Outcome
from ...providers.core.reply import Reply
from ...providers.core.steps import Steps
from ...providers.core.store import CallerStore
from ...providers.pipeline.attempt import Attempt
from ...providers.pipeline.passthrough import pass_resource
from ...providers.pipeline.recovery import serve
from ..access.authentication import require_model
from ..access.client_keys import ClientKey
from ..filters.chain import Candidates, FilterChain
from ..incoming import Incoming
from ..routing.attempts import Attempts, Caller
from ..routing.balancing import Affinity
from ..routing.catalog import MAX_MODEL_NAME_LENGTH, RouteCatalog
from ..routing.fallback_causes import refusing_losses
from ..routing.routes import Target
from ..routing.upstreams import Replica
from ..rules.caller_side import Edge
from ..rules.model_field import misnamed_model
from ..rules.provider_side import ProviderRules
from .gateway import Gateway
from .report import Report
from .setup import Setup
from .spending import Spending

_NEVER_FORWARDED = frozenset({"host", "content-type", "content-encoding", "accept-encoding", "proxy-authorization"})
_NO_AFFINITY = Affinity()


class ModelRequest(NamedTuple):
    asked: Asked
    size: int  # in bytes
    changes: Changes  # by parsing it, and by rules


@dataclass(slots=True)
class Service:
    gateway: Gateway
    setup: Setup
    incoming: Incoming
    edge: Edge
    report: Report
    reply: Reply
    key: ClientKey | None
    spending: Spending | None  # if the key has limits
    filters: Candidates | None  # if there are any

    def _catalog(self) -> RouteCatalog:
        return RouteCatalog(self.setup.router, self.key, self.incoming.direct, self.gateway.offline)

    def _store(self) -> CallerStore:
        return CallerStore(self.setup.store, self.key.id if self.key else "")

    def _caller(self) -> Caller:
        """Without client keys, only the key that an app makes up tells it from another."""
        if self.key:
            return Caller(self.key.holder, self.key.holder)
        return Caller("", str(hash(tuple(self.report.secrets[:1]))))

    def _check_origin(self) -> None:
        self.setup.access.require_allowed_origin(self.incoming)

    def _forwarded_headers(self, provider: Provider[Any]) -> dict[str, str]:
        """The caller's headers that the provider is to get, and those that a rule set."""
        wanted = (*provider.settings.forward_headers, *self.edge.request_headers)
        if not wanted:
            return {}
        headers = self.incoming.headers
        chosen = [name for name in wanted if name in headers and name not in _NEVER_FORWARDED]
        withheld = self.setup.access.key_headers(headers) + self.edge.headers_not_for(provider.origin)
        return {name: headers[name] for name in chosen if name not in withheld}

    def _provider_rules(self, name: str, replica: Replica, request: ModelRequest | None) -> ProviderRules | None:
        edge = self.edge
        if not edge.for_provider:
            return None
        # A field that is meant for the model's call would get a count of tokens refused.
        edits_bodies = request is not None and request.asked.endpoint.operation != "count"
        rules = ProviderRules(
            edge.for_provider, name, replica.provider, self.report.body_changed if edits_bodies else None
        )
        edge.provider_chosen([rule.number for rule, _ in rules.matched], rules.reply_headers)
        rules.require_allowed()
        return rules

    def _filters(self, asked: Asked, target: Target, changes: Changes) -> FilterChain | None:
        models = [asked.model, target.asked_as, target.model]
        filters = self.filters and self.filters.matching(models, [target.route.upstream.name])
        return FilterChain(filters, changes, self.gateway.assumptions is not None) if filters else None

    def _new_attempt(
        self, request: ModelRequest | None, targets: list[Target], target: Target, replica: Replica, key: str | None
    ) -> Attempt:
        route = target.route
        provider = replica.provider
        is_fallback = target is not targets[0]
        headers = self._forwarded_headers(provider) | provider.settings.headers
        rules = self._provider_rules(route.upstream.name, replica, request)
        job = Job(
            model=target.model,
            model_is_callers=route.model is None and not is_fallback,
            key=key,
            changes=Changes(route.settings.strict, request and request.changes),
            quirks=route.quirks,
            timeout=route.settings.timeout,
            connect_timeout=route.upstream.connect_timeout,
            context_window=route.settings.context_window,
            adds_cache_marks=route.settings.prompt_cache == "auto",
            size=request.size if request else 0,
            headers=headers | rules.credentials() if rules else headers,
            authorize=rules.authorize if rules else provider.authorize,
            secrets=self.report.secrets,
            offline=self.gateway.offline,
            assumptions=self.gateway.assumptions,
        )
        plan = route.plan
        if request and target is not targets[-1] and "unsupported" in target.fallback_on(targets[0]):
            plan = replace(plan, keeps_media=True)
            job.authorize = refusing_losses(job.authorize, request.asked.endpoint.routine_losses(request.asked.body))
        attempt = Attempt(
            job=job,
            provider=provider,
            provider_name=route.upstream.name,
            plan=plan,
            store=self._store(),
            reply=self.reply,
            filters=self._filters(request.asked, target, job.changes) if request and self.filters else None,
            on_resend=self.report.call_resent,
            outcome=Outcome(target.model, headers={"x-dragoman-fallback": target.asked_as} if is_fallback else {}),
        )
        self.report.attempt_began(route.settings.model, attempt, price=route.price)
        return attempt

    def _run_attempt(self, asked: Asked, first: Target, target: Target, attempt: Attempt) -> Steps[None]:
        route = target.route.settings
        if route.defaults or route.overrides:
            body = with_route_fields(asked.endpoint, asked.body, route.defaults, route.overrides, attempt.job.changes)
            asked = asked._replace(body=body)
            self.report.body_changed(body)
        steps = serve(attempt, asked)
        if self.spending and self.spending.allowance.counts_usage:
            return self._once_priced(steps, None if target is first else self.spending.admit_fallback(asked, target))
        return steps

    def _once_priced(self, steps: Steps[None], admission: Steps[None] | None) -> Steps[None]:
        if admission:
            yield from admission
        yield from self.report.wait_for_price()  # or the charge, even for tokens, would miss the caller's next request
        yield from steps

    def find_target(self, asked: Asked) -> Target | None:
        """None if the request is another host's."""
        direct = self.incoming.direct
        if not 0 < len(asked.model) <= MAX_MODEL_NAME_LENGTH:
            if direct:
                raise bad_request("model", f"is required, as a text of up to {MAX_MODEL_NAME_LENGTH} characters.")
            return None
        self.report.trace.asked = asked.model
        is_ours_to_name = direct or "model" in self.edge.changes.reasons  # a rule may write PROVIDER/MODEL too
        target = self.setup.router.find(asked.model, asked.endpoint.operation, is_ours_to_name)
        if target is None and direct:
            raise self._catalog().unknown_model(asked.model)
        if target:
            self._check_origin()
            self._check_other_models(asked.body)
            asked.endpoint.check(asked)
        return target

    def _check_other_models(self, body: Json) -> None:
        """The provider may run one of these in place of the route's."""
        if error := misnamed_model(body):
            raise error
        spares = body.get("models")  # OpenRouter's own fallbacks
        for model in spares if is_list(spares) else ():
            require_model(self.key, model)

    def _affinity(self, asked: Asked, targets: list[Target]) -> Steps[Affinity]:
        endpoint = asked.endpoint
        pin = yield from endpoint.pinned_to(asked.body, self._store())
        if not any(target.route.upstream.has_replicas for target in targets):
            return Affinity(pin=pin)
        return Affinity(endpoint.conversation_key(asked.body), endpoint.continues_conversation(asked.body), pin)

    def _shared_out(self, asked: Asked, targets: list[Target]) -> Steps[list[Target]]:
        """Each target with weights becomes the one that this conversation belongs to."""
        pin = yield from asked.endpoint.pinned_to(asked.body, self._store())
        conversation = yield from asked.endpoint.lasting_key(asked.body, self._store())
        return [target.share_for(conversation, pin and pin.provider) for target in targets]

    def run_model(self, request: ModelRequest, first: Target) -> Steps[None]:
        asked = request.asked
        targets = self.setup.router.with_fallbacks(first)
        if self.setup.router.has_weights and any(target.route.shares for target in targets):
            targets = yield from self._shared_out(asked, targets)
            first = targets[0]
        if self.spending:
            yield from self.spending.admit_routed(asked, request.size, first, self._store())
        affinity = _NO_AFFINITY
        upstream = first.route.upstream
        if len(targets) > 1 or upstream.has_replicas or upstream.has_key_pool:
            affinity = yield from self._affinity(asked, targets)
        self.reply.framing = asked.framing
        start = partial(self._new_attempt, request, targets)
        run = partial(self._run_attempt, asked, first)
        yield from Attempts(start, run, affinity, self.reply, self.report, self.gateway.offline, self._caller()).run(
            targets
        )

    def look_up(self, endpoint: ResourceEndpoint, rest: str, body: Json | None) -> Steps[bool]:
        """Returns whether the caller has its answer. If not, the request is another host's."""
        incoming = self.incoming
        request = ResourceRequest(
            method=incoming.method,
            rest=rest,
            query=incoming.query,
            direct=incoming.direct,
            store=self._store(),
            catalog=self._catalog(),
            check_access=self._check_origin,
            body=body,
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
        attempts = Attempts(
            start=partial(self._new_attempt, None, [target]),
            serve=lambda _, attempt: pass_resource(attempt, resource, self.incoming.method, self.incoming.query),
            affinity=Affinity(pin=resource.pin),
            reply=self.reply,
            report=self.report,
            offline=self.gateway.offline,
            caller=self._caller(),
        )
        yield from attempts.run([target])
