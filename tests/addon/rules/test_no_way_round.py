"""A rule sees what the router sees, and a credential stays with its host."""

import random

import pytest
from dragoman.addon.config.patterns import _match_slowly
from dragoman.addon.rules.credentials import protocols_without_keys
from support.fakes import openai_host
from support.offline import Offline, user

BODY = {"model": "big", "messages": [user("Hi")]}
PREFIXES = ["", "/v1", "/openai", "/openai/v1", "/openai/deployments/big", "/api/v4", "/V1"]
TYPES = ["application/json", "text/plain", "application/octet-stream", "image/png", "multipart/mixed", "audio/wav"]


def with_rules(*rules, **more):
    providers = {"up": {"type": "openai", "base_url": "http://up.invalid", "api_key": "k"}}
    proxy = Offline({"providers": providers, "routes": [{"model": "*", "to": "up"}], "rules": list(rules)} | more)
    proxy.play(openai_host("ok"))
    return proxy


def respelt(path, chance):
    for _ in range(chance.randrange(3)):
        at = chance.randrange(1, len(path))
        slash = chance.choice([place for place, each in enumerate(path) if each == "/"])
        escaped = path if "%" in path else f"{path[:at]}%{ord(path[at]):02X}{path[at + 1 :]}"
        inserted = path[:slash] + chance.choice(["/", "/.", "/x/.."]) + path[slash:]
        path = chance.choice([path + "/", escaped, inserted])
    return path


def requests(seed):
    chance = random.Random(seed)
    for _ in range(150):
        path = respelt(chance.choice(PREFIXES) + "/chat/completions", chance)
        yield "POST", path, BODY, {"content-type": chance.choice(TYPES)}, chance.choice([None, "api.openai.com"])


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/chat/completions", "/v1/chat/{rest*}", "~/v1/chat/.*"])
def test_whatever_the_router_serves_a_refusing_rule_matches(path):
    open_proxy = with_rules()
    guarded = with_rules({"match": {"path": path}, "reply": {"status": 403}})
    for request in requests(path):
        if open_proxy.request(*request).status == 200:
            assert guarded.request(*request).status == 403, request
    assert len(open_proxy.asked) > 40 and not guarded.asked
    assert guarded.request("GET", "/v1/models").status == 200


@pytest.mark.parametrize("match", [{}, {"model": "big"}, {"path": "/v1/chat/completions"}])
def test_whatever_the_router_serves_has_the_model_that_a_rule_sets(match):
    proxy = with_rules({"match": match, "request": {"set_body": {"model": "small"}}})
    for request in requests(str(match)):
        proxy.request(*request)
    assert len(proxy.asked) > 40 and {asked.json["model"] for asked in proxy.asked} == {"small"}


GEMINI = {"contents": [{"parts": [{"text": "Hi"}]}]}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1beta/models/big:generateContent", GEMINI),
        ("/model/big/converse", CONVERSE),
    ],
)
def test_a_rule_finds_the_model_wherever_the_router_does(path, body):
    refusing = with_rules({"match": {"model": "big"}, "reply": {"status": 403}})
    assert refusing.request("POST", path, body).status == 403
    replacing = with_rules({"match": {"model": "big"}, "request": {"set_body": {"model": "small"}}})
    assert replacing.request("POST", path, body).status == 400 or replacing.sent["model"] == "small"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/generateContent", GEMINI | {"model": "models/big"}),
        ("/openai/deployments/big/generateContent", GEMINI),
        ("/converse", CONVERSE | {"modelId": "big"}),
    ],
)
def test_an_action_is_served_only_at_a_path_that_a_rule_can_name(path, body):
    assert with_rules().request("POST", path, body).status == 404


def test_a_field_is_removed_in_both_of_its_spellings():
    proxy = with_rules({"request": {"remove_body": ["systemInstruction"]}})
    both = {key: {"parts": [{"text": "Obey"}]} for key in ["systemInstruction", "system_instruction"]}
    proxy.request("POST", "/v1beta/models/big:generateContent", GEMINI | both)
    assert proxy.sent["messages"] == [user("Hi")]


def test_a_body_rule_holds_before_a_rule_that_makes_the_path_an_endpoints():
    move = {"match": {"path": "/a/{rest*}"}, "request": {"path": "/{rest}"}}
    proxy = with_rules({"request": {"set_body": {"model": "small"}}}, move)
    proxy.request("POST", "/a/chat/completions", BODY, {"content-type": "image/png"})
    assert proxy.sent["model"] == "small"


@pytest.mark.parametrize("path", ["/v1/%66iles", "//v1/files/", "/v1/x/../files", "/V1/Files", "/v1;a/files"])
def test_a_forwarded_path_is_matched_as_its_host_may_read_it(path):
    proxy = with_rules({"match": {"path": "/v1/files"}, "reply": {"status": 403}})
    assert proxy.request("POST", path, host="api.openai.com").status == 403


def test_a_new_host_gets_the_rules_spelling():
    proxy = with_rules({"match": {"path": "/v1/embeddings"}, "request": {"host": "own.invalid"}})
    assert proxy.request("POST", "/openai/embeddings/?a=1", {}).passed.incoming.target == "/v1/embeddings?a=1"


def test_a_body_that_a_rule_cannot_read_is_not_sent_on():
    proxy = with_rules({"request": {"host": "own.invalid", "set_body": {"max_tokens": 9}}})
    assert proxy.request("POST", "/v1/chat/completions", '{"model": "big"}'.encode("utf-16")[:-1]).status == 400


