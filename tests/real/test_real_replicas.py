"""Two replicas behind a real nginx, with a real Redis."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.fakes import claude, claude_events, thought, use
from support.offline import WEATHER, assistant, result, user
from support.process import ROOT, ask, claude_at, eventually, free_port, serving, started, status_of
from support.servers import program
from support.upstream import as_events, as_json

pytestmark = pytest.mark.real

PATIENCE = 120  # seconds; every wait ends as soon as its condition holds


@pytest.fixture
def cluster(tmp_path, upstream):
    redis_port, port = free_port(), free_port()
    config = claude_at(upstream, store=f"redis://127.0.0.1:{redis_port}", client_keys=["caller-key"])
    config["intercept"] = [f"127.0.0.1:{upstream.port}"]
    with contextlib.ExitStack() as stack:
        argv = [program("redis-server"), "--port", redis_port, "--bind", "127.0.0.1", "--save", "", "--dir", tmp_path]
        redis = stack.enter_context(started(argv, tmp_path / "redis.log"))
        replicas = []
        for name in "ab":
            (tmp_path / name).mkdir()
            replicas.append(stack.enter_context(serving(tmp_path / name, config)))
        site = (ROOT / "deploy" / "nginx.conf").read_text().replace("listen 80;", f"listen 127.0.0.1:{port};")
        for number, replica in enumerate(replicas, 1):
            site = site.replace(f"10.0.0.{number}:8080", f"127.0.0.1:{replica.port}")
        temporary = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        whole = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} {site} }}"
        (tmp_path / "nginx.conf").write_text(whole)
        argv = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        stack.enter_context(started(argv, tmp_path / "nginx.log"))
        eventually(lambda: status_of(f"http://127.0.0.1:{port}/healthz") == 200, PATIENCE)
        eventually(lambda: "Ready to accept" in (tmp_path / "redis.log").read_text(), PATIENCE)
        yield (
            openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="caller-key", max_retries=0),
            replicas,
            redis,
        )


def test_a_response_goes_on_at_the_other_replica(cluster, upstream):
    client, replicas, _ = cluster
    upstream.play(claude("first answer"), claude("second answer"))
    first = client.responses.create(model="m", input="one")
    assert client.responses.create(model="m", input="two", previous_response_id=first.id).output_text == "second answer"
    assert b"first answer" in upstream.last.body
    assert [replica.metric("requests_total", endpoint="responses") for replica in replicas] == [1, 1]


def test_signed_thinking_is_shared(cluster, upstream):
    _, (one, other), _ = cluster
    upstream.play(claude(thought("Hm.", "sig-7"), use("weather", {})))
    ask(one.sdk(), "m", True, tools=[WEATHER])
    history = [user("Hi"), assistant(None, ("toolu_1", "weather", {})), result("toolu_1", "rain")]
    ask(other.sdk(), "m", True, tools=[WEATHER], messages=history)
    assert b"sig-7" in upstream.last.body


def test_without_redis_only_what_needs_it_fails(cluster, upstream):
    client, _, redis = cluster
    upstream.play(claude(thought("Hm."), "ok", use("weather", {})))
    earlier = client.responses.create(model="m", input="one")
    redis.kill()
    redis.wait()
    assert ask(client, "m", True, tools=[WEATHER]).choices[0].message.content == "ok"
    raw = client.responses.with_raw_response.create(model="m", input="two")
    assert (raw.parse().output_text, raw.headers["x-dragoman-changed"]) == ("ok", "store")
    with pytest.raises(openai.InternalServerError, match="Redis"):
        client.responses.create(model="m", input="three", previous_response_id=earlier.id)


def test_stopping_a_replica_under_load_loses_no_stream(cluster, upstream):
    client, (stopped, other), _ = cluster
    finished = threading.Event()

    def slow_echo(asked):
        events = claude_events(asked.json["messages"][0]["content"][0]["text"])
        return as_events([each for event in events for each in (0.03, event)])

    def keep_asking(worker):
        count = 0
        while not finished.is_set():
            words = f"worker {worker} asks for the {(count := count + 1)}th time"
            assert ask(client, "m", True, words).choices[0].message.content == words
        return count

    upstream.play(slow_echo)
    with ThreadPoolExecutor(12) as pool:
        counts = pool.map(keep_asking, range(12))
        try:
            eventually(lambda: stopped.metric("requests_total") >= 6 and stopped.metric("open_streams") >= 3, PATIENCE)
            stopped.process.terminate()
            assert stopped.process.wait(PATIENCE) == 0
            served = other.metric("requests_total")
            eventually(lambda: other.metric("requests_total") > served + 24, PATIENCE)
        finally:
            finished.set()
        assert min(counts) >= 1


def test_a_request_that_is_passed_on_after_a_look_up_keeps_its_body(cluster, upstream):
    _, (replica, _), _ = cluster
    upstream.play(as_json("theirs"))
    with replica.http("h1", proxy=f"http://x:caller-key@127.0.0.1:{replica.port}") as http:
        assert http.post(f"{upstream.url}/v1/responses/resp_1/cancel", json={"a": 1}).json() == "theirs"
    assert upstream.last.json == {"a": 1}
