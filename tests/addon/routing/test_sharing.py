"""Callers share providers fairly, and conversations are shared out among targets."""

import json
from collections import Counter

import pytest
from dragoman.addon.exchange.exchange import Exchange
from dragoman.addon.exchange.setup import Setup
from dragoman.addon.incoming import Incoming
from dragoman.providers.core.steps import Call, Origin, Respond, Wait
from support.fakes import claude, claude_error, openai_host
from support.offline import Offline, assistant, user
from support.process import command
from support.upstream import as_json

OWN, HOSTED = "http://own.invalid", "http://hosted.invalid"
HAIKU, SONNET = "hosted/claude-haiku-4-5", "hosted/claude-sonnet-4-6"


def team(route=None, limits=None, **own):
    providers = {
        "own": {"type": "vllm", "base_url": OWN, **own},
        "hosted": {"type": "anthropic", "base_url": HOSTED, "api_key": "k"},
    }
    keys = [{"key": f"key-{name}", "name": name, "limits": limits} for name in ("job", "ann", "bob", "cat")]
    routes = [{"model": "m", "to": "own/llm"} | (route or {})]
    return Offline({"providers": providers, "client_keys": keys, "routes": routes})


def ask(proxy, who="ann", messages=None):
    body = {"model": "m", "messages": messages or [user("Hi")]}
    return proxy.request("POST", "/v1/chat/completions", body, {"api-key": f"key-{who}"})


class Running:
    """A request that stays at its call, in a queue, or at its refusal."""

    def __init__(self, proxy, who):
        incoming = Incoming(
            "POST", Origin(False, "127.0.0.1", 80), "/chat/completions", {"api-key": f"key-{who}"}, True
        )
        self.steps = Exchange(proxy.gateway, incoming).run(
            json.dumps({"model": "m", "messages": [user("Hi")]}).encode()
        )
        self.go_on()

    def go_on(self):
        self.step = next(step for step in self.steps if isinstance(step, Call | Wait | Respond))

    @property
    def state(self):
        if isinstance(self.step, Wait) and self.step.signal.is_set:
            self.go_on()
        if isinstance(self.step, Wait):
            return "waits"
        return self.step.origin.url if isinstance(self.step, Call) else self.step.status


def metrics(proxy):
    return proxy.gateway.metrics.render().decode()


def test_a_job_that_fills_the_provider_and_its_queue_keeps_nobody_from_it():
    proxy = team(max_calls=2, max_queue=4)
    job = [Running(proxy, "job") for _ in range(7)]
    ann = Running(proxy, "ann")
    assert [each.state for each in (*job, ann)] == [OWN, OWN, *["waits"] * 4, 503, "waits"]
    assert 'dragoman_queued_calls{caller="job",provider="own"} 4.0' in metrics(proxy)
    assert 'dragoman_calls_under_way{provider="own"} 2.0' in metrics(proxy)
    job[0].steps.close()
    assert (ann.state, job[2].state) == (OWN, "waits")


def test_only_the_caller_with_the_most_places_goes_to_the_fallback():
    proxy = team({"fallback": HAIKU}, max_calls=3)
    running = [Running(proxy, who) for who in ("job", "job", "ann", "job", "ann", "bob")]
    assert [each.state for each in running] == [OWN, OWN, OWN, HOSTED, "waits", "waits"]
    assert 'dragoman_fallbacks_total{provider="own",reason="full",route="m"} 1.0' in metrics(proxy)
    running[4].go_on()  # its wait has timed out
    assert running[4].state == HOSTED


def test_a_keys_further_calls_wait_in_order_and_one_that_leaves_blocks_nobody():
    proxy = team(limits={"concurrent": 2})
    job = [Running(proxy, "job") for _ in range(5)]
    assert [each.state for each in job] == [OWN, OWN, "waits", "waits", "waits"] and Running(proxy, "ann").state == OWN
    job[0].steps.close()
    job[2].steps.close()
    assert [job[3].state, job[4].state] == [OWN, "waits"]


@pytest.mark.parametrize("before", [None, 3])
def test_max_calls_holds_across_a_reload(before, tmp_path):
    proxy = team(max_calls=before)
    running = [Running(proxy, "job") for _ in range(3)]
    source = proxy.gateway.setup.source
    source.path = tmp_path / "mitm.conf"
    source.path.write_text(f"providers: {{own: {{type: vllm, base_url: '{OWN}', max_calls: 2}}}}")
    proxy.gateway.setup = Setup(source, proxy.gateway.setup)
    assert [each.state for each in (*running, Running(proxy, "job"))] == [OWN, OWN, OWN, "waits"]


def served_by(proxy, who):
    proxy.hosts.clear()
    ask(proxy, who)
    return proxy.hosts


