"""`dragoman check --live`: tries models for real, through their routes."""

import asyncio
import re
from dataclasses import dataclass, field, replace

import orjson

from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json
from ...providers.quirks.media import refused_media
from ..config.document import ConfigError
from ..config.patterns import is_exact
from ..exchange.setup import Setup
from ..observe.records import Record
from ..observe.secrets import printable
from ..routing.catalog import RouteCatalog
from ..routing.routes import Route, Router, Target
from ..routing.windows import context_window
from .own_calls import OwnCaller, own_caller
from .probes import CHAT, EMBEDDINGS, FURTHER_PROBES, Probe, Wrong

_EMBEDDING_NAME = re.compile(r"embed|minilm|\b(bge|gte|e5)\b", re.IGNORECASE)
_OTHER_KIND_OF_NAME = re.compile(
    r"rerank|cross-encoder|ms-marco|whisper|transcribe|\btts\b|dall-e|gpt-image|imagen|moderation", re.IGNORECASE
)
_NO_CHAT_MODEL = re.compile(r"embedding|not a chat model|not support chat|no text_input|logits", re.IGNORECASE)
_KEY_ADVICE = "Check the provider's `api_key`, and what that key may use."
_ADVICE_BY_STATUS = {
    401: _KEY_ADVICE,
    402: "The account of the provider's `api_key` needs credit.",
    403: _KEY_ADVICE,
    404: "Check the model's name in the route's `to`, and the provider's `base_url`.",
    429: "Wait, or give the provider a second `api_key` or the route a `fallback`.",
    502: "Check that the server runs, and the provider's `type` and `base_url`.",
    503: "Try again later, or give the route a `fallback`.",
    504: "Raise the route's `timeout`.",
}
_ROW = "  {:<13}{:<8}{:>8}  {:>9}  {}"


@dataclass
class _Trial:
    """One probe of one model."""

    probe: Probe
    records: list[Record] = field(default_factory=list[Record])
    fault: str = ""

    @property
    def is_refused(self) -> bool:
        return bool(self.records[-1].error)

    @property
    def changed(self) -> dict[str, str]:
        return {name: reason for record in self.records for name, reason in record.changed.items()}

    @property
    def verdict(self) -> str:
        probe = self.probe
        if not self.fault:
            return "ok"
        if self.is_refused:
            refusal = ApiError(self.records[-1].status, self.fault)
            is_by_design = probe.media and refused_media(refusal) == probe.media
        else:
            is_by_design = self.changed.get(probe.field, "").startswith("asked for")
        return "lacks" if is_by_design else "FAILED"

    def advice(self) -> str:
        last = self.records[-1]
        if last.finish_reason == "length":
            return "It reached the token limit. If it thinks at length, set `defaults: {reasoning_effort: low}`."
        if last.error and re.search(r"`\w+: \w+`", last.error):  # it names a setting itself
            return ""
        return _ADVICE_BY_STATUS.get(last.status, self.probe.advice)

    def lines(self) -> list[str]:
        seconds = sum(record.total_ms for record in self.records) / 1000
        costs = [record.cost for record in self.records if record.cost is not None]
        cost = f"${sum(costs):.5f}" if costs else "-"
        changes = "; ".join(f"{name}: {reason}" for name, reason in self.changed.items())
        notes = [self.fault, self.advice() if self.verdict == "FAILED" else ""]
        row = _ROW.format(self.probe.name, self.verdict, f"{seconds:.1f}s", cost, changes).rstrip()
        return [row, *(f"      {' '.join(note.split())}" for note in notes if note)]


