"""Decides whether Dragoman itself answers a WebSocket that carries calls for models."""

import base64
import hashlib

from ...providers.core.errors import ApiError
from ..incoming import Incoming
from .gateway import Gateway

_ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455


def wants_socket(incoming: Incoming) -> bool:
    return incoming.method == "GET" and "websocket" in incoming.headers.get("upgrade", "").lower()


def must_see_calls(gateway: Gateway, moved: bool) -> bool:
    """Only its messages name the model, so a forwarded socket would carry them past all of these."""
    setup = gateway.setup
    may_route = not moved and (setup.router.routes or setup.router.forced or setup.refuses_unrouted)
    has_rules = setup.filters or any(rule.reads_body or rule.methods for rule in setup.rules)
    has_limits = any(key.is_limited or key.models is not None for key in setup.access.keys)
    return bool(may_route or has_rules or has_limits or gateway.records or gateway.replay is not None)


def accepting_headers(incoming: Incoming) -> dict[str, str]:
    key = incoming.headers.get("sec-websocket-key")
    if not key or incoming.headers.get("sec-websocket-version") != "13":
        message = "A WebSocket needs the headers Sec-WebSocket-Key, and Sec-WebSocket-Version: 13."
        raise ApiError(426, message, code="websocket_not_supported", headers={"sec-websocket-version": "13"})
    digest = hashlib.sha1((key + _ACCEPT_SUFFIX).encode(errors="replace"), usedforsecurity=False).digest()
    return {"upgrade": "websocket", "sec-websocket-accept": base64.b64encode(digest).decode()}


def uncountable() -> ApiError:
    message = "This client key has limits, and Dragoman cannot count what is spent through this WebSocket."
    return ApiError(403, message, code="websocket_not_counted")


def hidden_from_scripts() -> ApiError:
    message = "This proxy's scripts would not see the calls on a WebSocket. Send the request as a POST."
    return ApiError(426, message, code="websocket_not_supported")
