"""Who may use the proxy: client keys, other machines and web pages."""

import base64
import hashlib
import hmac
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, unquote

from ...providers.apis import KEY_HEADERS, KEY_PARAMETERS
from ...providers.core.errors import ApiError
from ...providers.core.steps import Origin
from ..config.patterns import glob, ip_address, is_loopback, matches_address
from ..config.schema import Config
from ..incoming import Incoming
from ..rules.credentials import PROTOCOLS
from ..rules.edits import without_parameters
from .client_keys import ClientKey

_KEY_HEADERS = (*KEY_HEADERS, "proxy-authorization")
_MAX_PROTOCOLS = 64
_RELAY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
_PROXY_CHALLENGE = {"proxy-authenticate": 'Basic realm="dragoman"'}


def keys_in(value: str) -> list[str]:
    """A proxy's address may carry the key as its user or as its password."""
    scheme, _, rest = value.strip().rpartition(" ")
    if scheme.strip().lower() != "basic":
        return [rest]
    try:
        user, _, password = base64.b64decode(rest).decode().partition(":")
    except ValueError:
        return [rest]
    return [password, user, unquote(password), rest]


def keys_in_protocols(protocols: str) -> list[str]:
    """A key is a protocol of its own, or follows the first dot of one."""
    names = [name.strip() for name in protocols.split(",", _MAX_PROTOCOLS)]
    return names + [name.partition(".")[2] for name in names]


def _keys_in_query(query: str) -> dict[str, str]:
    if not (query and KEY_PARAMETERS):
        return {}
    return {name: value for name, value in parse_qsl(query) if name in KEY_PARAMETERS}


def presented_keys(headers: Mapping[str, str], query: str = "") -> list[str]:
    keys = list(_keys_in_query(query).values())
    for name in _KEY_HEADERS:
        if name in headers:
            keys += keys_in(headers[name])
    return keys


