"""The models that a caller may ask for."""

import time
from dataclasses import dataclass, field
from difflib import get_close_matches

from ...providers.apis.base import ModelInfo
from ...providers.core.errors import ApiError
from ...providers.core.registry import suggestion
from ...providers.core.steps import Steps
from ..access.client_keys import ClientKey
from ..access.uncountable import bills_for_calls
from ..config.patterns import is_exact
from .routes import Router
from .upstreams import advice_for
from .windows import context_window

MAX_MODEL_NAME_LENGTH = 1024
_MAX_ASKING = 2  # seconds after which no more servers are asked for windows, so that dead ones cannot hold up a list


@dataclass(frozen=True, slots=True)
class RouteCatalog:
    router: Router
    key: ClientKey | None
    direct: bool  # if not, the host that the caller addressed answers for what no route knows
    offline: bool
    began: float = field(default_factory=time.monotonic)

    def window(self, name: str) -> Steps[int | None]:
        target = self.router.find(name, direct=self.direct) or self.router.find_fallback(name)
        if target is None:
            return None
        windows: list[int | None] = []
        for each in target.destinations():
            is_own_server = not bills_for_calls(each.route.upstream.provider)  # a vendor has published its figure
            may_ask = is_own_server and not self.offline and time.monotonic() - self.began < _MAX_ASKING
            windows.append((yield from context_window(each, may_ask)))
        return min(filter(None, windows), default=None)

    def _allows(self, name: str) -> bool:
        return self.key is None or self.key.allows(name)

    def _listed(self) -> list[ModelInfo]:
        """A pattern is no name. If there are only patterns, the models that they lead to are listed instead."""
        routes = self.router.routes
        names = [route.settings.model for route in routes if is_exact(route.settings.model)]
        if not names:
            names = [route.to for route in routes if route.model]
        targets = {name: self.router.find(name) for name in names if self._allows(name)}
        return [ModelInfo(name, target.route.upstream.name) for name, target in targets.items() if target]

    def models(self) -> list[ModelInfo] | None:
        return self._listed() if self.router.routes or self.direct else None

    def model(self, name: str) -> ModelInfo | None:
        name = name[:MAX_MODEL_NAME_LENGTH]
        target = self.router.find(name, direct=self.direct)
        if target is None and not self.direct:
            return None
        if target is None or not self._allows(name):
            raise self.unknown_model(name)
        return ModelInfo(name, target.route.upstream.name)

    def _advice(self, name: str) -> str:
        names = [model.name for model in self._listed()]
        if self.key is None or self.key.models is None:
            names += [route.settings.model for route in self.router.routes]
        names = list(dict.fromkeys(names))[:50]
        provider, slash, rest = name.partition("/")
        if slash and self.router.allows_direct_models:
            advice = advice_for(provider)
            if advice:
                return advice
            names += [f"{close}/{rest[:200]}" for close in get_close_matches(provider, self.router.provider_names(), 1)]
        if names:
            return suggestion(name, names)
        if not self.router.allows_direct_models:
            return "ask whoever runs this proxy for the names that it serves"
        return "write PROVIDER/MODEL, start with --to, or add a route"

    def unknown_model(self, name: str) -> ApiError:
        message = f"No route matches the model {name[:200]!r}; {self._advice(name)}"
        if not message.endswith("?"):
            message += "."
        return ApiError(404, message, param="model", code="model_not_found")
