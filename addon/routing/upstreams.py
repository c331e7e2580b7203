"""The configured providers, each with its replicas."""

from dataclasses import dataclass, field
from typing import Any

from ...providers.backends import PROVIDERS
from ...providers.backends.base import Provider
from ...providers.core.jsonio import Json, is_list
from ...providers.core.settings import Settings
from ..config.document import Document, Place
from ..config.validation import validated, without_blanks
from .health import Health
from .key_pool import KeyPool
from .waiting import Queue

# What people call a type, where the spelling is too far from its name to suggest it.
TYPE_MEANT_BY = {
    "claude": "anthropic",
    "gpt": "openai",
    "chatgpt": "openai",
    "openai-compatible": "openai",
    "openai_compatible": "openai",
    "aws": "bedrock",
    "amazon": "bedrock",
    "microsoft": "azure",
    "azure-openai": "azure",
    "azure_openai": "azure",
    "tensorrt": "triton",
    "tensorrt-llm": "triton",
    "llama-server": "llamacpp",
    "gguf": "llamacpp",
}
# What to set for a type that needs more than its key's variable, or can do without it.
_VARIABLES_TO_SET = {
    "azure": "AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_API_KEY",
    "bedrock": "AWS_PROFILE, AWS_REGION or AWS_BEARER_TOKEN_BEDROCK",
    "vertex": "GOOGLE_CLOUD_PROJECT",
}
_REPLICA_CONNECT_TIMEOUT = 10  # seconds; without other replicas to turn to, the route's timeout applies


@dataclass(slots=True)
class Load:
    """Of an address. It outlasts a change to the provider's settings, as the calls do."""

    calls: int = 0  # under way


@dataclass(slots=True, eq=False)
class Replica:
    """One address of a provider."""

    provider: Provider[Any]
    address: str
    keys: KeyPool
    health: Health = field(default_factory=Health)
    load: Load = field(default_factory=Load)
    served_at: float = 0  # when a call last ended well, by the monotonic clock
    frozen_at: float = 0  # when a ping last went unanswered
    is_watched: bool = False  # pings are being sent

    @property
    def calls(self) -> int:
        return self.load.calls

    @property
    def has_room(self) -> bool:
        limit = self.provider.settings.max_calls
        return limit is None or self.calls < limit


class Upstream:
    def __init__(self, name: str, replicas: list[Replica], queue: Queue) -> None:
        self.name = name
        self.replicas = replicas
        self.queue = queue
        self.health = Health()  # of the provider as a whole
        self.provider = replicas[0].provider  # for what is the same at every address
        self.has_replicas = len(replicas) > 1
        self.has_key_pool = len(replicas[0].keys.keys) > 1
        settings = self.provider.settings
        self.needs_balancer = self.has_replicas or settings.max_calls is not None
        self.connect_timeout = settings.connect_timeout or (_REPLICA_CONNECT_TIMEOUT if self.has_replicas else None)


def usual_providers() -> dict[str, Json]:
    """Those that the environment has credentials for, and those that need none."""
    found = {kind: provider.from_environment(kind) for kind, provider in PROVIDERS.built_in.items()}
    return {kind: settings for kind, settings in found.items() if settings}


def _provider_class(kind: str, is_written: bool, document: Document, place: Place) -> type[Provider[Any]]:
    try:
        return PROVIDERS.find(kind)
    except ValueError as error:
        cause = f"{kind!r} is unknown; did you mean {TYPE_MEANT_BY[kind]!r}?" if kind in TYPE_MEANT_BY else str(error)
        if not is_written:
            cause = f"is required, unless the provider's name is a type: {cause}"
        raise document.error((*place, "type"), cause) from None


def _settings_by_address(model: type[Settings], given: Json, document: Document, place: Place) -> list[Settings]:
    addresses = given.get("base_url")
    if not is_list(addresses):
        return [validated(model, given, document, place)]
    if not addresses or None in addresses:
        raise document.error((*place, "base_url"), "the list is empty, or an address in it is")
    found: list[Settings] = []
    for index, address in enumerate(addresses):
        settings = validated(model, given | {"base_url": address}, document, place)
        if settings in found:
            raise document.error((*place, "base_url", index), "this address is in the list already")
        found.append(settings)
    return found


def _new_replica(provider: Provider[Any], earlier: list[Replica]) -> Replica:
    address = provider.origin.url + provider.base_path
    load = next((replica.load for replica in earlier if replica.address == address), Load())
    return Replica(provider, address, KeyPool(provider.keys), load=load)


def build_upstream(name: str, given: Json, document: Document, earlier: Upstream | None) -> Upstream:
    """An unchanged replica is kept over a reload, with its loaded models, its calls and its keys' cool-downs."""
    place = ("providers", name)
    kind = str(given.get("type") or name).strip().lower()
    provider_class = _provider_class(kind, bool(given.get("type")), document, place)
    given = without_blanks(given) | {"type": kind}
    earlier_replicas = earlier.replicas if earlier else []
    replicas: list[Replica] = []
    for settings in _settings_by_address(provider_class.settings_model, given, document, place):
        kept = next((replica for replica in earlier_replicas if replica.provider.settings == settings), None)
        try:
            replicas.append(kept or _new_replica(provider_class(settings, document.folder), earlier_replicas))
        except ValueError as error:
            raise document.error(place, str(error)) from None
    if earlier is None:
        return Upstream(name, replicas, Queue())
    if earlier.replicas == replicas:
        return earlier
    return Upstream(name, replicas, earlier.queue)


def advice_for(kind: str) -> str | None:
    """What would make a built-in provider usable without a configuration file."""
    provider = PROVIDERS.built_in.get(kind)
    if provider is None:
        return None
    variables = _VARIABLES_TO_SET.get(kind, provider.key_variable)
    other_way = f"set {variables}, or " if variables else ""
    return f"to use {kind}, {other_way}add it under `providers` in mitm.conf"
