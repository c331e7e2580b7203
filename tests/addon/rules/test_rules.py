import random
import re
from urllib.parse import quote, unquote

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from dragoman.addon.config.patterns import path_pattern
from support.fakes import claude, claude_error, openai_host
from support.offline import Offline, user

TEAM = {
    "match": {"path": "/team/{name}/v1/{rest*}"},
    "request": {"path": "/v1/{rest}", "set_headers": {"x-team": "{name}"}, "set_body": {"metadata.team": "{name}"}},
    "response": {"set_headers": {"x-edge": "{name}"}, "remove_headers": ["cache-control"]},
}
BODY = {"model": "m", "messages": [user("Hi")]}


def with_rules(*rules, **provider):
    providers = {"up": {"type": "openai", "base_url": "http://up.invalid", "api_key": "k", **provider}}
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "up/x"}], "rules": list(rules)})
    proxy.play(openai_host("ok"))
    return proxy


def test_a_rule_rewrites_both_ways(stream):
    proxy = with_rules(TEAM)
    answer = proxy.request("POST", "/team/a%20b/v1/chat/completions", BODY | {"stream": stream})
    assert (answer.text, answer.headers["x-edge"], "cache-control" in answer.headers) == ("ok", "a%20b", False)
    assert (proxy.last.headers["x-team"], proxy.sent["metadata"]) == ("a%20b", {"team": "a b"})
    assert proxy.request("POST", "/team/a/v1/chat/completions", {"model": "unknown"}).headers["x-edge"] == "a"


def test_rules_apply_in_order_and_name_what_they_change():
    rename = {"match": {"model": "old-*"}, "request": {"set_body": {"model": "m"}, "remove_body": ["seed"]}}
    proxy = with_rules(rename, {"match": {"model": "m"}, "request": {"set_headers": {"x-second": "1"}}})
    assert proxy.chat(model="old-1", seed=1).changed == {"model", "seed"}
    assert "seed" not in proxy.sent and proxy.last.headers["x-second"] == "1"


@pytest.mark.parametrize(
    ("match", "applies"),
    [
        ({"host": "*.openai.com", "method": "post", "header": {"X-A": "b*"}, "model": "m"}, True),
        ({"host": "other.invalid"}, False),
        ({"method": ["GET", "PUT"]}, False),
        ({"header": {"x-a": "c"}}, False),
        ({"header": {"x-absent": "*"}}, False),
        ({"model": "~n.*"}, False),
        ({"path": "/v1/{one}"}, False),
        ({"path": "~/v\\d/chat/.*", "header": {"x-a": "~b."}, "query": {"a": "~\\d"}, "provider": "u*"}, True),
        ({"path": "~/v1/chat"}, False),
        ({"query": {"a": "2"}}, False),
        ({"query": {"absent": "*"}}, False),
    ],
)
def test_matching(match, applies):
    proxy = with_rules({"match": match, "response": {"set_headers": {"x-hit": "1"}}})
    answer = proxy.request("POST", "/v1/chat/completions?a=1", BODY, {"x-a": "bc"}, host="api.openai.com")
    assert ("x-hit" in answer.headers) == applies


def test_the_query():
    edits = {"set_query": {"team": "{name}"}, "remove_query": ["debug"], "path": "/x"}
    proxy = with_rules({"match": {"path": "/{name}"}, "request": edits})
    passed = proxy.request("GET", "/a&admin=1?keep=%20&debug&team=old", host="other.invalid").passed
    assert passed.incoming.target == "/x?keep=%20&team=a%26admin%3D1"


def test_only_named_headers_go_upstream():
    proxy = with_rules(forward_headers=["X-Trace"], headers={"x-fixed": "1"})
    proxy.request("POST", "/v1/chat/completions", BODY, {"x-trace": "7", "cookie": "c", "authorization": "Bearer mine"})
    own = {"user-agent": "dragoman", "accept-encoding": "identity", "content-type": "application/json"}
    assert proxy.last.headers == own | {"x-trace": "7", "x-fixed": "1", "authorization": "Bearer k"}


@pytest.mark.parametrize(
    "path", ["/openai/deployments/m/chat/completions?api-version=1", "/openai/v1/chat/completions", "/chat/completions"]
)
def test_azure_style_and_bare_paths(path):
    body = {"messages": BODY["messages"]} if "deployments" in path else BODY
    assert [with_rules().request("POST", path, body, host=host).text for host in (None, "api.openai.com")] == ["ok"] * 2


