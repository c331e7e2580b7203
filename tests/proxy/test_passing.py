"""Traffic that is not translated: it passes as it is, with the rules' edits."""

import contextlib
import gzip
import json
import socket
import ssl
import threading
import time

import httpx
import pytest
from support.fakes import claude
from support.process import HOST, chat, claude_at, free_port, read_until, serving
from support.upstream import Reply, Upstream, as_events, as_json

BINARY = bytes(range(256)) * 40


@pytest.fixture(scope="module")
def hosts(private_ca):
    """Two hosts to intercept, of which one speaks HTTP/2, and one to tunnel to."""
    with (
        Upstream(private_ca.server) as h1,
        Upstream(private_ca.server, True) as h2,
        Upstream(private_ca.server) as other,
    ):
        yield {"h1": h1, "h2": h2, "other": other}


@pytest.fixture(scope="module")
def dead():
    return free_port()


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, hosts, private_ca, dead, fast_path):
    rules = [
        {"match": {"path": "/ext/{rest*}"}, "request": {"host": upstream.url, "path": "/{rest}"}},
        {"match": {"path": "/edit"}, "request": {"set_body": {"a.b": 1}, "remove_headers": ["cookie"]}},
        {
            "match": {"header": {"x-mark": "y*"}},
            "response": {"set_headers": {"x-edge": "1"}, "remove_headers": ["x-secret"]},
        },
    ]
    intercept = [HOST, *(f"127.0.0.1:{port}" for port in (hosts["h1"].port, hosts["h2"].port, dead))]
    config = claude_at(upstream, intercept=intercept, rules=rules, fast_path=fast_path)
    with serving(tmp_path_factory.mktemp("proxy"), config, env={"SSL_CERT_FILE": private_ca.ca}) as running:
        yield running


@pytest.fixture(params=["h1", "h2"], ids=lambda way: f"from-{way}")
def http(request, proxy):
    with proxy.http(request.param) as client:
        client.version = {"h1": "HTTP/1.1", "h2": "HTTP/2"}[request.param]
        yield client


@pytest.fixture(params=["h1", "h2"], ids=lambda kind: f"to-{kind}")
def host(request, hosts):
    return hosts[request.param]


def test_an_unrouted_model_goes_to_its_own_host_untouched(http, host, upstream):
    upstream.play(claude("wrong"))
    host.play(Reply([gzip.compress(BINARY)], 418, {"content-encoding": "gzip", "x-theirs": "1"}))
    body = b'{"model":   "unrouted", "messages": []}'
    reply = http.post(f"{host.url}/v1/chat/completions?a=%20", content=body, headers={"authorization": "Bearer mine"})
    assert (reply.status_code, reply.content, reply.headers["x-theirs"]) == (418, BINARY, "1")
    assert (host.last.path, host.last.body) == ("/v1/chat/completions?a=%20", body)
    assert host.last.headers["authorization"] == "Bearer mine" and not upstream.asked
    assert reply.http_version == http.version


def test_a_routed_model_never_reaches_that_host(http, host, upstream):
    upstream.play(claude("ok"))
    before = len(host.connections)
    assert '"ok"' in http.post(f"{host.url}/v1/chat/completions", json=chat()).text
    assert len(host.connections) == before


def test_streams_are_not_buffered(http, host):
    seen = threading.Event()
    host.play(as_events(["one", seen, "two"]))
    with http.stream("GET", f"{host.url}/events", headers={"x-mark": "yes"}, timeout=5) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "data: one" and reply.headers["x-edge"] == "1"
        seen.set()
        assert "data: two" in list(lines)


def test_uploads_are_not_limited_or_changed(http, host):
    host.play(as_json({}))
    assert http.post(f"{host.url}/v1/files", content=iter([BINARY] * 50)).status_code == 200
    assert host.last.body == BINARY * 50


def test_a_cut_reply_is_not_made_to_look_whole(http, host):
    host.play(as_events(["one", 0.1], end="drop"))
    with pytest.raises(httpx.TransportError):
        http.get(f"{host.url}/events")


