import codecs
import re

import pytest
from dragoman.addon.config.document import ConfigError
from dragoman.addon.config.source import ConfigSource
from dragoman.addon.exchange.reload import ConfigWatcher
from dragoman.addon.exchange.setup import Setup
from support.fakes import claude, openai_host
from support.offline import Offline, routed
from support.upstream import Reply, as_json

CLEAN = """providers:
  up:
    type: anthropic
    base_url: http://up.invalid
routes:
  - model: m
    to: up/claude-haiku-4-5
    retries: 1
    defaults: {max_tokens: 9}
"""
RULE = CLEAN + "rules:\n  - "


@pytest.fixture
def load(tmp_path):
    def load(text, **source):
        (path := tmp_path / "mitm.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Setup(ConfigSource(path, **source))

    return load


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("anthropic", "Anthropic"),
        CLEAN.replace(".invalid", ".invalid/"),
        CLEAN.replace(".invalid", ".invalid/v1/"),
        CLEAN.replace(": 1", ': "1"').replace(": 9", ": '9'"),
        CLEAN.replace("retries: 1", "<<: {retries: 1}"),
        f"---\n{CLEAN}rules:\n# ${{NOT_SET}}\n",
    ],
)
def test_files_as_people_save_them(load, saved):
    clean, other = load(CLEAN), load(saved)
    assert other.config.routes == clean.config.routes
    assert other.upstreams["up"].provider.settings == clean.upstreams["up"].provider.settings


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CLEAN.replace("retries", "retrys"), 8, "did you mean 'retries'"),
        (CLEAN.replace("base_url", "baseurl"), 4, "did you mean 'base_url'"),
        (CLEAN.replace("routes", "rotes"), 5, "did you mean 'routes'"),
        (CLEAN.replace("anthropic", "antropic"), 3, "did you mean 'anthropic'"),
        (CLEAN.replace("to: up", "to: upp"), 7, "did you mean 'up'"),
        (CLEAN.replace("    type", "\ttype"), 3, "tab"),
        (CLEAN + "    retries: 2\n", 10, "duplicate key, first given in line 8"),
        (CLEAN.replace(": 1", ": many"), 8, "whole number"),
        (CLEAN.replace("http://", ""), 4, "http://"),
        (CLEAN.replace("model: m", "model: ~("), 6, "regular expression"),
        (CLEAN.replace("model: m", "model: *"), 6, "quotes"),
        (CLEAN.replace("    to: up/claude-haiku-4-5\n", ""), 6, "to: is required"),
        (CLEAN + "    tools: hermis\n", 10, "did you mean 'hermes'"),
        (CLEAN + "    template: lama3\n", 10, "did you mean 'llama3'"),
        (CLEAN + "    context: none.md\n", 10, "no file"),
        (CLEAN + "    fallback: [x]\n", 10, "no route matches 'x'"),
        (CLEAN + "    prefill: true\n", 10, "tools: hermes"),
        (CLEAN + "    quirks: {prefil: true}\n", 10, "did you mean 'prefill'"),
        ("client_keys:\n  - ${NOT_SET}\n", 2, "NOT_SET is not set"),
        ("client_keys:\n", 1, "has no value"),
        ("listen: localhost\n", 1, "HOST:PORT"),
        ("max_request_size: big\n", 1, "64m"),
        ("mitmproxy:\n  confdri: x\n", 2, "did you mean 'confdir'"),
        ("mitmproxy:\n  tcp_timeout: soon\n", 2, "integer"),
        ("rules:\n  - request:\n      path: /{rest}\n", 3, "captures no {rest}"),
        ("rules:\n  - match: {path: '/{h}'}\n    request: {host: '{h}'}\n", 3, "cannot choose"),
        ("rules:\n  - response: {set_headers: {content-length: 1}}\n", 2, "frames the message"),
        (CLEAN.replace("providers:\n ", "providers:\n\xa0"), 2, "U+00A0"),
        ("mitmproxy:\n  scripts: none.py\n", 2, "no file"),
        ("routes: [\n", 2, "not valid YAML"),
        ("just words\n", 1, "key: value"),
        ("a: &a [*a]\n", 1, "alias"),
        (CLEAN.replace("anthropic", "claude"), 3, "did you mean 'anthropic'"),
        (CLEAN.replace("base_url", "url"), 4, "did you mean 'base_url'"),
        (CLEAN.replace("http://up.invalid", "[]"), 4, "empty"),
        (CLEAN.replace("http://up.invalid", "[http://a.invalid, a.invalid]"), 4, "http://"),
        (CLEAN.replace("http://up.invalid", "[http://a.invalid, http://a.invalid/v1]"), 4, "in the list already"),
        ("client_keys:\n  - {key: k, limits: {requests: 60}}\n", 2, "like 60/m"),
        ("client_keys:\n  - {key: k, limits: {request: 60/m}}\n", 2, "did you mean 'requests'"),
        ("client_keys:\n  - {key: k, limits: {cost: [1/d, 2/24h]}}\n", 2, "same period"),
        ("client_keys:\n  - k\n  - {key: k, limits: {cost: 1/d}}\n", 3, "never applies"),
        ("listen: https://127.0.0.1:8443\n", 1, "needs a certificate"),
        ("tls: {cert_file: mitm.conf, key_file: mitm.conf}\n", 1, "PEM"),
        (RULE + "{match: {path: '/{a}', query: {q: '~(?P<a>.)'}}, reply: {status: 400}}", 11, "twice"),
        (RULE + "{match: {path: '/{path*}'}, upstream: {path: '/a{path}'}}", 11, "another name"),
        (RULE + "{match: {provider: upp}, upstream: {path: /a}}", 11, "did you mean 'up'"),
        (RULE + "{match: {caller: ann}, reply: {status: 403}}", 11, "no client key is named 'ann'"),
        (RULE + "{reply: {status: 200, message: Hello}}", 11, "give a body"),
    ],
)
def test_an_error_has_its_file_line_and_cause(load, text, line, words):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert f"mitm.conf:{line}: " in str(caught.value) and words in str(caught.value)


