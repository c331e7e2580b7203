"""The answers to requests that are neither served nor forwarded."""

from ...providers.apis import ENDPOINTS
from ...providers.apis.base import Endpoint, ModelEndpoint
from ...providers.core.errors import ApiError
from ...providers.pipeline.filtering import unfilterable
from ..filters.chain import Candidates
from ..incoming import Incoming
from ..routing.model_hosts import is_harmless
from .setup import Setup


def _holds_no_prompt(incoming: Incoming) -> bool:
    origin = incoming.origin
    return "upgrade" not in incoming.headers and is_harmless(origin.host, origin.port, incoming.method, incoming.path)


def require_unfiltered(setup: Setup, incoming: Incoming, filters: Candidates, models: list[object]) -> None:
    """For a request that would be forwarded, past the filters."""
    is_look_up = incoming.method in ("GET", "HEAD", "OPTIONS", "DELETE") and "upgrade" not in incoming.headers
    if is_look_up or _holds_no_prompt(incoming):
        return
    if filters.matching(models, setup.providers_at(incoming.origin)):
        raise unfilterable(f"one that goes untranslated to {incoming.origin.authority}")


def require_harmless(setup: Setup, incoming: Incoming, model: object) -> None:
    """For a request that no route takes. If the user wrote `unrouted: refuse`, none goes on."""
    origin = incoming.origin
    if setup.config.unrouted is None and _holds_no_prompt(incoming):
        return
    what = f"the model {model[:200]!r}" if isinstance(model, str) else ""
    what += f"{' at ' if what else ''}{incoming.method} {incoming.path[:200]!r}"
    message = (
        f"Dragoman has no route that can take {what}, and keeps it from {origin.authority}, as it may hold a prompt. "
        "`unrouted: pass` in mitm.conf would let it go there."
    )
    raise ApiError(403, message, code="unrouted")


def unknown_url(incoming: Incoming, endpoint: Endpoint | None) -> ApiError:
    if endpoint:
        allowed = "POST" if isinstance(endpoint, ModelEndpoint) else "GET"
        return ApiError(405, f"This endpoint takes {allowed}.", code="method_not_allowed", headers={"allow": allowed})
    *others, last = dict.fromkeys(endpoint.name for _, endpoint in ENDPOINTS)
    message = f"Dragoman has no {incoming.path[:200]!r}. It serves {', '.join(others)} and {last}."
    return ApiError(404, message, code="unknown_url")