def test_an_http2_reply_is_framed_for_an_http1_client(proxy, hosts):
    hosts["h2"].play(Reply(status=204), as_events(["one"]))
    trust, address = proxy.trust(), f"127.0.0.1:{hosts['h2'].port}"
    trust.set_alpn_protocols(["http/1.1", "h2"])
    with proxy.connect() as plain:
        plain.sendall(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode())
        read_until(plain, b"\r\n\r\n")
        with trust.wrap_socket(plain, server_hostname="127.0.0.1") as peer:
            peer.sendall(f"GET / HTTP/1.1\r\nhost: {address}\r\n\r\n".encode() * 2)
            replies = read_until(peer, b"\n0\r\n\r\n")
            assert b"data: one" in replies and replies.count(b"chunked") == 1
            assert (peer.selected_alpn_protocol(), hosts["h2"].last.protocol) == ("http/1.1", "h2")


def test_a_kept_connection_that_turns_out_closed_is_replaced(proxy, hosts):
    hosts["h1"].play(as_json(1), Reply(status=None, end="drop"), as_json(2), Reply(status=None, end="drop"))
    with proxy.http("h1", headers={"authorization": "Bearer mine"}) as http:
        replies = [http.post(hosts["h1"].url + "/v1/completions", json={}) for _ in range(3)]
    assert [each.status_code for each in replies] == [200, 200, 502] and len(hosts["h1"].asked) == 5
    assert {each.headers["authorization"] for each in hosts["h1"].asked} == {"Bearer mine"}


def test_a_call_that_the_host_may_have_taken_is_not_sent_again(proxy, hosts):
    host = hosts["h1"]
    host.play(as_json("first"), lambda _: (time.sleep(0.7), Reply(status=None, end="drop"))[1], as_json("twice"))
    with proxy.http("h1") as http:
        assert [http.post(f"{host.url}/x", content=b"").status_code for _ in range(2)] == [200, 502]
    assert len(host.asked) == 2


def test_103_and_trailers(http, hosts):
    early, head = b"HTTP/1.1 103 Early Hints\r\n\r\n", b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    hosts["h1"].play(Reply([early, 0.05, head + b"2\r\nok\r\n0\r\nx-sum: 1\r\n\r\n"], None))
    assert [http.get(hosts["h1"].url).text for _ in range(2)] == ["ok", "ok"]


def test_a_host_that_comes_back_is_reached_on_the_same_connection(http, dead, private_ca):
    url = f"https://127.0.0.1:{dead}/"
    refused = http.get(url)
    assert refused.status_code == 502 and str(dead) in refused.json()["error"]["message"]
    with Upstream(private_ca.server, port=dead) as revived:
        revived.play(as_json("back"))
        assert http.get(url).json() == "back"


def test_other_hosts_are_not_decrypted(proxy, hosts, private_ca):
    hosts["other"].play(as_json("theirs"))
    with httpx.Client(proxy=proxy.url, verify=ssl.create_default_context(cafile=private_ca.ca)) as http:
        assert http.post(f"{hosts['other'].url}/v1/chat/completions", json=chat()).json() == "theirs"


