"""Every private name of mitmproxy, h11 and asyncio that Dragoman uses.

None of them is a stable interface. tests/addon/test_internals.py names each, so an upgrade that moves one fails there.
"""

# pyright: reportPrivateUsage=false, reportPrivateImportUsage=false
import asyncio
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import connection, master
from mitmproxy.proxy import commands, events, layer, server
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    GetHttpConnection,
    Http1Client,
    Http1Server,
    Http2Client,
    Http2Server,
    HttpEvent,
    HttpLayer,
    HTTPMode,
    HttpStream,
    ReceiveHttp,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    RequestProtocolError,
    RequestTrailers,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
    ResponseTrailers,
    SendHttp,
    _http1,
)
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy

from .read_gate import ReadGate

__all__ = [
    "ChunkedReader",
    "ErrorCode",
    "GetHttpConnection",
    "HTTPMode",
    "Http1Client",
    "Http1Server",
    "Http2Client",
    "Http2Server",
    "HttpEvent",
    "HttpLayer",
    "HttpStream",
    "HttpUpstreamProxy",
    "ReceiveBuffer",
    "ReceiveHttp",
    "RequestData",
    "RequestEndOfMessage",
    "RequestHeaders",
    "RequestProtocolError",
    "RequestTrailers",
    "ResponseData",
    "ResponseEndOfMessage",
    "ResponseHeaders",
    "ResponseProtocolError",
    "ResponseTrailers",
    "SendHttp",
]

http1_module = _http1

type Commands = layer.CommandGenerator[None]

_pending_wakeups = set[asyncio.Task[None]]()  # the event loop holds tasks only weakly


class EventLayer(layer.Layer):
    """A layer that writes `on_event` in place of mitmproxy's `_handle_event`. It goes first among the base classes."""

    def on_event(self, event: events.Event) -> Commands:
        """By default, what the next base class does."""
        stock: Any = super()
        return stock._handle_event(event)

    def _handle_event(self, event: events.Event) -> Commands:
        return self.on_event(event)


def wake(handler: server.ConnectionHandler, target: layer.Layer) -> None:
    """Give a layer a turn from outside, as when a provider's bytes have arrived. It gets a `Wakeup` event."""
    command = commands.RequestWakeup(0)
    for outer, inner in pairwise(target.context.layers):
        if isinstance(outer, HttpLayer):
            outer.command_sources[command] = inner
    task = asyncio.Task(handler.server_event(events.Wakeup(command)), loop=asyncio.get_running_loop(), eager_start=True)
    if not task.done():  # the handler is busy with another event
        _pending_wakeups.add(task)
        task.add_done_callback(_pending_wakeups.discard)


def socket_of(handler: server.ConnectionHandler) -> asyncio.Transport | None:
    """The client's. Some of mitmproxy's modes have no socket."""
    io = handler.transports.get(handler.client)
    return getattr(io and io.writer, "transport", None)


def read_gate_of(handler: server.ConnectionHandler, peer: connection.Connection | None = None) -> ReadGate | None:
    """The client's, unless `peer` is given. The first call puts it between the socket and mitmproxy's reader."""
    io = handler.transports.get(peer or handler.client)
    if io is None or not isinstance(io.reader, asyncio.StreamReader):
        return None
    reader: Any = io.reader
    if isinstance(reader._transport, ReadGate):
        return reader._transport
    gate = ReadGate(reader._transport)
    if reader._paused:
        gate.pause_reading()
    reader._transport = gate
    return gate


def is_reader_empty(handler: server.ConnectionHandler) -> bool:
    """Whether mitmproxy has taken all that the client has sent so far."""
    io: Any = handler.transports.get(handler.client)
    return io is not None and not io.reader._buffer


def divert_reads(transport: asyncio.Transport, receiver: Callable[[bytes], None]) -> None:
    """Have a socket's bytes go straight to `receiver`, and not to the `StreamReader` that mitmproxy awaits."""
    vars(transport.get_protocol())["data_received"] = receiver


def restore_reads(protocol: asyncio.BaseProtocol) -> None:
    vars(protocol).pop("data_received", None)


def set_read_size(transport: asyncio.Transport, size: int) -> None:
    """In each turn of the loop, asyncio takes so much from each socket that is ready, before any of it is handled."""
    vars(transport)["max_size"] = size


def remove_legacy_log_handler(proxy: master.Master) -> None:
    """Each `Master` adds one, which turns every log record into a deprecated hook."""
    proxy._legacy_log_events.uninstall()
