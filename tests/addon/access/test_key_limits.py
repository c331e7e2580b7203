import io
import json
import time
import wave

import pytest
from dragoman.addon.commands.check import check
from dragoman.addon.exchange.exchange import Exchange
from dragoman.addon.exchange.setup import Setup
from dragoman.addon.incoming import Incoming
from dragoman.providers.core.steps import Call, Head, Offload, Origin, Respond
from dragoman.providers.wire.forms import Upload, dump_form
from support.fakes import claude, claude_error, openai_host
from support.offline import Offline, user
from support.process import eventually, free_port
from support.upstream import Reply, as_json, event

ANN = {"authorization": "Bearer anns-key"}
BODY = {"model": "m", "messages": [user("Hi")]}


def limited(limits, models=None, **more):
    """A call to `m` takes 15 tokens and costs 2 dollars."""
    keys = [{"key": "anns-key", "name": "ann", "limits": limits, "models": models}, "free-key"]
    providers = {
        "up": {"type": "anthropic", "base_url": "http://up.invalid", "api_key": "k"},
        "own": {"type": "vllm", "base_url": "http://own.invalid"},
    }
    routes = [
        {"model": "m", "to": "up/claude-haiku-4-5", "price": {"input": 100_000, "output": 200_000}},
        {"model": "own", "to": "own/unpriced", "fallback": "up/claude-haiku-4-5"},
    ]
    proxy = Offline({"client_keys": keys, "providers": providers, "routes": routes} | more)
    proxy.play(claude("ok"))
    return proxy


def ask(proxy, headers=ANN, **fields):
    return proxy.post("chat/completions", headers, **BODY | fields)


@pytest.mark.parametrize(
    ("limits", "served", "words"),
    [
        ({"requests": "3/m"}, 3, "requests (3/m; used: 3)"),
        ({"tokens": "16/h"}, 2, "tokens (16/h; used: 30)"),
        ({"cost": "$6/day"}, 3, "cost ($6/day; used: 6 dollars)"),
        ({"requests": ["2/m", "2/d"], "tokens": "1M/month"}, 2, "requests (2/d"),
    ],
)
def test_beyond_a_limit_the_provider_is_not_called(limits, served, words, stream):
    proxy = limited(limits)
    assert [ask(proxy, stream=stream).status for _ in range(served + 1)] == [200] * served + [429]
    refused = ask(proxy)
    assert words in refused.error["message"] and " UTC" in refused.error["message"] and len(proxy.asked) == served
    assert int(refused.headers["retry-after"]) > 30 and ask(proxy, {"api-key": "free-key"}).status == 200


def test_a_limit_ends_when_it_says_and_refusals_use_up_no_other(monkeypatch):
    proxy = limited({"requests": ["1/m", "2/d"]})
    answers = [ask(proxy) for _ in range(5)]
    later = time.time() + int(answers[-1].headers["retry-after"])
    monkeypatch.setattr("time.time", lambda: later)
    assert [ask(proxy).status, ask(proxy).status] == [200, 429]


def test_the_headers_give_the_keys_limits_in_place_of_the_providers():
    proxy = limited({"requests": ["5/m", "100/d"], "cost": "2.5/h"})
    reply = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
    proxy.play(as_json(reply, x_ratelimit_limit_tokens="9000"))

    def rate_headers(headers):
        found = ask(proxy, headers, model="own").headers
        return {name.removeprefix("x-ratelimit-"): found[name] for name in found if name.startswith("x-ratelimit-")}

    assert rate_headers({"api-key": "free-key"}) == {"limit-tokens": "9000"}
    requests = {"limit-requests": "5", "remaining-requests": "4", "reset-requests": "1m0s"}
    assert rate_headers(ANN) == requests | {"limit-cost": "2.5", "remaining-cost": "2.5", "reset-cost": "0s"}


def test_a_call_without_a_count_is_not_free():
    proxy = limited({"tokens": "100/h"})
    proxy.play(as_json({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}))
    assert [ask(proxy, model="own", messages=[user("word " * 100)]).status for _ in range(2)] == [200, 429]


