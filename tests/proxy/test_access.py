import base64
import socket

import httpx
import pytest
from support.fakes import claude
from support.process import HOST, chat, claude_at, command, free_port, read_until, serving, write_config
from support.upstream import Upstream, as_json

PATH = "/v1/chat/completions"
KEY, LIMITED = "team-key-123", "limited-key-123"


@pytest.fixture(autouse=True)
def answers(upstream):
    upstream.play(claude("ok"))


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, upstream, fast_path):
    config = claude_at(upstream, fast_path=fast_path, client_keys=[KEY, {"key": LIMITED, "models": ["small-*"]}])
    config["routes"].append({"model": "small-1", "to": "up/claude-haiku-4-5"})
    config["providers"]["up"]["forward_headers"] = ["authorization", "x-trace"]
    config["rules"] = [{"match": {"path": "/ext"}, "request": {"host": upstream.url, "keep_credentials": True}}]
    with serving(tmp_path_factory.mktemp("keyed"), config) as running:
        yield running


@pytest.fixture(scope="module")
def keyless(tmp_path_factory, upstream, fast_path):
    config = claude_at(
        upstream, fast_path=fast_path, allowed_origins=["http://app.invalid"], allowed_hosts=["me.invalid"]
    )
    with serving(tmp_path_factory.mktemp("keyless"), config) as running:
        yield running


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "headers", [{}, bearer("wrong"), bearer(KEY[:-1]), bearer(KEY + "4"), {"authorization": "Basic !"}]
)
def test_no_key_no_service(keyed, upstream, headers):
    with keyed.http(headers=headers) as http:
        statuses = [
            http.post(PATH, json=chat()).status_code,
            http.get("/v1/models").status_code,
            http.get("/ext").status_code,
        ]
        assert statuses == [401] * 3 and http.get("/healthz").status_code == 200
    assert not upstream.asked


@pytest.mark.parametrize("headers", [bearer(KEY), {"api-key": KEY}, {"x-api-key": KEY}])
def test_a_key_gets_in_and_goes_no_further(keyed, upstream, headers):
    reply = keyed.http(headers=headers | {"x-trace": "7"}).post(PATH, json=chat())
    assert reply.status_code == 200 and upstream.last.headers["x-trace"] == "7"
    keyed.wait_for_log(reply.headers["x-dragoman-request-id"])
    upstream.play(as_json({}))
    assert keyed.http(headers=headers).get("/ext").status_code == 200
    assert KEY not in str(upstream.asked) + keyed.log


def test_a_limited_key(keyed):
    with keyed.http(headers=bearer(LIMITED)) as http:
        statuses = [http.post(PATH, json=chat(model)).status_code for model in ("small-1", "m", "up/claude-haiku-4-5")]
        assert statuses == [200, 403, 403]
        assert http.post("/openai/deployments/m/chat/completions", json=chat("small-1")).status_code == 403
        assert http.post("/ext", json=chat("m")).status_code == 403
        assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["small-1"]


def test_it_is_no_open_proxy(keyed, upstream):
    for line in (f"CONNECT 127.0.0.1:{upstream.port}", f"CONNECT {HOST}:443", f"GET {upstream.url}/"):
        with keyed.connect() as peer:
            peer.sendall(f"{line} HTTP/1.1\r\nhost: x\r\n\r\n".encode())
            assert read_until(peer, b"}}").startswith(b"HTTP/1.1 407")
    assert not upstream.asked


@pytest.mark.parametrize("login", [f"x:{KEY}", f"{KEY}:"])
def test_a_key_in_the_proxys_address(keyed, upstream, login):
    with keyed.http("h2", proxy=f"http://{login}@127.0.0.1:{keyed.port}", headers=bearer("the-apps-own")) as http:
        assert http.post(PATH, json=chat()).status_code == 200
        with Upstream() as other:
            other.play(as_json({}))
            assert http.get(other.url).status_code == 200
    assert base64.b64encode(login.encode()).decode() not in str(upstream.asked + other.asked)


def test_a_limited_key_stays_limited_in_its_tunnel(keyed):
    assert (
        keyed.http("h1", proxy=f"http://x:{LIMITED}@127.0.0.1:{keyed.port}").post(PATH, json=chat()).status_code == 403
    )


@pytest.mark.parametrize("way", ["direct", "h1"])
@pytest.mark.parametrize("origin", ["http://evil.invalid", "null", "http://app.invalid.evil.invalid"])
def test_a_foreign_page_is_refused(keyless, upstream, way, origin):
    reply = keyless.http(way).post(PATH, json=chat(), headers={"origin": origin})
    assert reply.status_code == 403 and "allowed_origins" in reply.text and not upstream.asked


@pytest.mark.parametrize("way", ["direct", "h1"])
def test_an_allowed_page_gets_cors(keyless, way, stream):
    with keyless.http(way, headers={"origin": "http://app.invalid"}) as http:
        preflight = http.options(PATH, headers={"access-control-request-headers": "authorization"})
        assert preflight.headers["access-control-allow-headers"] == "authorization"
        assert http.post(PATH, json=chat(stream=stream)).headers["access-control-allow-origin"] == "http://app.invalid"


def test_a_rebound_name_is_refused(keyless):
    def status(host):
        return keyless.http().post(PATH, json=chat(), headers={"host": host}).status_code

    assert [status(host) for host in ("evil.invalid:8080", "localhost:1", "[::1]", "me.invalid")] == [
        403,
        200,
        200,
        200,
    ]


def test_the_host_header_cannot_choose_where_a_request_goes(keyless, upstream):
    reply = keyless.http().post(PATH, json=chat("unrouted"), headers={"host": f"127.0.0.1:{upstream.port}"})
    assert reply.status_code == 404 and not upstream.asked


@pytest.mark.parametrize("config", [{"listen": "0.0.0.0:1"}, {"mitmproxy": {"mode": ["regular", "socks5@0.0.0.0:1"]}}])
def test_a_public_address_needs_keys(tmp_path, config):
    done = command("serve", "--config", write_config(tmp_path, config))
    assert done.returncode == 2 and "client_keys" in done.stderr and "allow_anonymous" in done.stderr


def test_socks_is_no_way_round_the_keys(tmp_path, upstream):
    port = free_port()
    config = {"client_keys": [KEY], "mitmproxy": {"mode": ["regular", f"socks5@127.0.0.1:{port}"]}}
    with serving(tmp_path, config), socket.create_connection(("127.0.0.1", port), 10) as peer:
        peer.sendall(
            b"\5\1\0" + b"\5\1\0\1\x7f\0\0\1" + upstream.port.to_bytes(2) + b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"
        )
        assert b"HTTP/1.1 407" in read_until(peer, b"}}") and not upstream.asked


def test_other_hosts_closes_the_way_round_the_routes(tmp_path, upstream):
    with Upstream() as allowed:
        config = claude_at(upstream, client_keys=[KEY], other_hosts=[f"127.0.0.1:{allowed.port}"])
        allowed.play(as_json({}))
        with (
            serving(tmp_path, config) as proxy,
            proxy.http("h1", proxy=f"http://x:{KEY}@127.0.0.1:{proxy.port}") as http,
        ):
            assert [http.get(server.url).status_code for server in (allowed, upstream)] == [200, 403]
            with pytest.raises(httpx.ProxyError, match="403"):
                http.get(f"https://127.0.0.1:{upstream.port}")
            assert not upstream.asked and http.post(PATH, json=chat()).status_code == 200
