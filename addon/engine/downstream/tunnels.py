"""Decides what a connection becomes: opened TLS for the hosts to intercept, and an untouched tunnel for all others."""

import re

from mitmproxy import ctx, http
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import commands, events, layer, mode_specs
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import TCPLayer
from mitmproxy.proxy.layers.tls import ClientTLSLayer, parse_client_hello
from mitmproxy.tls import ClientHello

from ....providers.core.errors import ApiError
from ....providers.core.steps import Origin
from ...config.patterns import ip_address
from ..engine import Engine, error_body, is_explicit_proxy
from ..internals import Commands, EventLayer, HttpLayer, HTTPMode, HttpUpstreamProxy
from .admission import too_many_connections
from .fast_front import FastFront
from .forwarding import connect_error
from .heads import PLAIN_STARTS
from .listener_tls import PlainHttpRefusal
from .waiting import refusal_before, refusal_once_connected

# Node 20 knows no proxies, so `dragoman run` connects its sockets to ours, and has them begin with this line.
_PREAMBLE = re.compile(rb"DRAGOMAN-TO ([!-~]{1,255}) (\d{1,5}) ([!-~]{1,255})\n")
_MAX_CLIENT_HELLO = 64 * 1024


def _untouched(context: Context) -> layer.Layer:
    assert context.server.address
    engine = Engine.current
    engine.tunnels.add(engine.client(context.client).handler)
    proxy = None if context.server.via else engine.proxies.find(True, *context.server.address[:2])
    if proxy is None or context.server.connected:
        return TCPLayer(context, ignore=True)
    context.server.via = proxy.via
    stack = HttpUpstreamProxy.make(context, True)
    stack /= TCPLayer(context, ignore=True)
    return stack[0]


def refusing_response(error: ApiError) -> http.Response:
    return http.Response.make(error.status, error_body(error), {"content-type": "application/json", **error.headers})


def open_tunnel(context: Context) -> layer.CommandGenerator[layer.Layer | http.Response]:
    """The layer for a CONNECT, or the reply that refuses it. It connects first, for servers that speak first."""
    assert context.server.address
    engine = Engine.current
    host, port = context.server.address[:2]
    client = engine.client(context.client)
    destination = engine.destination(host, port, client)
    if engine.gateway.setup.intercepts(host, port):
        if not (ctx.options.ignore_hosts or ctx.options.allow_hosts or ctx.options.tcp_hosts):
            engine.await_first_request(client)
        elif refusal := (yield from refusal_before(destination)):  # mitmproxy might relay it unread
            return refusing_response(refusal)
        return layer.NextLayer(context)
    if engine.gateway.tally:
        engine.gateway.tally.note_other_host(host, port)
    if not client.has_slot:
        return refusing_response(too_many_connections())
    if refusal := (yield from refusal_before(destination)):
        return refusing_response(refusal)
    if not engine.proxies.find(True, host, port):
        error = yield commands.OpenConnection(context.server)
        if error:
            return refusing_response(connect_error(f"Cannot connect to {host}:{port}: {error}"))
        if refusal := refusal_once_connected(destination, context.server):
            yield commands.CloseConnection(context.server)
            return refusing_response(refusal)
    return _untouched(context)


class _Redirected(EventLayer):
    """Takes the preamble off, and goes on as a transparent proxy would."""

    def __init__(self, context: Context, preamble_size: int) -> None:
        super().__init__(context)
        self._left_to_skip = preamble_size
        self._inner = layer.NextLayer(context)

    def on_event(self, event: events.Event) -> Commands:
        if self._left_to_skip and isinstance(event, events.DataReceived):
            skipped = min(self._left_to_skip, len(event.data))
            self._left_to_skip -= skipped
            event.data = event.data[skipped:]
            if not event.data:
                return
        yield from self._inner.handle_event(event)


class NeedMoreData(Exception):
    """More of the client's first bytes are needed."""


def _begins_with_tls(data: bytes) -> bool:
    if data.startswith(b"\x16") and len(data) < 3:
        raise NeedMoreData
    return starts_like_tls_record(data)


