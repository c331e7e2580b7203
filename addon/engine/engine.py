"""What the fronts share."""

import time
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import orjson
from mitmproxy import connection, ctx
from mitmproxy.proxy import mode_specs, server

from ...providers.core.errors import ApiError
from ..access.destinations import Destination, Destinations
from ..config.patterns import is_loopback
from ..config.schema import Config
from ..exchange.forwarding import Forward
from ..exchange.gateway import Gateway
from ..exchange.setup import Setup
from .clients import Client, Clients
from .driver import Runner
from .internals import socket_of
from .memory_budget import MemoryBudget
from .scripts import unheard_hooks
from .upstream.pool import Pool
from .upstream.proxies import UpstreamProxies

_TUNNEL_SILENCE = 2  # seconds; nothing else shows that a tunnel's work is done


@lru_cache(maxsize=1)
def _destinations(setup: Setup) -> Destinations:
    origins = [replica.provider.origin for upstream in setup.upstreams.values() for replica in upstream.replicas]
    return Destinations(setup.config, [(origin.host, origin.port) for origin in origins if origin])


def _listens_beyond_loopback() -> bool:
    modes = map(mode_specs.ProxyMode.parse, ctx.options.mode)
    return not all(is_loopback(mode.listen_host(ctx.options.listen_host)) for mode in modes)


class Engine:
    current: "Engine"  # mitmproxy makes the layers itself, so they find it here

    def __init__(self, gateway: Gateway, own_ports: set[int]) -> None:
        self.gateway = gateway
        self.proxies = UpstreamProxies(own_ports)
        self.memory = MemoryBudget(lambda: gateway.setup.config.max_request_memory)
        self.runner = Runner(Pool(self.proxies), self.memory)
        self.clients = Clients(gateway, self.memory)
        self.handlers = WeakValueDictionary[str, server.ConnectionHandler]()  # by the client's id
        self.unfinished = WeakSet[object]()  # requests that have no driver: still arriving, or being relayed
        self.tunnels = WeakSet[server.ConnectionHandler]()

    @property
    def config(self) -> Config:
        return self.gateway.setup.config

    @cached_property
    def needless_hooks(self) -> frozenset[str]:
        """Each would take a task and a turn of the loop. Where flows are watched, an addon may come at any time."""
        return frozenset() if self.gateway.watched else unheard_hooks()

    def client(self, peer: connection.Client) -> Client:
        known = self.clients.by_id.get(peer.id)
        if known:
            return known
        addons: Any = ctx.master.addons
        handler = addons.get("proxyserver").connections.get(peer.id)  # also if it came before the addon was loaded
        if handler and peer.timestamp_end is None:
            return self.clients.add(handler)
        return self.clients.uncounted(handler or self.handlers[peer.id])

    def destination(self, host: str, port: int, client: Client) -> Destination | None:
        """None if the caller may go anywhere. An app under `dragoman run` could go there by itself."""
        setup = self.gateway.setup
        is_reversed = isinstance(client.handler.client.proxy_mode, mode_specs.ReverseMode)
        if not setup.access.keys or setup.access.private_key or is_reversed:
            return None
        serves_others = not client.is_loopback or _listens_beyond_loopback()
        return Destination(_destinations(setup), host.lower().rstrip("."), port, serves_others)

    def destination_of(self, forward: Forward, client: Client) -> Destination | None:
        origin = forward.incoming.origin
        is_owners_choice = forward.moved or forward.incoming.trusted
        return None if is_owners_choice else self.destination(origin.host, origin.port, client)

    def client_connected(self, peer: connection.Client) -> None:
        client = self.client(peer)
        if is_explicit_proxy(peer):  # in other modes, it may be the server that speaks first
            self.await_first_request(client)

    def await_first_request(self, client: Client) -> None:
        client.became_idle()
        client.set_deadline(self.config.header_timeout, client.close)

    @property
    def busy(self) -> bool:
        if self.runner.has_callers or self.unfinished:
            return True
        sockets = filter(None, map(socket_of, self.handlers.values()))
        if any(socket.get_write_buffer_size() for socket in sockets):
            return True
        open_tunnels = (each for each in self.tunnels if each.client.connected)
        return any(time.time() - each.timeout_watchdog.last_activity < _TUNNEL_SILENCE for each in open_tunnels)


def is_explicit_proxy(peer: connection.Client) -> bool:
    """Whether it came to the port that is both the base URL and an HTTP proxy."""
    return isinstance(peer.proxy_mode, mode_specs.RegularMode | mode_specs.UpstreamMode)


def error_body(error: ApiError) -> bytes:
    return orjson.dumps(error.body())


def closing_error(error: ApiError) -> bytes:
    """A whole HTTP/1.1 reply, for a request so broken that no exchange was made of it."""
    body = error_body(error)
    headers = {"content-type": "application/json", "content-length": len(body), "connection": "close"} | error.headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {error.status} Error\r\n{lines}\r\n".encode() + body
