"""Ollama as a provider."""

import json
import random

import pytest
from dragoman.providers.backends.ollama import Ollama, OllamaSettings
from support.fuzzing import PLAIN_REQUESTS, REQUESTS, check_request, mutated_json
from support.offline import WEATHER, assistant, result, routed, system, user
from support.upstream import Reply, as_json

PNG = "iVBORw0KGgoAAAANSUhEUg=="
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
CALL = {"function": {"name": "weather", "arguments": {"city": "Oslo"}}}
END = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4}


def ollama(abilities=("completion", "tools", "thinking"), memory=10**9, end=END, **said):
    """It takes a token for each digit, and for four other characters. Unless it is told not to, it would cut."""
    message = {"role": "assistant", "content": "Hello."} | said

    def reply(asked):
        body = asked.json
        if asked.path == "/api/show":
            info = {"general.architecture": "qwen3", "qwen3.context_length": 40960}
            return as_json({"capabilities": abilities, "model_info": info})
        if asked.path == "/api/embed":
            return as_json({"embeddings": [[len(text), 1] for text in body["input"]], "prompt_eval_count": 3})
        if body.get("think") and "thinking" not in abilities:
            return as_json({"error": '"qwen" does not support thinking'}, 400)
        context = min(body.get("options", {}).get("num_ctx", 4096), 40960)
        if context > memory:
            return as_json({"error": "model requires more system memory (9 GiB) than is available (8 GiB)"}, 500)
        if body.get("truncate") is False and asked.body.count(b"7") * 3 / 4 + len(asked.body) / 4 > context:
            return as_json({"error": "the input length exceeds the context length"}, 400)
        output = {"message": message} if asked.path == "/api/chat" else {"response": message["content"]}
        if body.get("stream") is False:
            return as_json(output | end)
        lines = [output | {"done": False}, {"message": {"role": "assistant", "content": ""}} | end]
        return Reply(
            [json.dumps(line).encode() + b"\n" for line in lines], 200, {"content-type": "application/x-ndjson"}
        )

    return reply


def contexts(proxy):
    return [asked.json["options"]["num_ctx"] for asked in proxy.asked if asked.path == "/api/chat"]


def test_a_tool_loop_gets_its_thinking_back(stream):
    proxy = routed("ollama", "qwen", ollama(thinking="Hm.", tool_calls=[CALL]))
    got = proxy.chat(stream=stream, tools=[WEATHER], reasoning_effort="high", temperature=0.5, max_tokens=70)
    assert (got.reasoning, got.text, got.calls) == ("Hm.", "Hello.", [("weather", {"city": "Oslo"})])
    assert (got.finish, got.tokens, got.changed) == ("tool_calls", (9, 4), set())
    assert proxy.sent["think"] is True
    assert proxy.sent["options"] == {"temperature": 0.5, "num_predict": 70, "num_ctx": 8192}

    [(call_id, _, _)] = got.tool_calls
    proxy.chat(
        [user("Hi"), assistant("", (call_id, "weather", {"city": "Oslo"})), result(call_id, "9")], tools=[WEATHER]
    )
    _, turn, answer = proxy.sent["messages"]
    assert (turn["thinking"], turn["tool_calls"][0]["function"]["arguments"]) == ("Hm.", {"city": "Oslo"})
    assert (answer["tool_name"], answer["content"]) == ("weather", "9")


def test_the_context_doubles_and_does_not_shrink():
    proxy = routed("ollama", "qwen", ollama())
    for words in (1, 5000, 1, 25000):
        assert proxy.chat("word " * words).status == 200
    assert contexts(proxy) == [8192, 16384, 16384, 40960]
    assert (proxy.sent["truncate"], proxy.sent["shift"]) == (False, False)


def test_a_prompt_that_was_underrated_gets_a_larger_context(stream):
    proxy = routed("ollama", "qwen", ollama())
    got = proxy.chat("7" * 20000, stream=stream)
    assert (got.text, got.changed, contexts(proxy)) == ("Hello.", set(), [16384, 32768])