@pytest.mark.parametrize(
    "text", ['client_keys: ["hunter2 hunter2"]', 'client_keys: ["hunter2\n', "client_keys: [*hunter2]"]
)
def test_an_error_shows_no_key(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("max_tokens", "max_token"), "did you mean 'max_tokens'"),
        (CLEAN + "    overrides: {temprature: 0}", "did you mean 'temperature'"),
        (CLEAN + "    overrides: {top_k: 1, guided_regex: a}", None),
        (RULE + "{request: {set_body: {model: '{nosuch}'}}}", "captures no {nosuch}"),
        (RULE + "{match: {path: /a}}", "does nothing"),
        (RULE + "{match: {header: {a: '~(?P<tier>.)'}}, request: {set_body: {a: '{teir}'}}}", "mean 'tier'"),
        (RULE + "{match: {provider: up}, request: {path: /a}}", "use `upstream`"),
        (RULE + "{request: {host: a.invalid}, upstream: {path: /a}}", "untranslated"),
        (RULE + "{request: {path: /a}, reply: {status: 403}}", "answers at once"),
        (RULE + "{match: {query: {a: b}}}", "does nothing"),
        (RULE + "{reply: {status: 403}}\n  - {upstream: {path: /a}}", "never reached"),
        (RULE + "{request: {keep_credentials: true}}", "without `host`"),
        (RULE + "{match: {model: m}, request: {set_query: {a: b}}}", "put it in `upstream`"),
        (RULE + "{match: {path: '/v1/{rest*}'}, request: {remove_query: a}}", "put it in `upstream`"),
        (RULE + "{match: {path: '/v1/files/{rest*}'}, request: {set_query: {a: b}}}", None),
        (RULE + "{request: {host: a.invalid, set_query: {a: b}}}", None),
    ],
)
def test_a_slip_is_a_warning(load, text, words):
    warnings = load(text).problems()
    assert [words in warning and "mitm.conf:" in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    ("written", "amount", "seconds"),
    [("200k/h", 200_000, 3600), ("1.5M / Day", 1_500_000, 86400), ("5/10s", 5, 10), ("9 per 2 hours", 9, 7200)],
)
def test_limits_as_people_write_them(load, written, amount, seconds):
    [limit] = load(f"client_keys: [{{key: k, limits: {{tokens: {written}}}}}]").access.keys[0].limits
    assert (limit.amount, limit.seconds) == (amount, seconds)


