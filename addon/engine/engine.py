"""What the fronts share, and the connection's side of a client."""

import time
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import orjson
from mitmproxy import connection, ctx
from mitmproxy.proxy import server

from ...providers.errors import ApiError
from ..config.patterns import is_loopback
from ..exchange.gateway import Gateway
from .driver import Runner
from .internals import socket_of
from .upstream.pool import Pool
from .upstream.proxies import UpstreamProxies


class Engine:
    current: "Engine"  # mitmproxy makes the layers itself, so they find it here

    def __init__(self, gateway: Gateway, own_ports: set[int]) -> None:
        self.gateway = gateway
        self.proxies = UpstreamProxies(own_ports)
        self.runner = Runner(Pool(self.proxies))
        self.handlers = WeakValueDictionary[str, server.ConnectionHandler]()  # by the client's id
        self.unfinished = WeakSet[object]()  # requests that have no driver: still arriving, or being relayed
        self.tunnelling = WeakSet[server.ConnectionHandler]()

    def handler(self, client: connection.Client) -> server.ConnectionHandler:
        addons: Any = ctx.master.addons  # it knows the clients that came before the addon was loaded
        return self.handlers.get(client.id) or addons.get("proxyserver").connections[client.id]

    @property
    def busy(self) -> bool:
        sockets = filter(None, map(socket_of, self.handlers.values()))
        # Nothing shows when a tunnel's work is done, but that it falls silent.
        open_tunnels = (each for each in self.tunnelling if each.client.connected)
        is_talking = any(time.time() - each.timeout_watchdog.last_activity < 2 for each in open_tunnels)
        unsent = any(socket.get_write_buffer_size() for socket in sockets)
        return bool(self.runner.drivers or self.unfinished or unsent or is_talking)


def from_loopback(client: connection.Client) -> bool:
    return is_loopback(client.peername[0].partition("%")[0])


def error_body(error: ApiError) -> bytes:
    return orjson.dumps(error.body())


def closing_error(error: ApiError) -> bytes:
    """A whole HTTP/1.1 reply, for a request so broken that no exchange was made of it."""
    body = error_body(error)
    head = b"HTTP/1.1 %d Error\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    return head % (error.status, len(body)) + body
