"""TLS towards a provider, on the standard library. For each token it costs a fraction of mitmproxy's TLS layer."""

import asyncio
import os
import ssl
from typing import Any, NamedTuple

import certifi
from mitmproxy import addonmanager, ctx
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.net import tls as mitmproxy_tls
from mitmproxy.proxy.layers.tls import TlsStartServerHook

_RECORD_SIZE = 16 * 1024
_HOOKS = ("tls_start_server", "tls_established_server", "tls_failed_server")
_OPTIONS_OF_MITMPROXYS_LAYER = (
    "ciphers_server",
    "client_certs",
    "tls_ecdh_curve_server",
    "tls_version_server_max",
    "tls_version_server_min",
)


def needs_mitmproxys_layer() -> bool:
    """Its TLS hooks hand an addon the pyOpenSSL connection, and some of its options are written for pyOpenSSL."""
    options: Any = ctx.options
    if mitmproxy_tls.log_master_secret or any(map(options.has_changed, _OPTIONS_OF_MITMPROXYS_LAYER)):
        return True
    manager: Any = ctx.master.addons
    addons: Any = addonmanager.traverse(manager.chain)  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
    return any(hasattr(addon, hook) for addon in addons if type(addon) is not TlsConfig for hook in _HOOKS)


def trust_only(ca_file: str, hook: TlsStartServerHook) -> None:
    """Give mitmproxy's layer a provider's `ca_file`."""
    assert hook.data.ssl_conn
    options: Any = ctx.options
    get_curve: Any = mitmproxy_tls.get_curve
    client_cert = os.path.expanduser(options.client_certs or "")
    if os.path.isdir(client_cert):
        client_cert = os.path.join(client_cert, f"{hook.data.conn.sni}.pem")
    context = mitmproxy_tls.create_proxy_server_context(
        method=mitmproxy_tls.Method.TLS_CLIENT_METHOD,
        min_version=mitmproxy_tls.Version[options.tls_version_server_min],
        max_version=mitmproxy_tls.Version[options.tls_version_server_max],
        cipher_list=tuple(options.ciphers_server.split(":")) if options.ciphers_server else None,
        ecdh_curve=get_curve(options.tls_ecdh_curve_server),
        verify=mitmproxy_tls.Verify.VERIFY_PEER,
        ca_path=None,
        ca_pemfile=ca_file,
        client_cert=client_cert if os.path.isfile(client_cert) else None,
        legacy_server_connect=False,
    )
    hook.data.ssl_conn.set_context(context)


class _Settings(NamedTuple):
    ca_file: str | None
    ca_folder: str | None
    is_insecure: bool
    protocols: tuple[str, ...]


_contexts: dict[_Settings, asyncio.Future[ssl.SSLContext]] = {}  # one for each ca_file and ALPN offer in use


def _make_context(settings: _Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False
    context.options |= ssl.OP_NO_RENEGOTIATION  # so that a write never has to wait for a read
    context.set_alpn_protocols(settings.protocols)
    if settings.is_insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        context.options |= ssl.OP_LEGACY_SERVER_CONNECT
    elif settings.ca_file or settings.ca_folder:
        context.load_verify_locations(settings.ca_file, settings.ca_folder)
    else:
        context.load_verify_locations(certifi.where())
    return context


async def client_context(ca_file: str | None, protocols: tuple[str, ...]) -> ssl.SSLContext:
    """Made once, on a thread, since loading the roots is slow."""
    options = ctx.options
    ca_folder = None if ca_file else options.ssl_verify_upstream_trusted_confdir
    settings = _Settings(ca_file or options.ssl_verify_upstream_trusted_ca, ca_folder, options.ssl_insecure, protocols)
    future = _contexts.get(settings)
    if future is None or (future.done() and future.exception()):
        future = asyncio.get_running_loop().run_in_executor(None, _make_context, settings)
        _contexts[settings] = future
    return await asyncio.shield(future)


def describe(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Certificate verify failed: {error.verify_message}"
    reason = getattr(error, "reason", None) or str(error)
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"):
        return "The remote server does not speak TLS"
    return f"TLS failed ({reason})"


class TlsSession:
    """It does no I/O. After each call, send what `output` gives."""

    def __init__(self, context: ssl.SSLContext, server_name: str) -> None:
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self.connection = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name.rstrip("."))
        self.is_established = False
        self.has_ended = False
        self.error: str | None = None  # why it ended, unless the peer ended it properly

    def output(self) -> bytes:
        return self._outgoing.read()

    def handshake(self, data: bytes | memoryview) -> None:
        self._incoming.write(data)
        try:
            self.connection.do_handshake()
        except ssl.SSLWantReadError:
            return
        except ssl.SSLError as error:
            self._end(error)
            return
        self.is_established = True

    def encrypt(self, data: bytes) -> None:
        try:
            self.connection.write(data)
        except ssl.SSLError as error:
            self._end(error)

    def decrypt(self, data: bytes | memoryview) -> bytes:
        incoming = self._incoming
        incoming.write(data)
        pieces: list[bytes] = []
        try:
            while incoming.pending:  # each read takes one whole record, so nothing stays behind in OpenSSL
                piece = self.connection.read(_RECORD_SIZE)
                if not piece:
                    self.has_ended = True
                    break
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._end(error)
        return b"".join(pieces)

    def _end(self, error: ssl.SSLError) -> None:
        self.has_ended = True
        if not isinstance(error, ssl.SSLZeroReturnError):
            self.error = describe(error)
