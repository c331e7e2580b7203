"""Every kind of client against every kind of upstream, through real sockets."""

import asyncio
import contextlib
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.fakes import claude, claude_error, claude_events
from support.process import chat, claude_at, eventually, free_port, read_until, serving
from support.upstream import FAREWELL, SILENCE, Reply, Upstream, as_events

KINDS = ("plain", "tls", "h2")
EVENTS = claude_events("abcdefghi")
BEGUN, REST = EVENTS[:3], EVENTS[3:]


@pytest.fixture(scope="module")
def world(tmp_path_factory, private_ca):
    """Both fronts' proxies, and an upstream of each kind."""
    with contextlib.ExitStack() as stack:
        servers = {k: stack.enter_context(Upstream(k != "plain" and private_ca.server, k == "h2")) for k in KINDS}
        mute, dead = stack.enter_context(socket.create_server(("127.0.0.1", 0))), free_port()
        own = {"type": "anthropic", "api_key": "k", "ca_file": private_ca.ca}
        providers = {kind: own | {"base_url": each.url, "http2": kind == "h2"} for kind, each in servers.items()}
        providers |= {
            "mirrored": own | {"base_url": servers["h2"].url},
            "untrusted": {"type": "anthropic", "api_key": "k", "base_url": servers["tls"].url},
            "not-tls": own | {"base_url": servers["plain"].url.replace("http:", "https:")},
            "mute": own | {"base_url": f"https://127.0.0.1:{mute.getsockname()[1]}"},
            "dead": own | {"base_url": f"http://127.0.0.1:{dead}"},
        }
        options = {"": {}, "-retried": {"retries": 2}, "-impatient": {"timeout": 0.6}}
        options["-impatient-retried"] = {"timeout": 0.6, "retries": 1}
        routes = [
            {"model": name + suffix, "to": f"{name}/claude-haiku-4-5", **more}
            for name in providers
            for suffix, more in options.items()
        ]
        config = {"providers": providers, "routes": routes}
        proxies = {
            front: stack.enter_context(serving(tmp_path_factory.mktemp(front), config | {"fast_path": front == "fast"}))
            for front in ("fast", "stock")
        }
        yield proxies, servers, dead


@pytest.fixture(params=["fast", "stock", "h1", "h2"], ids=lambda way: f"from-{way}")
def way(request):
    return request.param


@pytest.fixture
def client(world, way):
    with world[0].get(way, world[0]["fast"]).sdk(way if way in ("h1", "h2") else "direct") as sdk:
        yield sdk


@pytest.fixture(params=KINDS, ids=lambda kind: f"to-{kind}")
def kind(request):
    return request.param


@pytest.fixture
def server(world, kind):
    return world[1][kind]


def text_of(client, model, stream=False, **fields):
    reply = client.chat.completions.create(**chat(model, stream, **fields))
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def failure_of(client, model, stream=False):
    with pytest.raises(openai.APIStatusError) as caught:
        text_of(client, model, stream)
    return caught.value.status_code, caught.value.body["message"]


def test_an_answer_arrives(client, server, kind, way, stream):
    server.play(claude("Grüß dich 😀"))
    assert text_of(client, kind, stream) == "Grüß dich 😀"
    assert server.last.protocol == ("h2" if kind == "h2" else "http/1.1")
    assert "caller-key" not in str(server.last.headers)
    raw = client.chat.completions.with_raw_response.create(**chat(kind))
    assert raw.http_response.http_version == ("HTTP/2" if way == "h2" else "HTTP/1.1")


def test_a_piece_goes_out_before_the_next_has_come(client, server, kind):
    seen = threading.Event()

    def events():
        yield from BEGUN
        yield seen
        yield from REST if seen.is_set() else ()

    server.play(lambda _: as_events(events()))
    pieces = []
    for chunk in client.chat.completions.create(**chat(kind, True)):
        pieces.append(chunk.choices[0].delta.content or "")
        if pieces[-1] == "abc":
            seen.set()
    assert "".join(pieces) == "abcdefghi"


def test_leaving_closes_the_upstream(client, server, kind):
    server.play(as_events(BEGUN, end="hold"))
    with client.chat.completions.create(**chat(kind, True)) as chunks:
        next(chunks)
    client.close()
    assert server.hung_up.wait(5)


