"""Apps that were written for Ollama, on other providers."""

import json
import random

import ollama
import pytest
from dragoman.providers.apis import find_endpoint
from support import fuzzing
from support.fakes import claude, claude_error, claude_events, openai_host, thought, use
from support.offline import WEATHER, routed, system, user
from support.process import claude_at, command, eventually, serving
from support.upstream import Reply, as_events, as_json

PNG = "iVBORw0KGgoAAAANSUhEUg=="
OPTIONS = {"num_predict": 2000, "temperature": 1, "stop": ["x"], "seed": 1, "top_k": 2, "num_ctx": 4096}


def calls(*names):
    made = [{"function": {"name": name, "arguments": {"place": place}}} for place, name in enumerate(names)]
    return {"role": "assistant", "tool_calls": made}


def answer(content, name=None):
    return {"role": "tool", "content": content, "tool_name": name}


REQUESTS = {
    "chat": {
        "messages": [system("s"), user("x") | {"images": [PNG]}, calls("weather") | {"thinking": "t"}, answer("r")],
        **{"tools": [WEATHER], "options": OPTIONS, "think": True, "format": {"type": "object"}, "keep_alive": "5m"},
        **{"logprobs": True, "top_logprobs": 1, "provider_options": {"user": "u"}},
    },
    "generate": {"prompt": "x", "system": "s", "images": [PNG], "raw": False, "format": "json", "options": OPTIONS},
    "embed": {"input": ["x"], "dimensions": 2, "truncate": True},
    "embeddings": {"prompt": "x"},
    "show": {"verbose": True},
}


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    config = claude_at(upstream)
    config["providers"]["other"] = {"type": "vllm", "base_url": upstream.url}
    config["routes"][0]["context_window"] = 5000
    config["routes"].append({"model": "embedder", "to": "other/e"})
    folder = tmp_path_factory.mktemp("ollama")
    with serving(folder, config, "--record", folder / "calls.jsonl") as running:
        yield running


@pytest.fixture
def client(proxy):
    return ollama.Client(proxy.url, trust_env=False, timeout=20)


def test_signed_thinking_survives_a_client_that_drops_ids(client, proxy, upstream, stream):
    upstream.play(claude(thought("Hm.", "sig-1"), use("weather", {"city": "Oslo"})), claude("Nine."))
    history = [user(f"Weather? {stream}")]
    reply = client.chat("m", history, tools=[WEATHER], think=True, stream=stream)
    pieces = [each.message for each in (reply if stream else [reply])]
    [call] = [call for piece in pieces for call in piece.tool_calls or ()]
    assert (call.function.name, call.function.arguments) == ("weather", {"city": "Oslo"})
    assert "".join(piece.thinking or "" for piece in pieces) == "Hm."

    history += [ollama.Message(role="assistant", tool_calls=[call]), answer("9", "weather")]
    last = client.chat("m", history, tools=[WEATHER], think=True)
    assert (last.message.content, last.done_reason) == ("Nine.", "stop") and last.eval_count and last.eval_duration
    thinking, used = upstream.last.json["messages"][1]["content"]
    assert thinking["signature"] == "sig-1"
    assert upstream.last.json["messages"][2]["content"][0]["tool_use_id"] == used["id"]


def test_generate_and_its_record(client, proxy, upstream):
    upstream.play(claude("A green pixel."))
    pieces = list(client.generate("m", "What is it?", system="Be brief.", images=[PNG], stream=True))
    assert "".join(piece.response for piece in pieces) == "A green pixel." and pieces[-1].done
    assert PNG.encode() in upstream.last.body and b"Be brief." in upstream.last.body

    def shown():
        return command("show", "--new", proxy.folder / "calls.jsonl").stdout

    assert "What is it?" in eventually(lambda: "A green pixel." in (text := shown()) and text)


def test_a_menu_of_models_and_loading_one(client, upstream):
    upstream.play(claude("Nobody asked."))
    assert [model.model for model in client.list().models] == ["m", "embedder"] and client.ps().models == []
    shown = client.show("m")
    assert "tools" in shown.capabilities and shown.modelinfo[f"{shown.details.family}.context_length"] == 5000
    assert client.generate("m").done_reason == "load" and client.chat("m", keep_alive=0).done_reason == "unload"
    assert [step.status for step in client.pull("m", stream=True)] == ["success"]
    assert upstream.asked == []
    with pytest.raises(ollama.ResponseError, match="No route matches"):
        client.show("unknown")


def test_embeddings(client, upstream):
    upstream.play(as_json({"data": [{"embedding": [0.6, 0.8]}], "usage": {"prompt_tokens": 2}}))
    reply = client.embed("embedder", "ebb", truncate=True, keep_alive="1h")
    assert (reply.embeddings, reply.prompt_eval_count) == ([[0.6, 0.8]], 2)
    assert upstream.last.json.keys() == {"model", "input", "encoding_format"}
    assert client.embeddings("embedder", "ebb").embedding == [0.6, 0.8]


