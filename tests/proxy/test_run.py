"""`dragoman run`, with unmodified apps."""

import contextlib
import os
import pty
import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from support.fakes import claude
from support.process import DRAGOMAN, HOST, chat, claude_at, command, write_config

START = f'URL, BODY = "https://{HOST}/v1/chat/completions", {chat()}\n'
APPS = {
    "openai": "import openai\nprint(openai.OpenAI().chat.completions.create(**BODY))",
    "requests": "import requests\nprint(requests.post(URL, json=BODY).text)",
    "urllib": "import json, urllib.request\nprint(urllib.request.urlopen(URL, json.dumps(BODY).encode()).read())",
    "aiohttp": """import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession(trust_env=True) as session, session.post(URL, json=BODY) as reply:
        print(await reply.text())
asyncio.run(main())""",
}


@pytest.fixture
def config(tmp_path, upstream):
    upstream.play(claude("translated"))
    return write_config(tmp_path, claude_at(upstream, client_keys=["unknown-to-the-app"]))


def run(config, script, **options):
    return command("run", "--config", config, "--", sys.executable, "-c", script, **options)


@pytest.mark.parametrize("library", APPS)
def test_python_apps(config, library):
    done = run(config, START + APPS[library], env={"OPENAI_BASE_URL": f"https://{HOST}/v1", "NO_PROXY": ".invalid"})
    assert "translated" in done.stdout and done.returncode == 0, done.stderr
    assert done.stderr.endswith(" 1 call translated, 0 forwarded.\n")


def test_to_needs_no_configuration(tmp_path, upstream):
    upstream.play(claude("translated"))
    env = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": upstream.url, "OPENAI_BASE_URL": f"https://{HOST}/v1"}
    argv = ["--to", "anthropic/claude-haiku-4-5", "--", sys.executable, "-c", START + APPS["openai"]]
    assert "translated" in command("run", *argv, env=env, cwd=tmp_path).stdout


def test_its_input_output_and_status_are_its_own(config):
    done = run(config, "import sys; print(input().upper()); sys.exit(7)", input="typed\n")
    assert (done.stdout, done.returncode) == ("TYPED\n", 7) and done.stderr.count("\n") == 1
    assert run(config, "import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM
    assert command("run", "--config", config, "--", "no-such-program").returncode == 127


def test_its_status_is_kept_under_a_parent_that_ignores_its_children(config):
    script = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    )
    argv = [sys.executable, "-c", script, DRAGOMAN, "run", "--config", config, "--", "sh", "-c", "exit 7"]
    assert subprocess.run(argv).returncode == 7


def test_first_runs_at_once_share_one_ca(tmp_path):
    argv = [DRAGOMAN, "run", "--", "sh", "-c", "head -3 $SSL_CERT_FILE"]
    options = {"env": os.environ | {"HOME": str(tmp_path)}, "cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(argv, **options) for _ in range(4)]
    [start] = {each.communicate()[0] for each in runs}
    assert start.count("\n") == 3 and start in (tmp_path / ".mitmproxy/mitmproxy-ca.pem").read_text()


def test_a_file_with_rules_for_a_teams_keys_serves_run_too(tmp_path, upstream):
    upstream.play(claude("translated"))
    rules = [{"match": {"caller": "ci"}, "reply": {"status": 403}}]
    config = write_config(tmp_path, claude_at(upstream, client_keys=[{"key": "cis-key", "name": "ci"}], rules=rules))
    assert "translated" in run(config, START + APPS["requests"]).stdout


@pytest.mark.parametrize(
    ("option", "value"), [("allow_hosts", "x.invalid"), ("mode", "regular@1"), ("mode", "reverse:http://x.invalid")]
)
def test_options_that_would_keep_the_app_from_the_proxy(tmp_path, option, value):
    done = run(write_config(tmp_path, {"mitmproxy": {option: value}}), "print('ran')")
    assert (done.returncode, done.stdout) == (2, "") and f"mitmproxy.{option}" in done.stderr


def test_a_home_that_cannot_hold_the_ca(tmp_path):
    done = command("run", "--", "true", env={"HOME": os.devnull}, cwd=tmp_path)
    assert done.returncode == 2 and "confdir" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_reach_it_and_the_proxy_outlives_them(config, number):
    script = f"import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}])\nprint('ready', flush=True)\n"
    script += f"signal.alarm(60)\nsignal.sigwait([{number:d}])\n{START}{APPS['requests']}"
    argv = [DRAGOMAN, "run", "--config", config, "--", sys.executable, "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert "translated" in process.stdout.read() and process.wait() == 0


def test_the_bundle_keeps_the_roots_and_an_own_key_stays(config):
    script = "import os, ssl; print(len(ssl.create_default_context().get_ca_certs()), os.environ['OPENAI_API_KEY'])"
    count, key = run(config, script, env={"OPENAI_API_KEY": "mine"}).stdout.split()
    assert int(count) > max(len(ssl.create_default_context().get_ca_certs()), 50) and key == "mine"
    assert "OPENAI_API_KEY" not in os.environ


def test_without_a_call_the_closing_line_names_the_hosts_and_the_remedy(config):
    script = "import contextlib, requests\nwith contextlib.suppress(OSError): requests.get('https://other.invalid')"
    line = run(config, script).stderr.splitlines()[-1]
    assert all(words in line for words in ("0 calls translated", "to other.invalid.", "--intercept HOST", "API key"))


def test_intercept_adds_a_host_and_the_log_can_go_to_a_file(config, tmp_path):
    script = f"{START}import requests\nfor url in URL, 'https://other.invalid/v1/chat/completions':\n"
    script += "    for body in BODY, BODY | {'model': 'unrouted'}: requests.post(url, json=body)"
    flags = ["--intercept", "other.invalid", "--log-file", tmp_path / "log"]
    done = command("run", "--config", config, *flags, "--", sys.executable, "-c", script)
    assert done.stderr == f"dragoman: 2 calls translated, 2 forwarded (2 failed). The log is in {tmp_path / 'log'}\n"
    assert (tmp_path / "log").read_text().count("endpoint=chat/completions") == 4


@pytest.mark.parametrize("draws", [False, True])
def test_the_log_stays_off_a_terminal_that_the_app_draws_on(config, tmp_path, draws):
    script = START + ("import tty; tty.setraw(0)\n" if draws else "") + APPS["urllib"]
    screen, terminal = pty.openpty()
    argv = [DRAGOMAN, "run", "--config", config, "--", sys.executable, "-c", script]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run(argv, stdin=terminal, stdout=terminal, stderr=terminal, env=env, timeout=90, check=True)
    os.close(terminal)
    shown = ""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:  # Linux ends it with an error
        while piece := reader.read(65536):
            shown += piece.decode()
    assert "1 call translated" in shown and ("endpoint=" in shown) != draws
    if draws:
        assert "endpoint=" in Path(re.search(r"The log is in (\S+)", shown)[1]).read_text()
