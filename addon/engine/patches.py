"""All that Dragoman replaces in mitmproxy. tests/addon/test_internals.py names each of these."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

from mitmproxy import addonmanager, http
from mitmproxy.proxy import mode_servers, server
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import http as http_layers
from mitmproxy.utils import typecheck
from OpenSSL import crypto

from . import scripts
from .downstream import connections
from .downstream.flow_front import FlowFront
from .downstream.listener import Listener
from .engine import Engine
from .internals import http1_module

_MAX_CONNECTIONS_PER_ADDRESS = 1000  # of one client; mitmproxy's 5 would queue an HTTP/2 client's streams
_stock_handler_init = server.ConnectionHandler.__init__
# mitmproxy has the same key and certificate loaded for each TLS connection, which costs as much as the handshake.
_loaded_certificate = lru_cache(maxsize=128)(crypto.X509.from_cryptography)
_loaded_key = lru_cache(maxsize=8)(crypto.PKey.from_cryptography_key)


def _handler_init(handler: server.ConnectionHandler, context: Context) -> None:
    _stock_handler_init(handler, context)
    handler.max_conns.default_factory = lambda: asyncio.Semaphore(_MAX_CONNECTIONS_PER_ADDRESS)
    Engine.current.handlers[context.client.id] = handler


def _check_types(message: http.MessageData) -> None:
    """mitmproxy's check raises and catches for each None. The traceback's cycle keeps every body in memory."""
    for field in fields(message):
        kind: Any = field.type
        value = getattr(message, field.name)
        if not isinstance(value, kind):
            typecheck.check_option_type(field.name, value, kind)


class Patch(NamedTuple):
    owner: Any
    name: str
    replacement: Any


PATCHES = (
    Patch(http_layers, "HttpStream", FlowFront),
    Patch(http_layers, "Http1Server", connections.Http1Server),
    Patch(http_layers, "Http1Client", connections.Http1Client),
    Patch(http_layers, "Http2Server", connections.Http2Server),
    Patch(http1_module, "ChunkedReader", connections.ChunkedReader),
    Patch(http1_module, "make_error_response", connections.make_error_response),
    Patch(http.MessageData, "__post_init__", _check_types),
    Patch(server.ConnectionHandler, "__init__", _handler_init),
    Patch(addonmanager.AddonManager, "invoke_addon", scripts.invoke_addon),
    Patch(crypto.PKey, "from_cryptography_key", _loaded_key),
    Patch(crypto.X509, "from_cryptography", _loaded_certificate),
)
# Read once, on import, so that reloading the script doesn't take a patch for the original.
# Under `python -O`, mitmproxy has no `__post_init__`.
_ORIGINALS = [getattr(patch.owner, patch.name, patch.replacement) for patch in PATCHES]


def install(engine: Engine) -> Callable[[], None]:
    """Returns the function that undoes it."""
    Engine.current = engine
    for patch in PATCHES:
        setattr(patch.owner, patch.name, patch.replacement)

    def uninstall() -> None:
        engine.runner.close()
        if Engine.current is engine:
            for patch, original in zip(PATCHES, _ORIGINALS, strict=True):
                setattr(patch.owner, patch.name, original)

    return uninstall


def listen_on(sockets: list[socket.socket]) -> None:
    """Have mitmproxy use sockets that are already bound, as workers must. Only Dragoman's own commands do this."""
    owner: Any = mode_servers.AsyncioServerInstance
    stock_listen = owner.listen

    async def listen(instance: Any, host: str, port: int) -> list[Listener]:
        if instance.mode.custom_listen_port is not None:
            return await stock_listen(instance, host, port)
        return [Listener(each, instance.handle_stream) for each in sockets]

    owner.listen = listen
