"""Callers that ask Vertex AI for Claude."""

from support.fakes import claude, openai_host
from support.offline import routed, user
from support.upstream import as_json

MODELS = "/v1/projects/theirs/locations/us-east5/publishers/anthropic/models"
BODY = {"anthropic_version": "vertex-2023-10-16", "max_tokens": 9, "messages": [user("Hi")]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ANSWER = as_json({"content": [], "stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}})


def ask(proxy, stream=False, **fields):
    path = f"{MODELS}/m:{'streamRawPredict' if stream else 'rawPredict'}"
    return proxy.request("POST", path, BODY | {"stream": stream} | fields, {"authorization": "Bearer theirs"})


def on_vertex(*replies):
    return routed("vertex", "claude-haiku-4-5@20251001", *replies, provider={"project": "ours"})


def test_it_is_translated_with_nothing_to_report(stream):
    proxy = routed("openai", "gpt-4.1", openai_host("ok"))
    answer = ask(proxy, stream, anthropic_beta=["a-beta"])
    assert (answer.status, answer.changed, b'"text":"ok"' in answer.body) == (200, set(), True)
    assert answer.events[-1]["type"] == ("message_stop" if stream else "message")
    assert "theirs" not in repr(proxy.last)


def test_to_anthropic_the_bodys_version_and_betas_become_headers(stream):
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"))
    assert ask(proxy, stream, anthropic_beta=["a-beta", "no\r\nbeta", 7]).status == 200
    assert (proxy.sent["model"], proxy.last.headers["anthropic-beta"]) == ("claude-haiku-4-5", "a-beta")


def test_to_vertex_the_body_passes_through():
    proxy = on_vertex(ANSWER)
    assert ask(proxy, tools=[SEARCH]).status == 200
    assert proxy.sent == BODY | {"stream": False, "tools": [SEARCH]}
    assert proxy.last.path.startswith("/v1/projects/ours/") and proxy.last.path.endswith("@20251001:rawPredict")
    ask(proxy, stream=True)
    assert proxy.last.path.endswith("@20251001:streamRawPredict")


def test_a_count_names_its_model_in_the_body():
    proxy = on_vertex(as_json({"input_tokens": 7}))
    answer = proxy.request("POST", f"{MODELS}/count-tokens:rawPredict", BODY | {"model": "m"})
    assert (answer.json, proxy.sent["model"]) == ({"input_tokens": 7}, "claude-haiku-4-5@20251001")
    assert proxy.last.path.endswith("/count-tokens:rawPredict")


def test_errors_have_anthropics_shape_and_other_publishers_are_not_served():
    proxy = routed("openai", "gpt-4.1", openai_host("ok"))
    answer = ask(proxy, max_tokens="many")
    assert (answer.status, answer.json["type"], "max_tokens" in answer.error["message"]) == (400, "error", True)
    assert proxy.request("POST", f"{MODELS}/m:rawPredict".replace("anthropic", "mistralai"), BODY).status == 404
