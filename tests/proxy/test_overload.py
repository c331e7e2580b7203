"""The limits on what all callers hold together, and on how long they may take, on both fronts."""

import contextlib
import gzip
import json
import resource
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from dragoman.addon.observe.records import read_records
from support.fakes import claude, claude_error, claude_events
from support.process import HOST, chat, claude_at, eventually, raw_request, read_until, serving
from support.upstream import as_events

PATH = "/v1/chat/completions"
TIMES = {"overload_timeout": 0.4, "header_timeout": 1, "body_timeout": 2, "keep_alive_interval": 0.2}
EVENTS = claude_events("abcdef")


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, fast_path):
    config = claude_at(upstream, fast_path=fast_path, max_request_memory="20m", max_connections=6, **TIMES)
    config["routes"].append({"model": "first", "to": "up/claude-opus-4-5", "fallback": "m"})
    folder = tmp_path_factory.mktemp("overload")
    with serving(folder, config, "--record", folder / "calls.jsonl") as running:
        yield running


@contextlib.contextmanager
def held_calls(proxy, upstream, bodies):
    """Calls that the provider answers only when the block ends, or when the event that this yields is set."""
    release = threading.Event()
    upstream.play(lambda asked: (b"hold" in asked.body and release.wait(20), claude("ok")(asked))[1])
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(proxy.connect()) for _ in bodies]
        for peer, body in zip(peers, bodies, strict=True):
            peer.sendall(raw_request(json.dumps(body).encode(), "connection: close"))
        eventually(lambda: len(upstream.asked) == len(bodies))
        try:
            yield release
        finally:
            release.set()
        assert all(read_until(peer).startswith(b"HTTP/1.1 200") for peer in peers)


def post(proxy, body, **headers):
    with proxy.http(headers=headers) as http:
        return http.post(PATH, content=body if isinstance(body, bytes) else json.dumps(body))


def is_overloaded(reply):
    return reply.status_code == 503 and reply.json()["error"]["code"] == "overloaded" and "retry-after" in reply.headers


def test_large_requests_share_the_memory_and_leave_room_for_small_ones(proxy, upstream):
    large = chat(content="a" * 2_000_000)
    with held_calls(proxy, upstream, [chat(content="hold" * 500_000)]):
        assert is_overloaded(post(proxy, large))
        assert is_overloaded(post(proxy, gzip.compress(json.dumps(large).encode()), **{"content-encoding": "gzip"}))
        assert is_overloaded(post(proxy, json.dumps(chat(metadata=[[]] * 55_000), separators=",:").encode()))
        assert post(proxy, chat()).status_code == 200
    assert post(proxy, large).status_code == 200


def test_memory_comes_back_from_uploads_that_were_given_up(proxy, upstream):
    upstream.play(claude("ok"))
    body = json.dumps(chat(content="a" * 2_000_000)).encode()
    for _ in range(3):
        with proxy.connect() as peer:
            peer.sendall(raw_request(body)[:-1])
    eventually(lambda: post(proxy, body).status_code == 200)


def test_a_request_beyond_max_connections_gets_503_but_health_checks_do_not_wait(proxy, upstream):
    with held_calls(proxy, upstream, [chat(content="hold")] * 6), proxy.http() as http:
        assert is_overloaded(post(proxy, chat()))
        assert [http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 200]
    assert post(proxy, chat()).status_code == 200


@pytest.mark.parametrize("way", ["direct", "h2"])
def test_idle_connections_make_room(proxy, upstream, way):
    upstream.play(claude("ok"))
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            assert stack.enter_context(proxy.http(way)).post(PATH, json=chat()).status_code == 200
        eventually(lambda: post(proxy, chat()).status_code == 200)


def test_heads_and_bodies_have_deadlines(proxy):
    request = raw_request(json.dumps(chat()).encode())
    with proxy.connect() as silent, proxy.connect() as tunnel, proxy.connect() as in_head, proxy.connect() as in_body:
        tunnel.sendall(f"CONNECT {HOST}:443 HTTP/1.1\r\n\r\n".encode())
        in_head.sendall(request[:30])
        in_body.sendall(request[:-1])
        assert read_until(silent) == b"" and read_until(tunnel).startswith(b"HTTP/1.1 200")
        for peer, limit in ((in_head, b"header_timeout"), (in_body, b"body_timeout")):
            reply = read_until(peer)
            assert reply.startswith(b"HTTP/1.1 408") and limit in reply


def test_unfinished_heads_count_against_the_memory(tmp_path, upstream):
    with serving(tmp_path, claude_at(upstream, max_request_memory="1m")) as proxy, contextlib.ExitStack() as stack:
        peers = [stack.enter_context(proxy.connect()) for _ in range(8)]
        for peer in peers:
            peer.sendall(b"GET /v1/models HTTP/1.1\r\nx: " + b"a" * 60_000)
        refused = select.select(peers, [], [], 15)[0][0]
        assert b"retry-after" in read_until(refused)


def test_only_so_many_requests_wait_for_memory(tmp_path, upstream):
    config = claude_at(upstream, max_request_memory="1m", overload_timeout=60)
    request = raw_request(json.dumps(chat(content="a" * 300_000)).encode())
    with (
        serving(tmp_path, config) as proxy,
        held_calls(proxy, upstream, [chat(content="hold" * 50_000)]),
        contextlib.ExitStack() as stack,
    ):
        peers = [stack.enter_context(proxy.connect()) for _ in range(320)]
        for peer in peers:
            peer.sendall(request[:20_000])
        refused = select.select(peers, [], [], 15)[0]
        assert 0 < len(refused) <= 320 - 256
        assert read_until(refused[0], b"overloaded").startswith(b"HTTP/1.1 503")


