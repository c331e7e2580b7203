"""TLS on Dragoman's own port, for `listen: https://...`."""

import logging
import os
from functools import lru_cache

from mitmproxy.proxy import commands, events
from OpenSSL import SSL

from ....providers.core.errors import ApiError
from ...config.schema import Tls
from ..engine import closing_error
from ..internals import Commands, EventLayer

logger = logging.getLogger("dragoman")

_last_good: dict[tuple[str, str], SSL.Context] = {}  # for the one pair of files in use


def _choose_protocol(_: SSL.Connection, offers: list[bytes]) -> bytes:
    """mitmproxy takes CONNECT only over HTTP/1."""
    return b"http/1.1" if b"http/1.1" in offers else SSL.NO_OVERLAPPING_PROTOCOLS  # pyright: ignore[reportReturnType]


@lru_cache(1)
def _load(cert_file: str, key_file: str, _modified: tuple[int, int]) -> SSL.Context | None:
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_cipher_list(b"ECDHE+AESGCM:ECDHE+CHACHA20")
    context.set_options(SSL.OP_NO_RENEGOTIATION)
    context.set_alpn_select_callback(_choose_protocol)
    try:
        context.use_certificate_chain_file(cert_file)
        context.use_privatekey_file(key_file)
        context.check_privatekey()
    except SSL.Error as error:
        logger.warning("%s and %s are not a usable pair, so the earlier ones stay: %s", cert_file, key_file, error)
        return None
    return context


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def server_context(files: Tls) -> SSL.Context | None:
    """A renewed certificate is used from the next connection on."""
    paths = (str(files.cert_file), str(files.key_file))
    context = _load(*paths, (_modified(paths[0]), _modified(paths[1])))
    if context:
        _last_good[paths] = context
    return _last_good.get(paths)


def accept(files: Tls) -> SSL.Connection | None:
    context = server_context(files)
    if context is None:
        return None
    connection = SSL.Connection(context)
    connection.set_accept_state()
    return connection


class PlainHttpRefusal(EventLayer):
    _has_answered = False

    def on_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(self.context.client)
        elif isinstance(event, events.DataReceived) and not self._has_answered:
            self._has_answered = True
            error = ApiError(400, "This port speaks TLS. Use https:// in its address.", code="tls_required")
            yield commands.SendData(self.context.client, closing_error(error))
            yield commands.CloseTcpConnection(self.context.client, half_close=True)