def test_tokens_count_at_once_though_the_price_must_first_be_looked_up():
    proxy = limited({"tokens": "1/h"})
    assert [ask(proxy, model="up/claude-never-priced-before").status for _ in range(2)] == [200, 429]


def test_a_name_may_be_any_text_on_one_line():
    name = "Zo\u00eb\u00a0\U0001f469\u200d\U0001f4bb"
    proxy = limited(None, client_keys=[{"key": "anns-key", "name": name, "limits": {"requests": "1/m"}}])
    assert ask(proxy).status == 200 and name in ask(proxy).error["message"]


def test_a_caller_that_leaves_is_charged_and_a_failed_call_is_not():
    proxy = limited({"tokens": "2/h"})
    proxy.play(claude_error(500))
    assert [ask(proxy).status, ask(proxy).status] == [500, 500]
    incoming = Incoming("POST", Origin(False, "127.0.0.1", 8080), "/v1/chat/completions", dict(ANN), direct=True)
    steps = Exchange(proxy.gateway, incoming).run(json.dumps(BODY).encode())
    next(step for step in steps if isinstance(step, Call))
    steps.close()
    assert ask(proxy).status == 429


def test_what_was_used_outlasts_a_reload_a_new_key_and_a_new_amount(tmp_path):
    proxy = limited({"requests": "2/h"})
    assert [ask(proxy).status for _ in range(3)] == [200, 200, 429]
    source = proxy.gateway.setup.source
    source.path = tmp_path / "mitm.conf"
    source.path.write_text("client_keys: [{key: new-key, name: ann, limits: {requests: 3/h}}]")
    proxy.gateway.setup = Setup(source, proxy.gateway.setup)
    assert [ask(proxy, {"api-key": "new-key"}).status for _ in range(2)] == [200, 429]


def test_while_redis_is_down_the_process_counts(caplog):
    proxy = limited({"requests": "2/h"}, store=f"redis://127.0.0.1:{free_port()}")
    assert [ask(proxy).status for _ in range(3)] == [200, 200, 429] and "counted on this machine" in caplog.text


def test_a_request_that_a_rule_sends_on_counts():
    proxy = limited({"requests": "1/h"}, rules=[{"match": {"path": "/speech"}, "request": {"host": "tts.invalid"}}])
    assert proxy.request("POST", "/speech", {}, ANN).passed and proxy.request("POST", "/speech", {}, ANN).status == 429


@pytest.mark.parametrize(("status", "then"), [(200, 0), (400, 100)])
def test_a_call_that_a_rule_sends_on_is_not_free_without_a_count(status, then):
    proxy = limited({"tokens": "100/h"}, rules=[{"request": {"host": "http://other.invalid"}}])
    passed = ask(proxy, messages=[user("word " * 100)], stream=True).passed
    passed.saw(Head(status, {"content-type": "text/event-stream"}))
    passed.ended()
    again = ask(proxy)
    assert (again.passed.reply if again.passed else again.headers)["x-ratelimit-remaining-tokens"] == str(then)


def test_the_output_of_a_stream_that_a_rule_sends_on_counts_without_usage():
    proxy = limited({"tokens": "100/h"}, rules=[{"request": {"host": "http://other.invalid"}}])
    passed = ask(proxy, stream=True).passed
    passed.saw(Head(200, {"content-type": "text/event-stream"}))
    passed.saw(event({"choices": [{"delta": {"content": "word " * 100}}]}))
    passed.ended()
    assert ask(proxy).status == 429


def test_direct_models_can_be_closed_but_fallbacks_still_use_them():
    proxy = limited(None, models=["own", "up/*-sonnet-*"], direct_models=False)
    refused = ask(proxy, model="up/claude-sonnet-4-5")
    assert refused.status == 404 and not proxy.asked
    assert proxy.request("GET", "/v1/models/up/claude-sonnet-4-5", headers=ANN).status == 404
    proxy.play(claude_error(503), claude("ok"))
    assert ask(proxy, model="own").headers["x-dragoman-fallback"] == "up/claude-haiku-4-5"  # though not in `models`


