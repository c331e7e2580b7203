"""The real Codex, on Claude and on other models."""

import json
import os
import pty
import select
import termios
import time

import pytest
from support.apps import ANTHROPIC, BEDROCK, OTHER_MODELS, SECONDS_FOR_AN_APP
from support.fakes import claude_events, thought, use
from support.process import eventually, serving
from support.upstream import as_events

pytestmark = pytest.mark.real

QUIET = """check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.apps = false
"""
EXEC = ["codex", "exec", "--skip-git-repo-check", "-s", "workspace-write"]
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch\n"
# Its default model has one tool, which runs JavaScript. gpt-5.5 has a tool for patches.
EDITS = {
    "default": ([], use("exec", {"input": f"text(await tools.apply_patch({json.dumps(PATCH)}))"})),
    "gpt-5.5": (["-m", "gpt-5.5"], use("apply_patch", {"input": PATCH})),
}


def configure(sandbox, lines=""):
    (sandbox.home / ".codex").mkdir()
    (sandbox.home / ".codex" / "config.toml").write_text(f"{lines}\n{QUIET}")


@pytest.fixture
def file(sandbox):
    path = sandbox.project / "a.txt"
    path.write_text("old\n")
    return path


@pytest.fixture(params=["base-url", "run"])
def codex(request, sandbox, host, stand_in):
    """Runs `codex exec` with these arguments, in one of the two ways to put Dragoman in front of it."""
    if request.param == "run":
        configure(sandbox)
        run = ["dragoman", "run", "--to", host.to, "--"]
        yield lambda *arguments: sandbox.run(*run, *EXEC, *arguments, env=host.variables(stand_in))
        return
    with serving(sandbox.folder, host.config(stand_in)) as proxy:
        configure(sandbox, f'openai_base_url = "{proxy.url}/v1"')
        yield lambda *arguments: sandbox.run(*EXEC, *arguments, env={"CODEX_API_KEY": "x"})


@pytest.mark.parametrize("model", EDITS)
def test_it_edits_a_file(codex, file, host, stand_in, model):
    flags, call = EDITS[model]
    stand_in.play(host.says(thought("Patch it."), call), host.says("All done."))
    done = codex(*flags, "Change old to new in a.txt.")
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
    assert len(stand_in.asked) == 2 and b'"sig-1"' in stand_in.last.body
    assert b"cache_control" in stand_in.last.body or b"cachePoint" in stand_in.last.body


@pytest.mark.parametrize("kind", ["chat", "gemini", "triton"])
def test_it_edits_a_file_on_another_model(sandbox, file, stand_in, kind):
    model = OTHER_MODELS[kind]
    _, call = EDITS["default"]
    stand_in.play(model.calls(call["name"], call["input"]), model.says("All done."))
    with serving(sandbox.folder, model.config(stand_in)) as proxy:
        configure(sandbox, f'openai_base_url = "{proxy.url}/v1"')
        done = sandbox.run(*EXEC, "Change old to new in a.txt.", env={"CODEX_API_KEY": "x"})
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
    assert model.state in stand_in.last.body


def test_to_beats_a_provider_in_its_own_configuration(sandbox, stand_in):
    configure(sandbox, 'model_provider = "own"\nmodel_providers.own = {name = "Own", base_url = "https://own.invalid"}')
    stand_in.play(BEDROCK.says("A heron."))
    argv = ["dragoman", "run", "--to", BEDROCK.to, "--", *EXEC, "Name a bird."]
    done = sandbox.run(*argv, env=BEDROCK.variables(stand_in))
    assert done.stdout == "A heron.\n" and done.stderr.endswith(" 1 call translated, 0 forwarded.\n"), done.stderr


