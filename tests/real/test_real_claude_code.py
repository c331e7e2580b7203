"""The real Claude Code, on stand-ins for Claude and for other models, and on llama-server."""

import base64
import json

import httpx
import pytest
from support.apps import ANTHROPIC, BEDROCK, OTHER_MODELS
from support.fakes import claude_events, openai_host, thought, use
from support.process import eventually, free_port, serving, started, status_of
from support.servers import installed
from support.upstream import as_events, as_json

pytestmark = pytest.mark.real

EDIT = ["claude", "-p", "Change old to new in a.txt.", "--allowedTools", "Read,Edit"]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


def by_base_url(proxy):
    return {"ANTHROPIC_BASE_URL": proxy.url, "ANTHROPIC_API_KEY": "x", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


@pytest.fixture
def file(sandbox, stand_in):
    """The stand-in for Bedrock has it read, and then edited."""
    path = sandbox.project / "a.txt"
    path.write_text("old\n")
    change = {"file_path": str(path), "old_string": "old", "new_string": "new"}
    stand_in.play(
        BEDROCK.says(thought("Look first.", "sig-1"), "Reading it.", use("Read", {"file_path": str(path)})),
        BEDROCK.says(thought("Now edit.", "sig-2"), use("Edit", change, "toolu_2")),
        BEDROCK.says("All done."),
    )
    return path


def check_the_edit(done, file, stand_in):
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
    assert len(stand_in.asked) == 3
    last = stand_in.last.body
    assert b'"sig-1"' in last and b'"sig-2"' in last and b"cachePoint" in last
    assert stand_in.last.json["system"] == stand_in.asked[0].json["system"]  # or nothing would be read from the cache


def test_it_edits_a_file_by_base_url(sandbox, stand_in, file):
    with serving(sandbox.folder, BEDROCK.config(stand_in)) as proxy:
        done = sandbox.run(*EDIT, env=by_base_url(proxy))
    check_the_edit(done, file, stand_in)


def test_it_edits_a_file_under_run_without_a_login(sandbox, stand_in, file):
    done = sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", *EDIT, env=BEDROCK.variables(stand_in))
    check_the_edit(done, file, stand_in)
    assert "3 calls translated" in done.stderr


@pytest.mark.parametrize("kind", OTHER_MODELS)
def test_it_edits_a_file_on_another_model(sandbox, stand_in, file, kind):
    model = OTHER_MODELS[kind]
    change = {"file_path": str(file), "old_string": "old", "new_string": "new"}
    stand_in.play(model.calls("Read", {"file_path": str(file)}), model.calls("Edit", change), model.says("All done."))
    with serving(sandbox.folder, model.config(stand_in)) as proxy:
        done = sandbox.run(*EDIT, env=by_base_url(proxy))
    assert (done.stdout, file.read_text()) == ("All done.\n", "new\n"), done.stderr
    assert len(stand_in.asked) == 3 and model.state in stand_in.last.body


def test_it_goes_on_after_reading_an_image_that_the_model_cannot_see(sandbox, stand_in):
    model = OTHER_MODELS["triton"]
    image = sandbox.project / "a.png"
    image.write_bytes(base64.b64decode(PIXEL))
    stand_in.play(model.calls("Read", {"file_path": str(image)}), model.says("I cannot see it."))
    with serving(sandbox.folder, model.config(stand_in)) as proxy:
        done = sandbox.run("claude", "-p", "Describe a.png.", env=by_base_url(proxy))
    assert done.stdout == "I cannot see it.\n" and b"The image that was here is left out" in stand_in.last.body


def test_to_beats_a_cloud_that_it_was_set_up_for(sandbox, stand_in):
    stand_in.play(BEDROCK.says("A heron."))
    env = BEDROCK.variables(stand_in) | {"CLAUDE_CODE_USE_BEDROCK": "1"}
    done = sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", "claude", "-p", "Name a bird.", env=env)
    assert done.stdout == "A heron.\n" and "1 call translated" in done.stderr, done.stderr


def test_a_session_moves_from_bedrock_to_anthropic(sandbox, stand_in, file):
    sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", *EDIT, env=BEDROCK.variables(stand_in))
    events = claude_events("Still new.")
    events[0]["message"] |= {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    stand_in.play(as_events(events))
    argv = ["dragoman", "run", "--to", ANTHROPIC.to, "--", "claude", "--continue", "-p", "And now?"]
    done = sandbox.run(*argv, env=ANTHROPIC.variables(stand_in))
    assert done.stdout == "Still new.\n" and "1 call translated" in done.stderr, done.stderr
    asked = stand_in.last
    assert b"Reading it." in asked.body and b"dgm1_" not in asked.body and asked.headers["anthropic-beta"]
    assert asked.json["max_tokens"] <= 64000 and asked.json["thinking"]["type"] == "enabled"  # as this model needs


def test_it_loads_a_deferred_tool_and_is_told_that_there_is_no_web_search(sandbox, stand_in):
    stand_in.play(
        BEDROCK.says(use("ToolSearch", {"query": "select:WebSearch", "max_results": 1})),
        BEDROCK.says(use("WebSearch", {"query": "herons"}, "toolu_2")),
        BEDROCK.says("I cannot search."),
    )
    argv = ["claude", "-p", "Search for herons.", "--allowedTools", "WebSearch"]
    sandbox.run("dragoman", "run", "--to", BEDROCK.to, "--", *argv, env=BEDROCK.variables(stand_in))
    assert [b'"name":"WebSearch"' in asked.body for asked in stand_in.asked] == [False, True, True]
    assert b"which this provider lacks" in stand_in.last.body


def test_it_compacts_after_another_providers_overflow(sandbox, stand_in, file):
    summary = BEDROCK.says("<summary>They spoke of herons.</summary>")
    stand_in.play(*stand_in.replies[:2], BEDROCK.overflow, summary, BEDROCK.says("All done."))
    with serving(sandbox.folder, BEDROCK.config(stand_in)) as proxy:
        done = sandbox.run(*EDIT, env=by_base_url(proxy))
    assert done.stdout == "All done.\n" and b"They spoke of herons." in stand_in.last.body


def test_it_lowers_a_token_limit_that_leaves_no_room_for_the_prompt(sandbox, stand_in):
    def vllm(asked):
        limit = asked.json["max_tokens"]
        if limit + 20000 <= 32768:
            return openai_host("All done.")(asked)
        words = f"'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length "
        words += f"is 32768 tokens and your request has 20000 input tokens ({limit} > 32768 - 20000)."
        return as_json({"error": {"message": words, "type": "BadRequestError", "code": 400}}, 400)

    stand_in.play(vllm)
    provider = {"type": "openai", "base_url": f"{stand_in.url}/v1", "responses": False}
    config = {"providers": {"vllm": provider}, "routes": [{"model": "*", "to": "vllm/qwen"}]}
    with serving(sandbox.folder, config) as proxy:
        assert sandbox.run("claude", "-p", "Hi", env=by_base_url(proxy)).stdout == "All done.\n"


def test_llama_server_answers_it_and_counts_tokens(sandbox):
    port = free_port()
    argv = [installed("llama/bin/llama-server"), "-m", installed("smollm2.gguf"), "--host", "127.0.0.1", "--port", port]
    argv += ["-c", 4096, "-np", 1, "-t", 1, "--offline", "--no-webui"]
    url = f"http://127.0.0.1:{port}"
    route = {"model": "*", "to": "llama/auto", "overrides": {"max_tokens": 60, "temperature": 0}}
    config = {"providers": {"llama": {"type": "llamacpp", "base_url": url}}, "routes": [route]}
    # A model of 135M parameters has room for neither Claude Code's own prompt nor its tools.
    question = ["claude", "-p", "What is the capital of France?", "--output-format", "json", "--bare"]
    question += ["--system-prompt", "Answer the question briefly.", "--tools", ""]
    with started(argv, sandbox.folder / "llama.log"):
        eventually(lambda: status_of(f"{url}/health") == 200, 120)
        with serving(sandbox.folder, config) as proxy:
            result = json.loads(sandbox.run(*question, env=by_base_url(proxy)).stdout)
            body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Count this, please."}]}
            counted = httpx.post(f"{proxy.url}/v1/messages/count_tokens", json=body)
            used = httpx.post(f"{proxy.url}/v1/messages", json=body, timeout=120).json()["usage"]
    assert "Paris" in result["result"] and result["usage"]["output_tokens"] > 0
    assert counted.headers["x-dragoman-token-count"] == "provider"
    assert counted.json()["input_tokens"] == used["input_tokens"] + used["cache_read_input_tokens"]
