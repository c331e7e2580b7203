"""Mending, falling back and counting, for the bodies of other APIs than chat that pass through."""

import json
from functools import partial

import pytest
from support.fakes import claude, claude_events, converse, openai_host
from support.native_fakes import gemini, message_item, responses_host
from support.offline import WEATHER, Offline, assistant, result, routed, user
from support.upstream import Reply, as_events, as_json

MODELS = {"google": "gemini-3.5-flash", "anthropic": "claude-sonnet-4-6", "bedrock": "anthropic.claude-sonnet-4-6"}
MODELS |= {"ollama": "qwen", "openai": "gpt-5.6"}
ADAPTIVE = {"thinking": {"type": "adaptive"}}


def ask(proxy, kind, stream=False, **fields):
    """In the provider's own API."""
    if kind == "google":
        action = "streamGenerateContent" if stream else "generateContent"
        path, body = f"/v1beta/models/m:{action}", {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    elif kind == "bedrock":
        path = "/model/m/converse-stream" if stream else "/model/m/converse"
        body = {"messages": [user([{"text": "Hi"}])], "inferenceConfig": {"maxTokens": 9000}}
    elif kind == "openai":
        path, body = "/v1/responses", {"model": "m", "input": "Hi", "stream": stream}
    else:
        path = "/api/chat" if kind == "ollama" else "/v1/messages"
        body = {"model": "m", "messages": [user("Hi")], "stream": stream}
        body |= {"max_tokens": 9000} if kind == "anthropic" else {}
    return proxy.request("POST", path, body | fields)


def with_spare(kind, reply, keys=(), **settings):
    first = {"type": kind, "base_url": "http://up.invalid", "api_key": "k"}
    first |= {"bedrock": {"region": "us-east-1"}, "openai": {"responses": True}}.get(kind, {})
    providers = {"up": first, "spare": {"type": "vllm", "base_url": "http://spare.invalid", "responses": False}}
    route = {"model": "m", "to": f"up/{MODELS[kind]}", "fallback": ["spare/x"], **settings}
    proxy = Offline({"providers": providers, "routes": [route], "client_keys": list(keys)})
    proxy.play(reply, openai_host("ok"))
    return proxy


def lines(*payloads):
    pieces = [json.dumps(payload).encode() + b"\n" for payload in payloads]
    return Reply(pieces, 200, {"content-type": "application/x-ndjson"})


def refusing(word, message, answer):
    refusal = as_json({"error": {"message": message}}, 400)
    return lambda asked: refusal if word.encode() in asked.body else answer(asked)


FAILURES = {
    "google": ("MALFORMED_FUNCTION_CALL", gemini(finish="MALFORMED_FUNCTION_CALL")),
    "anthropic": ("schema_enforcement_failed", claude(stop="schema_enforcement_failed")),
    "bedrock": ("malformed_tool_use", converse(stop="malformed_tool_use")),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failure_as_a_finish_reason_falls_back_if_it_can(kind, stream):
    reason, reply = FAILURES[kind]
    assert ask(with_spare(kind, reply), kind, stream).headers["x-dragoman-fallback"] == "spare/x"
    alone = ask(routed(kind, MODELS[kind], reply), kind, stream)
    assert alone.status == 200 and reason.encode() in alone.body


@pytest.mark.parametrize("kind", FAILURES)
@pytest.mark.parametrize("caller", ["the same API", "chat"])
@pytest.mark.parametrize("limit", [{"cost": "9/d"}, {"tokens": "25/d"}])  # the fallback is free, and takes 15
def test_a_failed_answer_is_paid_for_although_a_fallback_follows(kind, caller, limit, stream):
    if kind == "bedrock" and stream:  # it fails before its counts come, and the estimate of "Hi" is lower
        limit = {"cost": "2/d"} if "cost" in limit else {"tokens": "17/d"}
    proxy = with_spare(kind, FAILURES[kind][1], [{"key": "anns-key", "limits": limit}], price={"input": 1_000_000})
    proxy.request = partial(proxy.request, headers={"authorization": "Bearer anns-key"})
    chat = {"model": "m", "messages": [user("Hi")], "stream": stream}
    first, second = (
        proxy.request("POST", "/v1/chat/completions", chat) if caller == "chat" else ask(proxy, kind, stream)
        for _ in range(2)
    )
    assert (first.headers["x-dragoman-fallback"], second.status) == ("spare/x", 429)


def test_a_stream_that_opens_and_is_turned_away_costs_nothing():
    overloaded = as_events([claude_events()[0], {"type": "error", "error": {"type": "overloaded_error"}}])
    proxy = with_spare("anthropic", overloaded, [{"key": "k1", "limits": {"cost": "9/d"}}], price={"input": 1_000_000})
    proxy.request = partial(proxy.request, headers={"authorization": "Bearer k1"})
    assert [ask(proxy, "anthropic", stream=True).status for _ in range(2)] == [200, 200]


def test_a_failed_response_with_no_error_falls_back(stream):
    proxy = with_spare("openai", responses_host(status="failed"))
    assert ask(proxy, "openai", stream).headers["x-dragoman-fallback"] == "spare/x"


EMPTY_OPENINGS = {
    "google": as_events([{"candidates": [{"content": {"parts": [{"text": ""}]}}]}, {"error": {"code": 503}}]),
    "ollama": lines({"message": {"content": ""}, "done": False}, {"error": "the runner has stopped"}),
}


@pytest.mark.parametrize("kind", EMPTY_OPENINGS)
def test_an_error_after_an_empty_chunk_falls_back(kind):
    got = ask(with_spare(kind, EMPTY_OPENINGS[kind]), kind, stream=True)
    assert got.headers["x-dragoman-fallback"] == "spare/x"


def test_an_empty_chunk_that_was_held_back_still_opens_geminis_array():
    chunks = ask(routed("google", MODELS["google"], gemini({"text": ""}, {"text": "ok"})), "google", stream=True).json
    assert [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks] == ["", "ok", ""]


def test_ollamas_think_is_dropped_for_a_model_without_it():
    answer = as_json({"message": {"content": "ok"}, "done": True, "done_reason": "stop"})
    proxy = routed("ollama", "qwen", refusing('"think"', '"qwen" does not support thinking', lambda _: answer))
    got = ask(proxy, "ollama", think=True)
    assert got.json["message"]["content"] == "ok" and "think" in got.changed


@pytest.mark.parametrize(("name", "value"), [("topK", 4), ("topP", 0.5), ("stopSequences", ["END"])])
def test_a_refused_setting_of_geminis_is_mended(name, value, stream):
    proxy = routed("google", MODELS["google"], refusing(name, f"{name} is not supported", gemini({"text": "ok"})))
    got = ask(proxy, "google", stream, generationConfig={name: value})
    assert got.status == 200 and b'"ok"' in got.body and got.changed


def test_the_proxy_cuts_the_answer_of_a_model_on_bedrock_that_takes_no_stop():
    proxy = routed("bedrock", "meta.llama3-3-70b-instruct-v1:0", converse("ok END more"))
    got = ask(proxy, "bedrock", inferenceConfig={"maxTokens": 50, "stopSequences": [" END"]})
    assert got.json["output"]["message"]["content"] == [{"text": "ok"}]
    assert "stopSequences" not in proxy.sent["inferenceConfig"]


@pytest.mark.parametrize("kind", ["anthropic", "bedrock"])
def test_a_refusal_of_adaptive_thinking_gives_a_budget(kind):
    answer = claude("ok") if kind == "anthropic" else converse("ok")
    host = refusing("adaptive", "adaptive thinking is not supported on this model", answer)
    proxy = routed(kind, MODELS[kind], host)
    fields = ADAPTIVE if kind == "anthropic" else {"additionalModelRequestFields": ADAPTIVE}
    assert ask(proxy, kind, **fields).status == 200 and b"budget_tokens" in proxy.last.body


def test_a_setting_in_the_wrong_place_teaches_nothing():
    def host(asked):
        if "stop" in asked.json["messages"][0]:
            return as_json({"error": {"message": "Unknown parameter: 'messages[0].stop'."}}, 400)
        return openai_host("ok")(asked)

    proxy = routed("vllm", "x", host)
    proxy.chat([user("Hi") | {"stop": "END"}], stop="END")
    proxy.chat(stop="END")
    assert proxy.sent["stop"] == "END"


def test_a_zero_sets_a_field():
    def host(asked):
        if "temperature" in asked.json and "seed" in asked.json:
            return as_json({"error": {"message": "Unsupported parameter: 'seed'."}}, 400)
        return openai_host("ok")(asked)

    proxy = routed("vllm", "x", host)
    assert proxy.chat(temperature=0, seed=1).changed == {"seed"}
    assert proxy.chat(seed=1).changed == set()


def test_an_image_that_fails_a_response_is_the_callers_and_is_mended(stream):
    failed = responses_host(status="failed", error={"code": "image_too_small", "message": "It is too small."})
    proxy = routed(
        "openai", "gpt-5.6", failed, failed, responses_host(message_item("ok")), provider={"api": "responses"}
    )
    image = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    assert proxy.chat([image], stream=stream).status == 400
    history = [image, assistant(None, ("call_1", "weather", {})), result("call_1", "rain")]
    assert proxy.chat(history, stream=stream, tools=[WEATHER]).text == "ok"


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failed_answer_is_counted(kind):
    proxy = routed(kind, MODELS[kind], FAILURES[kind][1], price={"input": 1_000_000, "output": 0})
    got = proxy.chat()
    assert (got.status, float(got.headers["x-dragoman-cost"])) == (502, 9 if kind == "google" else 10)


def test_a_compactions_cache_keeps_its_lifetime():
    cache = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    usages = [cache, {"iterations": [{"type": "compaction", "input_tokens": 0, "output_tokens": 0, **cache}]}]
    proxies = [routed("anthropic", "x", claude("ok", usage=each), price={"input": 3, "output": 15}) for each in usages]
    direct, compacted = (ask(proxy, "anthropic").headers["x-dragoman-cost"] for proxy in proxies)
    assert direct == compacted


def test_an_overflow_inside_a_response_takes_its_fallback(stream):
    overflow = responses_host(status="failed", error={"code": "context_length_exceeded", "message": "Too long."})
    got = ask(with_spare("openai", overflow, fallback_on=["overflow"]), "openai", stream)
    assert got.headers["x-dragoman-fallback"] == "spare/x"


@pytest.mark.parametrize("status", [400, 429])
def test_an_error_inside_a_200_may_give_its_status_as_a_text(status):
    assert routed("vllm", "x", as_json({"error": {"code": str(status), "message": "no"}})).chat().status == status


def test_a_model_on_bedrock_that_refuses_earlier_reasoning_goes_on_without():
    host = refusing("reasoningContent", "User messages cannot contain reasoning content.", converse("ok"))
    thinking = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
    turns = [user([{"text": "Hi"}]), {"role": "assistant", "content": [thinking, {"text": "Yes?"}]}]
    got = ask(routed("bedrock", "deepseek.r1-v1:0", host), "bedrock", messages=[*turns, user([{"text": "Go"}])])
    assert got.status == 200 and got.changed