@pytest.mark.parametrize("sent", [1, 3], ids=["before-output", "after-output"])
def test_it_waits_for_a_provider_that_is_silent_beyond_its_idle_timeout(sandbox, stand_in, sent):
    def pauses():
        events = claude_events("A heron.")
        yield from events[:sent]
        time.sleep(5)
        yield from events[sent:]

    stand_in.play(lambda _: as_events(pauses()))
    with serving(sandbox.folder, ANTHROPIC.config(stand_in) | {"keep_alive_interval": 0.3}) as proxy:
        provider = f'name = "Own", base_url = "{proxy.url}/v1", stream_idle_timeout_ms = 3000, stream_max_retries = 0'
        configure(sandbox, f'model_provider = "own"\nmodel_providers.own = {{{provider}}}')
        done = sandbox.run(*EXEC, "Name a bird.", check=False)
    assert done.stdout == "A heron.\n", done.stderr


def test_it_resumes_and_compacts(codex, host, stand_in):
    stand_in.play(host.says("A heron."), host.says("It is grey."))
    codex("Name a bird.")
    assert codex("resume", "--last", "And its colour?").stdout == "It is grey.\n"
    assert b"A heron." in stand_in.last.body

    stand_in.play(host.says("They spoke of a grey bird."), host.says("It eats fish."))
    done = codex("-c", "model_auto_compact_token_limit=10", "resume", "--last", "And its food?")
    assert done.stdout == "It eats fish.\n", done.stderr
    assert b"They spoke of a grey bird." in stand_in.last.body and b"A heron." not in stand_in.last.body


def test_it_compacts_on_the_turn_after_an_overflow(sandbox, stand_in):
    stand_in.play(BEDROCK.overflow, BEDROCK.says("They spoke of a grey bird."), BEDROCK.says("It eats fish."))
    with serving(sandbox.folder, BEDROCK.config(stand_in)) as proxy:
        configure(sandbox, f'openai_base_url = "{proxy.url}/v1"')
        key = {"CODEX_API_KEY": "x"}
        assert sandbox.run(*EXEC, "Name a bird.", env=key, check=False).returncode == 1
        done = sandbox.run(*EXEC, "resume", "--last", "And its food?", env=key)
    assert done.stdout == "It eats fish.\n" and b"They spoke of a grey bird." in stand_in.last.body, done.stderr


def test_on_a_terminal_it_needs_no_login_and_the_log_stays_off_its_screen(sandbox, stand_in):
    stand_in.play(BEDROCK.says("A heron."))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    shown = bytearray()

    def has_logged_its_call():
        if select.select([screen], [], [], 0.1)[0]:
            piece = os.read(screen, 65536)
            shown.extend(piece)
            if b"\x1b[6n" in piece:  # it asks where the cursor is
                os.write(screen, b"\x1b[1;1R")
        return any("endpoint=responses" in log.read_text() for log in sandbox.folder.glob("tmp/dragoman-*.log"))

    argv = ["dragoman", "run", "--to", BEDROCK.to, "--", "codex", "Name a bird."]
    env = BEDROCK.variables(stand_in) | {"TERM": "xterm-256color"}
    with sandbox.started(argv, env, stdin=terminal, stdout=terminal, stderr=terminal):
        eventually(has_logged_its_call, SECONDS_FOR_AN_APP)
    os.close(terminal)
    os.close(screen)
    assert any(b"Name a bird." in asked.body for asked in stand_in.asked) and b"endpoint=" not in shown


def test_it_stays_on_its_websocket(sandbox, file, stand_in):
    stand_in.play(ANTHROPIC.says(EDITS["default"][1]), ANTHROPIC.says("All done."))
    mark = {"match": {"header": {"accept-encoding": "identity"}}, "request": {"set_headers": {"x-way": "socket"}}}
    with serving(sandbox.folder, ANTHROPIC.config(stand_in) | {"rules": [mark]}) as proxy:
        configure(sandbox, f'openai_base_url = "{proxy.url}/v1"')
        done = sandbox.run(*EXEC, "Change old to new in a.txt.", env={"CODEX_API_KEY": "x"})
    assert file.read_text() == "new\n" and "ERROR" not in done.stderr, done.stderr
    assert [asked.headers.get("x-way") for asked in stand_in.asked] == ["socket", "socket"]
