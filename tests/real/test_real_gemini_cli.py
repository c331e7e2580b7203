"""The real Gemini CLI, on stand-ins for other providers."""

import json

import pytest
from support.apps import ANTHROPIC
from support.fakes import claude, claude_events, thought, use
from support.servers import installed
from support.upstream import as_events

pytestmark = pytest.mark.real

QUIET = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def test_it_edits_a_file_without_a_key_and_outlasts_a_broken_stream(sandbox, stand_in):
    (sandbox.home / ".gemini").mkdir()
    (sandbox.home / ".gemini/settings.json").write_text(json.dumps(QUIET))
    file = sandbox.project / "a.txt"
    stand_in.play(
        claude('{"complexity_reasoning": "Short.", "complexity_score": 3}'),  # by this it chooses a model
        claude(
            thought("Write it.", "sig-1"), "Writing.", use("write_file", {"file_path": str(file), "content": "new"})
        ),
        as_events(claude_events("All done.")[:4]),
        claude("All done."),
    )
    gemini = [installed("apps/gemini/node_modules/.bin/gemini"), "--yolo", "-p", "Write a.txt."]
    env = ANTHROPIC.variables(stand_in) | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    env["PATH"] = f"{installed('apps/runtimes/bin')}:{sandbox.environment['PATH']}"
    done = sandbox.run("dragoman", "run", "--to", ANTHROPIC.to, "--", *gemini, env=env)
    assert "All done." in done.stdout and file.read_text() == "new", done.stderr
    assert len(stand_in.asked) == 4
    thinking, text, call = stand_in.last.json["messages"][1]["content"]
    assert (thinking["signature"], text["text"], call["id"]) == ("sig-1", "Writing.", "toolu_1")
