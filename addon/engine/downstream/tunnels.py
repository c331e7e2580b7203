"""Decides what a connection becomes: opened TLS for the hosts to intercept, and an untouched tunnel for all others."""

import re

from mitmproxy import http
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import commands, events, layer, mode_specs
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import TCPLayer
from mitmproxy.proxy.layers.tls import parse_client_hello
from mitmproxy.tls import ClientHello

from ....providers.errors import bad_gateway
from ..engine import Engine, error_body, from_loopback
from ..internals import EventLayer, HttpLayer, HTTPMode, HttpUpstreamProxy
from .fast_front import FastFront

# Node 20 knows no proxies, so `dragoman run` connects its sockets to ours, and has them begin with this line.
_PREAMBLE = re.compile(rb"DRAGOMAN-TO ([!-~]{1,255}) (\d{1,5})\n")


def _untouched(context: Context) -> layer.Layer:
    assert context.server.address
    Engine.current.tunnelling.add(Engine.current.handler(context.client))
    proxy = None if context.server.via else Engine.current.proxies.find(True, *context.server.address[:2])
    if proxy is None or context.server.connected:
        return TCPLayer(context, ignore=True)
    context.server.via = proxy.via
    stack = HttpUpstreamProxy.make(context, True)
    stack /= TCPLayer(context, ignore=True)
    return stack[0]


def open_tunnel(context: Context) -> layer.CommandGenerator[tuple[layer.Layer | None, http.Response | None]]:
    """The layer for a CONNECT, or the reply that refuses it. It connects first, for servers that speak first."""
    assert context.server.address
    engine, (host, port) = Engine.current, context.server.address[:2]
    if engine.gateway.setup.intercepts(host, port):
        return layer.NextLayer(context), None
    if not engine.proxies.find(True, host, port) and (error := (yield commands.OpenConnection(context.server))):
        body = error_body(bad_gateway(f"Cannot connect to {host}:{port}: {error}", "upstream_unreachable"))
        return None, http.Response.make(502, body, {"content-type": "application/json"})
    return _untouched(context), None


class _Redirected(EventLayer):
    """Takes the preamble off, and goes on as a transparent proxy would."""

    def __init__(self, context: Context, preamble_size: int) -> None:
        super().__init__(context)
        self._unread, self._inner = preamble_size, layer.NextLayer(context)

    def on_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if self._unread and isinstance(event, events.DataReceived):
            event.data, self._unread = event.data[self._unread :], max(self._unread - len(event.data), 0)
            if not event.data:
                return
        yield from self._inner.handle_event(event)


class NeedMoreData(Exception):
    """More of the client's first bytes are needed."""


def _hello(data: bytes) -> ClientHello | None:
    try:
        if len(data) >= 3 and not starts_like_tls_record(data):
            return None
        hello = parse_client_hello(data) if len(data) >= 3 else None
    except ValueError:
        return None
    if hello is None and len(data) < 65536 and data[:1] == b"\x16":
        raise NeedMoreData
    return hello


def choose_layer(context: Context, data: bytes) -> layer.Layer | None:
    """None leaves the choice to mitmproxy."""
    gateway, mode = Engine.current.gateway, context.client.proxy_mode
    setup = gateway.setup
    if context.client.tls or context.client.transport_protocol != "tcp" or isinstance(mode, mode_specs.ReverseMode):
        return None
    hello = _hello(data)
    if context.server.address is None:
        if (found := _PREAMBLE.match(data)) and setup.intercepts(host := found[1].decode(), port := int(found[2])):
            context.server.address = host, port
            return _Redirected(context, found.end())
        if hello:
            return None
        is_plain = isinstance(mode, mode_specs.RegularMode) and setup.config.fast_path and not gateway.watched
        return FastFront(context) if is_plain else None
    host, port = context.server.address[:2]
    if setup.intercepts(host, port):
        return None
    if any(isinstance(each, HttpLayer) for each in context.layers):  # a CONNECT, which was checked
        return _untouched(context)
    if hello and hello.sni and setup.intercepts(hello.sni, port):
        return None
    # SOCKS lets the caller choose any address and carries no client key, so only HTTP, which can, gets through.
    guarded = setup.client_keys or (setup.loopback_only and not from_loopback(context.client))
    if isinstance(mode, mode_specs.Socks5Mode) and guarded:
        return HttpLayer(context, HTTPMode.transparent)
    return _untouched(context) if hello else None