def test_a_key_with_models_gets_no_socket_on_a_rules_credential():
    proxy = limited(None, models=["m"], rules=[{"request": {"set_headers": {"authorization": "Bearer teams"}}}])
    headers = {"api-key": "anns-key", "upgrade": "websocket"}
    assert proxy.request("GET", "/v1/realtime", headers=headers, host="api.openai.com").status == 403


UNPRICED = [{"model": "new", "to": "up/claude-of-next-year"}, {"model": "own", "to": "own/free", "fallback": "new"}]


@pytest.mark.parametrize(("models", "is_warned"), [(None, True), (["other"], False)])
def test_check_names_the_models_that_need_a_price(capsys, models, is_warned):
    check(limited({"cost": "5/d"}, models, routes=UNPRICED).gateway.setup)
    output = capsys.readouterr().out
    assert "Without Redis" in output and "cost 5/d" in output and "refused own/" not in output
    assert ("refused up/claude-of-next-year" in output) == is_warned


def test_a_hosted_model_without_a_price_is_refused_and_skipped_as_a_fallback():
    proxy = limited({"cost": "5/d"}, routes=UNPRICED)
    refused = ask(proxy, model="new")
    assert (refused.status, "`price`" in refused.error["message"], proxy.asked) == (403, True, [])
    proxy.play(claude_error(503))
    assert ask(proxy, model="own").status == 503 and proxy.hosts == ["http://own.invalid"]


def test_a_direct_name_has_its_routes_price():
    proxy = limited({"cost": "3/d"})
    assert [ask(proxy, model="up/claude-haiku-4-5").status for _ in range(3)] == [200, 200, 429]


def begin(proxy, **fields):
    return begin_at(proxy, "/v1/chat/completions", json.dumps(BODY | fields).encode(), ANN)


def begin_at(proxy, path, body, headers):
    """Runs a request up to its call. Returns its steps, or None if it was refused."""
    incoming = Incoming("POST", Origin(False, "127.0.0.1", 8080), path, dict(headers), direct=True)
    steps = Exchange(proxy.gateway, incoming).run(body)
    step = next(steps)
    while not isinstance(step, Call | Respond):
        step = steps.send(step.work() if isinstance(step, Offload) else None)
    return steps if isinstance(step, Call) else None


@pytest.mark.parametrize("limits", [{"tokens": "1000/h"}, {"cost": "100/h"}])
@pytest.mark.parametrize("said", ["word " * 320, "a,1\n" * 400, "\u6f6e" * 533])
def test_calls_under_way_count_with_their_input(limits, said):
    proxy = limited(limits)
    running = [begin(proxy, messages=[user(said)]) for _ in range(5)]
    assert [steps is not None for steps in running] == [True, True, True, False, False]


def test_each_choice_counts_and_a_failed_call_gives_its_estimate_back():
    proxy = limited({"tokens": "1000/h"})
    proxy.play(claude_error(500))
    assert [ask(proxy, n=3, messages=[user("word " * 320)]).status for _ in range(2)] == [500, 500]
    running = [begin(proxy, n=3, messages=[user("word " * 320)]) for _ in range(2)]
    assert [steps is not None for steps in running] == [True, False]


def test_stored_history_counts_where_the_provider_gives_no_count():
    proxy = limited({"tokens": "10k/h"})
    proxy.play(as_json({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}))
    proxy.gateway.setup.upstreams["own"].provider.learnt.endpoints["responses"] = False
    answer = proxy.post("responses", ANN, model="own", input="word " * 3000)
    statuses = [
        proxy.post("responses", ANN, model="own", input="More.", previous_response_id=answer.json["id"]).status
        for _ in range(3)
    ]
    assert statuses == [200, 200, 429]


