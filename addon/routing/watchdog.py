"""Tells a frozen replica from one that is slow to answer, so that its calls need not wait for the route's timeout."""

import time
from collections.abc import Callable

from ...providers.core.errors import ApiError
from ...providers.core.steps import Background, HangUp, ReadHead, Sleep, Steps, Watch
from .upstreams import Replica

_PING_INTERVAL = 5  # seconds, as is the following
_PING_TIMEOUT = 10


def _answers_ping(replica: Replica) -> Steps[bool]:
    """Any status will do, so no key is sent. A server that refuses new connections may be finishing its calls."""
    call = replica.provider.call("/")
    try:
        yield call
        yield ReadHead(call, _PING_TIMEOUT)
    except ApiError as error:
        return error.code != "upstream_timeout"
    return True


def _ping_while_busy(replica: Replica) -> Steps[None]:
    try:
        while replica.calls:
            quiet_since = time.monotonic()
            yield Sleep(_PING_INTERVAL)
            if not replica.calls or replica.served_at > quiet_since:
                continue
            has_answered = yield from _answers_ping(replica)
            yield HangUp()
            if not has_answered and replica.served_at < quiet_since:
                replica.frozen_at = time.monotonic()
    finally:
        replica.is_watched = False


def watch(replica: Replica, can_move: Callable[[], bool]) -> Steps[None]:
    """Ends the wait for a replica that turns out to be frozen, provided that the request can go elsewhere."""
    began = time.monotonic()

    def check() -> ApiError | None:
        if replica.frozen_at > began and can_move():
            message = f"{replica.address} answered neither the call nor, within {_PING_TIMEOUT} seconds, a ping."
            return ApiError(504, message, code="upstream_timeout", upstream=True)
        return None

    yield Watch(check)
    if not replica.is_watched:
        replica.is_watched = True
        yield Background(_ping_while_busy(replica))
