"""A client key reaches nothing behind the proxy, and a script that fails lets nothing out."""

import socket

import pytest
from dragoman.addon.access.destinations import Destination, Destinations
from dragoman.addon.config.schema import Config
from dragoman.providers.core.errors import ApiError
from support.fakes import claude
from support.process import chat, claude_at, eventually, read_until, serving
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

KEY = "key-of-a-caller"
SCRIPT = """
def requestheaders(flow):
    assert flow.request.headers.get("x-fail") != "requestheaders"

async def request(flow):
    assert flow.request.headers.get("x-fail") != "request"
"""


def is_open(host, port, serves_others=False, peer=None, **settings):
    """The policy alone: it connects to nothing."""
    config = Config.model_validate({"store": "redis://127.0.0.1"} | settings)
    destination = Destination(Destinations(config, [("10.0.0.5", 8000)]), host, port, serves_others)
    try:
        destination.check()
        if peer:
            destination.check_connected(peer, "10.0.0.1")
    except ApiError as error:
        assert error.status == 403 and "other_hosts" in error.message
        return False
    return True


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "0.0.0.0", "2130706433", "127.1", "::1", "::ffff:7f00:1"])
def test_the_store_is_closed_under_every_name(host):
    assert not is_open(host, 6379) and not is_open(host, 6379, intercept=["*"])
    assert is_open(host, 6380)


@pytest.mark.parametrize("host", ["169.254.7.7", "fe80::1", "::ffff:169.254.7.7", "64:ff9b::a9fe:707"])
def test_link_local_addresses_are_closed(host):
    assert not is_open(host, 80, other_hosts=["*", "*:80"])


def test_private_addresses_are_closed_to_other_machines_unless_named():
    assert is_open("10.0.0.6", 8000) and not is_open("10.0.0.5", 8000)
    assert not is_open("10.0.0.6", 8000, True) and not is_open("127.0.0.1", 8000, True, intercept=["*"])
    assert is_open("10.0.0.5", 8000, True, other_hosts=["10.0.0.*"])
    assert is_open("10.0.0.6", 8000, True, intercept=["10.0.0.6"])


def test_the_address_that_was_connected_to_decides():
    assert not is_open("10.0.0.6", 8000, peer="10.0.0.5")
    assert not is_open("10.0.0.1", 6379, peer="10.0.0.1")  # this machine, where the store is


def test_tunnels_and_forwarded_requests_are_refused(tmp_path, upstream, fast_path):
    def status_of(line):
        with proxy.connect() as caller:
            caller.sendall(f"{line} HTTP/1.1\r\nhost: x\r\nproxy-authorization: Bearer {KEY}\r\n\r\n".encode())
            return int(read_until(caller, b"\r\n").split()[1])

    with socket.create_server(("127.0.0.1", 0)) as store, socket.create_server(("127.0.0.1", 0)) as other:
        at_store = f"127.0.0.1:{store.getsockname()[1]}"
        config = claude_at(upstream, client_keys=[KEY], store=f"redis://{at_store}", fast_path=fast_path)
        with serving(tmp_path, config | {"intercept": [at_store]}) as proxy:
            assert status_of(f"CONNECT 127.0.0.1:{other.getsockname()[1]}") == 200
            assert status_of(f"CONNECT localhost:{upstream.port}") == 403
            assert status_of(f"GET http://127.1:{upstream.port}/v1/models") == 403
            assert status_of(f"GET http://{at_store}/") == 403
            with proxy.connect() as caller:
                caller.sendall(f"CONNECT {at_store} HTTP/1.1\r\nproxy-authorization: Bearer {KEY}\r\n\r\n".encode())
                read_until(caller, b"\r\n\r\n")
                caller.sendall(b"*1\r\n$4\r\nPING\r\n\r\n")
                assert read_until(caller, b"\r\n").startswith(b"HTTP/1.1 400")


def test_a_script_that_fails_stops_the_request(tmp_path, upstream):
    script = tmp_path / "mask.py"
    script.write_text(SCRIPT)
    config = claude_at(upstream, intercept=["127.0.0.1"], mitmproxy={"scripts": [str(script)]})
    with serving(tmp_path, config, expects_crash=True) as proxy, proxy.http(proxy=proxy.url) as http:
        upstream.play(claude("ok"))
        requests = [("/v1/chat/completions", chat()), ("/v1/messages", chat("other")), ("/v1/files", "x" * 2_000_000)]
        for hook in ("requestheaders", "request"):
            for path, body in requests:
                reply = http.post(upstream.url + path, json=body, headers={"x-fail": hook})
                assert reply.status_code == 500 and f"`{hook}`" in reply.text
        with (
            pytest.raises(InvalidStatus, match="426"),
            connect(f"ws://127.0.0.1:{proxy.port}/v1/responses", proxy=None),
        ):
            pass
        assert not upstream.asked
        assert http.post("/v1/chat/completions", json=chat()).status_code == 200
        script.write_text("def broken(")
        eventually(lambda: "cannot be loaded" in http.post("/v1/chat/completions", json=chat()).text)