@pytest.mark.parametrize(("window", "highest"), [(None, 40960), (12000, 12000)])
def test_beyond_the_window_is_an_overflow(window, highest):
    proxy = routed("ollama", "qwen", ollama(), context_window=window)
    got = proxy.chat("word " * 50000)
    assert (got.status, got.error["code"], contexts(proxy)) == (400, "context_length_exceeded", [highest])


def test_a_context_that_the_memory_cannot_hold_fails_only_its_own_request():
    proxy = routed("ollama", "qwen", ollama(memory=20000))
    assert "`context_window`" in proxy.chat("word " * 20000).error["message"]
    assert proxy.chat().text == "Hello."


def test_later_system_messages_are_kept_as_the_users_text():
    proxy = routed("ollama", "qwen", ollama())
    proxy.chat([system("One."), system("Two."), user("Hi"), system("Three.")])
    first, *others = proxy.sent["messages"]
    assert first == {"role": "system", "content": "One.\n\nTwo."}
    assert {message["role"] for message in others} == {"user"} and "Three." in others[-1]["content"]


def test_what_ollama_would_ignore_is_asked_for_in_words():
    proxy = routed("ollama", "qwen", ollama())
    wanted = {"type": "json_object"}
    got = proxy.chat(tools=[WEATHER], tool_choice="required", response_format=wanted)
    assert got.changed == {"tool_choice", "response_format"} and "format" not in proxy.sent
    assert proxy.chat(response_format=wanted).changed == set() and proxy.sent["format"] == "json"


def test_a_model_that_cannot_think_still_answers():
    got = routed("ollama", "qwen", ollama(["completion"])).chat(reasoning_effort="low")
    assert (got.text, got.changed) == ("Hello.", {"reasoning_effort"})


def test_an_image_reaches_only_a_model_that_can_see():
    proxy = routed("ollama", "qwen", ollama(["completion", "vision"]))
    assert proxy.chat([user([IMAGE])]).status == 200 and proxy.sent["messages"][0]["images"] == [PNG]
    proxy = routed("ollama", "qwen", ollama())
    got = proxy.chat([user([IMAGE])])
    assert "holds image content" in got.error["message"] and contexts(proxy) == []


def test_schemas_are_restated_in_the_keywords_that_ollama_reads():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    properties = {"a": {"$ref": "#/$defs/Node"}, "b": {"const": 1}, "c": {"type": "integer", "minimum": 2}, "d": True}
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": {"$defs": {"Node": node}, "properties": properties}},
    }
    proxy = routed("ollama", "qwen", ollama())
    proxy.chat(tools=[tool])
    assert proxy.sent["tools"][0]["function"]["parameters"]["properties"] == {
        "a": {"type": "object", "properties": {"next": {"description": '{"$ref":"#/$defs/Node"}'}}},
        "b": {"enum": [1]},
        "c": {"type": "integer", "description": '{"minimum":2}'},
        "d": {},
    }


def test_references_that_multiply_are_not_all_written_out():
    levels = {f"n{n}": {"properties": {f"p{p}": {"$ref": f"#/$defs/n{n + 1}"} for p in range(20)}} for n in range(20)}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"$defs": levels, "$ref": "#/$defs/n0"}}}
    proxy = routed("ollama", "qwen", ollama())
    proxy.chat(tools=[tool])
    assert 10_000 < len(proxy.last.body) < 200_000


def test_a_reply_that_broke_off_is_no_success(stream):
    got = routed("ollama", "qwen", ollama(end={"done": False})).chat(stream=stream)
    assert got.error["code"] == "upstream_incomplete"


def test_a_template_makes_a_raw_prompt():
    proxy = routed("ollama", "qwen", ollama(), template="chatml")
    assert proxy.chat().text == "Hello."
    assert (proxy.last.path, proxy.sent["raw"]) == ("/api/generate", True) and "<|im_start|>" in proxy.sent["prompt"]


def test_embeddings_are_not_cut():
    proxy = routed("ollama", "qwen", ollama())
    got = proxy.post("embeddings", model="m", input=["a", "bb"]).json
    assert [entry["embedding"] for entry in got["data"]] == [[1, 1], [2, 1]] and proxy.sent["truncate"] is False


