"""Rules, limits and the log are the same on every way through the proxy, and on both fronts."""

import json
from dataclasses import replace

import pytest
from support.fakes import claude, use
from support.process import HOST, chat, serving
from support.upstream import as_json

# A caller's path, and the header that makes a rule forward the request.
WAYS = {
    "translated": ("/v1/chat/completions", {}),
    "passed through": ("/v1/messages", {}),
    "forwarded": ("/v1/messages", {"x-forward": "1"}),
}
ENTRANCES = ["direct", "h1", "h2"]
TOOLS = {"/v1/messages": [{"name": "f", "input_schema": {}}], "/v1/chat/completions": [{"function": {"name": "f"}}]}
USAGE = {"cache_read_input_tokens": 100}

every_way = pytest.mark.parametrize(("way", "entrance"), [(way, each) for way in WAYS for each in ENTRANCES])


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, fast_path):
    keys = [
        {"key": f"{way} {each}".replace(" ", "-"), "limits": {"requests": "3/h"}} for way in WAYS for each in ENTRANCES
    ]
    config = {
        "fast_path": fast_path,
        "log": {"format": "json"},
        "client_keys": [{"key": "free-key", "name": "ann"}, *keys],
        "providers": {"up": {"type": "anthropic", "base_url": upstream.url, "api_key": "k"}},
        "routes": [{"model": "m", "to": "up/claude-haiku-4-5"}],
        "rules": [
            {"match": {"model": "banned"}, "reply": {"status": 403}},
            {
                "match": {"path": "/team/{rest*}"},
                "request": {"path": "/{rest}"},
                "response": {"set_headers": {"x-a": "b"}},
            },
            {"match": {"header": {"x-forward": "*"}}, "request": {"host": upstream.url}},
        ],
    }
    with serving(tmp_path_factory.mktemp("proxy"), config) as running:
        yield running


def post(proxy, way, entrance, key="free-key", prefix="", **fields):
    """On a connection of its own, since the fast front hands a connection over for good."""
    path, headers = WAYS[way]
    options = {} if entrance == "direct" else {"proxy": proxy.url.replace("//", f"//x:{key}@")}
    headers = headers | {"authorization": f"Bearer {key}", "anthropic-version": "2023-06-01"}
    with proxy.http(entrance, **options) as http:
        return http.post(prefix + path, json=chat(max_tokens=99, tools=TOOLS[path], **fields), headers=headers)


@every_way
def test_a_request_counts_once(proxy, upstream, way, entrance):
    upstream.play(as_json({"content": [], "stop_reason": "end_turn"}))
    key = f"{way} {entrance}".replace(" ", "-")
    assert [post(proxy, way, entrance, key).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert len(upstream.asked) == 3


@every_way
def test_rules_apply(proxy, upstream, way, entrance):
    upstream.play(as_json({"content": [], "stop_reason": "end_turn"}))
    assert post(proxy, way, entrance, model="banned").status_code == 403
    assert post(proxy, way, entrance, prefix="/team").headers["x-a"] == "b"
    assert [asked.path for asked in upstream.asked] == ["/v1/messages"]
    assert "free-key" not in str(upstream.last.headers)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("blocks", "stop", "ending"),
    [
        (["Far."], "pause_turn", "length"),
        (["Far."], "a_reason_of_next_year", "length"),
        (["No."], "refusal", "content_filter"),
        ([use("f", {})], "end_turn", "tool_calls"),
    ],
)
def test_a_reply_has_one_usage_and_one_ending(proxy, upstream, stream, way, blocks, stop, ending):
    reply = claude(*blocks, stop=stop, usage=USAGE)
    upstream.play(lambda asked: reply(as_fitted(asked)))
    line = proxy.logged(post(proxy, way, "direct", stream=stream))
    facts = [
        line.get(name) for name in ("finish_reason", "prompt_tokens", "cached_tokens", "usage_is_estimate", "caller")
    ]
    assert facts == [ending, 110, 100, None, "ann"]
    assert proxy.log.count(line["id"]) == 1


def as_fitted(asked):
    """The stand-in checks a request as Anthropic would, and only its reply matters here."""
    body = chat("claude-haiku-4-5", asked.json.get("stream", False), max_tokens=9)
    headers = {"anthropic-version": "2023-06-01", "x-api-key": "k"}
    return replace(asked, headers=headers, body=json.dumps(body).encode())


@pytest.mark.parametrize("way", ["translated", "passed through"])
def test_a_mended_call_is_counted_and_logged(proxy, upstream, way):
    field = "top_k"
    refusal = as_json({"error": {"message": f"{field}: Extra inputs are not permitted"}}, 400)
    upstream.play(refusal, as_json({"content": [], "stop_reason": "end_turn"}))
    line = proxy.logged(post(proxy, way, "direct", **{field: 1}))
    assert (line["status"], line["attempts"]) == (200, 2)
    assert "retried" in line["warnings"][0]


@pytest.mark.parametrize(
    ("path", "message_in"),
    [
        ("/v1beta/files:streamGenerateContent", lambda body: body["error"]["status"] and body["error"]["message"]),
        ("/model/a/invoke-someday", lambda body: body["message"]),
        ("/api/pull", lambda body: body["error"]),
    ],
)
def test_a_refusal_has_the_shape_of_its_callers_api(tmp_path, path, message_in):
    with serving(tmp_path, {"unrouted": "refuse"}) as proxy:
        reply = proxy.http("h1").post(path, json={})
    assert reply.status_code == 403
    assert f"keeps it from {HOST}" in message_in(reply.json())
