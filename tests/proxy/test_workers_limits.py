"""A key's limits are those of the proxy, however many processes it runs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fakes import claude
from support.process import chat, claude_at, eventually, serving

LIMITS = {"requests": "5/d", "tokens": "45/d", "concurrent": 2}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream):
    keys = [{"key": f"key-{kind}", "limits": {kind: amount}} for kind, amount in LIMITS.items()]
    with serving(tmp_path_factory.mktemp("workers"), claude_at(upstream, client_keys=keys), "--workers", 3) as running:
        yield running


def status(proxy, kind):
    with proxy.http() as http:  # a connection of its own, so that any worker may get it
        return http.post("/v1/chat/completions", json=chat(), headers={"api-key": f"key-{kind}"}).status_code


def test_requests(proxy, upstream):
    upstream.play(claude("ok"))
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(status, [proxy] * 24, ["requests"] * 24)) == [200] * 5 + [429] * 19


def test_tokens(proxy, upstream):
    """A call takes 15. One more may begin in the moment between a reply and its charge."""
    upstream.play(claude("ok"))
    assert [status(proxy, "tokens") for _ in range(20)].count(200) in (3, 4)


def test_calls_at_once(proxy, upstream):
    release = threading.Event()
    upstream.play(lambda asked: release.wait(60) and claude("ok")(asked))
    with ThreadPoolExecutor(9) as pool:
        statuses = pool.map(status, [proxy] * 9, ["concurrent"] * 9)
        try:
            eventually(lambda: proxy.metric("queued_calls") == 7 and len(upstream.asked) == 2)
        finally:
            release.set()
        assert list(statuses) == [200] * 9


@pytest.mark.parametrize("headers", [{"host": "site.invalid"}, {"x-forwarded-for": "192.0.2.1"}])
def test_the_metrics_need_a_key_from_a_page_or_through_a_reverse_proxy(proxy, headers):
    with proxy.http() as http:
        assert http.get("/metrics", headers=headers).status_code == 401
        assert http.get("/metrics", headers=headers | {"api-key": "key-tokens"}).status_code == 200
        assert http.get("/health", headers=headers).status_code == 200
