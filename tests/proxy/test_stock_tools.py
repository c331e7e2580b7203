"""The addon inside mitmproxy's own commands, beside other addons."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import termios
import threading

import httpx
import pytest
from mitmproxy import io
from support.fakes import claude, claude_events
from support.process import (
    BIN,
    chat,
    claude_at,
    command,
    eventually,
    free_port,
    serving,
    started,
    status_of,
    write_config,
)
from support.upstream import SILENCE, as_events, as_json

PATH = "/v1/chat/completions"
NEIGHBOUR = """
from mitmproxy import http

def request(flow):
    if b"answer-it" in (flow.request.content or b""):
        flow.response = http.Response.make(200, b"from the neighbour")
    elif b"kill-it" in (flow.request.content or b""):
        flow.kill()
    elif flow.request.content:
        flow.request.content = flow.request.content.replace(b"Hi", b"Edited")

def responseheaders(flow):
    flow.response.headers["x-neighbour"] = "seen"

def response(flow):
    if not flow.response.stream:
        flow.response.content = flow.response.content.replace(b"before", b"after")
"""


@pytest.fixture(scope="module", params=["mitmdump", "serve"])
def beside(request, tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("beside")
    (script := folder / "neighbour.py").write_text(NEIGHBOUR)
    if request.param == "serve":
        launch = serving(folder, claude_at(upstream, mitmproxy={"scripts": [str(script)]}))
    else:
        launch = serving(folder, claude_at(upstream), "-s", script, tool="mitmdump")
    with launch as proxy:
        yield proxy


@pytest.mark.parametrize("way", ["direct", "h1", "h2"])
def test_other_addons_get_their_hooks(beside, upstream, way, stream):
    upstream.play(claude("before"))
    with beside.http(way) as http:
        reply = http.post(PATH, json=chat(stream=stream))
        assert reply.headers["x-neighbour"] == "seen" and ("[DONE]" if stream else '"after"') in reply.text
        assert "Edited" in upstream.last.body.decode()
        assert http.post(PATH, json=chat(content="answer-it")).text == "from the neighbour"
        with pytest.raises(httpx.TransportError):
            http.post(PATH, json=chat(content="kill-it"))
    assert len(upstream.asked) == 1


def test_other_addons_can_edit_what_is_passed_on(beside, upstream):
    upstream.play(as_json("before", content_length="8"))
    assert beside.http("h1").post(upstream.url, content="Hi").json() == "after" and upstream.last.body == b"Edited"


def test_mitmdump_listens_on_loopback_only(tmp_path, upstream):
    with serving(tmp_path, claude_at(upstream), tool="mitmdump") as proxy:
        proxy.wait_for_log(f"listening at 127.0.0.1:{proxy.port}")
        assert status_of(f"http://127.0.0.2:{proxy.port}/healthz") is None


def test_reverse_mode_translates_what_is_routed(tmp_path, upstream):
    upstream.play(as_json("healthy"), claude("ok"), as_json("theirs"))
    with serving(tmp_path, claude_at(upstream), "--mode", f"reverse:{upstream.url}", tool="mitmdump") as proxy:
        assert '"ok"' in proxy.http().post(PATH, json=chat()).text
        assert proxy.http().post(PATH, json=chat("unrouted")).json() == "theirs"


def test_stream_large_bodies_cannot_send_a_request_untranslated(tmp_path, upstream):
    upstream.play(claude("ok"))
    with serving(tmp_path, claude_at(upstream), "--set", "stream_large_bodies=1", tool="mitmdump") as proxy:
        assert '"ok"' in proxy.http("h1").post(PATH, json=chat()).text


def test_saved_flows_hold_the_four_messages_and_no_key(tmp_path, upstream):
    upstream.play(claude("recorded words"))
    config = claude_at(upstream, client_keys=["team-key-123"])
    with serving(tmp_path, config, "-w", saved := tmp_path / "flows", tool="mitmdump") as proxy:
        proxy.http(headers={"api-key": "team-key-123"}).post(PATH, json=chat(stream=True))
        tunnel = f"http://x:team-key-123@127.0.0.1:{proxy.port}"
        proxy.http("h2", proxy=tunnel, headers={"authorization": "Bearer apps-own-key"}).post(PATH, json=chat())
        proxy.http(headers={"authorization": "Bearer a-wrong-key"}).post(PATH, json=chat())
        upstream.play(SILENCE)
        with pytest.raises(httpx.TimeoutException):
            proxy.http(headers={"api-key": "team-key-123"}).post("/chat/completions", json=chat(), timeout=0.3)
    with saved.open("rb") as file:
        flows = [flow for flow in io.FlowReader(file).stream() if flow.request.path == PATH]
    assert [flow.response.status_code for flow in flows] == [200, 200, 401]
    assert all("/v1/messages" in flow.metadata["dragoman"]["upstream"][0]["request"]["url"] for flow in flows[:2])
    assert b"[DONE]" in flows[0].response.content
    for key in (b"team-key-123", b"apps-own-key", b"a-wrong-key", b"secret-provider-key"):
        assert key not in saved.read_bytes()


def test_reloading_the_script_stacks_nothing_and_spares_streams(tmp_path, upstream):
    script, port, release = shutil.copy(command("script").stdout.strip(), tmp_path), free_port(), threading.Event()
    events = claude_events("abcdef")
    upstream.play(as_events([*events[:3], release, *events[3:]]), claude("ok"))
    argv = [
        BIN / "mitmdump",
        "-p",
        port,
        "-s",
        script,
        "--set",
        f"dragoman_config={write_config(tmp_path, claude_at(upstream))}",
    ]
    with (
        started(argv, log := tmp_path / "log", {"PYTHONUNBUFFERED": "1"}),
        httpx.Client(base_url=f"http://127.0.0.1:{port}") as http,
    ):
        eventually(lambda: status_of(f"http://127.0.0.1:{port}/healthz"), 60)
        with http.stream("POST", PATH, json=chat(stream=True)) as reply:
            for count in (2, 3):
                os.utime(script)
                eventually(lambda count=count: log.read_text().count("Loading script") == count)
            release.set()
            assert reply.read().endswith(b"[DONE]\n\n")
        assert '"ok"' in http.post(PATH, json=chat()).text
    assert len(upstream.asked) == 2 and "Traceback" not in log.read_text()


@pytest.mark.parametrize(
    ("config", "arguments", "word"),
    [({"rotes": []}, [], "routes"), ({}, ["--listen-host", "0.0.0.0"], "client_keys")],
    ids=["fault", "public"],
)
def test_mitmdump_does_not_start_without_dragoman(tmp_path, config, arguments, word):
    script, option = command("script").stdout.strip(), f"dragoman_config={write_config(tmp_path, config)}"
    argv = [BIN / "mitmdump", "-p", "0", "-s", script, "--set", option, *arguments]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and word in done.stdout + done.stderr and "Traceback" not in done.stdout + done.stderr


def test_mitmweb_serves_the_view_and_replays_a_flow(tmp_path, upstream):
    upstream.play(claude("seen in the view"))
    port = free_port()
    arguments = ("--no-web-open-browser", "--web-port", port, "--set", "web_password=open-sesame")
    with serving(tmp_path, claude_at(upstream, client_keys=["team-key-123"]), *arguments, tool="mitmweb") as proxy:
        proxy.http(headers={"api-key": "team-key-123"}).post(PATH, json=chat(stream=True))
        xsrf = {"cookies": {"_mitmproxy_xsrf": "a" * 32}}
        headers = {"authorization": "Bearer open-sesame", "x-xsrftoken": "a" * 32}
        web = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, **xsrf)
        [flow] = [each["id"] for each in web.get("/flows").json() if each["request"]["path"] == PATH]
        view = web.get(f"/flows/{flow}/response/content/auto.json").json()
        assert view["view_name"] == "Dragoman" and view["text"].count("seen in the view") == 2
        upstream.play(claude("second time"))
        assert web.post(f"/flows/{flow}/replay").status_code == 200
        eventually(lambda: proxy.log.count("endpoint=") == 2)
        eventually(lambda: "second time" in web.get(f"/flows/{flow}/response/content/auto.json").text)
        upstream.play(SILENCE)
        with proxy.connect() as waiting:
            body = json.dumps(chat())
            keys = "api-key: team-key-123\r\nauthorization: Bearer apps-own-key"
            waiting.sendall(
                f"POST {PATH} HTTP/1.1\r\nhost: x\r\n{keys}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
            eventually(lambda: upstream.asked)
            assert not re.search("team-key-123|apps-own-key", web.get("/flows").text)


def test_the_console_lists_the_flow(tmp_path, upstream):
    upstream.play(claude("ok"))
    (terminal, other_end), port, screen = pty.openpty(), free_port(), bytearray()
    option = f"dragoman_config={write_config(tmp_path, claude_at(upstream))}"
    argv = [BIN / "mitmproxy", "-p", str(port), "-s", command("script").stdout.strip(), "--set", option]
    env = os.environ | {"TERM": "xterm", "LANG": "C.UTF-8", "COLUMNS": "160", "LINES": "40"}
    termios.tcsetwinsize(terminal, (40, 160))

    def shows(text):
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 65536))
        return text in screen

    with subprocess.Popen(argv, stdin=other_end, stdout=other_end, stderr=other_end, env=env) as console:
        try:
            eventually(lambda: shows(b"Flows") and status_of(f"http://127.0.0.1:{port}/healthz"), 60)
            assert '"ok"' in httpx.post(f"http://127.0.0.1:{port}{PATH}", json=chat()).text
            eventually(lambda: shows(b"completions"))
            os.write(terminal, b"G\r\t")
            eventually(lambda: shows(b"From the client"))
        finally:
            console.kill()
