"""Everything that one version of mitm.conf makes. A request keeps the `Setup` that it began with."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...providers.backends import PROVIDERS
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import is_object
from ...providers.core.settings import listed
from ...providers.core.steps import Origin
from ...providers.core.store import MemoryStore, RedisStore, Store
from ..access.authentication import Access
from ..access.client_keys import ClientKey, build_client_keys
from ..access.counters import Counters
from ..config import schema
from ..config.document import ConfigError, Document
from ..config.patterns import glob, is_loopback, matches_address
from ..config.source import ConfigSource
from ..config.validation import validated, without_blanks
from ..filters.loading import load_filter
from ..observe.secrets import Masker, is_secret_name
from ..routing.checks import check_fallbacks, misspelt_fields, unusable_quirks
from ..routing.routes import RouteBuilder, Router
from ..routing.upstreams import Replica, Upstream, build_upstream, usual_providers
from ..rules.caller_side import is_same_host
from ..rules.checks import check_match, check_rules
from ..rules.rules import Rule, build_rule


class Setup:
    """`earlier` is the setup that this one replaces. What has not changed is taken over from it."""

    def __init__(self, source: ConfigSource, earlier: "Setup | None" = None) -> None:
        document = Document(source.path, needs_keys=not source.offline)
        if earlier and not document.data:
            raise ConfigError(f"{source.path} is empty")
        if source.agreed and source.agreed != document.fingerprint():
            raise ConfigError(f"{source.path} is no longer the file that you agreed to. Name it with --config.")
        config = _load_config(document, source)
        self.source = source
        self.config = config
        self.upstreams = _build_upstreams(config, document, source, earlier)

        builder = RouteBuilder(document, self.upstreams, config.max_event_size)
        routes = [builder.build(route, ("routes", index)) for index, route in enumerate(config.routes)]
        forced = builder.build_forced(source.to, routes) if source.to else None
        self.router = Router(routes, forced, self.upstreams, config)
        check_fallbacks(config.routes, self.router, document)
        self.files: list[Path] = [source.path, *builder.files] if source.path else []

        is_closed = bool(source.to or (source.private_key and self.router.routes_every_name))
        self.refuses_unrouted = config.unrouted == "refuse" or (config.unrouted is None and is_closed)

        keys = build_client_keys(config.client_keys, document)
        callers = [key.name for key in keys if key.name]
        if source.private_key:
            keys = []  # they are for `serve`
        self.access = Access(config, keys, source.private_key)
        self._intercepts = glob(config.intercept)

        self.warnings = [
            *document.warnings,
            *misspelt_fields(config.routes, document),
            *unusable_quirks(routes, document),
            *check_rules(config.rules, list(self.upstreams), callers, document),
        ]
        self.rules: list[Rule] = [build_rule(rule, number) for number, rule in enumerate(config.rules, 1)]
        for index, given in enumerate(config.filters):
            check_match(given.match, ("filters", index), list(self.upstreams), callers, document)
        self.filters = [load_filter(given, index, document) for index, given in enumerate(config.filters)]
        self.files += [each.file for each in self.filters if each.file]

        self.store: Store = _build_store(config, document, earlier)
        self.counters: Counters | None = _build_counters(config, keys, earlier)
        self.masker = Masker(self._secrets(document))

    def intercepts(self, host: str, port: int) -> bool:
        return matches_address(self._intercepts, host, port)

    def providers_at(self, origin: Origin) -> list[str]:
        def is_there(replica: Replica) -> bool:
            return is_same_host(replica.provider.origin, origin)

        return [name for name, upstream in self.upstreams.items() if any(map(is_there, upstream.replicas))]

    def names_port(self, host: str, port: int) -> bool:
        """Whether the port is a usual one, or `intercept` has it."""
        return port in (80, 443) or bool(self._intercepts(f"{host.lower()}:{port}"))

    def require_guarded(self, hosts: list[str]) -> None:
        for host in hosts:
            if self.access.loopback_only and not is_loopback(host):
                raise ConfigError(
                    f"Listening on {host or 'every address'} would let others spend your providers' keys. "
                    "Set client_keys in mitm.conf, or `allow_anonymous: true` if something else guards the port."
                )

    def require_no_loop(self, port: int) -> None:
        for route in [each for given in self.router.routes for each in given.destinations]:
            origins = [replica.provider.origin for replica in route.upstream.replicas]
            if any(origin.port == port and is_loopback(origin.host) for origin in origins):
                raise ConfigError(
                    f"The provider {route.upstream.name} is at port {port}, where Dragoman is to listen, so it would "
                    "call itself. Give that provider another base_url, or listen on another port."
                )

    def problems(self) -> list[str]:
        """What is probably not meant, or will make calls fail, though the configuration is valid."""
        routes = [self.router.forced] if self.router.forced else self.router.routes
        routes = [each for route in routes for each in route.destinations]
        found = {route.upstream.name: route.upstream.provider.problem() for route in routes}
        failures = [f"Calls to {name} will fail. {problem}" for name, problem in found.items() if problem]
        return self.warnings + failures

    def _secrets(self, document: Document) -> list[str]:
        secrets = [key.key for key in self.config.client_keys]
        secrets.append(self.source.private_key or "")
        secrets.append(unquote(urlsplit(self.config.store).password or ""))
        named_values = list(document.variables.items())
        for rule in self.config.rules:
            for changes in filter(None, (rule.request, rule.upstream)):
                named_values += changes.set_headers.items()
                named_values += changes.set_query.items()
        for upstream in self.upstreams.values():
            named_values += upstream.provider.settings.headers.items()
            for replica in upstream.replicas:
                secrets += replica.provider.keys
        # A header's value may begin with a scheme, such as "Bearer".
        return secrets + [value.rpartition(" ")[2] for name, value in named_values if is_secret_name(name)]


def _load_config(document: Document, source: ConfigSource) -> schema.Config:
    given = without_blanks(document.data)
    for key in ("client_keys", "other_hosts"):
        if key in document.data:  # a blank here must not quietly open the proxy
            given[key] = document.data[key]
    if is_object(given.get("providers")):
        given["providers"] = {name: settings or {} for name, settings in given["providers"].items()}
    data = source.defaults | given
    for key, value in source.overrides.items():
        if is_object(value) and is_object(data.get(key)):
            data[key] = data[key] | value
        else:
            data[key] = value
    if source.more_hosts:
        hosts = listed(data.get("intercept", schema.Config.model_fields["intercept"].default))
        data["intercept"] = [*hosts, *(host for host in source.more_hosts if host not in hosts)]
    config = validated(schema.Config, data, document)
    if config.listen.lower().startswith("https://") and config.tls is None:
        raise document.error(("listen",), "https needs a certificate; add `tls: {cert_file: FILE, key_file: FILE}`")
    if config.tls and not config.listener_tls and "listen" not in source.overrides:
        raise document.error(("tls",), "is not used, unless `listen` starts with https://")
    if config.mitmproxy:
        from ..config.options import check_options  # mitmproxy is slow to import

        check_options(config.mitmproxy, document)
    return config


def _build_upstreams(
    config: schema.Config, document: Document, source: ConfigSource, earlier: Setup | None
) -> dict[str, Upstream]:
    given = dict(config.providers) if "providers" in config.model_fields_set else usual_providers()
    destinations = [source.to] if source.to else []
    if not config.providers:
        destinations += [to for route in config.routes for to in route.to]
    for destination in destinations:
        kind = destination.partition("/")[0]
        if kind in given or kind not in PROVIDERS.names():
            continue
        settings = PROVIDERS.find(kind).from_environment(kind)
        if settings or source.offline:
            given[kind] = settings or {"type": kind}
    kept = earlier.upstreams if earlier else {}
    return {name: build_upstream(name, settings, document, kept.get(name)) for name, settings in given.items()}


def _build_store(config: schema.Config, document: Document, earlier: Setup | None) -> Store:
    if earlier and earlier.config.store == config.store and isinstance(earlier.store, MemoryStore | RedisStore):
        earlier.store.size = config.store_size
        earlier.store.ttl = config.store_ttl
        return earlier.store
    if config.store == "memory":
        return MemoryStore(config.store_size, config.store_ttl)
    try:
        return RedisStore(config.store, config.store_size, config.store_ttl)
    except ApiError as error:
        raise document.error(("store",), error.message) from None
    except ValueError:
        raise document.error(("store",), "should be an address like redis://localhost:6379/0") from None


def _build_counters(config: schema.Config, keys: list[ClientKey], earlier: Setup | None) -> Counters | None:
    kept = earlier.counters if earlier else None
    if kept and kept.store_url == config.store:
        return kept
    return Counters(config.store, kept) if kept or any(key.is_limited for key in keys) else None
