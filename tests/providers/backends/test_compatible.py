"""Hosts that speak OpenAI's API, and llama.cpp."""

import pytest
from dragoman.providers.backends.presets import PRESETS
from support.fakes import openai_host
from support.offline import WEATHER, Offline, routed, user
from support.upstream import as_events, as_json


def test_bodies_pass_as_they_are_but_for_the_model():
    reply = {"id": "x", "choices": [{"message": {"content": "<think>a</think>b"}, "logprobs": {"k": 1}}], "theirs": 1}
    proxy = routed("openai", "real-name", as_json(reply), defaults={"top_k": 3})
    answer = proxy.chat(n=2, logprobs=True, unknown={"a": 1})
    expected = {
        "model": "real-name",
        "messages": [user("Hi")],
        "n": 2,
        "logprobs": True,
        "unknown": {"a": 1},
        "top_k": 3,
    }
    assert (proxy.sent, answer.json, answer.changed) == (expected, reply, set())


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "broke"}}], [b"error: broke\n\n"]])
def test_a_broken_stream_is_still_caught(ending):
    answer = routed("openai", "x", as_events([{"choices": [{"delta": {"content": "a"}}]}, *ending])).chat(stream=True)
    assert answer.text == "a" and answer.error and b"[DONE]" not in answer.body


@pytest.mark.parametrize(
    ("version", "path"),
    [
        (None, "/openai/v1/chat/completions"),
        ("2024-10-21", "/openai/deployments/my%20gpt/chat/completions?api-version=2024-10-21"),
    ],
)
def test_azure(version, path):
    proxy = routed("azure", "my gpt", openai_host("ok"), provider={"api_version": version})
    assert (proxy.chat().text, proxy.last.path, proxy.last.headers["api-key"]) == ("ok", path, "provider-key")


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_needs_only_its_usual_variable(name, monkeypatch):
    preset = PRESETS[name]
    if preset.key_variable:
        assert preset.key_variable in Offline({}).chat(model=f"{name}/x").error["message"]
        monkeypatch.setenv(preset.key_variable, "from-the-environment")
    proxy = Offline({})
    proxy.play(openai_host("ok"))
    assert proxy.chat(model=f"{name}/org/x").text == "ok" and proxy.sent["model"] == "org/x"
    assert proxy.hosts[0] + proxy.last.path == f"{preset.url}/chat/completions"
    assert proxy.last.headers.get("authorization") == (preset.key_variable and "Bearer from-the-environment")


def test_a_vendors_variable_goes_to_no_other_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openais-own")
    proxy = routed("openai", "x", openai_host("ok"), provider={"api_key": None})
    assert proxy.chat().text == "ok" and "authorization" not in proxy.last.headers


def test_llamacpp_gets_a_prompt_when_the_route_has_a_template(stream):
    last = {"content": "", "stop": True, "stop_type": "limit", "tokens_evaluated": 4, "tokens_predicted": 2}
    reply = as_events([{"content": "ok", "stop": False}, last]) if stream else as_json(last | {"content": "ok"})
    proxy = routed("llamacpp", "x", reply, template="llama3")
    answer = proxy.chat(stream=stream, stop="END", max_tokens=2)
    assert (answer.text, answer.finish, answer.tokens, proxy.last.path) == ("ok", "length", (4, 2), "/completion")
    assert "END" in proxy.sent["stop"] and "<|begin_of_text|>" not in proxy.sent["prompt"]


def test_llamacpp_is_not_left_to_drop_tools():
    proxy = routed("llamacpp", "x", as_json({"chat_template_caps": {"supports_tools": False}}))
    assert "tools: hermes" in proxy.chat(tools=[WEATHER]).error["message"]


def test_llamacpp_holds_a_named_call_to_its_schema():
    proxy = routed("llamacpp", "x", as_json({"content": ' {"city": "Oslo"}'}), tools="hermes")
    answer = proxy.chat(tools=[WEATHER], tool_choice={"type": "function", "function": {"name": "weather"}})
    assert answer.calls == [("weather", {"city": "Oslo"})]
    assert proxy.sent["json_schema"] == WEATHER["function"]["parameters"]
