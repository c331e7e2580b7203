"""What a key with limits is refused, because its use could not be counted."""

import re
from typing import Any

from ...providers.backends.base import Provider
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json
from ..config.patterns import ip_address
from ..incoming import normalised

PRICE_UNKNOWN = "price_unknown"

# A POST to one of these starts work, or gives out a key for work, that is billed after the reply.
_STARTS_A_JOB = re.compile(
    r"/(?:batches|fine_tuning/jobs|runs|videos|batchPredictionJobs|tuningJobs|model-invocation-job|async-invoke)$"
    r"|/videos/[^/]+/remix$|/realtime/(?:client_secrets|sessions|transcription_sessions|calls)$|/auth_tokens$"
    r"|:(?:batchGenerateContent|asyncBatchEmbedContent|predictLongRunning)$",
    re.IGNORECASE,
)
_HOSTED_SERVERS = ("ollama.com",)  # of a type that otherwise runs on one's own machine


def require_countable(path: str, body: Json | None) -> None:
    """For a POST by a key with a limit on tokens or cost."""
    if body and body.get("background") is True:
        what = "A response in the background"
    elif _STARTS_A_JOB.search(normalised(path)):
        what = "Work that goes on after its reply"
    else:
        return
    message = f"{what} cannot be counted towards this client key's limits, so it is refused."
    raise ApiError(403, message, code="not_countable")


def bills_for_calls(provider: Provider[Any]) -> bool:
    """False for one's own server, which may also go by the type `openai`."""
    kind = provider.settings.type
    if provider.origin.host in _HOSTED_SERVERS:
        return True
    if kind != "openai" or provider.at_vendor or provider.keys or provider.settings.headers:
        return provider.key_variable is not None or kind == "vertex"
    address = ip_address(provider.origin.host)
    return address is not None and address.is_global


def unknown_price(model: str) -> ApiError:
    message = (
        f"This client key has a limit on cost, and no price is known for {model[:200]!r}. "
        "Give that model a route with a `price` in mitm.conf."
    )
    return ApiError(403, message, param="model", code=PRICE_UNKNOWN)