class _LiveCheck:
    def __init__(self, setup: Setup, caller: OwnCaller) -> None:
        self._setup = setup
        self._caller = caller
        self.failures = 0

    def _print(self, *lines: str) -> None:
        print(printable(self._setup.masker.text("\n".join(lines))), flush=True)

    async def _try(self, probe: Probe, name: str) -> _Trial:
        trial = _Trial(probe)

        async def ask(path: str, body: Json) -> Record:
            record = await self._caller.post(path, orjson.dumps(body | {"model": name}))
            trial.records.append(record)
            if record.error or record.status != 200:
                raise Wrong(f"{record.status}: {record.error}")
            if not record.provider:
                raise Wrong("A rule answered in the model's place.")
            return record

        try:
            await probe.run(ask)
        except Wrong as wrong:
            trial.fault = str(wrong)
        return trial

    def _report(self, trial: _Trial) -> None:
        self.failures += trial.verdict == "FAILED"
        self._print(*trial.lines())

    async def _first_trial(self, target: Target) -> _Trial:
        """Its probe tells the kind of model."""
        name = target.asked_as
        if _EMBEDDING_NAME.search(target.model) or "generate" not in target.route.upstream.provider.operations:
            return await self._try(EMBEDDINGS, name)
        chat = await self._try(CHAT, name)
        if chat.is_refused and _NO_CHAT_MODEL.search(chat.fault):
            embeddings = await self._try(EMBEDDINGS, name)
            return chat if embeddings.fault else embeddings
        return chat

    async def check(self, target: Target) -> None:
        title = f"\n{target.asked_as} -> {target.route.upstream.name}/{target.model}"
        if _OTHER_KIND_OF_NAME.search(target.model):
            self._print(title, "  not tried: it neither chats nor embeds")
            return
        window = await self._caller.proxy.run(context_window(target, may_ask=True))
        size = f"{window:,} tokens" if window else "unknown; set `context_window` on the route"
        self._print(title, f"  context window: {size}", _ROW.format("", "", "TIME", "COST", "CHANGES"))
        first = await self._first_trial(target)
        self._report(first)
        if first.probe is CHAT and not first.is_refused:  # after a refusal, the others would only repeat it
            for probe in FURTHER_PROBES:
                self._report(await self._try(probe, target.asked_as))


def _destinations(route: Route, name: str) -> list[Target]:
    return Target(route, route.model or name, name).destinations()


def _find(router: Router, name: str) -> list[Target]:
    """PROVIDER/MODEL means that model, even if a pattern would lead the name elsewhere."""
    for route in router.routes:
        if name == route.settings.model:
            return _destinations(route, name)
    for route in (each for listed in router.routes for each in listed.destinations):
        if route.model and name == route.to:
            return [Target(route, route.model, name)]
    provider, _, model = name.partition("/")
    if model and (direct := router.of_provider(provider)):
        return [Target(direct.route, model, name)]
    if target := router.find(name):
        return _destinations(target.route, name)
    raise ConfigError(RouteCatalog(router, None, direct=True, offline=True).unknown_model(name).message)


def _every_target(router: Router) -> list[Target]:
    """Of each route that leads to a known model, and of each fallback."""
    targets = [target for route in router.routes for target in _destinations(route, route.settings.model)]
    targets = [target for target in targets if target.route.model or is_exact(target.asked_as)]
    tried = {name for target in targets for name in (target.asked_as, target.route.to)}
    fallbacks = dict.fromkeys(name for route in router.routes for name in route.settings.fallback if name not in tried)
    return [*targets, *(target for name in fallbacks for target in _find(router, name))]


def _alone(target: Target) -> Route:
    """A route for just this name. It has no fallback and drops no image, which would hide a failure."""
    route = target.route
    return replace(
        route,
        settings=route.settings.model_copy(update={"fallback": []}),
        matches=target.asked_as.__eq__,
        model=target.model,
        plan=replace(route.plan, keeps_media=True),
        shares=(),
    )


async def _check_all(setup: Setup, targets: list[Target]) -> int:
    async with own_caller(setup) as caller:
        live = _LiveCheck(setup, caller)
        routes = setup.router.routes
        setup.router.forced = None
        for target in targets:
            route = _alone(target)
            setup.router.routes = [route, *routes]
            await live.check(target._replace(route=route))
    return live.failures


def check_live(setup: Setup, names: list[str]) -> int:
    router = setup.router
    targets = [target for name in dict.fromkeys(names) for target in _find(router, name)] or _every_target(router)
    if not targets:
        raise ConfigError("No route names a model to try. Name one: dragoman check --live PROVIDER/MODEL")
    failures = asyncio.run(_check_all(setup, targets))
    print(f"\n{failures} failed." if failures else "\nNothing failed.")
    return 1 if failures else 0
