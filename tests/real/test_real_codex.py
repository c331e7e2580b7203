"""The real Codex, on Claude."""

import json
import os
import pty
import select
import termios

import pytest
from support.apps import BEDROCK, SECONDS_FOR_AN_APP
from support.fakes import thought, use
from support.process import eventually, serving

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


@pytest.fixture(params=["base-url", "run"])
def codex(request, sandbox, host, stand_in):
    """Runs `codex exec` with these arguments, in one of the two ways to put Dragoman in front of it."""
    settings = sandbox.home / ".codex" / "config.toml"
    settings.parent.mkdir()
    if request.param == "run":
        settings.write_text(QUIET)
        run = ["dragoman", "run", "--to", host.to, "--"]
        yield lambda *arguments: sandbox.run(*run, *EXEC, *arguments, env=host.variables(stand_in))
        return
    with serving(sandbox.folder, host.config(stand_in)) as proxy:
        settings.write_text(f'openai_base_url = "{proxy.url}/v1"\n{QUIET}')
        yield lambda *arguments: sandbox.run(*EXEC, *arguments, env={"CODEX_API_KEY": "x"})


@pytest.mark.parametrize("model", EDITS)
def test_it_edits_a_file(codex, sandbox, host, stand_in, model):
    flags, call = EDITS[model]
    file = sandbox.project / "a.txt"
    file.write_text("old\n")
    stand_in.play(host.says(thought("Patch it."), call), host.says("All done."))
    done = codex(*flags, "Change old to new in a.txt.")
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
    assert len(stand_in.asked) == 2 and b'"sig-1"' in stand_in.last.body
    assert b"cache_control" in stand_in.last.body or b"cachePoint" in stand_in.last.body


def test_it_resumes_and_compacts(codex, host, stand_in):
    stand_in.play(host.says("A heron."), host.says("It is grey."))
    codex("Name a bird.")
    assert codex("resume", "--last", "And its colour?").stdout == "It is grey.\n"
    assert b"A heron." in stand_in.last.body

    stand_in.play(host.says("They spoke of a grey bird."), host.says("It eats fish."))
    done = codex("-c", "model_auto_compact_token_limit=10", "resume", "--last", "And its food?")
    assert done.stdout == "It eats fish.\n", done.stderr
    assert b"They spoke of a grey bird." in stand_in.last.body and b"A heron." not in stand_in.last.body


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
