"""Keeps the holder of a client key from what lies behind the proxy: the store, providers, and its own network."""

import ipaddress
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from ...providers.core.errors import ApiError
from ..config.patterns import glob, ip_address, is_exact, matches_address
from ..config.schema import Config

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_THIS_MACHINE = ipaddress.IPv4Address("127.0.0.1")
_REDIS_PORT = 6379
_SECONDS_TO_KEEP_NAMES = 10
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Clouds' metadata services that are not at link-local addresses.
_METADATA = frozenset(map(ipaddress.ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")))


def _plain(text: str) -> Address:
    """One form for all that lead to the same place."""
    address = ip_address(text.partition("%")[0])
    assert address is not None
    if address in _NAT64:
        address = ipaddress.IPv4Address(address.packed[-4:])
    return _THIS_MACHINE if address.is_loopback or address.is_unspecified else address


@lru_cache(maxsize=1024)
def _resolve(host: str, _period: int) -> frozenset[Address]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return frozenset()
    return frozenset(_plain(str(each[4][0])) for each in found)


def _addresses(host: str) -> frozenset[Address]:
    return _resolve(host, int(time.monotonic() // _SECONDS_TO_KEEP_NAMES))


class Destinations:
    """The policy of one configuration. `providers` are hosts with their ports."""

    def __init__(self, config: Config, providers: Iterable[tuple[str, int]]) -> None:
        store = urlsplit(config.store)
        self.providers = set(providers)
        self.store: set[tuple[str, int]] = (
            {(store.hostname or "localhost", store.port or _REDIS_PORT)} if store.scheme else set()
        )
        self.is_named = glob(pattern for pattern in config.other_hosts if pattern.partition(":")[0] != "*")
        self.is_intercepted = glob(config.intercept)
        self.is_intercepted_by_name = glob(each for each in config.intercept if is_exact(each.removesuffix(":*")))


@dataclass(slots=True)
class Destination:
    """Where one caller wants to go. A name may resolve anew, so `check_connected` follows `check`."""

    policy: Destinations
    host: str
    port: int
    serves_others: bool  # machines
    _store: frozenset[Address] = frozenset()  # those of its addresses at this port, and likewise the providers'
    _providers: frozenset[Address] = frozenset()

    def _at_this_port(self, servers: set[tuple[str, int]]) -> frozenset[Address]:
        return frozenset(address for host, port in servers if port == self.port for address in _addresses(host))

    def check(self) -> None:
        """It resolves names, so it must run on a thread."""
        policy = self.policy
        self._store = self._at_this_port(policy.store)
        self._providers = self._at_this_port(policy.providers)
        addresses = _addresses(self.host)
        for address in addresses:
            self._require_open(address)
        is_known = (self.host, self.port) in policy.store | policy.providers
        if is_known and not addresses and not matches_address(policy.is_intercepted, self.host, self.port):
            self._refuse_unless_named("a server of this proxy's")  # which an outer proxy might resolve

    def check_connected(self, peer: str, own: str) -> None:
        """With the addresses of the connection's two ends, before any of the caller's bytes go out."""
        self._require_open(_plain(peer))
        if peer == own:
            self._require_open(_THIS_MACHINE, peer)

    def _closed_as(self, address: Address) -> str | None:
        policy = self.policy
        if address in self._store:
            return "this proxy's store"
        if address.is_link_local or address in _METADATA:
            return "a link-local or metadata address"
        if matches_address(policy.is_intercepted_by_name, self.host, self.port):
            return None
        if address.is_global and matches_address(policy.is_intercepted, self.host, self.port):
            return None  # a vendor, whom callers pay with their own keys
        if address in self._providers:
            return "a provider's address"
        return "a private address" if self.serves_others and not address.is_global else None

    def _require_open(self, address: Address, *aliases: str) -> None:
        if what := self._closed_as(address):
            self._refuse_unless_named(what, str(address), *aliases)

    def _refuse_unless_named(self, what: str, *addresses: str) -> None:
        if not any(matches_address(self.policy.is_named, name, self.port) for name in (self.host, *addresses)):
            where = f"{self.host[:100]}:{self.port}"
            message = f"This proxy does not connect to {where}, which is {what}, unless other_hosts names it."
            raise ApiError(403, message, code="host_not_allowed")