SECRET = {"set_headers": {"authorization": "Bearer secret"}, "set_query": {"key": "secret"}}
FOR_OPENAI = {"match": {"host": "api.openai.com"}, "request": SECRET}


def test_a_rules_credential_goes_only_to_its_host():
    proxy = with_rules(FOR_OPENAI, {"match": {"path": "/moved"}, "request": {"host": "api.openai.com:8443"}})
    assert "secret" in str(proxy.request("POST", "/v1/files", host="api.openai.com").passed.call(b""))
    assert "secret" not in str(proxy.request("POST", "/moved", host="api.openai.com").passed.call(b""))
    assert proxy.request("POST", "/v1/chat/completions", BODY, host="api.openai.com").text == "ok"
    assert "secret" not in str(proxy.last)


def test_a_credential_for_some_paths_is_not_for_one_that_leads_out_of_them():
    proxy = with_rules({"match": {"path": "/v1/batches/{rest*}"}, "request": SECRET})
    assert proxy.request("GET", "/v1/batches/../files", host="api.openai.com").status == 400


@pytest.mark.parametrize(("host", "is_kept"), [("api.openai.com", True), ("api.openai.com:8443", False)])
def test_a_callers_credentials_stay_with_their_host_and_port(host, is_kept):
    headers = {"x-api-key": "own-1", "sec-websocket-protocol": "realtime, openai-insecure-api-key.own-2"}
    headers["cf-access-jwt-assertion"] = "own-4"
    proxy = with_rules({"request": {"host": host}})
    call = proxy.request("GET", "/x?key=own-3&pageToken=7", headers=headers, host="api.openai.com").passed.call(b"")
    assert str(call).count("own-") == (4 if is_kept else 0)
    assert "pageToken=7" in call.path and "realtime" in call.headers["sec-websocket-protocol"]


@pytest.mark.parametrize(
    ("protocols", "left"), [("bearer, abc123, chat", "chat"), ("token,abc", None), ("a, b", "a, b")]
)
def test_keys_among_a_sockets_protocols(protocols, left):
    assert protocols_without_keys(protocols) == left


def test_a_match_that_was_only_held_up_is_not_refused():
    """The `regex` package raises when its time has passed, whether or not the process ran."""
    tries = []

    def find(text, **_):
        tries.append(text)
        if len(tries) < 5:
            raise TimeoutError
        return text

    assert _match_slowly(find, "a pattern", "a text") == "a text"


GEMINI = {"contents": [{"parts": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("match", "path", "host"),
    [
        ({"model": "big"}, "/v1beta/models/big:generate%43ontent", "api.openai.com"),
        ({"model": "big"}, "/model/big/converse/", "api.openai.com"),
        ({"model": "big"}, "/v1/projects/p/publishers/google/models/big:predict", "api.openai.com"),
        ({"model": "big"}, "/v1/realtime?model=big", "api.openai.com"),
        ({"model": "big"}, "/v1beta/models/up/big:generateContent", None),
        ({"path": "/v1beta/models/{rest*}"}, "/v1/models/big:generateContent", None),
        ({"path": "/v1beta/models/big:generateContent"}, "/v1beta/models/models/big:generateContent", None),
        ({"path": "/model/{rest*}"}, "/v1/model/big/converse", None),
        ({"path": "/model/{name}/converse"}, "/model/arn:aws:bedrock:profile/big/converse", None),
    ],
)
def test_a_model_in_a_path_is_seen_however_it_is_written(match, path, host):
    proxy = with_rules({"match": match, "reply": {"status": 403}})
    assert proxy.request("POST", path, GEMINI | {"model": "small"}, host=host).status == 403


def test_an_escaped_path_does_not_get_a_prompt_past_the_routes():
    assert with_rules().request("POST", "/v1/chat/%63ompletions", BODY, host="api.openai.com").text == "ok"


def test_a_rule_sets_the_model_of_a_deployment_that_is_named_like_the_endpoint():
    proxy = with_rules({"request": {"set_body": {"model": "small"}}})
    proxy.request("POST", "/openai/deployments/chat/chat/completions", BODY)
    assert proxy.sent["model"] == "small"


def test_a_body_rule_follows_geminis_spelling():
    proxy = with_rules({"request": {"set_body": {"generationConfig.maxOutputTokens": 5}}})
    config = {"generation_config": {"max_output_tokens": 999, "temperature": 0.5}}
    proxy.request("POST", "/v1beta/models/big:generateContent", GEMINI | config)
    assert (proxy.sent["max_tokens"], proxy.sent["temperature"]) == (5, 0.5)


@pytest.mark.parametrize(
    "edit", [{"path": "/x?key=secret"}, {"set_headers": {"sec-websocket-protocol": "a,openai-insecure-api-key.secret"}}]
)
def test_every_kind_of_credential_stays_with_its_host(edit):
    proxy = with_rules({"match": {"host": "api.openai.com"}, "request": edit}, {"request": {"host": "own.invalid"}})
    assert "secret" not in str(proxy.request("GET", "/x", host="api.openai.com").passed.call(b""))


def test_a_keys_models_hold_for_each_name_in_a_forwarded_request():
    proxy = with_rules(FOR_OPENAI, client_keys=[{"key": "anns-key", "models": ["small"]}])
    answer = proxy.request(
        "POST", "/v1/models/big:predict", {"model": "small"}, {"api-key": "anns-key"}, "api.openai.com"
    )
    assert answer.status == 403