CREDENTIAL = [{"request": {"set_headers": {"authorization": "Bearer teams"}}}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"model": "m", "input": "Hi", "background": True}),
        ("/v1/responses", {"model": "gpt-5", "input": "Hi", "background": True}),
        ("/v1//batches/", {"input_file_id": "file-1"}),
        ("/v1/chat/completions", BODY | {"model": "gpt-of-next-year"}),
    ],
)
def test_what_cannot_be_counted_is_refused(path, body):
    proxy = limited({"cost": "5/d"}, rules=CREDENTIAL)
    assert proxy.request("POST", path, body, ANN, host="api.openai.com").status == 403
    assert proxy.request("POST", path, body, {"api-key": "free-key"}, host="api.openai.com").status != 403


@pytest.mark.parametrize("usage", [{"total_tokens": 900}, {"input_tokens": 450, "output_tokens": 450}])
def test_any_forwarded_reply_with_usage_counts(usage):
    proxy = limited({"tokens": "500/h"}, rules=CREDENTIAL)
    passed = proxy.request("POST", "/v1/novel", {"text": "Hi"}, ANN, host="api.openai.com").passed
    passed.saw(Head(200, {"content-type": "application/json"}))
    passed.saw(json.dumps({"usage": usage}).encode())
    passed.ended()
    assert ask(proxy).status == 429


def transcription(model, sound):
    upload = Upload(bytearray(b'Content-Disposition: form-data; name="file"; filename="a"\r\n'), bytearray(sound))
    body, content_type = dump_form({"model": model, "response_format": "text", "file": upload})
    return "/v1/audio/transcriptions", body, ANN | {"content-type": content_type}


def in_json(endpoint, **body):
    return f"/v1/{endpoint}", json.dumps(body).encode(), ANN


def a_minute_of_silence():
    file = io.BytesIO()
    with wave.open(file, "w") as wav:
        wav.setparams((1, 1, 1000, 0, "NONE", ""))
        wav.writeframes(bytes(60_000))
    return file.getvalue()


# Each costs 2 dollars at its price.
OTHER_UNITS = {
    "speech": ({"characters": 2000}, in_json("audio/speech", model="m", input="word " * 200)),
    "wav": ({"audio_hour": 120}, transcription("m", a_minute_of_silence())),
    "mp3": ({"audio_hour": 7200}, transcription("m", bytes(16_000))),
    "images": ({"input": 0, "output": 947}, in_json("images/generations", model="m", prompt="Sea", n=2)),
    "rerank": ({"input": 200}, in_json("rerank", model="m", query="word" * 99, documents=["word"] * 100)),
}


def priced(price, **more):
    return limited({"cost": "3/d"}, routes=[{"model": "m", "to": "own/small", "price": price}], **more)


@pytest.mark.parametrize("kind", OTHER_UNITS)
def test_other_calls_under_way_count_in_the_unit_that_is_billed(kind):
    price, request = OTHER_UNITS[kind]
    proxy = priced(price)
    running = [begin_at(proxy, *request) for _ in range(3)]
    assert [steps is not None for steps in running] == [True, True, False]


@pytest.mark.parametrize("kind", OTHER_UNITS)
@pytest.mark.parametrize(("status", "served"), [(200, 2), (500, 3)])
def test_nor_are_they_free_when_a_rule_sends_them_on(kind, status, served):
    price, request = OTHER_UNITS[kind]
    proxy = priced(price, rules=[{"request": {"host": "http://other.invalid"}}])
    count = 0
    while count < 3 and (passed := proxy.request("POST", *request).passed):
        passed.saw(Head(status, {"content-type": "application/octet-stream"}))
        passed.ended()
        count += 1
    assert count == served


@pytest.mark.parametrize(
    ("price", "reply"),
    [
        ({"audio_hour": 120}, Reply([b"\n"], headers={"content-type": "text/plain"})),
        ({"input": 1700}, as_json({"text": "", "usage": {"type": "duration", "seconds": 60}})),
    ],
)
def test_a_transcription_costs_by_its_length_whatever_was_said(price, reply):
    proxy = priced(price)
    proxy.play(reply)
    assert [proxy.request("POST", *OTHER_UNITS["wav"][1]).status for _ in range(3)] == [200, 200, 429]


