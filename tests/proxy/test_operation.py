"""Reloading, draining, metrics, logs and workers."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import httpx
import pytest
from support.fakes import claude, claude_error, claude_events
from support.process import (
    DRAGOMAN,
    Proxy,
    chat,
    claude_at,
    command,
    eventually,
    free_port,
    read_until,
    serving,
    status_of,
    write_config,
)
from support.upstream import as_events

PATH = "/v1/chat/completions"
EVENTS = claude_events("abcdefghi")


def held_stream(upstream):
    release = threading.Event()
    upstream.play(as_events([*EVENTS[:3], release, *EVENTS[3:]]), claude("ok"))
    return release


def models(proxy):
    return [model["id"] for model in proxy.http().get("/v1/models").json()["data"]]


def test_a_reload_takes_good_edits_and_spares_running_streams(tmp_path, upstream):
    release = held_stream(upstream)
    with serving(tmp_path, claude_at(upstream)) as proxy:
        with proxy.http().stream("POST", PATH, json=chat(stream=True)) as reply:
            write_config(tmp_path, claude_at(upstream, routes=[{"model": "new", "to": "up/claude-haiku-4-5"}]))
            eventually(lambda: models(proxy) == ["new"])
            release.set()
            assert reply.read().endswith(b"[DONE]\n\n")
        for count, bad in enumerate(["", "# nothing\n", "routes: [", "routes:\n  - model: x\n"], 1):
            (tmp_path / "mitm.conf").write_text(bad)
            eventually(lambda count=count: proxy.log.count("not reloaded") == count)
            assert models(proxy) == ["new"]


def test_sighup_reloads(tmp_path, upstream):
    with serving(tmp_path, claude_at(upstream)) as proxy:
        proxy.process.send_signal(signal.SIGHUP)
        proxy.wait_for_log("Reloaded")
        assert models(proxy) == ["m"]


def test_a_changed_context_file_is_picked_up(tmp_path, upstream):
    upstream.play(claude("ok"))
    (context := tmp_path / "context.md").write_text("Be brief.")
    config = claude_at(upstream, routes=[{"model": "m", "to": "up/claude-haiku-4-5", "context": "context.md"}])
    with serving(tmp_path, config) as proxy:
        context.write_text("Be thorough.")
        eventually(lambda: proxy.http().post(PATH, json=chat()) and "thorough" in str(upstream.last.json["system"]))


@pytest.mark.parametrize("way", ["direct", "h2"])
def test_sigterm_lets_streams_finish(tmp_path, upstream, way):
    release = held_stream(upstream)
    with serving(tmp_path, claude_at(upstream)) as proxy:
        with proxy.http(way).stream("POST", PATH, json=chat(stream=True)) as reply:
            proxy.process.terminate()
            eventually(lambda: status_of(f"{proxy.url}/healthz") == 503)
            assert proxy.http().post(PATH, json=chat()).json()["error"]["code"] == "draining"
            release.set()
            assert reply.read().endswith(b"[DONE]\n\n")
        assert proxy.process.wait(10) == 0


def test_a_drain_waits_for_a_request_that_is_arriving_and_for_other_traffic(tmp_path, upstream, fast_path):
    release = held_stream(upstream)
    with serving(tmp_path, claude_at(upstream, fast_path=fast_path)) as proxy, proxy.connect() as slow:
        slow.sendall(b"POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{")
        with proxy.http("h1").stream("GET", upstream.url) as passing:
            proxy.process.terminate()
            eventually(lambda: status_of(f"{proxy.url}/healthz") == 503)
            release.set()
            assert b"message_stop" in passing.read()
        time.sleep(0.3)
        slow.sendall(b"}")
        assert read_until(slow, b"}}").startswith(b"HTTP/1.1 ") and proxy.process.wait(10) == 0


def test_a_stream_that_outlasts_the_drain_ends_in_an_error(tmp_path, upstream, fast_path):
    upstream.play(as_events(EVENTS[:3], end="hold"))
    with serving(tmp_path, claude_at(upstream, drain_timeout=0.3, fast_path=fast_path)) as proxy:
        with proxy.http().stream("POST", PATH, json=chat(stream=True)) as reply:
            proxy.process.terminate()
            assert "shut down" in json.loads(reply.read().rsplit(b"data: ", 1)[1])["error"]["message"]
        assert proxy.process.wait(10) == 0


def test_metrics(tmp_path, upstream, fast_path):
    config = claude_at(
        upstream, routes=[{"model": "m*", "to": "up/claude-haiku-4-5", "retries": 1}], fast_path=fast_path
    )
    with serving(tmp_path, config) as proxy, proxy.http() as http:
        upstream.play(claude_error(529, retry_after="0"), claude("ok"))
        for model in ("m1", "m2", "unknown-1", "unknown-2"):
            http.post(PATH, json=chat(model))
        release = held_stream(upstream)
        with http.stream("POST", PATH, json=chat(stream=True)) as reply:
            assert proxy.metric("open_streams") == 1
            release.set()
            reply.read()
        assert proxy.metric("open_streams") == 0
        assert proxy.metric("requests_total", route="m*", provider="up", status="200") == 3
        assert (proxy.metric("errors_total", status="404"), proxy.metric("retries_total")) == (2, 1)
        assert (proxy.metric("tokens_total", kind="prompt"), proxy.metric("tokens_total", kind="completion")) == (
            30,
            15,
        )
        assert proxy.metric("time_to_first_token_seconds_count") == 3
        assert "unknown-1" not in http.get("/metrics").text and "m1" not in http.get("/metrics").text


def test_one_line_a_call_without_prompts_or_keys(tmp_path, upstream):
    upstream.play(claude("ok"), claude_error(401, "invalid key secret-provider-key"))
    with serving(tmp_path, claude_at(upstream)) as proxy, proxy.http() as http:
        http.post(PATH, json=chat(content="private words", seed=1))
        assert "secret-provider-key" not in http.post(PATH, json=chat()).text
        http.post(PATH, json=chat("forged\nstatus=200 \x1b[2J"))
    lines = [line for line in proxy.log.splitlines() if "endpoint=" in line]
    first, second, third = sorted(lines, key=lambda line: line.partition(" status=")[2])
    for field in ("route=m", "provider=up", "model=claude-haiku-4-5", "status=200", "prompt_tokens=10", "changed=seed"):
        assert f" {field}" in first
    assert "ttft_ms=" in first and "attempts=1" in first and "status=401" in second and "status=404" in third
    assert not any(word in proxy.log for word in ("private words", "secret-provider-key", "\x1b"))


def test_json_logs_with_prompts(tmp_path, upstream):
    upstream.play(claude("ok"))
    with serving(tmp_path, claude_at(upstream), "--log-format", "json", "--log-prompts") as proxy:
        proxy.http().post(PATH, json=chat(content="private words"))
    [call] = [line for line in map(json.loads, proxy.log.splitlines()) if "status" in line]
    assert (call["status"], call["completion_tokens"]) == (200, 5) and "private words" in call["prompt"]


def workers_of(proxy):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = [line.split() for line in table.splitlines()]
    return {int(pid) for pid, parent, state in rows if int(parent) == proxy.process.pid and state[0] != "Z"}


def test_workers_share_a_port_are_replaced_and_add_up(tmp_path, upstream):
    upstream.play(claude("ok"))
    with serving(tmp_path, claude_at(upstream), "--workers", 2) as proxy:

        def send(count):
            return {
                httpx.post(proxy.url + PATH, json=chat(), verify=False, timeout=30).status_code for _ in range(count)
            }

        assert send(20) == {200}
        proxy.wait_for_log("previous_response_id")
        dead, survivor = workers_of(proxy)
        os.kill(dead, signal.SIGKILL)
        eventually(lambda: len(workers_of(proxy) - {dead}) == 2)
        assert send(20) == {200} and proxy.metric("requests_total", status="200") == 40
        release = held_stream(upstream)
        with proxy.http().stream("POST", PATH, json=chat(stream=True)) as reply:
            os.killpg(proxy.process.pid, signal.SIGTERM)
            eventually(lambda: len(workers_of(proxy)) == 1)
            assert {status_of(f"{proxy.url}/healthz") for _ in range(12)} == {503}
            release.set()
            assert reply.read().endswith(b"[DONE]\n\n")
        assert proxy.process.wait(15) == 0 and not Path(f"/proc/{survivor}").exists()


def has_exited(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_a_worker_that_has_drained_gets_no_more_connections(tmp_path, upstream):
    release = held_stream(upstream)
    with serving(tmp_path, claude_at(upstream), "--workers", 2) as proxy, contextlib.ExitStack() as stack:
        assert {status_of(f"{proxy.url}/healthz") for _ in range(20)} == {200}
        workers = workers_of(proxy)
        stack.enter_context(proxy.http().stream("POST", PATH, json=chat(stream=True)))
        stack.callback(release.set)
        proxy.process.terminate()

        # No pause: the kernel closes what a process left open a few milliseconds after its exit.
        deadline = time.monotonic() + 15
        while not any(map(has_exited, workers)):
            assert time.monotonic() < deadline, "the idle worker never left"
        callers = [stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), 15)) for _ in range(20)]

        for caller in callers:
            caller.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
            assert caller.recv(4096).startswith(b"HTTP/1.1 503")


def test_workers_are_replaced_while_nobody_reads_standard_error(tmp_path, upstream):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"x" * 4096)
    os.set_blocking(writing, True)
    port, path = free_port(), write_config(tmp_path, claude_at(upstream))
    argv = [DRAGOMAN, "serve", "--config", path, "--listen", str(port), "--workers", "2"]
    process = subprocess.Popen(argv, stderr=writing, start_new_session=True)
    try:
        proxy = Proxy(port, process, tmp_path)
        eventually(lambda: status_of(f"{proxy.url}/healthz") and len(workers_of(proxy)) == 2, 60)
        dead = workers_of(proxy).pop()
        os.kill(dead, signal.SIGKILL)
        eventually(lambda: len(workers_of(proxy) - {dead}) == 2)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(reading)
        os.close(writing)


def test_a_port_in_use(tmp_path, upstream):
    for more in ([], ["--workers", "2"]):
        done = command("serve", "-c", write_config(tmp_path, {}), "--listen", f"127.0.0.1:{upstream.port}", *more)
        assert done.returncode == 2 and "in use" in done.stderr and "--listen" in done.stderr
