"""The fast front's direct way to a caller's socket, past mitmproxy's layers."""

import asyncio
import contextlib

from mitmproxy.proxy.layers.tls import ClientTLSLayer
from OpenSSL import SSL

_RECORD_SIZE = 16 * 1024
_CHUNK = 64 * 1024


class Wire:
    def __init__(self, socket: asyncio.Transport) -> None:
        self.socket = socket
        self.has_ended = False  # the caller has said that it will send no more

    def write(self, data: bytes) -> None:
        self.socket.write(data)

    def decode(self, data: bytes) -> bytes:
        return data


class TlsWire(Wire):
    """Shares the session of mitmproxy's TLS layer, so either can take over from the other at any byte."""

    def __init__(self, socket: asyncio.Transport, layer: ClientTLSLayer) -> None:
        super().__init__(socket)
        self._layer = layer

    def write(self, data: bytes) -> None:
        session = self._layer.tls
        try:
            sent = session.send(data)  # one record, whose size the caller may have limited
            if sent < len(data):
                session.sendall(data[sent:])
        except SSL.Error:
            self.socket.abort()
            return
        records = session.bio_read(_CHUNK)
        self.socket.write(records)
        with contextlib.suppress(SSL.WantReadError):
            while len(records) == _CHUNK:
                records = session.bio_read(_CHUNK)
                self.socket.write(records)

    def decode(self, data: bytes) -> bytes:
        session = self._layer.tls
        session.bio_write(data)
        pieces: list[bytes] = []
        try:
            while True:
                pieces.append(session.recv(_RECORD_SIZE))
        except SSL.WantReadError:
            pass
        except SSL.Error:
            self.has_ended = True
        return b"".join(pieces)
