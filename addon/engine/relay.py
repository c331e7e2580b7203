"""Forwards a request, whose body is at hand, on a connection of Dragoman's own pool."""

from mitmproxy import ctx

from ...providers.core.errors import ApiError
from ...providers.core.steps import Head, Offload, Read, ReadHead, Respond, Steps, Write
from ..access.destinations import Destination
from ..exchange.forwarding import Forward
from ..rules.edits import edited
from .upstream.reply_buffer import RelayedCall

_HOP_HEADERS = ("connection", "keep-alive", "proxy-connection", "transfer-encoding", "content-length")


def _end_to_end(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _HOP_HEADERS}


def relay(forward: Forward, body: bytes, destination: Destination | None) -> Steps[None]:
    """Raises if the reply fails to come, or breaks off."""
    plain = forward.call(body)
    headers = _end_to_end(plain.headers)
    if forward.moved:
        headers["host"] = plain.origin.authority
    call = RelayedCall(plain.origin, plain.method, plain.path, plain.body, headers, destination=destination)
    failure = None
    forward.sent(body)
    try:
        if destination:
            yield Offload(destination.check)
        yield call
        yield from _relay_reply(forward, call)
    except ApiError as error:
        failure = error
        raise
    finally:
        forward.ended(failure)
        del failure  # its traceback has this frame


def _relay_reply(forward: Forward, call: RelayedCall) -> Steps[None]:
    timeout = ctx.options.tcp_timeout
    head: Head = yield ReadHead(call, timeout)
    forward.saw(head)
    yield Respond(head.status, edited(_end_to_end(head.headers), forward.reply))
    read = Read(call, timeout)
    while data := (yield read):
        forward.saw(data)
        yield Write(data)