def test_ollamas_hosted_models_are_not_taken_for_ones_own():
    providers = {"up": {"type": "ollama", "base_url": "https://ollama.com", "api_key": "k"}}
    proxy = limited({"cost": "3/d"}, providers=providers, routes=[{"model": "m", "to": "up/big"}])
    assert ask(proxy).error["code"] == "price_unknown"


@pytest.mark.parametrize("rules", [[], [{"request": {"host": "http://other.invalid"}}]])
def test_a_second_spelling_of_the_field_names_no_other_model(rules):
    proxy = limited(None, models=["own"], rules=rules)
    answer = ask(proxy, model="own", mOdel="big")
    assert (answer.status, answer.passed, proxy.asked) == (400, None, [])


def test_a_providers_own_fallbacks_must_be_among_the_keys_models():
    proxy = limited(None, models=["own", "spare"])
    proxy.play(openai_host("ok"))
    assert [ask(proxy, model="own", models=[name]).status for name in ("spare", "big")] == [200, 403]


def counted(client):
    return int(client.get("dragoman:1:limit:name:ann:tokens:3600") or 0)


def test_machines_share_what_is_spent_and_what_is_under_way(redis_server):
    client, url = redis_server
    first, second = (limited({"tokens": "400/h"}, store=url) for _ in range(2))
    assert ask(first).status == 200
    eventually(lambda: counted(client) == 15)
    running = begin(second, messages=[user("word " * 320)])
    assert ask(first).status == 429 and 0 < client.ttl(client.keys("*tokens*")[0]) <= 3600
    running.close()


@pytest.mark.parametrize("comes_back_empty", [False, True])
def test_redis_gets_what_it_has_missed_or_lost(redis_server, monkeypatch, comes_back_empty):
    monkeypatch.setattr("dragoman.addon.access.counters._PAUSE_AFTER_FAILURE", 0)
    client, url = redis_server
    proxy = limited({"tokens": "45/h"}, store=url)
    assert ask(proxy).status == 200
    eventually(lambda: counted(client) == 15)
    client.config_set("maxmemory", 1)
    assert [ask(proxy).status for _ in range(2)] == [200, 200]
    eventually(lambda: ask(proxy).status == 429)
    if comes_back_empty:
        client.flushall()
    client.config_set("maxmemory", 0)
    eventually(lambda: ask(proxy).status == 429 and counted(client) == 45)


def test_redis_gets_what_an_older_snapshot_lacks(redis_server):
    client, url = redis_server
    proxy = limited({"requests": "4/h"}, store=url)
    assert ask(proxy).status == 200
    snapshot = {key: (client.pttl(key), client.dump(key)) for key in client.keys("*:limit*")}
    assert [ask(proxy).status for _ in range(2)] == [200, 200]
    for key, saved in snapshot.items():
        client.restore(key, *saved, replace=True)
    assert [ask(proxy).status for _ in range(2)] == [200, 429]


def test_counts_move_with_a_change_of_store(redis_server, tmp_path):
    proxy = limited({"requests": "2/h"})
    assert ask(proxy).status == 200
    before = proxy.gateway.setup
    before.source.path = tmp_path / "mitm.conf"
    before.source.path.write_text(f"store: {redis_server[1]}")
    proxy.gateway.setup = Setup(before.source, before)
    assert [ask(proxy).status for _ in range(2)] == [200, 429]


def test_a_small_charge_reaches_redis_without_another_request(redis_server):
    client, url = redis_server
    assert ask(limited({"tokens": "9m/h"}, store=url)).status == 200
    eventually(lambda: counted(client) == 15)


def test_the_price_follows_the_tier_that_a_route_sends():
    def cost(overrides, **fields):
        providers = {"up": {"type": "openai", "base_url": "http://up.invalid", "api_key": "k"}}
        routes = [{"model": "m", "to": "up/gpt-5", "overrides": overrides}]
        proxy = limited({"tokens": "9m/d"}, providers=providers, routes=routes)
        proxy.play(openai_host("ok"))
        return float(ask(proxy, **fields).headers["x-dragoman-cost"])

    assert cost({"service_tier": "priority"}) == cost({}, service_tier="priority") > cost({})
    assert cost({"service_tier": None}, service_tier="priority") == cost({})
