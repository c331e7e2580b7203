import json
import time
from collections import Counter

import pytest
from dragoman.addon.exchange.exchange import Exchange
from dragoman.addon.incoming import Incoming
from dragoman.providers.core.errors import ApiError, bad_gateway
from dragoman.providers.core.steps import Background, Call, Head, Origin, Read, ReadHead, Respond, Sleep, Wait, Watch
from support.fakes import claude, claude_error, openai_host, vllm_on_triton
from support.offline import Offline, assistant, user
from support.upstream import Reply, as_json

ADDRESSES = [f"http://{name}.invalid" for name in "abc"]
A, B, C = ADDRESSES
SPARE = "http://spare.invalid"
BROKEN = Reply(end="drop")


def pool(kind="vllm", addresses=ADDRESSES, route=None, failing=None, **settings):
    """`proxy.failing` maps an address to its reply. The others answer "ok"."""
    providers = {
        "pool": {"type": kind, "base_url": addresses, **settings},
        "spare": {"type": "anthropic", "base_url": SPARE, "api_key": "k"},
    }
    routes = [{"model": "m", "to": "pool/llm", **(route or {})}, {"model": "spare", "to": "spare/claude-haiku-4-5"}]
    proxy = Offline({"providers": providers, "routes": routes})
    proxy.failing = failing or {}
    healthy = vllm_on_triton("ok") if kind == "triton" else openai_host("ok")

    def answer(asked):
        host = proxy.hosts[-1]
        return proxy.failing.get(host) or (claude("spare") if host == SPARE else healthy)(asked)

    proxy.play(answer)
    return proxy


class Running:
    """A request that has got as far as its call or the queue, and stays there."""

    def __init__(self, proxy, messages):
        incoming = Incoming("POST", Origin(False, "127.0.0.1", 8080), "/v1/chat/completions", {}, direct=True)
        self.steps = Exchange(proxy.gateway, incoming).run(json.dumps({"model": "m", "messages": messages}).encode())
        self.go_on()

    def go_on(self):
        for step in self.steps:
            self.step = step
            if isinstance(step, Watch):
                self.check = step.check
            elif isinstance(step, Background):
                self.pings = step.steps
            elif isinstance(step, Call | Wait | Respond):
                return self

    @property
    def host(self):
        return self.step.origin.url


def question(number):
    return [user(f"question {number}")]


def later_turn(number):
    return [*question(number), assistant("ok"), user("and then?")]


def ask_many(proxy, count=30):
    """Returns how often each address was called."""
    proxy.hosts.clear()
    assert {proxy.chat(question(number)).status for number in range(count)} == {200}
    return Counter(proxy.hosts)


@pytest.fixture
def clock(monkeypatch):
    real = float(round(time.monotonic()))  # whole, so that differences are exact

    def advance(seconds):
        nonlocal real
        real += seconds

    monkeypatch.setattr("time.monotonic", lambda: real)
    return advance


def test_new_conversations_go_to_the_least_busy():
    proxy = pool()
    running = [Running(proxy, question(0)) for _ in range(9)]
    assert Counter(each.host for each in running) == dict.fromkeys(ADDRESSES, 3)
    running[4].steps.close()
    assert Running(proxy, question(1)).host == running[4].host


def test_proxies_agree_on_a_conversations_replica_and_a_removed_one_moves_only_its_own():
    def homes(addresses, turn):
        proxy = pool(addresses=addresses)
        for number in range(30):
            proxy.chat(turn(number))
        return proxy.hosts

    first = homes(ADDRESSES, question)
    assert set(first) == set(ADDRESSES) and homes(ADDRESSES[::-1], later_turn) == first
    assert all(now == before for before, now in zip(first, homes([A, B], later_turn), strict=True) if before != C)


@pytest.mark.parametrize(("settings", "staying"), [({"max_calls": 8}, 8), ({}, 5)])
def test_a_conversation_stays_while_its_replica_has_room(settings, staying):
    proxy = pool(**settings)
    running = [Running(proxy, later_turn(0)) for _ in range(staying + 1)]
    assert sorted(Counter(each.host for each in running).values()) == [1, staying]


