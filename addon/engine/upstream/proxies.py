"""The outer proxy that the environment names, as HTTPS_PROXY or HTTP_PROXY."""

import base64
import logging
import urllib.request
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from ...config.patterns import is_loopback

logger = logging.getLogger("dragoman")

type Via = tuple[Literal["http", "https"], tuple[str, int]]


class UpstreamProxy(NamedTuple):
    via: Via
    authorization: str | None


def _parse(address: str) -> UpstreamProxy:
    parts = urlsplit(address if "://" in address else f"http://{address}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError
    scheme = "https" if parts.scheme == "https" else "http"
    usual_port = 443 if scheme == "https" else 80
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    authorization = f"Basic {base64.b64encode(login.encode()).decode()}" if parts.username else None
    return UpstreamProxy((scheme, (parts.hostname, parts.port or usual_port)), authorization)


class UpstreamProxies:
    def __init__(self, own_ports: set[int]) -> None:
        self._settings = urllib.request.getproxies_environment()
        self._proxies: dict[bool, UpstreamProxy] = {}
        for tls, scheme in ((True, "https"), (False, "http")):
            address = self._settings.get(scheme) or self._settings.get("all")
            if not address:
                continue
            try:
                proxy = _parse(address)
            except ValueError:
                logger.warning("The proxy for %s in the environment is no HTTP proxy, and is not used.", scheme)
                continue
            host, port = proxy.via[1]
            is_dragoman = is_loopback(host) and port in own_ports  # a shell often has it set for the apps
            if not is_dragoman:
                self._proxies[tls] = proxy

    def find(self, tls: bool, host: str, port: int) -> UpstreamProxy | None:
        if not self._proxies or (not tls and is_loopback(host)):
            return None
        bypassed = urllib.request.proxy_bypass_environment(f"{host}:{port}", self._settings)  # pyright: ignore
        return None if bypassed else self._proxies.get(tls)

    def authorization(self, address: object) -> str | None:
        return next((each.authorization for each in self._proxies.values() if each.via[1] == address), None)