def test_no_captured_value_injects_a_header_or_climbs():
    proxy = with_rules(TEAM)
    bits = [
        "..",
        ".",
        "/",
        "/",
        "%2e",
        "%2E",
        "%252e",
        "%2f",
        "%5c",
        "\\",
        "%0d%0a",
        "\r\n",
        "a",
        ";",
        "%",
        "é",
        "\udcff",
        "{name}",
        "#",
    ]
    passed = 0
    for seed in range(1500):
        name, rest = ("".join(random.Random(seed + at).choices(bits, k=3)) for at in (0, 10**6))
        answer = proxy.request("GET", f"/team/{name}/v1/{rest}", host="other.invalid")
        if answer.passed and "x-team" in answer.passed.headers:
            passed += 1
            path = unquote(unquote(answer.passed.incoming.target))
            assert path.startswith("/v1/") and ".." not in path.replace("\\", "/").split("/"), seed
            assert answer.passed.headers["x-team"].isprintable() and answer.passed.headers["x-team"].isascii(), seed
        else:
            assert answer.passed or answer.status == 400, seed
    assert passed > 100


def test_any_path_template_compiles_or_is_refused():
    compiled = 0
    for seed in range(2000):
        template = "/" + "".join(
            random.Random(seed).choices(["/", "{", "}", "a", "{a}", "{b*}", "*", "(", "\\", "{1}"], k=4)
        )
        try:
            pattern = path_pattern(template)
        except ValueError:
            continue
        compiled += 1
        assert pattern.fullmatch(template.replace("{a}", "x").replace("{b*}", "y/z")), template
    assert compiled > 100


def test_a_rules_credential_is_guarded_like_a_providers():
    keys = ["full", {"key": "limited", "models": "cheap"}]
    proxy = Offline({"client_keys": keys, "rules": [{"request": {"set_headers": {"authorization": "Bearer lent"}}}]})

    def ask(key, model, host="api.openai.com", **headers):
        return proxy.request("POST", "/v1/images/generations", {"model": model}, {"api-key": key, **headers}, host)

    assert ask("limited", "cheap").passed.headers["authorization"] == "Bearer lent"
    assert [ask("limited", "dear").status, ask("full", "dear", origin="https://evil.invalid").status] == [403, 403]
    assert "authorization" not in ask("full", "dear", host="callers-own.invalid").passed.headers


def test_a_path_cannot_climb_out_of_what_a_rule_sends_elsewhere():
    proxy = with_rules({"match": {"path": "/pub/{rest*}"}, "request": {"host": "inner.invalid"}})
    assert proxy.request("GET", "/pub/a").passed and proxy.request("GET", "/pub/../admin").status == 400


def test_captured_text_stays_text():
    edits = {
        "path": "/chat/{q}?a={q}",
        "set_headers": {"x-q": "{q}"},
        "set_body": {"q": "{q}"},
        "set_query": {"b": "{q}"},
    }
    proxy = with_rules({"match": {"query": {"q": "~(?s)(?P<q>.*)"}}, "upstream": edits})
    text = 'é/?&#"{model}%41'
    assert proxy.request("POST", f"/v1/chat/completions?q={quote(text)}", BODY).text == "ok"
    encoded = quote(text, safe="")
    assert (proxy.last.path, proxy.sent["q"]) == (f"/chat/{encoded}?a={encoded}&b={encoded}", text)
    assert proxy.last.headers["x-q"] == '%C3%A9/?&#"{model}%41'
    for refused in ("..", "a%0d%0ab", "%2e%2e/a"):
        assert proxy.request("POST", f"/v1/chat/completions?q={refused}", BODY).status == 400
    assert len(proxy.asked) == 1


def test_a_group_that_took_no_part_is_empty():
    rule = {"match": {"model": "~old(?P<end>-.+)?"}, "request": {"set_body": {"model": "m{end}"}}}
    assert with_rules(rule).chat(model="old").text == "ok"


def test_a_regex_that_backtracks_is_stopped(caplog):
    slow = "~(a|aa)+(a|aa)+b"
    proxy = with_rules(*({"match": {key: {"x": slow}}, "reply": {"status": 418}} for key in ("header", "query")))
    assert proxy.post("chat/completions", {"x": "aab"}, **BODY).status == 418
    refused = proxy.post("chat/completions", {"x": "a" * 200 + "cb"}, **BODY)
    assert (refused.status, refused.error["code"]) == (400, "regex_timeout") and slow[1:] in caplog.text
    assert [proxy.post(f"chat/completions?{'x=a&' * count}", **BODY).status for count in (16, 17)] == [200, 400]


