"""A WebSocket on /v1/responses passes, but carries no prompt for a routed model."""

import contextlib
import json
import socket

import pytest
from support.process import claude_at, read_until, serving
from wsproto import ConnectionType, events
from wsproto.connection import Connection
from wsproto.extensions import PerMessageDeflate

UPGRADE = "connection: Upgrade\r\nupgrade: websocket\r\n"


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(10)
        yield listening


@pytest.fixture(scope="module", params=[None, "mitmdump"], ids=["serve", "mitmdump"])
def proxy(request, tmp_path_factory, upstream):
    config = claude_at(upstream, intercept=["127.0.0.1"], max_request_size="100k")
    with serving(tmp_path_factory.mktemp("sockets"), config, tool=request.param) as running:
        yield running


class End:
    """One end of the socket, on wsproto."""

    def __init__(self, peer, kind, compressed):
        deflate = PerMessageDeflate()
        deflate.finalize("permessage-deflate")
        self.peer, self.ws = peer, Connection(kind, [deflate] if compressed else [])
        peer.settimeout(10)

    def send(self, *fragments):
        for number, fragment in enumerate(fragments, 1):
            self.peer.sendall(self.ws.send(events.Message(fragment, message_finished=number == len(fragments))))

    def receive(self):
        """The next message, or the close event, or None at the connection's end."""
        text = ""
        while True:
            for event in self.ws.events():
                if isinstance(event, events.CloseConnection):
                    return event
                if isinstance(event, events.Message):
                    text += event.data
                    if event.message_finished:
                        return text
            if not (data := self.peer.recv(65536)):
                return None
            self.ws.receive_data(data)


@contextlib.contextmanager
def opened(proxy, listener, compressed):
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    headers = UPGRADE + "sec-websocket-extensions: permessage-deflate\r\n" * compressed
    with proxy.connect() as app:
        first = f"GET http://{address}/v1/responses HTTP/1.1\r\nhost: {address}\r\n"
        app.sendall(f"{first}{headers}sec-websocket-version: 13\r\n\r\n".encode())
        with listener.accept()[0] as host:
            read_until(host, b"\r\n\r\n")
            host.sendall(f"HTTP/1.1 101 Switching Protocols\r\n{headers}\r\n".encode())
            assert read_until(app, b"\r\n\r\n").startswith(b"HTTP/1.1 101")
            yield End(app, ConnectionType.CLIENT, compressed), End(host, ConnectionType.SERVER, compressed)


def create(model):
    return json.dumps({"type": "response.create", "input": "a secret " * 30, "model": model})


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "compressed"])
@pytest.mark.parametrize(
    ("fragments", "code"),
    [
        ([create("m")], 1008),
        ([create("m")[:20], create("m")[20:-4], create("m")[-4:]], 1008),
        ([create("m").replace('"model": "m"', '"mo\\u0064el": "\\u006d"').encode()], 1008),
        ([create("other" * 30_000)], 1009),
    ],
    ids=["whole", "fragments", "escaped", "too-large"],
)
def test_a_routed_model_closes_the_socket(proxy, listener, compressed, fragments, code):
    with opened(proxy, listener, compressed) as (app, host):
        for message in (create("unrouted"), "not JSON"):
            app.send(message[:5], message[5:])
            assert host.receive() == message
            host.send("an ", "answer")
            assert app.receive() == "an answer"
        app.send(*fragments)
        error, close = json.loads(app.receive()), app.receive()
        assert close.code == code and close.reason == error["error"]["message"]
        assert code != 1008 or "routes the model 'm'" in close.reason
        app.peer.close()
        assert not isinstance(host.receive(), str)
