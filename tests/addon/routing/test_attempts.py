import email.utils
import time

import pytest
from support.fakes import claude, claude_error, claude_events, vllm_on_triton
from support.offline import WEATHER, Offline, routed
from support.upstream import Reply, as_events


def retried(*replies, retries=3, keys="k"):
    return routed("anthropic", "claude-haiku-4-5", *replies, retries=retries, provider={"api_key": keys})


def with_fallback(*replies):
    providers = {
        "first": {"type": "anthropic", "base_url": "http://first.invalid", "api_key": "first-key"},
        "second": {"type": "triton", "base_url": "http://second.invalid", "backend": "vllm"},
    }
    routes = [
        {"model": "m", "to": "first/claude-haiku-4-5", "fallback": ["other"], "overrides": {"top_k": 3}},
        {"model": "other", "to": "second/llm", "fallback": ["m"]},
    ]
    proxy = Offline({"providers": providers, "routes": routes})
    proxy.play(*replies)
    return proxy


def test_the_wait_grows_and_has_jitter(stream):
    proxies = [retried(claude_error(500)) for _ in range(2)]
    assert [proxy.chat(stream=stream).status for proxy in proxies] == [500, 500]
    assert len(proxies[0].asked) == 4 and proxies[0].slept == sorted(proxies[0].slept) != proxies[1].slept


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
def test_retry_after_is_honoured(header):
    given = {
        "seconds": {"retry_after": "5"},
        "milliseconds": {"retry_after_ms": "5000", "retry_after": "1"},
        "date": {"retry_after": email.utils.formatdate(time.time() + 6, usegmt=True)},
    }
    proxy = retried(claude_error(429, **given[header]), claude("ok"))
    assert proxy.chat().text == "ok" and 4 < proxy.slept[0] < 6.2


@pytest.mark.parametrize(
    "error",
    [
        claude_error(400),
        claude_error(413),
        claude_error(401),
        claude_error(429, retry_after="3600"),
        claude_error(500, x_should_retry="false"),
    ],
)
def test_what_is_not_retried(error):
    proxy = retried(error, claude("ok"))
    assert proxy.chat().status == error.status and len(proxy.asked) == 1


def test_a_stream_is_retried_only_before_its_first_output():
    events = claude_events("abcdef")
    proxy = retried(as_events(events[:2]), as_events(events[:3]), claude("wrong"))
    answer = proxy.chat(stream=True)
    assert (answer.text, bool(answer.error), len(proxy.asked)) == ("abc", True, 2)


def test_keys_take_turns_and_a_refused_one_cools_down(monkeypatch):
    def picky(asked):
        return claude_error(401) if asked.headers["x-api-key"] == "b" else claude("ok")(asked)

    proxy = retried(picky, retries=0, keys=["a", "b", "c"])
    assert [proxy.chat().status for _ in range(5)] == [200] * 5
    assert "".join(each.headers["x-api-key"] for each in proxy.asked) == "abcaca"
    later = time.monotonic() + 400
    monkeypatch.setattr("time.monotonic", lambda: later)
    proxy.chat()
    assert proxy.asked[6].headers["x-api-key"] == "b"


def test_a_pool_whose_keys_all_cool_down_still_tries():
    proxy = retried(claude_error(429), claude_error(429), claude("ok"), retries=0, keys=["a", "b"])
    assert [proxy.chat().status, proxy.chat().status] == [429, 200]


def test_a_403_cools_a_key_down_only_for_that_model():
    def picky(asked):
        is_forbidden = asked.headers["x-api-key"] == "a" and "opus" in asked.json["model"]
        return claude_error(403) if is_forbidden else claude("ok")(asked)

    proxy = retried(picky, retries=0, keys=["a", "b"])
    assert {proxy.chat(model=model).status for model in ["up/claude-opus-4-1"] * 3 + ["m"] * 2} == {200}
    assert "".join(each.headers["x-api-key"] for each in proxy.asked) == "abbbab"


def test_a_call_that_the_provider_may_have_taken_is_not_repeated_unasked(stream):
    proxy = retried(Reply(end="drop"), claude("ok"), retries=0, keys=["a", "b"])
    assert (proxy.chat(stream=stream).status, len(proxy.asked)) == (502, 1)


def test_a_fallback_has_its_own_route_and_is_named(stream):
    proxy = with_fallback(claude_error(529), vllm_on_triton("ok"))
    answer = proxy.chat(stream=stream)
    assert (answer.text, answer.headers["x-dragoman-fallback"], answer.events[0]["model"]) == ("ok", "other", "m")
    assert "first-key" not in str(proxy.last) and "top_k" not in proxy.sent["sampling_parameters"]


def test_no_fallback_for_the_callers_own_error_and_no_circles():
    for status, calls in ((400, 1), (500, 2)):
        proxy = with_fallback(claude_error(status))
        assert (proxy.chat().status, len(proxy.asked)) == (status, calls)


def test_a_fallback_that_cannot_take_the_request_does_not_blame_the_caller():
    answer = with_fallback(claude_error(529, "busy")).chat(tools=[WEATHER])
    assert answer.status == 503 and "busy" in answer.error["message"] and "tools: hermes" in answer.error["message"]
