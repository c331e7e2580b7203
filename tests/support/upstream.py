"""A loopback server that plays replies over HTTP/1.1 or HTTP/2, with or without TLS."""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11


@dataclass
class Asked:
    method: str
    path: str
    headers: dict
    body: bytes
    protocol: str = "http/1.1"

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A piece is bytes, seconds to wait, or an Event to wait for.

    `end` is clean, drop (close without ending) or hold (wait for the peer to leave). Without a status, no head is
    sent and the pieces go out unframed.
    """

    pieces: Iterable = ()
    status: int | None = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})
    end: str = "clean"


def as_json(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Reply([json.dumps(value).encode()], status, {"content-type": "application/json", **named})


def event(value):
    name = f"event: {value['type']}\n" if isinstance(value, dict) and "type" in value else ""
    return f"{name}data: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}\n\n".encode()


def as_events(values, status=200, end="clean"):
    pieces = (event(value) if isinstance(value, dict | str) else value for value in values)
    return Reply(
        list(pieces) if isinstance(values, list) else pieces, status, {"content-type": "text/event-stream"}, end
    )


FAREWELL = b"a graceful GOAWAY, as a piece of an HTTP/2 reply"
SILENCE = Reply(status=None, end="hold")


class Script:
    """Answers with its replies in turn, then repeats the last. A reply may be a function of the request."""

    def __init__(self, *replies):
        self.play(*replies)

    def play(self, *replies):
        self.replies, self.asked = list(replies), []
        self.hung_up = threading.Event()

    @property
    def last(self):
        return self.asked[-1]

    def answer(self, asked):
        self.asked.append(asked)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply(asked) if callable(reply) else reply


def _waited(piece):
    if isinstance(piece, threading.Event):
        piece.wait(20)
    elif not isinstance(piece, bytes):
        time.sleep(piece)
    return not isinstance(piece, bytes)


class Upstream(Script):
    def __init__(self, certificate=None, http2=False, port=0, host="127.0.0.1"):
        super().__init__(as_json({"error": "nothing was scripted"}, 500))
        self.pages = {}  # by path. Neither they nor `run`'s question about a window take a turn of the script.
        self._listener = socket.create_server((host, port), backlog=512)
        self.port, self.connections, self._tls = self._listener.getsockname()[1], [], None
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate)
            self._tls.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
        threading.Thread(target=self._accept, daemon=True).start()

    def answer(self, asked):
        if asked.path in self.pages:
            return as_json(self.pages[asked.path])
        if asked.path.startswith("/v1/models/") and asked.headers.get("user-agent") == "dragoman":
            return as_json({"error": "not found"}, 404)
        return super().answer(asked)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self.connections]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, peer):
        with contextlib.suppress(OSError, h11.ProtocolError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = self._tls.wrap_socket(peer, server_side=True) if self._tls else peer
            self.connections.append(peer)
            with peer:
                if self._tls and peer.selected_alpn_protocol() == "h2":
                    return _Http2(self, peer).serve()
                while (asked := self._read(peer)) and self._send(peer, self.answer(asked)):
                    pass

    def _read(self, peer):
        parser, body = h11.Connection(h11.SERVER, max_incomplete_event_size=2**20), []
        while not isinstance(found := parser.next_event(), h11.EndOfMessage):
            if found is h11.NEED_DATA:
                parser.receive_data(peer.recv(2**18))
            elif isinstance(found, h11.Request):
                head = found
            elif isinstance(found, h11.Data):
                body.append(found.data)
            else:
                return None
        headers = {name.decode(): value.decode() for name, value in head.headers}
        return Asked(head.method.decode(), head.target.decode(), headers, b"".join(body))

    def _send(self, peer, reply):
        hung_up, chunked = self.hung_up, reply.status and "content-length" not in reply.headers
        try:
            if reply.status:
                headers = reply.headers | ({"transfer-encoding": "chunked"} if chunked else {})
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                peer.sendall(f"HTTP/1.1 {reply.status} X\r\n{lines}\r\n".encode())
            for piece in reply.pieces:
                if not _waited(piece) and piece:
                    peer.sendall(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece)
            if reply.end == "clean" and chunked:
                peer.sendall(b"0\r\n\r\n")
            if reply.end == "hold" and not peer.recv(1):
                hung_up.set()
        except OSError:
            hung_up.set()
            return False
        return reply.end == "clean"


class _Http2:
    """One thread does all the socket's I/O, since a TLS socket cannot be shared. Each reply has a thread too."""

    def __init__(self, script, peer):
        self._script, self._peer, self._lock, self._open = script, peer, threading.Lock(), True
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        self._requests, self._held = {}, {}

    def serve(self):
        self._h2.initiate_connection()
        try:
            while self._open:
                with self._lock:
                    out = self._h2.data_to_send()
                self._peer.settimeout(None)
                self._peer.sendall(out)
                self._peer.settimeout(0.003)
                with contextlib.suppress(TimeoutError):
                    if not (data := self._peer.recv(2**18)):
                        return
                    with self._lock:
                        for found in self._h2.receive_data(data):
                            self._handle(found)
        finally:
            self._open = False
            for hung_up in list(self._held.values()):
                hung_up.set()

    def _handle(self, found):
        if isinstance(found, h2.events.RequestReceived):
            self._requests[found.stream_id] = dict(found.headers), []
        elif isinstance(found, h2.events.DataReceived):
            self._requests[found.stream_id][1].append(found.data)
            self._h2.acknowledge_received_data(found.flow_controlled_length, found.stream_id)
        elif isinstance(found, h2.events.StreamEnded):
            headers, body = self._requests.pop(found.stream_id)
            asked = Asked(headers[":method"], headers[":path"], headers, b"".join(body), "h2")
            self._held[found.stream_id] = self._script.hung_up
            threading.Thread(target=self._reply, args=(found.stream_id, asked), daemon=True).start()
        elif isinstance(found, h2.events.StreamReset) and found.stream_id in self._held:
            self._held.pop(found.stream_id).set()

    def _reply(self, stream, asked):
        reply = self._script.answer(asked)
        with contextlib.suppress(h2.exceptions.H2Error):
            if reply.status:
                with self._lock:
                    self._h2.send_headers(stream, [(":status", str(reply.status)), *reply.headers.items()])
            for piece in reply.pieces:
                if piece is FAREWELL:  # written by hand, since h2 would send nothing after it
                    with self._lock:
                        self._h2._data_to_send += b"\0\0\x08\7\0\0\0\0\0" + stream.to_bytes(4) + bytes(4)
                    continue
                while not _waited(piece) and piece and self._open:
                    with self._lock:
                        size = min(self._h2.local_flow_control_window(stream), 16384)
                        self._h2.send_data(stream, piece[:size])
                    piece = piece[size:] if size else (time.sleep(0.01) or piece)
            if reply.end != "hold":
                with self._lock:
                    self._held.pop(stream, None)
                    self._h2.end_stream(stream) if reply.end == "clean" else self._h2.reset_stream(stream, 2)