def test_a_reload_keeps_the_replicas_that_stay(load):
    before = load(CLEAN)
    load(CLEAN.replace("http://up.invalid", "[http://new.invalid, http://up.invalid]"))
    after = Setup(before.source, before)
    assert after.upstreams["up"].replicas[1] is before.upstreams["up"].replicas[0]


def test_the_limit_on_json_values_spares_token_arrays():
    proxy = Offline({"max_json_values": 1000, "providers": {"up": {"type": "openai", "base_url": "http://up.invalid"}}})
    proxy.play(as_json({"data": [{"embedding": [1.0]}]}))
    assert proxy.chat(model="up/m", extra=[1] * 2000).status == 413
    assert proxy.post("embeddings", model="up/m", input=[1] * 2000).status == 200


def test_variables_are_text_wherever_they_stand(load, monkeypatch):
    monkeypatch.setenv("ODD", "a:#[b]${C}")
    config = load("client_keys: [${ODD}, '${UNSET:-other}', 0123, $${KEPT}]").config
    assert [each.key for each in config.client_keys] == ["a:#[b]${C}", "other", "0123", "${KEPT}"]


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("gpt-4", "gpt-4", "gpt-4o"),
        ("gpt-*", "gpt-4/x", "my-gpt-4"),
        ("c[1m]", "c[1m]", "c1"),
        ("~o\\d", "o3", "foo3"),
        ("~^o\\d", "o3-mini", "foo3"),
    ],
)
def test_patterns(load, pattern, matching, other):
    router = load(CLEAN.replace("model: m", f"model: '{pattern}'")).router
    assert router.find(matching).model == "claude-haiku-4-5" and router.find(other) is None


