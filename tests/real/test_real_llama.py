"""A real llama-server with SmolLM2-135M-Instruct, through three of its interfaces."""

import json

import openai
import pytest
from support.offline import WEATHER
from support.process import ask, eventually, free_port, serving, started, status_of
from support.servers import installed

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    argv = [installed("llama/bin/llama-server"), "-m", installed("smollm2.gguf"), "--port", port]
    argv += ["--host", "127.0.0.1", "--alias", "smollm2", "-c", 2048, "-np", 1, "-t", 1, "--offline", "--no-webui"]
    argv += ["--embeddings", "--pooling", "mean"]
    url, own = f"http://127.0.0.1:{port}", installed("huggingface/hub/*SmolLM2*/snapshots/*/tokenizer_config.json")
    providers = {kind: {"type": kind, "base_url": url} for kind in ("llamacpp", "anthropic")}
    # Its own Responses stream lacks fields that the SDK's helper needs.
    providers["openai"] = {"type": "openai", "base_url": f"{url}/v1", "responses": False}
    routes = [
        {"model": "llamacpp", "to": "llamacpp/auto"},
        {"model": "openai", "to": "openai/auto"},
        {"model": "anthropic", "to": "anthropic/smollm2", "quirks": {"like": "claude-haiku-4-5"}},
        {"model": "own-template", "to": "llamacpp/smollm2", "template": str(own), "tokenizer": str(own.parent)},
        {"model": "by-name", "to": "llamacpp/smollm2", "template": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        {"model": "auto", "to": "llamacpp/auto", "tools": "auto"},
        {"model": "chatml", "to": "openai/smollm2", "template": "chatml"},
        {"model": "hermes", "to": "llamacpp/smollm2", "tools": "hermes"},
        {"model": "llama3", "to": "llamacpp/smollm2", "tools": "llama3", "template": "chatml"},
    ]
    with started(argv, folder / "llama.log"):
        eventually(lambda: status_of(f"{url}/health") == 200, 120)
        config = {"providers": providers, "routes": routes}
        with serving(folder, config, env={"HF_HOME": str(installed("huggingface"))}) as proxy:
            yield proxy.sdk()


@pytest.fixture(params=["llamacpp", "openai", "anthropic", "own-template", "by-name", "auto", "chatml"])
def model(request):
    return request.param


def test_an_answer(client, model, stream):
    answer = ask(client, model, stream, QUESTION, temperature=0, max_tokens=60)
    assert "Paris" in answer.choices[0].message.content and answer.usage.prompt_tokens > 5


def test_the_limit_and_a_stop_string(client, model, stream):
    cut = ask(client, model, stream, QUESTION, temperature=0, max_tokens=2)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 2)
    [stopped] = ask(client, model, stream, QUESTION, temperature=0, max_tokens=60, stop="Paris").choices
    assert stopped.finish_reason == "stop" and "Paris" not in stopped.message.content


def test_too_long_a_prompt_is_a_400(client, model, stream):
    with pytest.raises(openai.BadRequestError, match="context"):
        ask(client, model, stream, "word " * 3000)


def test_responses(client, model):
    with client.responses.stream(model=model, input=QUESTION, temperature=0, max_output_tokens=20) as events:
        *_, last = events
    assert "Paris" in last.response.output_text and last.type == f"response.{last.response.status}"


@pytest.mark.parametrize("route", ["hermes", "llama3"])
def test_a_forced_call_through_a_dialect(client, route, stream):
    forced = {"type": "function", "function": {"name": "weather"}}
    answer = ask(
        client, route, stream, "Weather in Paris?", tools=[WEATHER], tool_choice=forced, temperature=0, max_tokens=120
    )
    call = answer.choices[0].message.tool_calls[0].function
    assert call.name == "weather" and isinstance(json.loads(call.arguments)["city"], str)


def test_a_required_call_is_held_to_one_of_the_tools(client, stream):
    unit = {"type": "object", "properties": {"unit": {"$ref": "#/$defs/unit"}}, "required": ["unit"]}
    clock = {"name": "clock", "parameters": unit | {"$defs": {"unit": {"enum": ["hours", "minutes"]}}}}
    tools = [{"type": "function", "function": each} for each in (clock, clock | {"name": "timer"})]
    answer = ask(client, "hermes", stream, "Time?", tools=tools, tool_choice="required", temperature=0, max_tokens=120)
    [call] = answer.choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["unit"] in ("hours", "minutes")


def test_auto_says_so_when_the_servers_template_writes_no_calls(client):
    with pytest.raises(openai.BadRequestError, match=r"found no dialect.*hermes"):
        ask(client, "auto", False, tools=[WEATHER])


def test_tools_that_its_template_would_drop_are_refused(client):
    with pytest.raises(openai.BadRequestError, match="dialect"):
        ask(client, "llamacpp", False, tools=[WEATHER])


def test_embeddings(client):
    assert [len(entry.embedding) for entry in client.embeddings.create(model="llamacpp", input=["a", "b"]).data] == [
        576
    ] * 2
