"""Under `dragoman run`, a prompt or a key goes only where the user said."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest
from support.fakes import claude
from support.process import DRAGOMAN, chat, claude_at, command, eventually, free_port, write_config
from support.upstream import Upstream, as_json

TO = ["--to", "up/claude-haiku-4-5"]
# Prints the status and the body of each call, which is given as JSON.
CALLER = """import json, sys, requests
for method, url, body in json.loads(sys.argv[1]):
    reply = requests.request(method, url, json=body)
    print(json.dumps([reply.status_code, reply.text]))
"""


@pytest.fixture
def vendor():
    with Upstream() as server:
        server.play(as_json("from the vendor"))
        yield server


@pytest.fixture
def config(tmp_path, upstream):
    upstream.play(claude("translated"))
    return write_config(tmp_path, claude_at(upstream))


def replies(flags, calls, **options):
    """Whatever gets past the proxy towards the internet ends at a closed port on loopback."""
    env = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"} | options.pop("env", {})
    done = command("run", *flags, "--", sys.executable, "-c", CALLER, json.dumps(calls), env=env, **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_to_takes_the_calls_for_every_vendor(config):
    urls = [
        "https://api.anthropic.com/v1/messages",
        "https://api.mistral.ai/v1/chat/completions",
        "https://contoso.openai.azure.com/openai/deployments/d/chat/completions",
        "https://api.individual.githubcopilot.com/chat/completions",
        "http://localhost:11434/v1/chat/completions",
    ]
    calls = [("POST", url, chat("any", max_tokens=9)) for url in urls]
    env = {"NO_PROXY": "localhost,.azure.com,mistral.ai"}
    assert ["translated" in text for _, text in replies(["-c", config, *TO], calls, env=env)] == [True] * len(urls)


def test_what_cannot_be_translated_is_refused_but_a_list_of_models_is_not(config, vendor):
    paths = ["/v1/traces/ingest", "/v1/conversations", "/v1/alpha/search", "/v1/responses/resp_1/cancel"]
    calls = [("POST", vendor.url + path, {"input": "private"}) for path in paths]
    calls.append(("GET", f"{vendor.url}/api/v1/models", None))
    *refused, listed = replies(["-c", config, *TO], calls, env={"OPENAI_BASE_URL": vendor.url})
    assert [(status, "unrouted: pass" in text) for status, text in refused] == [(403, True)] * len(paths)
    assert listed[0] == 200
    assert [asked.path for asked in vendor.asked] == ["/api/v1/models"]


def test_unrouted_pass_opens_that_again(tmp_path, upstream, vendor):
    config = write_config(tmp_path, claude_at(upstream, unrouted="pass"))
    calls = [("POST", f"{vendor.url}/v1/traces/ingest", {})]
    assert replies(["-c", config, *TO], calls, env={"OPENAI_BASE_URL": vendor.url}) == [[200, '"from the vendor"']]


def test_a_record_alone_changes_no_destination(tmp_path, upstream, vendor):
    upstream.play(claude("from another vendor"))
    env = {"OPENAI_BASE_URL": vendor.url, "ANTHROPIC_API_KEY": "for-other-work", "ANTHROPIC_BASE_URL": upstream.url}
    calls = [("POST", f"{vendor.url}/v1/chat/completions", chat("anthropic/claude-sonnet-4.6"))]
    assert replies(["--record", "calls.jsonl"], calls, env=env, cwd=tmp_path) == [[200, '"from the vendor"']]
    assert not upstream.asked
    assert "claude-sonnet-4.6" in (tmp_path / "calls.jsonl").read_text()


def test_the_apps_own_server_is_reached_and_its_absence_is_no_answer(tmp_path, upstream, vendor):
    config = write_config(tmp_path, claude_at(upstream, other_hosts=[]))
    script = f"curl -s {vendor.url}/page; curl -s http://127.0.0.1:{free_port()}/ || echo ' is down'"
    assert command("run", "-c", config, *TO, "--", "sh", "-c", script).stdout == '"from the vendor" is down\n'


def test_only_the_app_can_use_the_port(config, upstream, vendor):
    port = free_port()
    argv = [DRAGOMAN, "run", "-c", config, *TO, "--listen", str(port), "--", "sh", "-c", "echo $DRAGOMAN_KEY; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        key = process.stdout.readline().strip()
        body = json.dumps(chat())

        def status(first_line, header="x: y", preamble=""):
            with socket.create_connection(("127.0.0.1", port), timeout=20) as peer:
                head = f"{first_line} HTTP/1.1\r\nhost: localhost\r\n{header}\r\ncontent-length: {len(body)}"
                peer.sendall(f"{preamble}{head}\r\n\r\n{body}".encode())
                return int(peer.recv(12)[9:])

        assert status("POST /v1/chat/completions") == 401
        assert status("GET /metrics") == 401
        assert status("POST http://api.openai.com/v1/chat/completions", "authorization: Bearer guess") == 407
        assert status("POST /v1/chat/completions", preamble="DRAGOMAN-TO api.openai.com 80 guess\n") == 407
        assert status(f"POST {vendor.url}/") == 407
        assert not upstream.asked + vendor.asked
        assert status("POST /v1/chat/completions", f"authorization: Bearer {key}") == 200


def in_folder(folder, answer=None):
    """`answer` is typed at a terminal. Returns the exit status, and whether the app ran."""
    (folder / "ran").unlink(missing_ok=True)
    argv = [DRAGOMAN, "run", "--", "touch", "ran"]
    if answer is None:
        done = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0 or "--config" in done.stderr
    else:
        screen, terminal = pty.openpty()
        os.write(screen, answer)
        done = subprocess.run(argv, cwd=folder, stdin=terminal, stderr=terminal, timeout=90)
        os.close(screen)
        os.close(terminal)
    return done.returncode, (folder / "ran").exists()


def test_a_folders_file_is_obeyed_once_agreed_to_and_while_it_and_its_scripts_stay_the_same(tmp_path):
    script = tmp_path / "addon.py"
    script.write_text("open('loaded', 'w').close()\n")
    (tmp_path / "mitm.conf").write_text("mitmproxy: {scripts: [addon.py]}\n")
    assert in_folder(tmp_path) == (2, False)
    assert in_folder(tmp_path, b"\n") == (2, False)
    assert not (tmp_path / "loaded").exists()
    assert in_folder(tmp_path, b"y\n") == (0, True)
    assert in_folder(tmp_path) == (0, True)
    script.write_text("print('another')\n")
    assert in_folder(tmp_path) == (2, False)


def test_a_file_that_changes_while_the_app_runs_is_not_obeyed(tmp_path):
    (tmp_path / "mitm.conf").write_text("routes: []\n")
    assert in_folder(tmp_path, b"y\n") == (0, True)
    argv = [DRAGOMAN, "run", "--log-file", "log", "--", "sh", "-c", "echo 'unrouted: pass' > mitm.conf; cat"]
    with subprocess.Popen(argv, cwd=tmp_path, stdin=subprocess.PIPE):
        log = tmp_path / "log"
        eventually(lambda: log.exists() and "no longer the file that you agreed to" in log.read_text(), 60)


def test_the_users_own_file_serves_in_any_folder(tmp_path, upstream):
    upstream.play(claude("translated"))
    (own := tmp_path / "settings" / "dragoman").mkdir(parents=True)
    write_config(own, claude_at(upstream))
    calls = [("POST", "https://api.openai.com/v1/chat/completions", chat())]
    [[_, text]] = replies([], calls, env={"XDG_CONFIG_HOME": str(own.parent)}, cwd=tmp_path)
    assert "translated" in text


@pytest.mark.parametrize(
    ("kind", "model", "route", "page", "window"),
    [
        ("vllm", "q", {"context_window": "48k"}, ("/v1/models", {"data": [{"id": "q", "max_model_len": 9}]}), "48000"),
        ("vllm", "auto", {}, ("/v1/models", {"data": [{"id": "q", "max_model_len": 32768}]}), "32768"),
        ("llamacpp", "q", {}, ("/props", {"default_generation_settings": {"n_ctx": 4096}}), "4096"),
        ("anthropic", "claude-haiku-4-5", {}, ("/v1/models/claude-haiku-4-5", {"max_input_tokens": 777}), "777"),
        ("anthropic", "claude-haiku-4-5", {}, ("/other", {}), "200000"),
        ("vllm", "q", {}, ("/v1/models", {"data": "nonsense"}), ""),
    ],
)
def test_the_window_is_the_routes_the_servers_or_the_published(tmp_path, vendor, kind, model, route, page, window):
    vendor.pages = dict([page])
    provider = {"type": kind, "base_url": vendor.url, "api_key": "k"}
    routes = [{"model": "*", "to": f"up/{model}"} | route]
    config = write_config(tmp_path, {"providers": {"up": provider}, "routes": routes})
    done = command("run", "-c", config, "--", "sh", "-c", "echo $CLAUDE_CODE_MAX_CONTEXT_TOKENS")
    assert done.stdout == f"{window}\n", done.stderr
