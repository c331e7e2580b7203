"""Unrouted calls for models on the shared pool, and many streams on one timer."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.process import chat, free_port, serving
from support.upstream import Reply, Upstream, as_events, as_json

PATH = "/v1/chat/completions"


@pytest.fixture(scope="module")
def host(private_ca):
    with Upstream(private_ca.server) as running:
        yield running


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, private_ca):
    config = {"intercept": ["127.0.0.1"], "max_reply_size": "10k", "max_buffer_size": "64k"}
    with serving(tmp_path_factory.mktemp("relay"), config, env={"SSL_CERT_FILE": private_ca.ca}) as running:
        yield running


def test_callers_share_a_connection_and_keep_their_own_keys(proxy, host):
    host.play(as_json({}))
    before = len(host.connections)
    for key in "abc":
        with proxy.http("h1", headers={"authorization": key}) as http:
            assert http.post(host.url + PATH, json=chat()).status_code == 200
    assert [asked.headers["authorization"] for asked in host.asked] == list("abc")
    assert len(host.connections) <= before + 1


def test_a_reply_keeps_its_length_its_repeated_headers_and_its_size(proxy, host):
    head = b"HTTP/1.1 200 OK\r\nset-cookie: a=1, 2\r\nset-cookie: b=2\r\n"
    head += b"via: x\r\nvia: y\r\ncontent-length: 500000\r\n\r\n"
    host.play(Reply([head, bytes(500_000)], None), Reply(status=204, headers={"content-length": "0"}), as_json(1))
    with proxy.http("h1") as http:
        large, empty, last = (http.post(host.url + PATH, json=chat()) for _ in range(3))
    assert (large.content, large.headers["content-length"]) == (bytes(500_000), "500000")
    assert (large.headers.get_list("set-cookie"), large.headers["via"]) == (["a=1, 2", "b=2"], "x, y")
    assert (empty.status_code, last.json()) == (204, 1)


def test_a_host_that_is_not_there_is_a_502(proxy):
    with proxy.http("h1") as http:
        reply = http.post(f"https://127.0.0.1:{free_port()}{PATH}", json=chat())
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_unreachable")


def test_streams_at_once_arrive_whole_and_broken_ones_look_broken(proxy, host):
    all_open = threading.Barrier(6)

    def answer(asked):
        name = asked.json["model"]

        def pieces():
            all_open.wait(20)
            for number in range(40):
                yield from (f"{name}{number}", 0.01)

        return as_events(pieces(), end="drop" if name in "ab" else "clean")

    def read(name):
        text, is_whole = "", False
        with proxy.http("h1") as http, contextlib.suppress(httpx.TransportError):
            with http.stream("POST", host.url + PATH, json=chat(name, stream=True)) as reply:
                for piece in reply.iter_text():
                    text += piece
            is_whole = True
        assert text == "".join(f"data: {name}{number}\n\n" for number in range(40))
        return is_whole

    host.play(answer)
    with ThreadPoolExecutor(6) as pool:
        for _ in range(2):  # the second time, on connections that the timer has given back
            assert list(pool.map(read, "abcdef")) == [False, False, True, True, True, True]


def test_a_call_that_a_stop_cuts_off_is_logged(tmp_path, upstream, fast_path):
    upstream.play(as_events(["one"], end="hold"))
    config = {"intercept": ["127.0.0.1"], "drain_timeout": 0.1, "fast_path": fast_path}
    with serving(tmp_path, config) as proxy, proxy.http(proxy=proxy.url) as http:
        with http.stream("POST", upstream.url + PATH, json=chat(stream=True)):
            proxy.process.terminate()
            assert proxy.process.wait(20) == 0
        assert "shut down before" in proxy.log
