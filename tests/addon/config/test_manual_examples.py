"""The manual's examples of rules, and its example for a team, do what it says of them."""

import json
import re
import shutil

import pytest
from dragoman.addon.exchange.exchange import Exchange
from dragoman.addon.incoming import Incoming
from dragoman.providers.core.steps import Call, Offload, Origin, Respond, Wait
from ruamel.yaml import YAML
from support.fakes import claude, claude_error
from support.offline import Offline, user
from support.process import ROOT
from support.upstream import as_json

BODY = {"model": "m", "messages": [user("Hi")]}


def example(page, heading):
    text = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1]


def on_claude(heading):
    providers = {"claude": {"type": "anthropic", "base_url": "http://claude.invalid", "api_key": "k"}}
    routes = [{"model": "small-free", "to": "claude/the-free-one"}, {"model": "m", "to": "claude/claude-haiku-4-5"}]
    rules = YAML(typ="safe").load(example("configuration.md", heading))["rules"]
    proxy = Offline({"providers": providers, "routes": routes, "rules": rules})
    proxy.play(claude("ok"))
    assert not proxy.gateway.setup.problems()
    return proxy


def test_a_base_url_for_each_team():
    proxy = on_claude("Rules")
    answer = proxy.request("POST", "/team/blue/v1/chat/completions", BODY)
    assert (answer.changed, answer.headers["x-edge"]) == (set(), "dragoman")
    assert (proxy.sent["metadata"], proxy.last.headers["x-team"]) == ({"user_id": "blue"}, "blue")


def test_a_model_for_each_tier():
    proxy = on_claude("Matching")
    proxy.post("chat/completions", {"x-tier": "free"}, **BODY)
    assert proxy.sent["model"] == "the-free-one"


def test_audio_goes_elsewhere():
    passed = on_claude("Editing the caller's request").request("POST", "/v1/audio/speech").passed
    assert passed.call(b"").url == "http://localhost:9000/v1/audio/speech?language=en"


def test_a_gateway_before_the_provider():
    proxy = on_claude("Editing the call to the provider")
    proxy.chat()
    assert (proxy.last.path, proxy.sent["service_tier"]) == ("/anthropic/v1/messages?team=blue", "standard_only")
    proxy.play(as_json({"input_tokens": 9}))
    proxy.post("messages/count_tokens", **BODY)
    assert proxy.last.path == "/anthropic/v1/messages/count_tokens?team=blue" and "service_tier" not in proxy.sent


def test_direct_replies():
    proxy = on_claude("Answering at once")
    assert (proxy.post("files").status, proxy.request("GET", "/version").json) == (403, {"edge": "blue"})


@pytest.fixture
def team(tmp_path, monkeypatch, private_ca):
    text = example("deployment.md", "One edge for a team")
    for name in re.findall(r"\$\{(\w+)", text):
        monkeypatch.setenv(name, "memory" if name == "REDIS_URL" else name)
    for name in ("tls.crt", "tls.key"):
        shutil.copy(private_ca.server, tmp_path / name)
    return Offline(text, tmp_path)


def test_the_teams_chats_stay_on_the_gpus_during_a_batch_job(team):
    def first_call(key):
        incoming = Incoming("POST", Origin(False, "127.0.0.1", 80), "/v1/chat/completions", {"api-key": key}, True)
        running.append(steps := Exchange(team.gateway, incoming).run(json.dumps(BODY | {"model": "llama"}).encode()))
        step = next(steps)
        while not isinstance(step, Call | Wait | Respond):
            step = steps.send(step.work() if isinstance(step, Offload) else None)

    running = []
    for key in ["CI_KEY"] * 200 + ["ALICE_KEY"] * 20:
        first_call(key)
    metrics = team.gateway.metrics.render().decode()
    assert 'calls_under_way{provider="gpu"} 52.0' in metrics and 'provider="claude"' not in metrics
    assert 'queued_calls{caller="ci",provider=""} 168.0' in metrics


def test_one_edge_for_a_team(team):
    proxy = team
    proxy.play(lambda asked: claude("ok")(asked) if "messages" in asked.path else claude_error(503))

    def status(key, model):
        return proxy.post("chat/completions", {"api-key": key}, **BODY | {"model": model}).status

    assert [status("ALICE_KEY", model) for model in ("llama", "claude/claude-opus-4-1")] == [200, 404]
    assert [status("CI_KEY", model) for model in ("llama", "sonnet")] == [503, 403]
