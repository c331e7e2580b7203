"""`dragoman check`: the configuration, as the proxy understands it."""

from ...providers.core.jsonio import spaced
from ..access.client_keys import ClientKey
from ..access.uncountable import bills_for_calls
from ..config.patterns import is_exact, parse_listen
from ..exchange.setup import Setup
from ..observe.prices import has_price
from ..observe.secrets import printable
from ..routing.plans import describe_template
from ..routing.routes import Route, Target
from ..routing.upstreams import Upstream

type Row = tuple[str, ...]


def _table(rows: list[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _provider_rows(upstream: Upstream) -> list[Row]:
    rows: list[Row] = []
    for replica in upstream.replicas:
        provider = replica.provider
        address = replica.address if provider.origin.host else "in this process"
        rows.append((upstream.name, provider.settings.type, address, str(len(provider.keys) or "none")))
    return rows


def _route_row(route: Route, setup: Setup) -> Row:
    settings = route.settings
    given = settings.model_dump(exclude_unset=True, exclude={"model", "to"})
    notes = [f"{name}: {value if isinstance(value, str) else spaced(value)}" for name, value in given.items()]
    first = setup.router.find(settings.model) if is_exact(settings.model) else None
    if first and first.route is not route:
        notes.insert(0, f"NEVER USED, as {first.route.settings.model} comes first")
    weights = ", ".join(f"{to}: {weight:g}" for to, weight in settings.to.items())
    return settings.model, weights if route.shares else route.to, "; ".join(notes)


def _key_row(key: ClientKey) -> Row:
    limits = [f"{limit.kind} {limit.written}" for limit in key.limits]
    limits += [f"concurrent {key.concurrent}"] if key.concurrent else []
    models = "all" if key.models is None else ", ".join(key.models) or "none"
    return key.name or "(no name)", models, ", ".join(limits) or "none"


def _tables(setup: Setup) -> list[str]:
    providers: list[Row] = [("PROVIDER", "TYPE", "ADDRESS", "KEYS")]
    for upstream in setup.upstreams.values():
        providers += _provider_rows(upstream)
    routes: list[Row] = [("MODEL", "TO", ""), *(_route_row(route, setup) for route in setup.router.routes)]
    if setup.config.direct_models:
        routes.append(("PROVIDER/MODEL", "that provider", ""))
    tables = [providers, routes]
    if any(key.name or key.is_limited for key in setup.access.keys):
        tables.append([("CALLER", "MODELS", "LIMITS"), *map(_key_row, setup.access.keys)])
    return [_table(rows) for rows in tables]


def _template_notes(routes: list[Route]) -> list[str]:
    notes: list[str] = []
    for route in routes:
        lines = describe_template(route.settings, route.plan)
        if lines:
            notes.append("\n  ".join([f"{route.settings.model}:", *lines]))
    return notes


def _reachable(setup: Setup, key: ClientKey) -> list[Target]:
    """The routes that a key may ask for, and their fallbacks. Where its patterns leave that open, a route counts."""
    targets: list[Target] = []
    for route in setup.router.routes:
        name = route.settings.model
        if is_exact(name):
            is_allowed = key.allows(name)
        else:
            is_allowed = key.models is None or any(not is_exact(each) or route.matches(each) for each in key.models)
        if is_allowed:
            targets += setup.router.with_fallbacks(Target(route, route.model or name, name))
    return [each for target in targets for each in target.destinations()]


def _lacks_price(target: Target) -> bool:
    provider = target.route.upstream.provider
    if target.route.price or not bills_for_calls(provider):
        return False
    return is_exact(target.model) and not has_price(provider, target.model)


def _limit_warnings(setup: Setup) -> list[str]:
    keys = [key for key in setup.access.keys if key.has_limit("cost")]
    unpriced = {target.route.to for key in keys for target in _reachable(setup, key) if _lacks_price(target)}
    warnings = [f"Keys with a limit on cost are refused {to}. Give its route a `price`." for to in sorted(unpriced)]
    if setup.config.store == "memory" and any(key.limits for key in setup.access.keys):
        warnings.append(
            "Without Redis as the `store`, each machine counts limits by itself, and a restart resets them."
        )
    return warnings


def check(setup: Setup) -> int:
    config = setup.config
    host, _ = parse_listen(config.listen)
    setup.require_guarded([host])
    path = setup.source.path
    summary = [
        f"listen: {config.listen}",
        f"intercept: {', '.join(config.intercept) or 'nothing'}",
        f"client keys: {len(setup.access.keys)}",
        f"rules: {len(setup.rules)}",
    ]
    parts = [f"{path} is valid." if path else "There is no mitm.conf, so the environment counts."]
    parts += _tables(setup)
    parts += _template_notes(setup.router.routes)
    parts.append("\n".join(summary))
    parts += [f"warning: {warning}" for warning in (*setup.problems(), *_limit_warnings(setup))]
    print(printable(setup.masker.text("\n\n".join(parts))))
    return 0
