"""Forwards a request, whose body is at hand, on a connection of Dragoman's own pool."""

from mitmproxy import ctx

from ...providers.core.errors import ApiError
from ...providers.core.steps import BreakOff, Delegate, Head, Offload, Read, ReadHead, Respond, Steps, Write
from ..access.destinations import Destination
from ..config.patterns import is_loopback
from ..exchange.forwarding import Forward
from ..exchange.gateway import Gateway
from ..rules.edits import edited
from .engine import error_body
from .upstream.reply_buffer import RelayedCall

_HOP_HEADERS = ("connection", "keep-alive", "proxy-connection", "transfer-encoding")
_WITHOUT_BODY = (204, 304)


class _BrokenOff(ApiError):
    """A failure after the reply's head has gone to the caller."""


def _end_to_end(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _HOP_HEADERS}


def is_plain_model_call(forward: Forward, gateway: Gateway) -> bool:
    """Others are left to mitmproxy, which under `run` also passes on that a server of the app's own is not there."""
    incoming = forward.incoming
    is_apps_own = gateway.setup.access.private_key and is_loopback(incoming.origin.host)
    is_for_model = forward.report is not None and forward.report.trace.endpoint != "other"
    return is_for_model and incoming.method == "POST" and not is_apps_own


def relayed_reply(forward: Forward, body: bytes, destination: Destination | None) -> Steps[None]:
    """`relay`, with a failure told as HTTP tells it."""
    try:
        yield from relay(forward, body, destination)
    except _BrokenOff:
        yield BreakOff()
    except ApiError as error:
        yield Respond(error.status, {"content-type": "application/json"} | error.headers, error_body(error))


def relay(forward: Forward, body: bytes, destination: Destination | None) -> Steps[None]:
    """Raises if the reply fails to come, or breaks off."""
    plain = forward.call(body)
    headers = _end_to_end(plain.headers)
    if forward.moved:
        headers["host"] = plain.origin.authority
    call = RelayedCall(plain.origin, plain.method, plain.path, plain.body, headers, destination=destination)
    forward.sent(body)
    try:
        if destination:
            yield Offload(destination.check)
        yield call
        yield from _relay_reply(forward, call)
    except ApiError as error:
        forward.ended(error)
        raise
    finally:
        forward.ended()


def _relay_reply(forward: Forward, call: RelayedCall) -> Steps[None]:
    timeout = ctx.options.tcp_timeout
    head: Head = yield ReadHead(call, timeout)
    forward.saw(head)
    headers = edited(_end_to_end(head.headers), forward.reply)
    if head.status in _WITHOUT_BODY:
        yield Respond(head.status, edited(headers, {"content-length": None}), b"")
        return
    yield Respond(head.status, headers)
    try:
        yield Delegate(_relay_body(forward, Read(call, timeout)))
    except ApiError as error:
        raise _BrokenOff(error.status, error.message, code=error.code, upstream=error.upstream) from None


def _relay_body(forward: Forward, read: Read) -> Steps[None]:
    while data := (yield read):
        forward.saw(data)
        yield Write(data)
