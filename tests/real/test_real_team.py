"""Two Dragoman replicas with a real Redis, in front of two real Tritons."""

import contextlib
import itertools
import os
import shutil
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
from support.process import ask, chat, eventually, free_port, serving, started
from support.servers import program
from support.tritonserver import tritonserver

pytestmark = pytest.mark.real

PATIENCE = 120  # seconds; every wait ends as soon as its condition holds
CALLERS = 8
MODEL_CONFIG = """
backend: "python"
model_transaction_policy { decoupled: true }
instance_group { kind: KIND_CPU }
input { name: "text_input" data_type: TYPE_STRING dims: [1] }
input { name: "stream" data_type: TYPE_BOOL dims: [1] optional: true }
input { name: "sampling_parameters" data_type: TYPE_STRING dims: [1] optional: true }
input { name: "exclude_input_in_output" data_type: TYPE_BOOL dims: [1] optional: true }
output { name: "text_output" data_type: TYPE_STRING dims: [-1] }
"""
CLIENT_KEYS = [
    {"key": "caller-key", "name": "load"},
    {"key": "anns-key", "name": "ann", "limits": {"requests": "5/d"}},
    {"key": "bobs-key", "name": "bob", "limits": {"cost": "1/d"}},
]


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    model = folder / "models" / "echo"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(MODEL_CONFIG)
    shutil.copy(Path(__file__).with_name("servers") / "triton_echo.py", model / "1" / "model.py")
    numbers = itertools.count()

    with contextlib.ExitStack() as stack:

        def start_triton(port):
            return stack.enter_context(tritonserver(model.parent, port, folder / f"triton-{next(numbers)}.log"))

        def start_proxy():
            (own := folder / f"proxy-{next(numbers)}").mkdir()
            return stack.enter_context(serving(own, config))

        redis_port, log = free_port(), folder / "redis.log"
        argv = [program("redis-server"), "--port", redis_port, "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        stack.enter_context(started(argv, log))
        eventually(lambda: "Ready to accept" in log.read_text(), PATIENCE)
        tritons = {}
        for _ in range(2):
            port = free_port()
            tritons[port] = start_triton(port)
        gpu = {"type": "triton", "base_url": [f"http://127.0.0.1:{port}" for port in tritons], "max_calls": 3}
        config = {
            "store": f"redis://127.0.0.1:{redis_port}",
            "client_keys": CLIENT_KEYS,
            "providers": {"gpu": gpu},
            "routes": [{"model": "m", "to": "gpu/echo", "template": "llama3", "price": {"input": 1_000_000}}],
        }
        proxies = [start_proxy(), start_proxy()]
        yield SimpleNamespace(tritons=tritons, proxies=proxies, start_triton=start_triton, start_proxy=start_proxy)


def test_limits_hold_across_replicas_and_outlive_a_restart(team):
    def status(proxy, key):
        try:
            ask(proxy.sdk(key=key), "m", False, "[[hello]]")
        except openai.RateLimitError:
            return 429
        return 200

    one, other = team.proxies
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(status, [one, other] * 6, ["anns-key"] * 12))
    assert sorted(statuses) == [200] * 5 + [429] * 7
    assert [status(one, "bobs-key"), status(one, "bobs-key")] == [200, 429]  # one call costs more than his dollar
    newcomer = team.start_proxy()
    assert {status(proxy, key) for proxy in (other, newcomer) for key in ("anns-key", "bobs-key")} == {429}
    assert status(newcomer, "caller-key") == 200


def test_a_frozen_triton_costs_no_caller_an_error(team):
    """The route's timeout is ten minutes, and the callers' is one."""
    port, server = list(team.tritons.items())[-1]
    proxy = team.proxies[0]

    def echo(words):
        return ask(proxy.sdk(), "m", True, f"[[{words}]]").choices[0].message.content

    questions = [f"question {number}" for number in range(24)]
    os.killpg(server.pid, signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(echo, questions)) == questions
    finally:
        os.killpg(server.pid, signal.SIGCONT)
    assert proxy.metric("attempts_total", address=f"127.0.0.1:{port}", outcome="timeout") >= 1
    eventually(lambda: echo(uuid.uuid4().hex) and f"127.0.0.1:{port} of gpu is back" in proxy.log, PATIENCE)


def test_a_triton_is_killed_under_load_and_comes_back(team):
    (victim, server), (survivor, _) = team.tritons.items()
    finished = threading.Event()

    def keep_asking(caller):
        """Returns how many streams broke. Only one that had begun may."""
        client, streams = team.proxies[caller % 2].sdk(), caller % 4 < 2
        broken = 0
        for number in itertools.takewhile(lambda _: not finished.is_set(), itertools.count()):
            words, heard = f"caller {caller}, call {number}", ""
            try:
                reply = client.chat.completions.create(**chat("m", streams, f"[[{words}]]"))
                for chunk in reply if streams else ():
                    heard += chunk.choices[0].delta.content or ""
            except openai.APIError:
                if not heard:
                    raise
                broken += 1
            else:
                assert (heard if streams else reply.choices[0].message.content) == words
        return broken

    def served(port):
        return [proxy.metric("attempts_total", address=f"127.0.0.1:{port}", outcome="ok") for proxy in team.proxies]

    def await_more_calls(port):
        """From each proxy."""
        before = served(port)

        def has_more():
            return all(now >= then + 5 for then, now in zip(before, served(port), strict=True))

        eventually(lambda: has_more() or any(caller.done() for caller in callers), PATIENCE)

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_asking, caller) for caller in range(CALLERS)]
        try:
            await_more_calls(victim)
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            await_more_calls(survivor)
            team.start_triton(victim)
            await_more_calls(victim)
        finally:
            finished.set()
        assert max(caller.result() for caller in callers) <= 1
    for proxy in team.proxies:
        proxy.wait_for_log(f"127.0.0.1:{victim} of gpu is left out")
        proxy.wait_for_log(f"127.0.0.1:{victim} of gpu is back")
