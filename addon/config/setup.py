"""Everything that one version of mitm.conf makes. A request keeps the `Setup` that it began with."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...providers.backends import PROVIDERS
from ...providers.errors import ApiError
from ...providers.jsonio import Json, is_object
from ...providers.registry import suggestion
from ...providers.settings import listed
from ...providers.store import MemoryStore, RedisStore, Store
from ..observe.secrets import Masker, is_secret_name
from . import schema
from .document import ConfigError, Document
from .patterns import Matcher, glob, is_exact, is_loopback, model_matcher
from .routes import RouteBuilder, Router
from .rules import Rule, build_rule
from .upstreams import Upstream, build_upstream, usual_providers
from .validation import validated, without_blanks


@dataclass(slots=True)
class ConfigSource:
    """Where the configuration comes from: a file, and what the command line lays over it."""

    path: Path | None
    to: str | None = None
    defaults: Json = field(default_factory=dict[str, object])
    overrides: Json = field(default_factory=dict[str, object])
    offline: bool = False  # no provider will be called, so none needs a key
    more_hosts: list[str] = field(default_factory=list[str])  # to intercept, besides the file's

    @staticmethod
    def find(given: str | None) -> Path | None:
        if named := given or os.environ.get("DRAGOMAN_CONFIG"):
            return Path(named).expanduser()
        return usual if (usual := Path("mitm.conf")).is_file() else None


class ClientKey:
    def __init__(self, given: schema.ClientKey) -> None:
        self.digest = hashlib.sha256(given.key.encode()).digest()
        self.id = hashlib.sha256(self.digest).hexdigest()[:24]  # names its entries in the store
        self.name = given.name
        self.models = None if given.models is None else [model_matcher(pattern) for pattern in given.models]

    def allows(self, model: str) -> bool:
        return self.models is None or any(matches(model) for matches in self.models)


class Setup:
    def __init__(self, source: ConfigSource, earlier: "Setup | None" = None) -> None:
        self.source = source
        document = Document(source.path, needs_keys=not source.offline)
        if earlier and not document.data:
            raise ConfigError(f"{source.path} is empty")
        config = self.config = _config(document, source)
        self.upstreams = _upstreams(config, document, source, earlier)
        builder = RouteBuilder(document, self.upstreams, config.max_event_size)
        routes = [builder.build(route, ("routes", index)) for index, route in enumerate(config.routes)]
        forced = builder.build_forced(source.to, routes) if source.to else None
        self.router = Router(routes, forced, self.upstreams, config.max_event_size)
        self._check_fallbacks(document)
        self.files: list[Path] = [source.path, *builder.files] if source.path else []
        self.rules: list[Rule] = [build_rule(rule, index, document) for index, rule in enumerate(config.rules)]
        self.client_keys = [ClientKey(key) for key in config.client_keys]
        self.allows_origin: Matcher = glob(origin.lower().rstrip("/") for origin in config.allowed_origins)
        self.allows_host: Matcher = glob(["localhost", "*.localhost", *config.allowed_hosts])
        self._intercepts = glob(config.intercept)
        self.store: Store = _store(config, document, earlier)
        self.masker = Masker(self._secrets(document))

    def intercepts(self, host: str, port: int) -> bool:
        host = host.lower().rstrip(".")
        return bool(self._intercepts(host) or self._intercepts(f"{host}:{port}"))

    @property
    def loopback_only(self) -> bool:
        return not self.client_keys and not self.config.allow_anonymous

    def require_guarded(self, hosts: list[str]) -> None:
        if self.loopback_only and (public := [host for host in hosts if not is_loopback(host)]):
            raise ConfigError(
                f"Listening on {public[0] or 'every address'} would let others spend your providers' keys. "
                "Set client_keys in mitm.conf, or `allow_anonymous: true` if something else guards the port."
            )

    def problems(self) -> list[str]:
        """What will make a route's calls fail, though the configuration is valid."""
        routes = [self.router.forced] if self.router.forced else self.router.routes
        found = {route.upstream.name: route.upstream.provider.problem() for route in routes}
        return [f"Calls to {name} will fail. {problem}" for name, problem in found.items() if problem]

    def _check_fallbacks(self, document: Document) -> None:
        names = [route.model for route in self.config.routes if is_exact(route.model)]
        for index, route in enumerate(self.config.routes):
            for at, name in enumerate(route.fallback):
                if self.router.find(name) is None:
                    cause = f"no route matches {name!r}; {suggestion(name, names)}"
                    raise document.error(("routes", index, "fallback", at), cause)

    def _secrets(self, document: Document) -> list[str]:
        named = list(document.variables.items())
        for rule in self.config.rules:
            named += [*rule.request.set_headers.items(), *rule.request.set_query.items()]
        found = [key.key for key in self.config.client_keys] + [unquote(urlsplit(self.config.store).password or "")]
        for upstream in self.upstreams.values():
            named += upstream.provider.settings.headers.items()
            found += upstream.provider.keys
        return found + [value.rpartition(" ")[2] for name, value in named if is_secret_name(name)]


def _config(document: Document, source: ConfigSource) -> schema.Config:
    given = without_blanks(document.data)
    if "client_keys" in document.data:  # a blank here must not quietly open the proxy
        given["client_keys"] = document.data["client_keys"]
    if is_object(given.get("providers")):
        given["providers"] = {name: settings or {} for name, settings in given["providers"].items()}
    data = source.defaults | given
    for key, value in source.overrides.items():
        data[key] = data[key] | value if is_object(value) and is_object(data.get(key)) else value
    if source.more_hosts:
        hosts = data.get("intercept", schema.Config.model_fields["intercept"].default)
        data["intercept"] = [*listed(hosts), *(host for host in source.more_hosts if host not in listed(hosts))]
    config = validated(schema.Config, data, document)
    if config.listen.lower().startswith("https://") and config.tls is None:
        raise document.error(("listen",), "https needs a certificate; add `tls: {cert_file: FILE, key_file: FILE}`")
    if config.mitmproxy:
        from .options import check_options  # mitmproxy is slow to import

        check_options(config.mitmproxy, document)
    return config


def _upstreams(
    config: schema.Config, document: Document, source: ConfigSource, earlier: Setup | None
) -> dict[str, Upstream]:
    given = dict(config.providers) if "providers" in config.model_fields_set else usual_providers()
    wanted = [source.to] if source.to else []
    wanted += [] if config.providers else [route.to for route in config.routes]
    for kind in (to.partition("/")[0] for to in wanted):
        if kind not in given and kind in PROVIDERS.names():
            if settings := PROVIDERS.find(kind).from_environment(kind):
                given[kind] = settings
            elif source.offline:
                given[kind] = {"type": kind}
    kept = earlier.upstreams if earlier else {}
    return {name: build_upstream(name, settings, document, kept.get(name)) for name, settings in given.items()}


def _store(config: schema.Config, document: Document, earlier: Setup | None) -> Store:
    if earlier and earlier.config.store == config.store and isinstance(earlier.store, MemoryStore | RedisStore):
        earlier.store.size, earlier.store.ttl = config.store_size, config.store_ttl
        return earlier.store
    if config.store == "memory":
        return MemoryStore(config.store_size, config.store_ttl)
    try:
        return RedisStore(config.store, config.store_size, config.store_ttl)
    except ApiError as error:
        raise document.error(("store",), error.message) from None
    except ValueError:
        raise document.error(("store",), "should be an address like redis://localhost:6379/0") from None
