"""Framing and limits, on both fronts."""

import contextlib
import gzip
import itertools
import json
import re
import signal
import socket
import threading
import time
import zlib

import brotli
import h2.connection
import h2.events
import pytest
from support.fakes import claude, claude_events
from support.process import HOST, chat, claude_at, eventually, raw_request, read_until, serving
from support.upstream import Reply, as_events, as_json, event

PATH = "/v1/chat/completions"
BODY = json.dumps(chat()).encode()
LIMITS = {"max_request_size": "1m", "max_header_size": "8k", "max_event_size": "200k", "max_json_depth": 20}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, fast_path):
    config = claude_at(upstream, fast_path=fast_path, max_reply_size="2m", **LIMITS)
    with serving(tmp_path_factory.mktemp("proxy"), config) as running:
        yield running


@pytest.fixture(autouse=True)
def answers(upstream):
    upstream.play(claude("ok"))


def request(body=BODY, *headers, length=True):
    return raw_request(body, *headers, length=length)


CHUNKED = request(b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY), "transfer-encoding: chunked", length=False)


def exchange(proxy, data, until=None):
    with proxy.connect() as peer:
        peer.sendall(data)
        return read_until(peer, until)


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress)]
)
def test_compressed_requests(proxy, name, pack):
    with proxy.http(headers={"content-encoding": name}) as http:
        assert http.post(PATH, content=pack(BODY)).status_code == 200
        bomb = http.post(PATH, content=pack(json.dumps(chat(content="a" * 5_000_000)).encode()))
        assert bomb.status_code == 413 and "max_request_size" in bomb.json()["error"]["message"]
        assert http.post(PATH, content=pack(BODY)[:-5]).status_code == 400


@pytest.mark.parametrize("way", ["direct", "h1", "h2"])
def test_a_chunked_upload_is_taken_and_limited(proxy, upstream, way):
    with proxy.http(way) as http:
        assert http.post(PATH, content=iter([BODY[:9], BODY[9:]])).status_code == 200
        before = proxy.megabytes()
        refused = http.post(PATH, content=itertools.repeat(b" " * 65536, 1000))
        assert refused.status_code == 413 and proxy.megabytes() - before < 20
        assert http.post(PATH, content=BODY).status_code == 200 and len(upstream.asked) == 2


def test_a_declared_size_is_refused_before_the_body_comes(proxy):
    assert exchange(proxy, request(b"", "content-length: 99999999", length=False), b"}}").startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"], ids=["endless", "complete"])
def test_large_headers(proxy, end):
    reply = exchange(proxy, b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\nx: " + b"a" * 20_000 + end, b"}}")
    assert reply.startswith(b"HTTP/1.1 431") and b"max_header_size" in reply


def test_nesting(proxy):
    reply = proxy.http().post(PATH, json=chat(metadata=json.loads("[" * 30 + "]" * 30)))
    assert reply.status_code == 400 and "max_json_depth" in reply.text


@pytest.mark.parametrize(
    "headers",
    [
        ("content-length: 4", "transfer-encoding: chunked"),
        ("content-length: 4", "content-length: 5"),
        ("content-length: +4",),
        ("content-length: " + "0" * 5000 + "4",),
        ("content-length : 4",),
        ("transfer-encoding: chunked, nonsense",),
    ],
)
def test_ambiguous_framing_is_refused_and_nothing_after_it_is_read(proxy, upstream, headers):
    reply = exchange(proxy, request(b"0\r\n\r\n", *headers, length=False) + request())
    assert reply.startswith(b"HTTP/1.1 400") and reply.count(b"HTTP/1.1 ") == 1 and not upstream.asked
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["error"]["message"]


def test_pipelined_requests_are_answered_in_order(proxy, upstream):
    upstream.play(claude("one"), claude("two"), claude("three"))
    reply = exchange(
        proxy, request() + b"\r\n" + request(b"{") + CHUNKED + b"\r\n" + request(BODY, "connection: close")
    )
    places = [reply.index(word) for word in (b'"one"', b"invalid_json", b'"two"', b'"three"')]
    assert places == sorted(places)


