"""Seeded property tests of our HTTP framing, towards callers and towards providers."""

import contextlib
import json
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from dragoman.addon.engine.upstream.protocols import Http1
from support.fakes import claude
from support.process import chat, claude_at, raw_request, read_until, serving

BODY = json.dumps(chat("nowhere")).encode()
LAST = b"GET /v1/models/the-end HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
FRAGMENTS = [
    b"\r\n",
    b"\n",
    b"\r",
    b" ",
    b"\t",
    b":",
    b"\0",
    b"\xff",
    b"\xc3\xa9",
    b"\r\n ",
    b",",
    b"0",
    b"-",
    b"%",
    b"#",
]
LINES = [
    b"content-length: 0",
    b"content-length:",
    b"Content-Length: %d" % len(BODY),
    b"transfer-encoding: chunked",
    b"transfer-encoding: identity",
    b"connection: close",
    b"connection: Close",
    b"connection: upgrade\r\nupgrade: h2c",
    b"expect: 100-continue",
    b"host: localhost:99999",
    b"host:",
    b"x-a: 1\r\nx-a: 2",
    b"content-encoding: gzip",
    b"origin: http://page.invalid",
    b"x: " + b"a" * 3000,
]


def mutated(data, chance):
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(data))
        match chance.randrange(4):
            case 0:
                data = data[:at] + chance.choice(FRAGMENTS) + data[at:]
            case 1:
                data = data[:at] + data[at + chance.randint(1, 4) :]
            case 2:
                data = data[:at] + data[at : at + 1].swapcase() + data[at + 1 :]
            case _:
                data = data.replace(b"\r\n", b"\r\n" + chance.choice(LINES) + b"\r\n", 1)
    return data


@pytest.fixture(scope="module")
def fronts(tmp_path_factory, upstream):
    upstream.play(claude("ok"))
    limits = {"max_header_size": "2k", "header_timeout": 2, "body_timeout": 2}
    with contextlib.ExitStack() as stack:
        configs = [claude_at(upstream, fast_path=fast_path, **limits) for fast_path in (True, False)]
        yield [stack.enter_context(serving(tmp_path_factory.mktemp("front"), config)) for config in configs]


def answer(proxy, data):
    with proxy.connect() as peer:
        peer.sendall(data)
        reply = b""
        with contextlib.suppress(ConnectionResetError):
            reply = read_until(peer)
    return re.sub(rb"(request-id: )\S+", rb"\1", reply)


def test_both_fronts_give_the_same_answer_to_the_same_bytes(fronts):
    chance = random.Random(17)
    heads = [raw_request(BODY).removesuffix(BODY), b"GET /v1/models/none?a=1 HTTP/1.1\r\nHost: localhost:80\r\n\r\n"]
    cases = [mutated(head, chance) + BODY * (head is heads[0]) + LAST for head in heads for _ in range(150)]
    with ThreadPoolExecutor(32) as pool:
        fast, stock = (list(pool.map(lambda case, proxy=proxy: answer(proxy, case), cases)) for proxy in fronts)
    for case, one, other in zip(cases, fast, stock, strict=True):
        assert one == other, case
    statuses = {reply[9:12] for reply in fast}
    assert {b"400", b"404", b"431"} <= statuses and not any(status.startswith(b"5") for status in statuses)


@pytest.mark.parametrize("line", ["x-a: 1\r\n folded", "x-a: 1\0", "x-a: 1\rx-b: 2"])
def test_a_header_with_a_control_character_is_refused(fronts, line):
    for proxy in fronts:
        assert answer(proxy, raw_request(json.dumps(chat()).encode(), line)).startswith(b"HTTP/1.1 400")


def test_a_head_in_any_pieces_is_read_alike(fronts):
    chance, data = random.Random(3), raw_request(BODY) * 2 + LAST
    for _ in range(20):
        cuts = [0, *sorted(chance.sample(range(len(data)), 6)), len(data)]
        with fronts[0].connect() as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start, end in pairwise(cuts):
                peer.sendall(data[start:end])
            assert read_until(peer).count(b"HTTP/1.1 404") == 3


class Heard:
    """What `Http1` tells its connection, up to the end of the first reply."""

    def __init__(self):
        self.head, self.body, self.end = None, b"", None

    def on_head(self, head):
        self.head = self.head or head

    def on_data(self, data):
        self.body += b"" if self.end else data

    def on_end(self, reusable):
        self.end = self.end or ("complete", reusable)

    def close(self, error=None):
        self.end = self.end or ("broken",)


def heard(reply, size):
    listener = Heard()
    http = Http1(listener, None)
    for start in range(0, len(reply), size):
        if not listener.end:
            http.feed(reply[start : start + size])
    return listener.head, listener.body, listener.end


def test_a_providers_reply_is_read_alike_in_any_pieces_and_never_raises():
    chance, ends = random.Random(5), set()
    replies = [
        b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nx-id: a\r\n\r\nhello",
        b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
        b"2\r\nhe\r\n3\r\nllo\r\n0\r\nx: 1\r\n\r\n",
    ]
    for _ in range(1500):
        reply = mutated(chance.choice(replies), chance)
        whole = heard(reply, len(reply))
        assert heard(reply, chance.randint(1, 9)) == whole, reply
        ends.add(whole[2] and whole[2][0])
    assert ends == {"complete", "broken", None}