def test_leaving_before_any_reply_closes_the_upstream(client, server, kind):
    server.play(SILENCE)
    with pytest.raises(openai.APITimeoutError):
        client.with_options(timeout=0.5).chat.completions.create(**chat(kind))
    client.close()
    assert server.hung_up.wait(5)


def test_a_drop_in_mid_stream_is_an_error_event_after_the_text(client, server, kind):
    server.play(as_events([*BEGUN, 0.1], end="drop"))
    pieces = []
    with pytest.raises(openai.APIError, match="ended before") as caught:
        pieces.extend(chunk.choices[0] for chunk in client.chat.completions.create(**chat(f"{kind}-retried", True)))
    assert not isinstance(caught.value, openai.APIConnectionError) and len(server.asked) == 1
    assert [(piece.delta.content, piece.finish_reason) for piece in pieces] == [("", None), ("abc", None)]


def test_a_retry_does_not_hang_and_an_abandoned_call_does_not_hit_the_next(client, server, kind, stream):
    server.play(claude_error(529, retry_after="0"), claude("ok"))
    assert text_of(client, f"{kind}-retried", stream) == "ok"
    server.play(SILENCE, claude("again"))
    assert text_of(client, f"{kind}-impatient-retried", stream) == "again" and server.hung_up.wait(5)


def test_a_large_body_arrives_whole(client, server, kind):
    server.play(claude("ok"))
    content = "".join(f"{number} " for number in range(300_000))
    assert text_of(client, kind, content=content) == "ok"
    assert server.last.json["messages"][0]["content"][0]["text"] == content


def test_thirty_streams_run_at_once(world, way, server, kind):
    """None is answered before all have arrived, so a queue would hang."""
    everyone = threading.Barrier(30, timeout=90)
    server.play(lambda asked: (everyone.wait(), claude(asked.json["messages"][0]["content"][0]["text"])(asked))[1])
    proxy = world[0].get(way, world[0]["fast"])
    settings = {"proxy": proxy.url, "verify": proxy.trust(), "http2": way == "h2"} if way in ("h1", "h2") else {}
    url = "https://llm.invalid/v1" if settings else f"{proxy.url}/v1"

    async def ask_all():
        async with openai.AsyncOpenAI(
            base_url=url, api_key="k", max_retries=0, timeout=90, http_client=openai.DefaultAsyncHttpxClient(**settings)
        ) as sdk:
            replies = await asyncio.gather(
                *(sdk.chat.completions.create(**chat(kind, content=str(n))) for n in range(30))
            )
        return [reply.choices[0].message.content for reply in replies]

    assert asyncio.run(ask_all()) == [str(number) for number in range(30)]


def test_callers_share_upstream_connections(world, server, kind):
    server.play(claude("ok"))
    before = len(server.connections)
    for _ in range(5):
        with world[0]["fast"].sdk() as sdk:
            assert text_of(sdk, kind) == "ok"
    assert len(server.connections) <= before + 1


def test_a_kept_connection_that_turns_out_closed_is_replaced(client, world):
    server = world[1]["plain"]
    server.play(claude("first"), Reply(status=None, end="drop"), claude("second"))
    assert [text_of(client, "plain"), text_of(client, "plain")] == ["first", "second"]


def test_a_connection_that_timed_out_is_not_used_again(client, server, kind):
    server.play(claude("ok"), SILENCE, claude("ok"))
    text_of(client, kind)
    before = sum(each.fileno() < 0 for each in server.connections)
    assert text_of(client, f"{kind}-impatient-retried") == "ok"
    eventually(lambda: sum(each.fileno() < 0 for each in server.connections) > before)


def test_a_graceful_goaway_lets_the_stream_finish(client, world):
    world[1]["h2"].play(as_events([*BEGUN, FAREWELL, 0.05, *REST]))
    assert [text_of(client, "h2", True) for _ in range(2)] == ["abcdefghi"] * 2


def test_http2_is_offered_only_where_it_is_set(client, world):
    world[1]["h2"].play(claude("ok"))
    text_of(client, "mirrored")
    assert world[1]["h2"].last.protocol == "http/1.1"