@pytest.mark.parametrize("piece", [7, 10_000], ids=["in-pieces", "at-once"])
@pytest.mark.parametrize(
    ("following", "statuses"),
    [
        (request() + request(b"{"), [200, 400, 200]),
        (CHUNKED + request(), [200, 200, 200]),
        (request(b"", "content-length: 4", "content-length: 5", length=False), [400]),
    ],
    ids=["pipelined", "chunked", "ambiguous"],
)
def test_a_used_connection_is_read_like_a_new_one(proxy, following, statuses, piece):
    data = following + request(BODY, "connection: close") * (len(statuses) > 1)
    with proxy.connect() as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(request())
        assert b'"ok"' in read_until(peer, b"}}")
        for start in range(0, len(data), piece):
            peer.sendall(data[start : start + piece])
            time.sleep(0.001)
        assert [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", read_until(peer))] == statuses


def test_a_request_may_arrive_byte_by_byte(proxy):
    with proxy.connect() as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request(BODY, "connection: close"):
            peer.sendall(bytes([byte]))
            time.sleep(0.001)
        assert b'"ok"' in read_until(peer)


def test_expect_continue(proxy):
    with proxy.connect() as peer:
        peer.sendall(request(b"", "expect: 100-continue", f"content-length: {len(BODY)}", length=False))
        assert read_until(peer, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        peer.sendall(BODY)
        assert b'"ok"' in read_until(peer, b"}}")


def test_an_offer_to_upgrade_is_ignored(proxy):
    assert b'"ok"' in exchange(proxy, request(BODY, "connection: Upgrade", "upgrade: h2c"), b"}}")


def test_a_stream_to_an_http_1_0_client_has_no_chunks(proxy):
    reply = exchange(proxy, request(json.dumps(chat(stream=True)).encode()).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert reply.endswith(b"data: [DONE]\n\n") and b"chunked" not in reply


@pytest.mark.parametrize(
    ("reply", "limit"),
    [
        (as_events([b"data: " + b"a" * 300_000], end="hold"), "max_event_size"),
        (as_json({"content": "a" * 3_000_000}), "max_reply_size"),
        (Reply([gzip.compress(b" " * 9_000_000)], headers={"content-encoding": "gzip"}), "max_reply_size"),
    ],
    ids=["event", "reply", "compressed-reply"],
)
def test_large_replies(proxy, upstream, reply, limit):
    upstream.play(reply)
    answer = proxy.http().post(PATH, json=chat(stream=limit == "max_event_size"))
    assert answer.status_code == 502 and limit in answer.text


def flood(megabytes):
    events = claude_events("x")
    piece = event(events[2] | {"delta": {"type": "text_delta", "text": "x" * 50_000}})
    return as_events(itertools.chain(events[:2], itertools.repeat(piece, megabytes * 20), events[3:]))


@pytest.fixture(scope="module")
def roomy(tmp_path_factory, upstream, fast_path):
    config = claude_at(upstream, fast_path=fast_path, max_reply_size="1g", reader_timeout=1.5)
    config["rules"] = [{"match": {"path": "/elsewhere"}, "request": {"host": upstream.url}}]
    with serving(tmp_path_factory.mktemp("roomy"), config) as running:
        yield running


def test_a_slow_reader_holds_the_provider_back_and_loses_nothing(roomy, upstream):
    upstream.play(flood(60))
    before = roomy.megabytes()
    with roomy.http().stream("POST", PATH, json=chat(stream=True)) as reply:
        time.sleep(0.8)
        assert roomy.megabytes() - before < 20
        body = reply.read()
    assert body.count(b"x" * 50_000) == 1200 and body.endswith(b"[DONE]\n\n")


def test_a_reader_that_stops_is_told_so(roomy, upstream):
    upstream.play(flood(200))
    with roomy.http().stream("POST", PATH, json=chat(stream=True)) as reply:
        assert upstream.hung_up.wait(15)
        last = json.loads(reply.read().rsplit(b"data: ", 1)[1])
    assert last["error"]["code"] == "reader_too_slow"


def test_a_caller_that_pipelines_and_never_reads_cannot_fill_the_memory(tmp_path, upstream, fast_path):
    """The reply ends while both the front and mitmproxy's reader have the socket paused."""
    may_start = threading.Event()
    may_end = threading.Event()
    *deltas, last = flood(10).pieces
    upstream.play(as_events([may_start, *deltas, may_end, last]))
    config = claude_at(upstream, fast_path=fast_path, max_buffer_size="64m")
    with serving(tmp_path, config) as running, running.connect() as peer:
        # A large first body widens the TCP window, so that one read can fill the reader later.
        peer.sendall(request(json.dumps(chat(stream=True)).encode() + b" " * 5_000_000))
        eventually(lambda: upstream.asked)
        peer.sendall(request(b" " * 60_000, "content-length: 10000000", length=False))
        time.sleep(0.3)
        may_start.set()
        time.sleep(1)

        peer.settimeout(0.5)
        running.process.send_signal(signal.SIGSTOP)  # while the kernel's buffer fills
        try:
            with contextlib.suppress(TimeoutError):
                peer.sendall(b" " * 1_000_000)
        finally:
            running.process.send_signal(signal.SIGCONT)
        time.sleep(0.3)
        may_end.set()
        time.sleep(0.3)

        with pytest.raises(TimeoutError):
            for _ in range(100):
                peer.sendall(b" " * 1_000_000)


def bursts(megabytes):
    """Large pieces make it likelier that mitmproxy's reader is full when the host is paused."""
    return as_events(itertools.repeat(b"x" * 10_000_000, megabytes // 10))


@pytest.mark.parametrize(
    ("path", "reply"),
    [(PATH, flood), ("/elsewhere", flood), ("/elsewhere", bursts)],
    ids=["translated", "passed-on", "passed-on-in-bursts"],
)
def test_an_http2_client_that_opens_no_window_cannot_fill_the_memory(roomy, upstream, path, reply):
    upstream.play(reply(200))
    before, trust, client = roomy.megabytes(), roomy.trust(), h2.connection.H2Connection()
    trust.set_alpn_protocols(["h2"])
    with roomy.connect() as plain:
        plain.sendall(f"CONNECT {HOST}:443 HTTP/1.1\r\n\r\n".encode())
        read_until(plain, b"\r\n\r\n")
        with trust.wrap_socket(plain, server_hostname=HOST) as peer:
            client.initiate_connection()
            client.send_headers(1, {":method": "POST", ":scheme": "https", ":authority": HOST, ":path": path}.items())
            client.send_data(1, json.dumps(chat(stream=True)).encode(), end_stream=True)
            peer.sendall(client.data_to_send())
            sizes = []
            eventually(lambda: sizes.append(roomy.megabytes()) or upstream.hung_up.is_set())
            assert max(sizes) - before < 25
            seen = set()
            while path != PATH and h2.events.StreamReset not in seen:  # only that stream is given up
                data = peer.recv(65536)
                assert data
                seen |= set(map(type, client.receive_data(data)))
