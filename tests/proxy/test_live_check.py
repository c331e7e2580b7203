"""`dragoman check --live`, against a stand-in that does each task, or fails at one."""

import json

import pytest
from support.process import command, write_config
from support.upstream import as_events, as_json

KEY = "secret-provider-key"


def completion(body, message):
    message = {"role": "assistant", "content": None} | message
    choice = {"index": 0, "finish_reason": "stop", "delta" if body.get("stream") else "message": message}
    reply = {"id": "c", "model": "m", "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}
    return as_events([reply, "[DONE]"]) if body.get("stream") else as_json(reply)


def able_model(asked):
    body = asked.json
    if asked.path.endswith("/embeddings"):
        return as_json({"data": [{"embedding": [1, 0.1] if "Interest" in text else [0, 1]} for text in body["input"]]})
    last = body["messages"][-1]
    if isinstance(last["content"], list):
        return as_json({"error": {"message": "This model does not support image input."}}, 400)
    if "tools" in body and last["role"] == "user":
        function = {"name": body["tools"][-1]["function"]["name"], "arguments": '{"city": "Oslo"}'}
        return completion(body, {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]})
    if "response_format" in body:
        return completion(body, {"content": json.dumps({"capital": "Paris", "letters": 5})})
    return completion(body, {"content": "Paris, Rome, and 17 degrees."})


@pytest.fixture
def check(upstream, tmp_path):
    upstream.pages["/v1/models"] = {"data": [{"id": "big", "max_model_len": 32768}]}
    routes = [
        {"model": "m", "to": "up/big", "price": {"input": 1, "output": 100}, "fallback": ["up/spare"]},
        {"model": "vectors", "to": "up/text-embed"},
        {"model": "*", "to": "up/other"},
    ]
    config = {"providers": {"up": {"type": "vllm", "base_url": upstream.url, "api_key": KEY}}, "routes": routes}
    return lambda *names: command("check", "--config", write_config(tmp_path, config), "--live", *names)


def verdicts(done):
    rows = [line for line in done.stdout.splitlines() if line[15:23].strip() in ("ok", "lacks", "FAILED")]
    return [(row[:15].strip(), row[15:23].strip()) for row in rows]


def models_called(upstream):
    return {asked.json["model"] for asked in upstream.asked if asked.method == "POST"}


def test_every_route_is_tried_and_a_model_may_lack_images(check, upstream):
    upstream.play(able_model)
    done = check()
    passed = [(name, "ok") for name in ("chat", "stream", "tool loop", "forced call", "JSON schema")]
    assert verdicts(done)[:7] == [*passed, ("image", "lacks"), ("embeddings", "ok")], done.stdout + done.stderr
    assert done.returncode == 0 and "32,768 tokens" in done.stdout and "$0.00400" in done.stdout
    assert models_called(upstream) == {"big", "text-embed", "other", "spare"}


def test_a_wrong_answer_fails_and_a_named_model_is_not_led_elsewhere(check, upstream):
    upstream.play(lambda asked: completion(asked.json, {"content": "Paris or Rome."}))
    done = check("up/named")
    failed = [name for name, verdict in verdicts(done) if verdict == "FAILED"]
    assert (done.returncode, failed) == (1, ["tool loop", "forced call", "JSON schema", "image"])
    assert "the model said: 'Paris or Rome.'" in done.stdout and "`tools: auto`" in done.stdout
    assert models_called(upstream) == {"named"}


def test_no_fallback_hides_a_refusal(check, upstream):
    refusal = as_json({"error": {"message": f"{KEY} is no key."}}, 401)
    upstream.play(lambda asked: refusal if asked.json["model"] == "big" else able_model(asked))
    done = check("m")
    assert (done.returncode, verdicts(done)) == (1, [("chat", "FAILED")])
    assert "is no key." in done.stdout and "`api_key`" in done.stdout and KEY not in done.stdout + done.stderr


def test_an_unknown_name_is_refused_before_any_call(tmp_path):
    done = command("check", "--live", "nobody", cwd=tmp_path)
    assert done.returncode == 2 and "No route matches the model 'nobody'" in done.stderr