def test_the_client_raises_at_a_refusal_and_at_a_broken_stream(client, upstream):
    upstream.play(claude_error(400, "prompt is too long: 9 tokens > 8 maximum", "invalid_request_error"))
    with pytest.raises(ollama.ResponseError, match="prompt is too long") as raised:
        list(client.chat("m", [user("Hi")], stream=True))
    assert raised.value.status_code == 400
    upstream.play(as_events(list(claude_events("Half of"))[:-2]))
    with pytest.raises(ollama.ResponseError, match="ended before"):
        list(client.chat("m", [user("Hi")], stream=True))


def chat(proxy, messages, **fields):
    return proxy.request("POST", "/api/chat", {"model": "m", "messages": messages, "stream": False} | fields)


def test_results_find_their_calls_by_name_and_then_in_order():
    proxy = routed("vllm", "llm", openai_host("Done."))
    turns = [
        user("Hi"),
        calls("a", "b"),
        calls("a", "c"),
        answer("B", "b"),
        answer("A1"),
        answer("A2", "a"),
        answer("X", "x"),
    ]
    assert chat(proxy, turns).changed == {"messages"}
    _, turn, *results, stray = proxy.sent["messages"]
    assert [call["id"] for call in turn["tool_calls"]] == [each["tool_call_id"] for each in results]
    assert [each["content"] for each in results] == ["A1", "B", "A2", "(No result.)"]
    assert stray == user("[Result of the tool x]\nX")


def test_options_and_a_routes_fields():
    proxy = routed("vllm", "llm", openai_host("Done."), defaults={"max_tokens": 9, "top_p": 0.5, "user": "u"})
    options = {"num_predict": -1, "top_p": 0.25, "seed": -1, "num_ctx": 8192, "model": "another"}
    got = chat(proxy, [user("Hi")], options=options, think=False, provider_options={"model": "another"})
    assert got.changed == {"num_ctx", "model"}
    assert proxy.sent == {
        "model": "llm",
        "messages": [user("Hi")],
        "top_p": 0.25,
        "user": "u",
        "reasoning_effort": "none",
    }
    chat(proxy, [user("Hi")])
    assert proxy.sent["max_tokens"] == 9


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        ({"messages": [user("Hi") | {"images": ["cat.png"]}]}, "messages[0].images[0]"),
        ({"options": {"temperature": "hot"}}, "options.temperature"),
        ({"format": "xml"}, "format"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
    ],
)
def test_bad_input_is_named(fields, name):
    got = chat(routed("vllm", "llm"), **{"messages": [user("Hi")]} | fields)
    assert got.status == 400 and got.error.startswith(f"{name}: ")


def check_request(proxy, endpoint, chance):
    body = REQUESTS[endpoint] | {"model": "m", "stream": True}
    for _ in range(chance.randint(1, 2)):
        body = fuzzing.mutated_json(body, chance)
    proxy.play(Reply([b"{}"], 418))
    got = proxy.request("POST", f"/api/{endpoint}", body)
    assert got.status in (200, 400, 404, 418), (got.body, body)


@pytest.mark.parametrize("provider", [*fuzzing.PROVIDERS, "ollama"])
def test_no_request_is_an_internal_error(provider, tmp_path):
    context = tmp_path / "context.txt"
    context.write_text("Be kind.")
    proxy = routed("ollama", "llm", context=str(context)) if provider == "ollama" else fuzzing.proxy_for(provider)
    chance = random.Random(provider)
    for endpoint in [*REQUESTS, "chat", "chat"] * 40:
        check_request(proxy, endpoint, chance)


@pytest.mark.parametrize("provider", fuzzing.PROVIDERS)
def test_a_stream_says_what_a_whole_reply_does(provider):
    def said(stream):
        proxy = fuzzing.proxy_for(provider)
        proxy.play(fuzzing.PROVIDERS[provider][2])
        *pieces, last = map(json.loads, chat(proxy, [user("x")], tools=[WEATHER], stream=stream).body.splitlines())
        assert last["done"] and not any(piece["done"] for piece in pieces)
        messages = [piece["message"] for piece in (*pieces, last)]
        made = [call["function"] for message in messages for call in message.get("tool_calls", ())]
        return "".join(message["content"] for message in messages), made, last["done_reason"]

    assert said(True) == said(False)


@pytest.mark.parametrize(("path", "shape"), [("chat", ollama.ChatResponse), ("generate", ollama.GenerateResponse)])
def test_a_keep_alive_is_a_line_that_the_client_reads(path, shape):
    _, endpoint, parts = find_endpoint(f"/api/{path}", {}, direct=True)
    beat = endpoint.keep_alive(endpoint.read(parts, "", {}, REQUESTS[path] | {"model": "m"}))
    assert beat.endswith(b"}\n") and shape.model_validate_json(beat).done is False