class Access:
    """`private_key` is that of `dragoman run`, which every request needs."""

    def __init__(self, config: Config, keys: list[ClientKey], private_key: str | None) -> None:
        self.keys = keys
        self.private_key = private_key
        self.loopback_only = not keys and not config.allow_anonymous
        self._keys_by_digest = {key.digest: key for key in keys}
        self._allows_origin = glob(origin.lower().rstrip("/") for origin in config.allowed_origins)
        self._allows_host = glob(["localhost", "*.localhost", *config.allowed_hosts])
        self._is_other_host = glob(config.other_hosts)

    def find_key(self, presented: Iterable[str]) -> ClientKey | None:
        """Keys are looked up by digest, so that the time taken tells nothing of a key or its length."""
        for key in presented if self.keys else ():
            found = self._keys_by_digest.get(hashlib.sha256(key.encode(errors="replace")).digest())
            if found:
                return found
        return None

    def authenticate(self, incoming: Incoming, presented: list[str], as_proxy: bool) -> ClientKey | None:
        if incoming.trusted:
            return None
        presented = [*presented, *incoming.tunnel_keys]
        if self.private_key:
            _require_private_key(self.private_key, incoming, presented)
        if not self.keys:
            if self.loopback_only and not incoming.from_loopback:
                message = "Dragoman serves other machines only if mitm.conf has client_keys or allow_anonymous."
                raise ApiError(403, message)
            return None
        found = self.find_key(presented)
        if found:
            return found
        if as_proxy:
            message = "This proxy needs one of its client_keys. Put it in the proxy's address: http://x:KEY@HOST:PORT"
            raise ApiError(407, message, code="invalid_api_key", headers=_PROXY_CHALLENGE)
        message = "This proxy needs one of its client_keys, given as the API key."
        raise ApiError(401, message, code="invalid_api_key", headers={"www-authenticate": "Bearer"})

    def _is_own_name(self, host: str) -> bool:
        """A web page can point its own name at 127.0.0.1. It cannot do that with an IP address, nor without a key."""
        return host == "127.0.0.1" or bool(self._allows_host(host) or ip_address(host))

    def is_from_this_machine(self, incoming: Incoming) -> bool:
        """Whether a local program made the request, and neither a web page nor a reverse proxy for its caller."""
        is_relayed = not incoming.headers.keys().isdisjoint(_RELAY_HEADERS)
        return incoming.from_loopback and not is_relayed and self._is_own_name(incoming.origin.host)

    def require_own_name(self, incoming: Incoming, for_metrics: bool) -> None:
        host = incoming.origin.host
        has_no_other_guard = self.loopback_only or (for_metrics and incoming.from_loopback and not self.keys)
        if has_no_other_guard and not self._is_own_name(host):
            message = f"The proxy was called as {host[:100]!r}. If that is its name, add it to allowed_hosts."
            raise ApiError(403, message, code="host_not_allowed")

    def require_allowed_destination(self, origin: Origin) -> None:
        """For a host that is not intercepted. It might be a provider or the store, behind the back of routes."""
        is_apps_own = self.private_key and is_loopback(origin.host)  # the app could go there by itself
        if not (is_apps_own or matches_address(self._is_other_host, origin.host, origin.port)):
            message = f"This proxy does not connect to {origin.host[:100]}:{origin.port}, which other_hosts lacks."
            raise ApiError(403, message, code="host_not_allowed")

    def key_headers(self, headers: Mapping[str, str]) -> list[str]:
        """Those that hold a key to this proxy, which must go no further."""
        names = [name for name in _KEY_HEADERS if name in headers and self.find_key(keys_in(headers[name]))]
        if PROTOCOLS in headers and self.find_key(keys_in_protocols(headers[PROTOCOLS])):
            names.append(PROTOCOLS)
        return names

    def without_key(self, target: str) -> str:
        """Likewise for a request's path and query."""
        keys = _keys_in_query(target.partition("?")[2])
        return without_parameters(target, [name for name, value in keys.items() if self.find_key([value])])

    def _is_allowed(self, origin: str) -> bool:
        return bool(self._allows_origin(origin.lower())) and origin.isascii() and origin.isprintable()

    def require_allowed_origin(self, incoming: Incoming) -> None:
        origin = incoming.headers.get("origin")
        if origin is not None and not self._is_allowed(origin):
            message = f"A web page at {origin[:100]!r} may not use this proxy, unless allowed_origins has it."
            raise ApiError(403, message, code="origin_not_allowed")

    def cors_headers(self, incoming: Incoming) -> dict[str, str]:
        origin = incoming.headers.get("origin")
        if origin is None or not self._is_allowed(origin):
            return {}
        headers = {"access-control-allow-origin": origin, "access-control-expose-headers": "*", "vary": "origin"}
        if incoming.method == "OPTIONS":
            asked = incoming.headers.get("access-control-request-headers", "")
            headers["access-control-allow-headers"] = asked if asked.isascii() and asked.isprintable() else ""
            headers["access-control-allow-methods"] = "GET, POST, DELETE"
        return headers


def _require_private_key(key: str, incoming: Incoming, presented: list[str]) -> None:
    if any(hmac.compare_digest(each.encode(errors="replace"), key.encode()) for each in presented):
        return
    message = "This proxy serves only the app that `dragoman run` started. Its key is in HTTPS_PROXY and DRAGOMAN_KEY."
    if incoming.direct:
        raise ApiError(401, message, code="invalid_api_key")
    raise ApiError(407, message, code="invalid_api_key", headers=_PROXY_CHALLENGE)


def require_model(key: ClientKey | None, model: object) -> None:
    if key is None or key.models is None:
        return
    if not (isinstance(model, str) and key.allows(model)):
        message = f"This client key may not use the model {str(model)[:100]!r}."
        raise ApiError(403, message, param="model", code="model_not_allowed")
