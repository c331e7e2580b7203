"""The chat and completion endpoints, whatever the provider."""

import random

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support import fakes
from support.fakes import claude, use
from support.offline import WEATHER, assistant, random_cuts, result, routed, user

WORDS = 'Grüß "dich"\r\n\u2028😀 data: x\n\n\\'
PROVIDERS = {
    "anthropic": lambda: routed("anthropic", "claude-haiku-4-5", claude(WORDS)),
    "bedrock": lambda: routed("bedrock", "us.anthropic.claude-haiku-4-5-v1:0", fakes.converse(WORDS)),
    "legacy": lambda: routed("bedrock", "anthropic.claude-v2:1", fakes.legacy_claude(WORDS)),
    "triton": lambda: routed("triton", "llm", fakes.vllm_on_triton(WORDS)),
    "template": lambda: routed("openai", "llm", fakes.openai_host(WORDS), template="llama3"),
    "native": lambda: routed("openai", "llm", fakes.openai_host(WORDS)),
}


@pytest.fixture(params=PROVIDERS)
def any_provider(request):
    return PROVIDERS[request.param]()


@pytest.fixture
def proxy():
    return routed("anthropic", "claude-haiku-4-5", claude("ok"))


def test_every_split_of_the_bytes_gives_the_same_answer(any_provider, stream):
    for seed in range(25):
        any_provider.split = lambda data, seed=seed: random_cuts(data, random.Random(seed))
        answer = any_provider.chat(stream=stream)
        assert (answer.text, answer.finish) == (WORDS, "stop"), seed


def test_a_reply_cut_anywhere_is_never_a_success_with_less_text(any_provider, stream):
    whole = []
    any_provider.split = lambda data: whole.append(data) or [data]
    any_provider.chat(stream=stream)
    for size in range(0, len(whole[0]), 7):
        any_provider.split = lambda data, size=size: [data[:size]]
        answer = any_provider.chat(stream=stream)
        assert (answer.error and b"[DONE]" not in answer.body) or answer.text == WORDS, size


def test_the_shape_is_openais(proxy):
    proxy.play(claude("ok", use("weather", {"city": "Oslo"}), use("weather", {}, "toolu_2")))
    whole = ChatCompletion.model_validate(proxy.chat(tools=[WEATHER]).json)
    assert (whole.model, whole.choices[0].finish_reason, whole.usage.total_tokens) == ("m", "tool_calls", 15)
    streamed = proxy.chat(tools=[WEATHER], stream=True)
    chunks = [ChatCompletionChunk.model_validate(each) for each in streamed.events]
    assert len({(chunk.id, chunk.created) for chunk in chunks}) == 1 and chunks[-1].choices == []
    assert streamed.calls == [("weather", {"city": "Oslo"}), ("weather", {})]
    assert all("usage" not in each for each in proxy.chat(stream=True, stream_options=None).events)


def test_requests_as_real_clients_send_them(proxy):
    replayed = {
        "role": "assistant",
        "content": "B",
        "refusal": None,
        "annotations": [],
        "audio": None,
        "tool_calls": None,
    }
    messages = [{"role": "developer", "content": [{"type": "text", "text": "S"}]}, user("A"), replayed, user("C")]
    nulls = dict.fromkeys(["temperature", "tools", "tool_choice", "stop", "n", "seed", "max_tokens", "response_format"])
    answer = proxy.chat(messages, **nulls, max_completion_tokens=9, presence_penalty=0, logprobs=False)
    assert (answer.text, answer.changed, proxy.sent["max_tokens"]) == ("ok", set(), 9)
    assert proxy.sent["system"] == [{"type": "text", "text": "S"}] and len(proxy.sent["messages"]) == 3


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [5]}, "messages[0]"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        ({"messages": [user("x"), {"role": "wizard", "content": "x"}]}, "messages[1].role"),
        ({"messages": [user(5)]}, "messages[0].content"),
        ({"messages": [user(None)]}, "messages[0].content"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"messages": [user([{"type": "video"}])]}, "messages[0].content[0].type"),
        (
            {"messages": [user([{"type": "image_url", "image_url": "file:///etc/passwd"}])]},
            "messages[0].content[0].image_url",
        ),
        ({"messages": [user("x") | {"name": 5}]}, "messages[0].name"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].tool_call_id"),
        ({"messages": [user("x"), result("lost", "x")]}, "messages"),
        ({"temperature": 3}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": True}, "max_tokens"),
        ({"n": 129}, "n"),
        ({"stop": [1]}, "stop[0]"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"stream": "false"}, "stream"),
        ({"model": 5}, "model"),
    ],
)
def test_a_bad_request_names_its_field(proxy, fields, param):
    answer = proxy.post("chat/completions", **{"model": "m", "messages": [user("Hi")]} | fields)
    assert (answer.status, answer.error["param"]) == (400, param) and param in answer.error["message"]
    assert not proxy.asked


def test_a_call_without_a_result_is_named(proxy):
    answer = proxy.chat([user("x"), assistant(None, ("call_7", "weather", {})), user("y")], tools=[WEATHER])
    assert answer.status == 400 and "call_7" in answer.error["message"]


def test_dropped_fields_are_named_or_refused(proxy, stream):
    assert proxy.chat(stream=stream, seed=1, **{"odd\r\nname": 1}).changed == {"seed", "odd%0D%0Aname"}
    strict = routed("anthropic", "claude-haiku-4-5", claude("ok"), strict=True)
    assert strict.chat(stream=stream, seed=1).error["param"] == "seed" and not strict.asked


def test_the_old_functions_form_is_answered_in_kind(proxy):
    proxy.play(claude(use("weather", {"city": "Oslo"})))
    called = {"role": "assistant", "content": None, "function_call": {"name": "weather", "arguments": "{}"}}
    history = [user("x"), called, {"role": "function", "name": "weather", "content": "rain"}]
    [choice] = proxy.chat(history, functions=[WEATHER["function"]]).json["choices"]
    assert choice["finish_reason"] == "function_call" and choice["message"]["function_call"]["name"] == "weather"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(stream):
    proxy = routed("triton", "llm", fakes.vllm_on_triton(" upon a time"))
    answer = proxy.post("completions", model="m", prompt="Once", echo=True, stream=stream)
    assert (answer.text, proxy.sent["text_input"]) == ("Once upon a time", "Once")
    assert Completion.model_validate(answer.events[-1]).object == "text_completion"
    assert proxy.post("completions", model="m", prompt=[1, 2]).error["param"] == "prompt"


def test_an_exception_of_ours_is_a_500_and_lets_nothing_out(proxy, monkeypatch):
    monkeypatch.setattr("dragoman.providers.apis.messages.encode.as_turns", lambda *_: 1 / 0)
    answer = proxy.request(
        "POST", "/v1/chat/completions", {"model": "m", "messages": [user("x")]}, host="api.openai.com"
    )
    assert (answer.status, answer.passed, proxy.asked) == (500, None, [])


def test_a_body_that_cannot_be_read_does_not_go_to_the_original_host(proxy):
    answer = proxy.request(
        "POST", "/v1/chat/completions", b'{"model": "m", "messages": "\\ud83d"}', host="api.openai.com"
    )
    assert (answer.status, answer.passed) == (400, None)