def test_a_direct_reply():
    proxy = with_rules(
        {"match": {"path": "/v1/files{rest*}"}, "reply": {"status": 403, "message": "No {rest}."}},
        {"match": {"path": "/hello/{name}"}, "reply": {"status": 200, "body": {"hello": "{name}"}}},
        {"match": {"path": "/old"}, "reply": {"status": 302}, "response": {"set_headers": {"location": "/new"}}},
        {"match": {"path": "/{page}"}, "reply": {"status": 200, "body": "{page}"}},
    )
    assert proxy.request("POST", "/v1/files/a", host="api.openai.com").error["message"] == "No /a."
    assert proxy.request("GET", "/hello/%22").json == {"hello": '"'}
    moved, page = proxy.request("GET", "/old"), proxy.request("GET", "/%3Cb%3E")
    assert (moved.status, moved.headers["location"], moved.body) == (302, "/new", b"")
    assert (page.body, page.headers["content-type"]) == (b"<b>", "text/plain; charset=utf-8")


def test_a_refusal_by_model_has_no_way_round():
    proxy = with_rules({"match": {"model": "m"}, "reply": {"status": 403, "message": "Not this one."}})
    assert proxy.chat().status == proxy.post("chat/completions", {"content-type": "image/png"}, **BODY).status == 403
    assert proxy.request("POST", "/openai/deployments/m/chat/completions", BODY | {"model": "other"}).status == 403


def with_two_providers(*rules):
    providers = {name: {"type": "anthropic", "base_url": f"http://{name}.invalid", "api_key": "k"} for name in "ab"}
    routes = [{"model": "m", "to": "a/claude-haiku-4-5", "fallback": "b/claude-haiku-4-5"}]
    keys = [{"key": f"{name}s-key", "name": name} for name in ("ann", "bob")]
    return Offline({"providers": providers, "routes": routes, "client_keys": keys, "rules": list(rules)})


def test_a_providers_rule_applies_to_its_attempt_alone():
    edits = {"path": "/gate/{model}{path}", "set_headers": {"x-api-key": "key-of-{who}"}, "remove_body": "temperature"}
    match = {"provider": "a", "caller": "~(?P<who>a.*)"}
    proxy = with_two_providers({"match": match, "upstream": edits, "response": {"set_headers": {"x-by": "a"}}})

    def ask(key, *replies):
        proxy.play(*replies)
        answer = proxy.post("chat/completions", {"api-key": key}, **BODY, temperature=0.5)
        return answer.headers.get("x-by"), answer.changed, proxy.last.path, proxy.last.headers["x-api-key"]

    assert ask("anns-key", claude("ok")) == ("a", {"temperature"}, "/gate/claude-haiku-4-5/v1/messages", "key-of-ann")
    untouched = (None, set(), "/v1/messages", "k")
    assert ask("bobs-key", claude("ok")) == ask("anns-key", claude_error(529), claude("ok")) == untouched


def test_a_caller_can_be_kept_from_a_fallbacks_provider():
    proxy = with_two_providers(
        {"match": {"provider": "b", "caller": "bob"}, "reply": {"status": 403, "message": "No."}}
    )
    proxy.play(claude_error(529, "busy"))
    answer = proxy.post("chat/completions", {"api-key": "bobs-key"}, **BODY)
    assert (answer.status, proxy.hosts) == (503, ["http://a.invalid"]) and "No." in answer.error["message"]


def test_upstream_edits_are_signed(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    edits = {"path": "/gate{path}", "set_query": {"a": "b c"}, "set_headers": {"x-amz-team": "1"}, "set_body": {"a": 1}}
    provider = {"type": "bedrock", "base_url": "http://up.invalid", "region": "us-east-1"}
    proxy = Offline({"providers": {"up": provider}, "rules": [{"upstream": edits}]})
    proxy.play(claude_error(500))
    proxy.chat(model="up/amazon.nova-pro-v1:0")
    sent = proxy.last
    assert sent.path == "/gate/model/amazon.nova-pro-v1%3A0/converse?a=b%20c" and sent.json["a"] == 1
    names = re.search(r"SignedHeaders=([^,]+)", sent.headers["authorization"])[1].split(";")
    signed = {name: sent.headers[name] for name in names if name != "host"}
    request = AWSRequest("POST", f"http://up.invalid{sent.path}", signed, sent.body)
    request.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIDEXAMPLE", "secret"), "bedrock", "us-east-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert "x-amz-team" in names and sent.headers["authorization"].endswith(signature)


def test_unrouted_requests_can_be_refused():
    proxy = Offline({"unrouted": "refuse"})
    answer = proxy.request("POST", "/v1/chat/completions", BODY, host="api.openai.com")
    assert answer.status == proxy.request("GET", "/v1/files", host="api.openai.com").status == 403
    assert "the model 'm'" in answer.error["message"] and proxy.request("GET", "/", host="other.invalid").passed