def test_a_tunnel_lets_the_server_speak_first(proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.connect() as peer:
        peer.sendall(f"CONNECT 127.0.0.1:{listener.getsockname()[1]} HTTP/1.1\r\n\r\n".encode())
        with listener.accept()[0] as server:
            server.sendall(b"hello")
            assert read_until(peer, b"hello").startswith(b"HTTP/1.1 200")


def test_a_tunnel_to_nowhere_is_a_502(proxy):
    with proxy.connect() as peer:
        peer.sendall(f"CONNECT 127.0.0.1:{free_port()} HTTP/1.1\r\n\r\n".encode())
        assert read_until(peer, b"}}").startswith(b"HTTP/1.1 502")


def test_websockets_pass_byte_for_byte(proxy):
    fragments = b"\x01\x83abcd" + bytes(a ^ b for a, b in zip(b"one", b"abc", strict=True)) + b"\x80\x80wxyz"
    upgrade = "connection: Upgrade\r\nupgrade: websocket\r\n"
    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.connect() as peer:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        first = f"GET http://{address}/v1/realtime HTTP/1.1\r\nhost: {address}\r\n"
        peer.sendall(f"{first}{upgrade}sec-websocket-version: 13\r\n\r\n".encode())
        with listener.accept()[0] as server:
            read_until(server, b"\r\n\r\n")
            server.sendall(f"HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n".encode() + b"\x81\x02hi")
            assert read_until(peer, b"\x02hi").endswith(b"\r\n\r\n\x81\x02hi")
            peer.sendall(fragments)
            assert read_until(server, b"wxyz") == fragments


def test_a_rule_sends_a_direct_request_elsewhere_without_the_callers_key(proxy, upstream):
    upstream.play(as_json("there", x_secret="1"))
    with proxy.http(headers={"authorization": "Bearer mine", "x-mark": "yes"}) as http:
        for reply in (http.post("/ext/a/b?c=1", content=BINARY), http.get("/ext/a/b?c=1")):
            assert reply.json() == "there" and reply.headers["x-edge"] == "1" and "x-secret" not in reply.headers
    assert [(each.path, each.body) for each in upstream.asked] == [("/a/b?c=1", BINARY), ("/a/b?c=1", b"")]
    assert (
        upstream.last.headers["host"] == f"127.0.0.1:{upstream.port}" and "authorization" not in upstream.last.headers
    )


def test_a_rule_edits_a_body_that_is_passed_on(http, host):
    host.play(as_json({}))
    packed = gzip.compress(b'{"keep": true}')
    http.post(f"{host.url}/edit", content=packed, headers={"cookie": "a=1", "content-encoding": "gzip"})
    assert host.last.json == {"keep": True, "a": {"b": 1}} and not {"cookie", "content-encoding"} & set(
        host.last.headers
    )


def test_a_request_for_the_proxy_through_itself_is_direct(proxy, upstream):
    upstream.play(claude("ok"))
    assert '"ok"' in httpx.post(f"{proxy.url}/v1/chat/completions", json=chat(), proxy=proxy.url).text


@contextlib.contextmanager
def outer_proxy(target_port):
    """Takes every tunnel, whatever it names, to one loopback port."""
    heads = []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve(listener):
        with contextlib.suppress(OSError):
            while peer := listener.accept()[0]:
                heads.append(read_until(peer, b"\r\n\r\n").decode())
                if not heads[-1].startswith("CONNECT"):
                    peer.sendall(b"HTTP/1.1 418 X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                    continue
                peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                server = socket.create_connection(("127.0.0.1", target_port))
                for pair in ((peer, server), (server, peer)):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{listener.getsockname()[1]}", heads


def test_a_proxy_in_the_environment_is_the_way_out(tmp_path, hosts, private_ca):
    hosts["other"].play(claude("ok"), as_json("passed"), as_json("tunnelled"))
    providers = {
        "up": {"type": "anthropic", "base_url": "https://other.invalid", "api_key": "k"},
        "plain": {"type": "anthropic", "base_url": "http://plain.invalid", "api_key": "k"},
    }
    with outer_proxy(hosts["other"].port) as (url, heads):
        env = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "SSL_CERT_FILE": private_ca.ca}
        with serving(tmp_path, {"providers": providers, "intercept": ["other.invalid:1"]}, env=env) as proxy:
            assert '"ok"' in proxy.http().post("/v1/chat/completions", json=chat("up/claude-haiku-4-5")).text
            assert proxy.http("h1").get("https://other.invalid:1/").json() == "passed"
            theirs = ssl.create_default_context(cafile=private_ca.ca)
            assert proxy.http("h1", verify=theirs).get("https://other.invalid:2/").json() == "tunnelled"
            assert proxy.http().post("/v1/chat/completions", json=chat("plain/claude")).status_code == 418
            assert proxy.http("h1").get("http://plain.invalid/page").status_code == 418
    targets = ["other.invalid:443", "other.invalid:1", "other.invalid:2", "http://plain.invalid/v1/messages"]
    assert [head.split()[1] for head in heads] == [*targets, "http://plain.invalid/page"]
    assert all("Basic bWU6c2VjcmV0" in head for head in heads)


def test_an_app_that_does_not_trust_the_ca_is_told_what_to_do(proxy):
    with pytest.raises(httpx.ConnectError):
        proxy.http("h1", verify=True).get("/v1/models")
    proxy.wait_for_log("SSL_CERT_FILE")
    proxy.wait_for_log(json.dumps(str(proxy.ca))[1:-1])
