"""A real Ollama, with qwen3-coder's renderer and parser on SmolLM2's weights."""

import json
import subprocess
from types import SimpleNamespace

import httpx
import ollama
import openai
import pytest
from support.apps import ANTHROPIC
from support.fakes import claude
from support.offline import WEATHER, assistant, result, user
from support.process import ask, claude_at, eventually, serving, started, status_of
from support.servers import installed
from support.upstream import as_json

pytestmark = pytest.mark.real

URL = "http://127.0.0.1:11434"
TASK = "Change plum to pear in fruit.txt."


@pytest.fixture
def server(sandbox):
    program = installed("ollama/bin/ollama")
    modelfile = sandbox.folder / "Modelfile"
    weights = installed("smollm2.gguf")
    modelfile.write_text(f"FROM {weights}\nRENDERER qwen3-coder\nPARSER qwen3-coder\nPARAMETER num_thread 1\n")
    env = {"HOME": str(sandbox.home), "OLLAMA_NO_CLOUD": "1"}
    with started([program, "serve"], sandbox.folder / "ollama.log", env):
        eventually(lambda: status_of(f"{URL}/api/version") == 200, 120)
        subprocess.run([program, "create", "coder", "-f", modelfile], env=env, check=True, capture_output=True)
        yield


def test_claude_codes_task_is_in_the_rendered_prompt(sandbox, server, stand_in):
    """The small model's context cannot hold that prompt, so a relay has Ollama only render it."""
    seen = SimpleNamespace(prompt="", options={})

    def relay(asked):
        if asked.path == "/api/show":
            shown = httpx.post(URL + asked.path, json=asked.json).json()
            return as_json(shown | {"model_info": shown["model_info"] | {"llama.context_length": 262144}})
        body = asked.json | {"_debug_render_only": True, "stream": False, "options": {"num_ctx": 2048}}
        reply = httpx.post(URL + asked.path, json=body, timeout=120)
        if asked.json.get("tools"):
            seen.prompt = reply.json()["_debug_info"]["rendered_template"]
            seen.options = asked.json["options"]
        return as_json({"message": {"role": "assistant", "content": "Done."}, "done": True, "done_reason": "stop"})

    stand_in.play(relay)
    argv = ["dragoman", "run", "--to", "ollama/coder", "--", "claude", "-p", TASK]
    assert sandbox.run(*argv, env={"OLLAMA_HOST": stand_in.url}).stdout == "Done.\n"
    assert TASK in seen.prompt and str(sandbox.project) in seen.prompt and "<name>Edit</name>" in seen.prompt
    assert seen.options["num_ctx"] > len(seen.prompt) / 3


def test_it_answers_and_never_cuts(sandbox, server):
    routes = [{"model": "m", "to": "ollama/auto", "context_window": 512}]
    with serving(sandbox.folder, {"providers": {"ollama": {"base_url": f"{URL}/v1"}}, "routes": routes}) as proxy:
        client = proxy.sdk()
        fields = {"temperature": 0, "max_tokens": 12}
        for stream in (False, True):
            reply = ask(client, "m", stream, "What is the capital of France?", reasoning_effort="low", **fields)
            assert "Paris" in reply.choices[0].message.content and reply.usage.prompt_tokens > 5
        assert httpx.get(f"{URL}/api/ps").json()["models"][0]["context_length"] == 512

        odd = {"type": "function", "function": {"name": "odd", "parameters": {"properties": {"any": True}}}}
        assert ask(client, "m", False, tools=[WEATHER, odd], max_tokens=1).usage.prompt_tokens > 100
        schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        reply = ask(client, "m", False, "Are you sure?", response_format=wanted, temperature=0, max_tokens=40)
        assert json.loads(reply.choices[0].message.content).keys() == {"sure"}

        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            ask(client, "m", True, "Some filler. " * 300)
        own = ollama.Client(proxy.url, trust_env=False)
        assert list(own.chat("m", [user("Hi")], options={"num_predict": 2}, stream=True))[-1].eval_count == 2
        with pytest.raises(ollama.ResponseError, match="maximum context length"):
            own.chat("m", [user("Some filler. " * 400)])
        assert len(client.embeddings.create(model="m", input="Hi").data[0].embedding) == 576


def test_a_call_that_its_parser_reads_comes_back_in_the_history(sandbox, server):
    """The small model writes no call by itself, so a schema spells one out for it."""
    routes = [{"model": "m", "to": "ollama/coder", "context_window": 1024, "quirks": {"json_beside_tools": True}}]
    call = "<tool_call><function=weather><parameter=city>Oslo</parameter></function></tool_call>"
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": call}}}
    with serving(sandbox.folder, {"providers": {"ollama": {}}, "routes": routes}) as proxy:
        client = proxy.sdk()
        first = ask(client, "m", True, tools=[WEATHER], response_format=wanted, temperature=0, max_tokens=200)
        [made] = first.choices[0].message.tool_calls
        assert (made.function.name, json.loads(made.function.arguments)) == ("weather", {"city": "Oslo"})
        history = [user("Hi"), assistant(None, (made.id, "weather", {"city": "Oslo"})), result(made.id, "Rain.")]
        second = ask(client, "m", False, messages=history, tools=[WEATHER], max_tokens=1)
        assert second.usage.prompt_tokens > first.usage.prompt_tokens + 30


def test_ollamas_own_command_takes_the_proxy_for_an_ollama(sandbox, stand_in):
    program = installed("ollama/bin/ollama")
    stand_in.play(claude("Hello from Claude."))
    with serving(sandbox.folder, claude_at(stand_in)) as proxy:
        env = {"OLLAMA_HOST": proxy.url}
        assert "\nm " in sandbox.run(program, "list", env=env).stdout
        assert sandbox.run(program, "run", "m", "Hi", env=env).stdout.strip() == "Hello from Claude."


def test_run_takes_the_calls_of_a_go_program_from_a_running_ollama(sandbox, server, stand_in):
    stand_in.play(claude("Hello from Claude."))
    app = f"{installed('ollama/bin/ollama')} run coder Hi"
    done = sandbox.run(
        "dragoman", "run", "--to", ANTHROPIC.to, "--", "sh", "-c", app, env=ANTHROPIC.variables(stand_in)
    )
    assert done.stdout.strip() == "Hello from Claude.", done.stderr
