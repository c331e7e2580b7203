"""Agents and libraries, unmodified, under `dragoman run`."""

import json
from pathlib import Path

import pytest
from support.apps import BEDROCK
from support.fakes import thought, use
from support.servers import installed
from support.upstream import as_json

pytestmark = pytest.mark.real

APPS = Path(__file__).parent / "apps"


def run_python(sandbox, host, stand_in, script, *arguments, to=None):
    vocabulary = installed("apps/python/lib/*/site-packages/llama_index/core/_static/tiktoken_cache")
    env = host.variables(stand_in) | {"TIKTOKEN_CACHE_DIR": str(vocabulary)}
    argv = [installed("apps/python/bin/python"), APPS / script, *arguments]
    return sandbox.run("dragoman", "run", "--to", to or host.to, "--", *argv, env=env)


def test_opencode_edits_a_file(sandbox, host, stand_in):
    file = sandbox.project / "a.txt"
    file.write_text("old\n")
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"

    def answer(asked):
        """It asks for the session's title at the same time, so the order of its calls is not fixed."""
        if b'"tools"' not in asked.body:
            return host.says("A title")(asked)
        if b"toolu_1" in asked.body:
            return host.says("All done.")(asked)
        return host.says(thought("Patch it."), use("apply_patch", {"patchText": patch}))(asked)

    stand_in.play(answer)
    quiet = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    }
    argv = ["opencode", "run", "-m", "openai/gpt-5.5", "Change old to new in a.txt."]
    done = sandbox.run("dragoman", "run", "--to", host.to, "--", *argv, env=host.variables(stand_in) | quiet)
    assert "All done." in done.stdout and file.read_text() == "new\n", done.stderr
    assert any(b'"sig-1"' in asked.body for asked in stand_in.asked)


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_the_ai_sdk(sandbox, host, stand_in, api):
    stand_in.play(
        host.says(thought("Ask."), use("weather", {"city": "Oslo"})),
        host.says("It rains."),
        host.says("The same."),
        host.says('{"city": "Bergen"}'),
    )
    env = host.variables(stand_in) | {"NODE_PATH": str(installed("apps/node/node_modules"))}
    done = sandbox.run("dragoman", "run", "--to", host.to, "--", "node", APPS / "ai_sdk.cjs", api, env=env)
    assert done.stdout == "It rains.\nThe same.\nBergen\n", done.stderr
    second_turn = stand_in.asked[2].body  # Responses has only a reference to the earlier answer
    assert b"rain in Oslo" in second_turn and b"It rains." in second_turn


def test_langchain(sandbox, host, stand_in):
    def complete(asked):
        return host.says("one" if b"First prompt" in asked.body else "two")(asked)

    calls = host.says(use("weather", {"city": "Oslo"}))
    stand_in.play(calls, host.says("It rains."), host.says('{"city": "Bergen"}'), complete)
    done = run_python(sandbox, host, stand_in, "langchain_app.py", "chat", "batch")
    assert done.stdout == "It rains.\nBergen\none\ntwo\n" and b"rain in Oslo" in stand_in.asked[1].body


def test_langchains_token_arrays_are_embedded_as_text(sandbox, stand_in):
    stand_in.play(as_json({"embedding": [0.0, 1.0], "inputTextTokenCount": 7}))
    done = run_python(
        sandbox, BEDROCK, stand_in, "langchain_app.py", "embed", to="bedrock/amazon.titan-embed-text-v2:0"
    )
    assert json.loads(done.stdout) == [[0.0, 1.0]] and stand_in.last.json["inputText"] == "Grüß dich, heron!"


def test_dspy(sandbox, host, stand_in):
    def answer(asked):
        if b"A very long prompt." in asked.body:
            return host.overflow
        return host.says("<answer>\nParis\n</answer>")(asked)

    stand_in.play(answer)
    assert run_python(sandbox, host, stand_in, "dspy_app.py").stdout == "Paris\nParis Paris Paris\noverflow\n"


@pytest.fixture
def file(sandbox):
    path = sandbox.project / "a.txt"
    path.write_text("old\n")
    return path


def shell_then_done(tool):
    """An app may ask for other things at the same time, so the order of its calls is not fixed."""

    def answer(asked):
        if b"toolu_1" in asked.body or f'"{tool}"'.encode() not in asked.body:
            return BEDROCK.says("All done.")(asked)
        return BEDROCK.says(use(tool, {"command": "echo new > a.txt"}))(asked)

    return answer


@pytest.mark.parametrize("key", [{}, {"ANTHROPIC_API_KEY": "for-other-work"}], ids=["no key", "Anthropic's key"])
def test_aider_edits_a_file(sandbox, stand_in, file, key):
    stand_in.play(BEDROCK.says("a.txt\n```\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n"))
    argv = [installed("apps/runtimes/bin/aider"), "--no-git", "--yes-always", "--no-check-update"]
    argv += ["--analytics-disable", "--no-show-release-notes", "--edit-format", "diff", "a.txt", "-m", "Make it new."]
    env = BEDROCK.variables(stand_in) | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"} | key
    done = sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", *argv, env=env)
    assert file.read_text() == "new\n", done.stdout


def test_qwen_code_edits_a_file_with_no_setting(sandbox, stand_in, file):
    stand_in.play(shell_then_done("run_shell_command"))
    (sandbox.home / ".qwen").mkdir()
    (sandbox.home / ".qwen/settings.json").write_text('{"privacy": {"usageStatisticsEnabled": false}}')
    env = BEDROCK.variables(stand_in) | {"PATH": f"{installed('apps/runtimes/bin')}:{sandbox.environment['PATH']}"}
    argv = [installed("apps/node/node_modules/.bin/qwen"), "--yolo", "-p", "Change old to new in a.txt."]
    done = sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", *argv, env=env)
    assert file.read_text() == "new\n", done.stdout


def test_claudes_agent_sdk_edits_a_file(sandbox, stand_in, file):
    stand_in.play(shell_then_done("Bash"))
    done = run_python(sandbox, BEDROCK, stand_in, "agent_sdk_app.py")
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
