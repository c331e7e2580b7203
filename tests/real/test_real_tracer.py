"""With no routes, `dragoman run --record` traces the real Claude Code and Codex."""

import json

import pytest
from support.fakes import claude_events, thought, use
from support.native_fakes import call_item, item_events, message_item, response_of
from support.process import command
from support.upstream import as_events, as_json

pytestmark = pytest.mark.real


def traced(sandbox, *arguments, env):
    record = sandbox.folder / "calls.jsonl"
    sandbox.run("dragoman", "run", "--record", record, *arguments, env=env)
    calls = [json.loads(line) for line in command("show", "--json", record).stdout.splitlines()]
    calls = [call for call in calls if call["conversation"]]
    assert all(call["provider"] == "(passed on)" and call["cost"] and not call["warnings"] for call in calls), calls
    return record, calls


def test_claude_code_and_its_subagent(sandbox, stand_in):
    task = {"description": "Count", "prompt": "Count the files.", "subagent_type": "general-purpose"}
    replies = [[thought("Delegate."), use("Agent", task | {"run_in_background": False})], ["None."], ["All done."]]

    def answer(asked):
        return as_events(claude_events(*replies.pop(0))) if asked.method == "POST" else as_json({}, 404)

    stand_in.play(answer)
    env = {"ANTHROPIC_BASE_URL": stand_in.url, "ANTHROPIC_API_KEY": "apps-own-key"}
    env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    record, calls = traced(sandbox, "--", "claude", "-p", "How many files?", "--model", "claude-sonnet-4-5", env=env)
    main, subagent, last = (call["conversation"] for call in calls)
    assert main == last != subagent
    assert f"Subagent {subagent}: Count the files." in command("show", "--list", record).stdout
    assert "apps-own-key" not in record.read_text()


def test_codex(sandbox, stand_in):
    replies = [call_item("exec_command", cmd="echo $((6 * 7))"), message_item("All done.")]

    def answer(asked):
        if asked.method != "POST":
            return as_json({}, 404)
        item = replies.pop(0)
        return as_events([*item_events(0, item), {"type": "response.completed", "response": completed(item)}])

    def completed(item):
        usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
        return response_of([item], usage=usage)

    stand_in.play(answer)
    settings = sandbox.home / ".codex" / "config.toml"
    settings.parent.mkdir()
    settings.write_text(f'openai_base_url = "{stand_in.url}/v1"\nanalytics.enabled = false\nfeatures.plugins = false\n')
    codex = ["codex", "exec", "--skip-git-repo-check", "-m", "gpt-5.5", "Multiply."]
    host = stand_in.url.removeprefix("http://")
    record, (first, second) = traced(sandbox, "--intercept", host, "--", *codex, env={"CODEX_API_KEY": "apps-own-key"})
    assert (first["tool_calls"], second["previous"]) == (["exec_command"], first["number"])
    added = command("show", "--new", record, second["number"]).stdout
    assert "result of exec_command" in added and "Multiply." not in added