def test_the_timeout_covers_a_stalled_handshake(client):
    assert failure_of(client, "mute-impatient")[0] == 504


@pytest.mark.parametrize("ways", [("direct", "h1", "h2"), ("direct",)], ids=["fast", "stock"])
def test_the_route_timeout_outlasts_mitmproxys_own(tmp_path, upstream, ways):
    """The provider is silent until mitmproxy has closed an idle connection that is younger than the calls."""
    release = threading.Event()
    upstream.play(as_events([release, *EVENTS]))
    config = claude_at(upstream, fast_path=len(ways) > 1, mitmproxy={"tcp_timeout": 2})
    with serving(tmp_path, config) as proxy, ThreadPoolExecutor() as pool:
        texts = [pool.submit(text_of, proxy.sdk(way), "m", True) for way in ways]
        eventually(lambda: len(upstream.asked) == len(ways))
        with proxy.connect() as idle:
            idle.sendall(f"CONNECT 127.0.0.1:{upstream.port} HTTP/1.1\r\n\r\n".encode())
            assert read_until(idle).startswith(b"HTTP/1.1 200")
        release.set()
        assert {text.result() for text in texts} == {"abcdefghi"}


def test_a_failed_connection_is_not_remembered(client, world):
    status, message = failure_of(client, "dead")
    assert status == 502 and f":{world[2]}" in message and "base_url" in message
    with Upstream(port=world[2]) as revived:
        revived.play(claude("ok"))
        assert text_of(client, "dead") == "ok"
    eventually(lambda: "Cannot connect" in failure_of(client, "dead")[1])


def test_certificates_are_verified(client, world):
    world[1]["tls"].play(claude("ok"))
    assert text_of(client, "tls") == "ok"  # its connection must not be lent to a provider that lacks the CA
    status, message = failure_of(client, "untrusted")
    assert status == 502 and "ca_file" in message and len(world[1]["tls"].asked) == 1
    assert failure_of(client, "not-tls")[0] == 502


WHOLE = json.dumps({"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}).encode()
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n" % (len(WHOLE), WHOLE)


@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n", 0.05, CHUNKED + b"\r\n"], None),
        Reply([CHUNKED + b"x-checksum: 1\r\n\r\n"], None),
        Reply([b"HTTP/1.0 200 OK\r\n\r\n" + WHOLE], None, end="drop"),
        Reply([gzip.compress(WHOLE)], headers={"content-encoding": "gzip"}),
    ],
    ids=["103", "trailers", "until-close", "gzip"],
)
def test_unusual_http_from_the_provider(client, world, reply):
    world[1]["plain"].play(reply)
    assert [text_of(client, "plain"), text_of(client, "plain")] == ["ok", "ok"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"SSH-2.0-OpenSSH\r\n"], None, end="hold"),
        Reply([b"HTTP/1.1 200 OK\r\nx: " + b"a" * 400_000], None, end="hold"),
        Reply([WHOLE[:9]], headers={"content-length": "999"}, end="drop"),
        Reply([gzip.compress(WHOLE)[:-6]], headers={"content-encoding": "gzip"}),
        Reply(status=301, headers={"location": "https://elsewhere.invalid"}),
    ],
    ids=["not-http", "endless-head", "short", "cut-gzip", "redirect"],
)
def test_broken_http_from_the_provider_is_a_502(client, world, reply):
    world[1]["plain"].play(reply)
    assert failure_of(client, "plain")[0] == 502


def test_finished_calls_keep_no_bodies(world, way):
    proxy, server = world[0].get(way, world[0]["fast"]), world[1]["plain"]
    server.play(lambda asked: (server.asked.clear(), Reply([WHOLE]))[1])
    body = json.dumps(chat("plain", content="x " * 100_000))
    with proxy.http(way if way in ("h1", "h2") else "direct") as http, ThreadPoolExecutor(1) as one:

        def send(count):
            return set(one.map(lambda _: http.post("/v1/chat/completions", content=body).status_code, range(count)))

        send(30)
        before = proxy.megabytes()
        assert send(300) == {200}
        assert proxy.megabytes() - before < 25  # keeping them would take over 60