@pytest.mark.parametrize(
    ("status", "callers", "bob_tries"), [(500, "ann ann ann", 2), (500, "ann job cat", 1), (503, "ann ann ann", 1)]
)
def test_a_target_is_left_out_for_all_only_on_evidence_that_is_not_one_callers(status, callers, bob_tries):
    proxy = team({"fallback": HAIKU})
    proxy.play(lambda asked: claude("ok")(asked) if "messages" in asked.path else claude_error(status))
    assert [served_by(proxy, who) for who in callers.split()] == [[OWN, HOSTED]] * 3
    assert served_by(proxy, "ann") == [HOSTED] and len(served_by(proxy, "bob")) == bob_tries


@pytest.mark.parametrize(
    ("causes", "statuses"), [(None, [400, 200]), ("overflow", [200, 503]), (["error", "overflow"], [200, 200])]
)
def test_fallback_on(causes, statuses):
    found = []
    for error in (claude_error(400, "prompt is too long"), claude_error(503)):
        proxy = team({"fallback": HAIKU} | ({"fallback_on": causes} if causes else {}))
        proxy.play(error, claude("ok"))
        found.append(ask(proxy).status)
    assert found == statuses


def models_for(weights, turns=()):
    proxy = team({"to": weights})
    proxy.play(lambda asked: (claude if "messages" in asked.path else openai_host)("ok")(asked))
    for number in range(200):
        ask(proxy, messages=[user(f"Question {number}"), *turns])
    return [asked.json["model"] for asked in proxy.asked]


def test_a_conversation_keeps_its_target_on_every_proxy_and_as_its_weight_grows():
    first = models_for({HAIKU: 75, SONNET: 25, "own/off": 0})
    assert first == models_for({SONNET: "25%", HAIKU: "75%"}, [assistant("ok"), user("Go on.")])
    assert 30 < Counter(first)["claude-sonnet-4-6"] < 70 and "off" not in first
    moves = set(zip(first, models_for({HAIKU: 50, SONNET: 50}), strict=True))
    assert ("claude-sonnet-4-6", "claude-haiku-4-5") not in moves and len(moves) == 3


def test_a_conversation_of_stored_responses_keeps_its_target():
    proxy = team({"to": {HAIKU: 1, SONNET: 1}})
    proxy.play(claude("ok"))
    key = {"api-key": "key-ann"}
    for number in range(20):
        first = proxy.post("responses", key, model="m", input=f"Question {number}")
        proxy.post("responses", key, model="m", input="Go on.", previous_response_id=first.json["id"])
    models = [asked.json["model"] for asked in proxy.asked]
    assert models[::2] == models[1::2] and len(set(models)) == 2


def test_the_list_has_the_smallest_window_of_a_routes_targets():
    proxy = team({"to": {HAIKU: 1, "own/llm": 1}})
    proxy.play(as_json({"data": [{"id": "llm", "max_model_len": 8192}]}))
    assert proxy.request("GET", "/v1/models", headers={"api-key": "key-ann"}).json["data"][0]["context_length"] == 8192


PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}
NO_VISION = as_json({"error": {"message": "llm is not a multimodal model"}}, 400)


@pytest.mark.parametrize(
    ("route", "fields", "own_calls"),
    [
        ({}, {"input": [user([PICTURE])]}, 1),
        ({}, {"input": [user([PICTURE]), assistant("A dot."), user("Sure?")]}, 1),
        ({"template": "chatml"}, {"input": [user([PICTURE])]}, 0),
    ],
)
def test_what_a_model_lacks_goes_whole_to_the_fallback(route, fields, own_calls):
    proxy = team({"fallback": HAIKU, "fallback_on": "unsupported"} | route, responses=False)
    proxy.play(lambda asked: claude("ok")(asked) if "messages" in asked.path else NO_VISION)
    answer = proxy.post("responses", {"api-key": "key-ann"}, model="m", **fields)
    assert (answer.status, proxy.hosts) == (200, [OWN] * own_calls + [HOSTED])
    assert b"iVBOR" in proxy.last.body


@pytest.mark.parametrize("others", [[], [{"name": "f", "input_schema": {"type": "object"}}]])
def test_a_hosted_tool_goes_to_the_fallback_that_has_it(others):
    proxy = team({"fallback": HAIKU, "fallback_on": "unsupported"})
    proxy.play(as_json({"content": [], "stop_reason": "end_turn"}))
    tools = [{"type": "web_search_20250305", "name": "web_search"}, *others]
    proxy.post("messages", {"api-key": "key-ann"}, model="m", max_tokens=9, messages=[user("News?")], tools=tools)
    assert (proxy.hosts, proxy.sent["tools"][0]["type"]) == ([HOSTED], "web_search_20250305")


def test_a_proxy_that_would_call_itself_does_not_start():
    done = command("serve", "--to", "ollama/qwen3", "--listen", "127.0.0.1:11434", cwd="/")
    assert done.returncode == 2 and "call itself" in done.stderr