def test_embeddings_are_spread():
    proxy = pool()
    proxy.play(as_json({"data": [{"embedding": [1.0]}]}))
    assert {proxy.post("embeddings", model="m", input=["a"]).status for _ in range(60)} == {200}
    assert set(proxy.hosts) == set(ADDRESSES)


def test_a_dead_replica_costs_no_call_and_comes_back_after_a_trial(clock):
    proxy = pool(failing={A: BROKEN})
    assert ask_many(proxy)[A] == 1
    clock(6)
    assert ask_many(proxy)[A] == 1
    proxy.failing.clear()
    clock(6)
    assert ask_many(proxy)[A] == 0  # the cool-down has doubled
    clock(6)
    assert ask_many(proxy)[A] > 3


def test_only_one_trial_is_under_way(clock):
    proxy = pool(failing={A: BROKEN})
    ask_many(proxy)
    clock(6)
    running = [Running(proxy, question(number)) for number in range(12)]
    [trial] = [each for each in running if each.host == A]
    trial.steps.close()
    assert Running(proxy, question(0)).host == A


@pytest.mark.parametrize("status", [404, 500, 503])
def test_a_replica_that_fails_what_others_serve_is_left_out(status):
    assert ask_many(pool(failing={B: as_json({"error": "no"}, status)}))[B] == 3


@pytest.mark.parametrize(("status", "calls"), [(400, 1), (500, 3)])
def test_a_request_that_fails_everywhere_ejects_none(status, calls):
    proxy = pool(failing=dict.fromkeys(ADDRESSES, as_json({"error": "no"}, status)))
    assert {proxy.chat().status for _ in range(5)} == {status} and len(proxy.asked) == 5 * calls
    assert not any(replica.health.outages for replica in proxy.gateway.setup.upstreams["pool"].replicas)


def test_if_all_are_left_out_they_are_tried_anyway():
    proxy = pool(failing=dict.fromkeys(ADDRESSES, BROKEN))
    assert proxy.chat().status == 502 and sorted(proxy.hosts) == ADDRESSES
    del proxy.failing[C]
    assert proxy.chat().text == "ok"


def test_triton_is_probed_until_it_is_ready(clock):
    proxy = pool("triton", failing={A: BROKEN}, backend="vllm")
    ask_many(proxy)
    [probe] = [steps for steps in proxy.spawned if steps.__name__ == "_probe"]

    def run_probe(answer):
        """One round. Returns the last URL that it asked for."""
        url = result = None
        while True:
            try:
                step = probe.throw(result) if isinstance(result, Exception) else probe.send(result)
            except StopIteration:
                return url
            if isinstance(step, Sleep) and url:
                return url
            url = step.url if isinstance(step, Call) else url
            result = answer if isinstance(step, ReadHead) else b"" if isinstance(step, Read) else None

    proxy.failing.clear()
    clock(20)
    for answer in (bad_gateway("refused", "upstream_unreachable"), Head(400, {})):
        assert run_probe(answer).startswith(f"{A}/v2/") and ask_many(proxy)[A] == 0
    assert run_probe(Head(200, {})) == f"{A}/v2/models/llm/ready" and ask_many(proxy)[A] > 3


TIMED_OUT = ApiError(504, "silent", code="upstream_timeout", upstream=True)


def ping(running, clock, answer):
    """Runs the watchdog through one ping, and returns that call."""
    call = next(step for step in running.pings if isinstance(step, Call))
    next(running.pings)
    clock(15)
    if isinstance(answer, Exception):
        running.pings.throw(answer)
    else:
        running.pings.send(answer)
    next(running.pings)
    return call


def test_a_call_leaves_a_frozen_replica_but_not_a_slow_one_or_the_last_one(clock):
    proxy = pool(addresses=[A, B], api_key="secret")
    running = Running(proxy, question(1))
    frozen = running.host
    next(running.steps)
    for answer in (Head(404, {}), bad_gateway("refused", "upstream_unreachable")):
        assert ping(running, clock, answer).headers == {} and running.check() is None
    assert ping(running, clock, TIMED_OUT).url == f"{frozen}/v1/"
    running.steps.throw(running.check())
    assert running.go_on().host != frozen
    ping(running, clock, TIMED_OUT)
    assert running.check() is None