def test_to_needs_no_file_but_a_key(monkeypatch):
    with pytest.raises(ConfigError, match="set ANTHROPIC_API_KEY"):
        Setup(ConfigSource(None, "anthropic/claude-haiku-4-5"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    assert Setup(ConfigSource(None, "anthropic/claude-haiku-4-5")).router.find("gpt-4o").model == "claude-haiku-4-5"


def test_defaults_and_overrides_know_the_limits_other_names():
    route = {"defaults": {"max_tokens": 9, "top_k": 3}, "overrides": {"temperature": 0, "user": None}}
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"), **route)
    assert proxy.chat(max_tokens=None).changed == set() and (proxy.sent["max_tokens"], proxy.sent["temperature"]) == (
        9,
        0,
    )
    assert proxy.chat(max_completion_tokens=5, temperature=0.7, user="u").changed == {"temperature", "user"}
    assert (proxy.sent["max_tokens"], proxy.sent["temperature"], "metadata" in proxy.sent) == (5, 0, False)
    assert proxy.post("responses", model="m", input="x").changed == set() and proxy.sent["max_tokens"] == 9


def test_a_context_file_opens_the_conversation(tmp_path):
    (path := tmp_path / "context.md").write_text("House rules.\n")
    proxy = routed("openai", "x", openai_host("ok"), context=str(path))
    proxy.chat()
    assert proxy.sent["messages"][0] == {"role": "system", "content": "House rules."}


def test_models_and_a_mistyped_one(tmp_path):
    proxy = Offline(CLEAN.replace("model: m", "model: sonnet"), tmp_path)
    assert [each["id"] for each in proxy.request("GET", "/models").json["data"]] == ["sonnet"]
    assert proxy.request("GET", "/v1/models/sonnet").json["owned_by"] == "up"
    assert "did you mean 'sonnet'" in proxy.chat(model="sonet").error["message"]
    assert proxy.request("POST", "/v1/chat/completions", {"model": "sonet"}, host="api.openai.com").passed
    assert [proxy.request("GET", path).status for path in ("/v1/chat/completions", "/v1/v1/models")] == [405, 404]


def test_a_reload_cannot_open_a_public_listener(load):
    watcher = ConfigWatcher(load(f"{CLEAN}client_keys: [k]\n"), ["0.0.0.0"])
    before = watcher.setup
    load(CLEAN)
    assert not watcher.poll(forced=True) and watcher.setup is before
    load(f"{CLEAN}client_keys: [other]\n")
    assert [watcher.poll(), watcher.poll()] == [False, True]  # it waits to see the file unchanged
    assert watcher.setup.store is before.store and watcher.setup.upstreams["up"] is before.upstreams["up"]


def test_to_keeps_the_settings_of_its_route_and_leaves_embeddings_to_theirs(load):
    text = CLEAN + "  - {model: e, to: gpu/embed}\n  - {model: l, to: gpu/llama, tools: llama3}\n"
    text = text.replace("providers:", "providers:\n  gpu: {type: triton}")
    assert load(text, to="gpu/llama").router.find("any").route.settings.tools == "llama3"
    router = load(text, to="up/claude-other").router
    assert [router.find("e", operation).model for operation in ("generate", "embed")] == ["claude-other", "embed"]


def test_what_calls_no_provider_needs_no_key(load):
    text = CLEAN.replace("    base_url", "    api_key: ${NOT_SET}\n    base_url")
    assert load(text, offline=True).router.find("m")
    with pytest.raises(ConfigError, match="NOT_SET"):
        load(text)


@pytest.mark.parametrize(
    ("reply", "words"), [(as_json({"error": "no"}, 401), "api_key"), (Reply(status=404), "up.invalid/chat")]
)
def test_a_providers_bare_refusal_gets_advice(reply, words):
    assert words in routed("openai", "x", reply, provider={"api_key": None}).chat().error["message"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("providers:\n  up: {type: anthropic, api_key: $MY_KEY}", "2: providers.up.api_key"),
        (
            "providers:\n  vllm:\n    headers: {authorization: Bearer $MY_KEY}",
            "3: providers.vllm.headers.authorization",
        ),
        ("client_keys: [$MY_KEY]", "1: client_keys[0]"),
    ],
)
def test_a_variable_without_braces_gets_a_warning(load, monkeypatch, text, place):
    monkeypatch.setenv("MY_KEY", "the-real-key")
    [warning] = load(text).problems()
    assert f"mitm.conf:{place}: is taken as plain text" in warning and "MY_KEY" not in warning
    assert not load(text.replace("$MY_KEY", "${MY_KEY}")).problems()


@pytest.mark.parametrize("kind", ["anthropic", "azure", "bedrock", "google", "groq", "vertex"])
def test_the_advice_for_a_provider_without_credentials_works(monkeypatch, kind):
    monkeypatch.setattr("os.environ", {"AWS_EC2_METADATA_DISABLED": "true"})
    source = ConfigSource(None, to=f"{kind}/model")
    with pytest.raises(ConfigError, match=f"to use {kind}, set ") as refusal:
        Setup(source)
    values = {"AZURE_OPENAI_ENDPOINT": "https://azure.invalid", "AWS_PROFILE": ""}
    for name in re.findall(r"[A-Z]+_[A-Z_]+", str(refusal.value)):
        monkeypatch.setenv(name, values.get(name, "value"))
    assert kind in Setup(source).upstreams
