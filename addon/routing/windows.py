"""A model's context window: the route's own figure, or else the server's, or else the published one."""

from dataclasses import replace
from functools import partial

from ...providers.backends.base import first_model
from ...providers.core.errors import ApiError
from ...providers.core.steps import HangUp, Offload, Steps
from ..observe.prices import published_window
from .routes import Target

_TIMEOUT = 3  # seconds; an app is waiting to start


def _servers_word(target: Target) -> Steps[int | None]:
    provider = target.route.upstream.provider
    job = target.job(_TIMEOUT)
    try:
        if job.model == "auto":
            job = replace(job, model=(yield from first_model(provider, job)))
        return (yield from provider.lookups.get(f"the window of {job.model}", partial(provider.context_window, job)))
    except ApiError:  # the first real call says what is wrong with the server
        yield HangUp()
        return None


def context_window(target: Target, may_ask: bool) -> Steps[int | None]:
    route = target.route
    if route.settings.context_window or route.model is None:
        return route.settings.context_window
    window = (yield from _servers_word(target)) if may_ask else None
    return window or (yield Offload(partial(published_window, route.upstream.provider, target.model)))