def test_an_ollama_apps_body_passes_and_gets_a_context_only_if_it_needs_one(stream):
    proxy = routed("ollama", "qwen", ollama())
    body = {"model": "m", "messages": [user("Hi")], "stream": stream, "keep_alive": "1h", "options": {"mirostat": 1}}
    got = proxy.request("POST", "/api/chat", body)
    assert proxy.sent == body | {"model": "qwen"} and json.loads(got.body.splitlines()[-1])["eval_count"] == 4

    body["messages"] = [user("7" * 20000)]
    assert proxy.request("POST", "/api/chat", body).status == 200
    assert (proxy.sent["options"], proxy.sent["truncate"]) == ({"mirostat": 1, "num_ctx": 32768}, False)

    body["options"] = {"num_ctx": 2048}
    proxy.request("POST", "/api/chat", body)
    assert proxy.sent == body | {"model": "qwen"}

    body = {"model": "m", "input": ["a"], "keep_alive": 0}
    assert proxy.request("POST", "/api/embed", body).json["embeddings"] == [[1, 1]]
    assert proxy.sent == body | {"model": "qwen"}


@pytest.mark.parametrize(
    ("variable", "base_url", "address"),
    [
        ("", None, "http://localhost:11434"),
        ("0.0.0.0", None, "http://127.0.0.1:11434"),
        (":8000", None, "http://127.0.0.1:8000"),
        ("[::]:8000", None, "http://[::1]:8000"),
        ("https://box.invalid/ollama/", None, "https://box.invalid/ollama"),
        ("other.invalid", "http://box.invalid:11434/v1/", "http://box.invalid:11434"),
    ],
)
def test_its_address(monkeypatch, variable, base_url, address):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    assert Ollama(OllamaSettings(type="ollama", base_url=base_url)).address() == address


def test_no_request_or_reply_is_an_internal_error(stream):
    proxy = routed("ollama", "qwen")
    chance = random.Random(stream)
    for endpoint in [*REQUESTS] * 40:
        check_request(proxy, endpoint, chance)
    logprobs = [{"token": "a", "logprob": -1, "top_logprobs": [{"token": "b", "logprob": -2}]}]
    good = {"message": {"content": "a", "thinking": "b", "tool_calls": [CALL]}, "logprobs": logprobs} | END
    for endpoint in [*PLAIN_REQUESTS] * 60:
        reply = mutated_json(good, chance)
        proxy.play(as_json(reply, content_type="application/x-ndjson" if stream else "application/json"))
        got = proxy.post(endpoint, model="m", stream=stream, **PLAIN_REQUESTS[endpoint])
        assert proxy.asked and b"Dragoman failed" not in got.body, reply


def test_the_context_holds_what_the_route_adds_to_a_body_that_passes_through(tmp_path):
    (tmp_path / "rules.txt").write_text("word " * 9000)
    proxy = routed("ollama", "qwen", ollama(), context=str(tmp_path / "rules.txt"))
    assert proxy.request("POST", "/api/chat", {"model": "m", "messages": [user("Hi")]}).status == 200
    assert (contexts(proxy), proxy.sent["truncate"]) == ([32768], False)


def test_a_long_prompt_with_a_suffix_is_an_overflow():
    proxy = routed("ollama", "qwen", as_json({"choices": [{"text": "b", "finish_reason": "stop"}]}))
    assert proxy.post("completions", model="m", prompt="a", suffix="c").text == "b"
    got = proxy.post("completions", model="m", prompt="word " * 9000, suffix="c")
    assert (got.error["code"], len(proxy.asked)) == ("context_length_exceeded", 1)


def test_an_image_passes_through_only_to_a_model_that_sees():
    body = {"model": "m", "messages": [user("What is this?") | {"images": [PNG]}]}
    assert routed("ollama", "qwen", ollama()).request("POST", "/api/chat", body).status == 400
    proxy = routed("ollama", "qwen", ollama(abilities=["completion", "vision"]))
    assert proxy.request("POST", "/api/chat", body).status == 200 and proxy.sent["messages"] == body["messages"]


@pytest.mark.parametrize("words", ["this model is missing data required for image input", "image: unknown format"])
def test_a_500_for_an_image_is_the_callers_mistake(words):
    assert routed("ollama", "qwen", as_json({"error": words}, 500)).chat().status == 400