@pytest.mark.parametrize(("patience", "is_left_out"), [(5, False), (30, True)])
def test_a_replica_on_which_callers_keep_giving_up_is_left_out(clock, patience, is_left_out):
    proxy = pool()
    for _ in range(3):
        running = Running(proxy, later_turn(1))
        clock(patience)
        running.steps.close()
    assert (ask_many(proxy)[running.host] == 0) == is_left_out


def test_the_queue_is_served_in_order_and_is_bounded():
    proxy = pool(addresses=[A, B], max_calls=1, max_queue=3)
    first, second, leaving, waiting, last = (Running(proxy, question(number)) for number in range(5))
    refused = proxy.chat()
    assert (refused.status, refused.headers["retry-after"]) == (503, "1") and "max_queue" in refused.error["message"]
    leaving.steps.close()
    second.steps.close()
    assert (waiting.step.signal.is_set, last.step.signal.is_set) == (True, False)
    waiting.steps.close()  # it leaves just as its turn has come
    assert last.go_on().host == second.host != first.host


def test_a_wait_ends_at_queue_timeout():
    proxy = pool(addresses=A, max_calls=1, queue_timeout="2s")
    running, waiting = Running(proxy, question(0)), Running(proxy, question(1))
    assert waiting.step.timeout == 2 and b"queue_timeout" in waiting.go_on().step.body
    running.steps.close()
    assert proxy.chat().text == "ok"


def test_a_full_pool_overflows_and_waits_only_if_the_fallback_fails():
    proxy = pool(addresses=[A], route={"fallback": "spare"}, max_calls=1)
    running = Running(proxy, question(0))
    assert proxy.chat().headers["x-dragoman-fallback"] == "spare"
    proxy.failing[SPARE] = claude_error(400)
    assert proxy.chat().error["code"] == "provider_busy"
    running.steps.close()
    assert proxy.chat().text == "ok"


def test_a_dead_target_is_skipped_probed_and_still_the_last_resort(clock):
    proxy = pool(addresses=A, route={"fallback": "spare"}, failing={A: as_json({"error": "down"}, 503)})
    assert ask_many(proxy) == {A: 3, SPARE: 30}
    clock(6)
    assert ask_many(proxy) == {A: 1, SPARE: 30}
    proxy.failing = {SPARE: claude_error(529)}
    assert ask_many(proxy) == {SPARE: 1, A: 30}


def test_a_callers_errors_and_rate_limits_are_no_outage():
    for status in (400, 429):
        proxy = pool(addresses=A, route={"fallback": "spare"}, failing={A: as_json({"error": "no"}, status)})
        for _ in range(6):
            proxy.chat()
        assert proxy.hosts.count(A) == 6


def test_a_follow_up_goes_to_the_replica_and_key_that_keep_its_state():
    proxy = pool("openai", api_key=["k1", "k2", "k3"], responses=True)
    kept = {}

    def keeper(asked):
        place = (proxy.hosts[-1], asked.headers["authorization"])
        wanted = asked.json.get("previous_response_id") if asked.body else asked.path.rpartition("/")[2]
        if wanted and kept[wanted] != place:
            return as_json({"error": {"message": "not here"}}, 400)
        kept[name := f"resp_{len(kept)}"] = place
        return as_json({"id": name, "object": "response", "status": "completed", "output": []})

    proxy.play(keeper)
    previous = None
    for turn in range(8):
        previous = proxy.post("responses", model="m", input=f"turn {turn}", previous_response_id=previous).json["id"]
    assert proxy.request("GET", f"/v1/responses/{previous}").status == 200 and len(set(kept.values())) == 1


def test_a_vendors_usual_key_goes_to_no_other_replica(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "vendors-key")
    proxy = pool("openai", ["https://api.openai.com/v1", A])
    ask_many(proxy)
    seen = {(host, "authorization" in asked.headers) for host, asked in zip(proxy.hosts, proxy.asked, strict=True)}
    assert seen == {("https://api.openai.com", True), (A, False)}