def _client_hello(data: bytes) -> ClientHello | None:
    if not _begins_with_tls(data):
        return None
    try:
        hello = parse_client_hello(data)
    except ValueError:
        return None
    if hello is None and len(data) < _MAX_CLIENT_HELLO:
        raise NeedMoreData
    return hello


def _may_take_fast_front(context: Context) -> bool:
    gateway = Engine.current.gateway
    is_regular = isinstance(context.client.proxy_mode, mode_specs.RegularMode)
    return is_regular and gateway.setup.config.fast_path and not gateway.watched


def _first_layer(context: Context, data: bytes) -> layer.Layer | None:
    """For a new connection to Dragoman's own port."""
    engine = Engine.current
    setup = engine.gateway.setup
    hello = _client_hello(data)
    if setup.config.listener_tls and is_explicit_proxy(context.client):
        if not hello:
            return PlainHttpRefusal(context)
        if not _may_take_fast_front(context):
            return None
        tls = ClientTLSLayer(context)
        tls.child_layer = FastFront(context, tls)
        return tls
    preamble = _PREAMBLE.match(data)
    if preamble:
        address = (preamble[1].decode(), int(preamble[2]))
        if setup.intercepts(*address):
            context.server.address = address
            engine.client(context.client).tunnel_keys += (preamble[3].decode(),)
            return _Redirected(context, preamble.end())
    if hello or not _may_take_fast_front(context):
        return None
    return HttpLayer(context, HTTPMode.regular) if data.startswith(b"CONNECT ") else FastFront(context)


def _layer_inside_tls(context: Context, data: bytes) -> layer.Layer | None:
    tls = context.layers[-1]
    address = context.server.address
    if not (address and isinstance(tls, ClientTLSLayer) and data.startswith(PLAIN_STARTS)):
        return None
    if not _may_take_fast_front(context) or context.client.alpn == b"h2" or ctx.options.tcp_hosts:
        return None
    is_nested = sum(isinstance(each, ClientTLSLayer) for each in context.layers) > 1
    is_tunnelled = any(isinstance(each, HttpLayer) for each in context.layers)
    host = address[0].lower().rstrip(".")
    if is_nested or (ip_address(host) and not is_tunnelled):  # the latter is known by the name in its requests
        return None
    return FastFront(context, tls, Origin(True, host, address[1]))


def _only_http(context: Context) -> layer.Layer | None:
    """With client keys, what is not HTTP is not relayed to an intercepted host: only requests are checked."""
    options = ctx.options
    is_left_to_options = options.ignore_hosts or options.allow_hosts or options.tcp_hosts
    if Engine.current.gateway.setup.access.keys and context.server.address and not is_left_to_options:
        return HttpLayer(context, HTTPMode.transparent)
    return None


def _layer_for_destination(context: Context, data: bytes, host: str, port: int) -> layer.Layer | None:
    engine = Engine.current
    setup = engine.gateway.setup
    if setup.intercepts(host, port):
        return None if _begins_with_tls(data) else _only_http(context)
    hello = _client_hello(data)
    if any(isinstance(each, HttpLayer) for each in context.layers):  # a CONNECT, which was checked
        return _untouched(context)
    if hello and hello.sni and setup.intercepts(hello.sni, port):
        return None
    # SOCKS lets the caller choose any address and carries no client key, so only HTTP, which can, gets through.
    needs_key = setup.access.keys or setup.access.private_key
    is_guarded = needs_key or (setup.access.loopback_only and not engine.client(context.client).is_loopback)
    if isinstance(context.client.proxy_mode, mode_specs.Socks5Mode) and is_guarded:
        return HttpLayer(context, HTTPMode.transparent)
    return _untouched(context) if hello else None


def choose_layer(context: Context, data: bytes) -> layer.Layer | None:
    """None leaves the choice to mitmproxy."""
    client = context.client
    if client.transport_protocol != "tcp" or isinstance(client.proxy_mode, mode_specs.ReverseMode):
        return None
    if client.tls:
        opens_tls = not isinstance(context.layers[-1], ClientTLSLayer) and _client_hello(data)  # in our port's own TLS
        return None if opens_tls else _layer_inside_tls(context, data) or _only_http(context)
    if context.server.address is None:
        return _first_layer(context, data)
    return _layer_for_destination(context, data, *context.server.address[:2])