def stream_until_keep_alive(proxy, model, release):
    with proxy.http() as http, http.stream("POST", PATH, json=chat(model, stream=True)) as reply:
        text = ""
        for piece in reply.iter_text():
            text += piece
            if text.count(": waiting") >= 2:
                release.set()
    assert reply.status_code == 200
    return text


@pytest.mark.parametrize("sent", [1, 3], ids=["before-output", "after-output"])
def test_a_caller_hears_from_us_while_the_provider_is_silent(proxy, upstream, sent):
    release = threading.Event()
    upstream.play(as_events([*EVENTS[:sent], release, *EVENTS[sent:]]))
    text = stream_until_keep_alive(proxy, "m", release)
    assert release.is_set() and text.endswith("[DONE]\n\n")
    records = proxy.folder / "calls.jsonl"

    def is_recorded():
        return any(record.reply and record.reply.body == text for _, record in read_records(records, print))

    eventually(is_recorded)


@pytest.mark.parametrize("sent", [1, 3], ids=["before-output", "after-output"])
@pytest.mark.parametrize(
    "headers, keep_alive",
    [({}, ": waiting\n\n"), ({"originator": "codex_exec"}, 'event: keepalive\ndata: {"type":"keepalive"}\n\n')],
    ids=["sdk", "codex"],
)
def test_only_codex_gets_an_event_as_the_keep_alive_of_a_response(proxy, upstream, headers, keep_alive, sent):
    release = threading.Event()
    upstream.play(as_events([*EVENTS[:sent], release, *EVENTS[sent:]]))
    body = {"model": "m", "input": "Hi", "stream": True}
    text = ""
    with proxy.http() as http, http.stream("POST", "/v1/responses", json=body, headers=headers) as reply:
        for piece in reply.iter_text():
            text += piece
            if keep_alive in text:
                release.set()
    assert release.is_set()
    events = text.replace(keep_alive, "").split("\n\n")[:-1]
    assert all(event.startswith("event: response.") for event in events)
    assert events[-1].startswith("event: response.completed")


def test_a_fallback_goes_on_in_the_stream_that_keep_alives_opened(proxy, upstream):
    release = threading.Event()
    upstream.play(as_events([EVENTS[0], release], end="drop"), claude("second"))
    text = stream_until_keep_alive(proxy, "first", release)
    assert ": x-dragoman-fallback: m\n" in text and '"error"' not in text and text.endswith("[DONE]\n\n")


@pytest.mark.parametrize("first", [claude("late"), lambda _: claude_error(529)], ids=["answer", "fallback"])
def test_a_caller_hears_from_us_before_a_slow_provider_has_answered(proxy, upstream, first):
    release = threading.Event()
    upstream.play(lambda asked: release.wait(20) and first(asked), claude("second"))
    text = stream_until_keep_alive(proxy, "first", release)
    assert release.is_set() and '"error"' not in text and text.endswith("[DONE]\n\n")


def test_a_failure_after_keep_alives_is_an_event_and_one_before_the_providers_200_keeps_its_status(proxy, upstream):
    release = threading.Event()
    upstream.play(as_events([EVENTS[0], release], end="drop"))
    assert "upstream_incomplete" in stream_until_keep_alive(proxy, "m", release).rpartition("data: ")[2]
    upstream.play(lambda _: (time.sleep(0.4), claude_error(429))[1])
    assert post(proxy, chat(stream=True)).status_code == 429


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can change another process's limit")
def test_running_out_of_files_is_never_the_providers_fault(tmp_path, upstream):
    with serving(tmp_path, claude_at(upstream, overload_timeout=0.2)) as proxy:
        upstream.play(claude("ok"))
        post(proxy, chat())
        proxy.wait_for_log("status=200")
        resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (48, 48))
        refused = threading.Event()  # until then, the provider holds each call and so its file
        upstream.play(lambda asked: (refused.wait(20), claude("ok")(asked))[1])

        def status(_):
            with proxy.connect() as peer:
                peer.sendall(raw_request(json.dumps(chat(n=4)).encode(), "connection: close"))
                code = int(read_until(peer)[9:12])
            if code == 503:
                refused.set()
            return code

        with ThreadPoolExecutor(40) as pool:
            statuses = set(pool.map(status, range(40)))
        assert 503 in statuses and statuses <= {200, 503}
        assert status(None) == 200


def test_a_body_that_waits_for_a_stalled_proxy_is_not_late(proxy, upstream):
    upstream.play(claude("ok"))
    request = raw_request(json.dumps(chat(content="a" * 1_000_000)).encode(), "connection: close")
    with proxy.connect() as peer, ThreadPoolExecutor(1) as sender:
        peer.sendall(request[:1000])
        time.sleep(0.3)  # for the body's deadline to be set
        proxy.process.send_signal(signal.SIGSTOP)
        try:
            sender.submit(peer.sendall, request[1000:])
            time.sleep(TIMES["body_timeout"])
        finally:
            proxy.process.send_signal(signal.SIGCONT)
        assert read_until(peer).startswith(b"HTTP/1.1 200")
