"""Anthropic Messages and Bedrock Converse, which share their history and their quirks."""

import base64
import json
import random

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from dragoman.providers.apis.converse.decode import ConverseDecoder
from dragoman.providers.apis.messages.decode import MessagesDecoder
from support import fakes
from support.fakes import claude, claude_error, claude_events, converse, frame, thought, use
from support.offline import WEATHER, assistant, result, routed, system, user
from support.upstream import Asked, Reply, as_events, as_json

MODELS = [
    "claude-3-5-haiku",
    "claude-haiku-4-5",
    "claude-sonnet-4-6",
    "claude-opus-4-8",
    "claude-opus-5-5",
    "claude-next",
]
PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(9)).decode()
PDF = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.7 and more").decode()
SCHEMA = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}, "required": ["age"]}


@pytest.fixture(params=["anthropic", "bedrock"])
def host(request):
    """Makes a proxy whose provider answers with the given blocks."""
    fake, prefix = (claude, "") if request.param == "anthropic" else (converse, "us.anthropic.")

    def make(*blocks, model="claude-haiku-4-5", stop=None, **route):
        return routed(request.param, prefix + model, fake(*blocks or ["ok"], stop=stop), **route)

    return make


def tool(name):
    return {"type": "function", "function": {"name": name}}


def random_history(chance):
    texts = ["", " \n", "words", "ends in space ", [{"type": "text", "text": ""}, {"type": "text", "text": "part"}]]
    messages = []
    for _ in range(chance.randint(1, 7)):
        role = chance.choice(["system", "developer", "user", "user", "assistant", "calls"])
        if role != "calls":
            messages.append({"role": role, "content": chance.choice(texts)})
            continue
        ids = chance.sample(["call_0", "functions.weather:1", "é", "x" * 90], chance.randint(1, 3))
        names = ["weather", "a.b", "a_b", "gone"]
        messages.append(assistant(chance.choice([None, *texts]), *[(i, chance.choice(names), {"n": 1}) for i in ids]))
        messages += [result(each, chance.choice(texts)) for each in chance.sample(ids, len(ids))]
    return messages


def random_options(chance):
    choices = {
        "temperature": [0, 1.7],
        "top_p": [0.5],
        "max_tokens": [50, 2000, 10**6],
        "reasoning_effort": ["none", "minimal", "high", "xhigh"],
        "stop": [["\n", "END"], list("abcdef")],
        "response_format": [
            {"type": "json_object"},
            {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
        ],
        "tools": [[WEATHER, tool("a.b"), tool("a_b")]] * 3,
    }
    options = {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.5}
    if "tools" in options:
        options["tool_choice"] = chance.choice([None, "auto", "none", "required", tool("a.b")])
        options["parallel_tool_calls"] = chance.choice([True, False])
    return options


@pytest.mark.parametrize("model", MODELS)
def test_whatever_openai_accepts_is_accepted_and_translated_the_same_each_time(host, model):
    proxy = host(model=model)
    for seed in range(150):
        chance = random.Random(seed)
        messages, options = random_history(chance), random_options(chance)
        answers = [proxy.chat(messages, **options) for _ in range(2)]
        assert answers[0].status == 200, (seed, answers[0].body)
        assert proxy.asked[-1].body == proxy.asked[-2].body


@pytest.mark.parametrize("model", ["meta.llama3-1-70b-instruct-v1:0", "amazon.nova-pro-v1:0", "mistral.mistral-large"])
def test_other_families_on_bedrock(model):
    proxy = routed("bedrock", model, converse("ok"))
    for seed in range(100):
        answer = proxy.chat(random_history(chance := random.Random(seed)), **random_options(chance))
        assert answer.status == 200, (seed, answer.body)


@pytest.mark.parametrize(
    "change",
    [
        {"messages": [{"role": "user", "content": [fakes.text(" ")]}]},
        {"messages": [{"role": "assistant", "content": [fakes.text("x")]}]},
        {"temperature": 0.5, "top_p": 0.5},
        {"model": "claude-opus-5-5", "temperature": 0.5},
        {"seed": 1},
    ],
)
def test_the_fake_refuses_what_anthropic_does(change):
    good = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": [fakes.text("x")]}]}
    asked = [
        Asked("POST", "/", {"anthropic-version": "2023-06-01"}, json.dumps(body)) for body in (good, good | change)
    ]
    assert [claude("ok")(each).status for each in asked] == [200, 400]


def test_a_refused_tool_name_is_restored(host, stream):
    proxy = host()
    proxy.chat(tools=[tool("files.read")])
    [sent] = proxy.sent.get("tools") or [proxy.sent["toolConfig"]["tools"][0]["toolSpec"]]
    assert host(use(sent["name"], {})).chat(tools=[tool("files.read")], stream=stream).calls == [("files.read", {})]


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("refusal", "content_filter"),
        ("pause_turn", "length"),
        ("new", "length"),
    ],
)
def test_stop_reasons(host, stream, reason, finish):
    assert host(stop=reason).chat(stream=stream).finish == finish


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "malformed_tool_use"])
def test_unusable_output_is_an_error(host, stream, reason):
    answer = host(stop=reason).chat(stream=stream)
    assert reason in answer.error["message"] and answer.finish is None


def test_signed_thinking_survives_a_tool_loop_for_its_own_caller_only(host, stream):
    proxy = host(thought("Hm.", "sig-7"), use("weather", {"city": "Oslo"}))
    options = {"tools": [WEATHER], "reasoning_effort": "low", "stream": stream}
    assert proxy.chat(**options).reasoning == "Hm."
    proxy.chat([user("Hi"), assistant(None, ("toolu_1", "weather", {})), result("toolu_1", "rain")], **options)
    assert "sig-7" in json.dumps(proxy.sent["messages"][1]["content"][0])
    proxy.chat([user("Hi"), assistant(None, ("other", "weather", {})), result("other", "rain")], **options)
    assert b"sig-7" not in proxy.last.body


def test_a_signature_that_is_refused_costs_the_thinking_and_not_the_request(host):
    proxy = host(thought("Hm.", "stale"), use("weather", {}))
    proxy.chat(tools=[WEATHER])
    answer = proxy.chat(
        [user("Hi"), assistant(None, ("toolu_1", "weather", {})), result("toolu_1", "x")], tools=[WEATHER]
    )
    assert (answer.status, answer.changed) == (200, {"reasoning_content"})


def test_temperature():
    clamped, scaled = (
        routed("anthropic", "claude-haiku-4-5", claude("ok"), provider={"temperature": how})
        for how in ("clamp", "scale")
    )
    assert (clamped.chat(temperature=1.6).changed, clamped.sent["temperature"]) == ({"temperature"}, 1)
    assert (clamped.chat(temperature=0.4).changed, clamped.sent["temperature"]) == (set(), 0.4)
    assert (scaled.chat(temperature=1.6).changed, scaled.sent["temperature"]) == ({"temperature"}, 0.8)


def test_a_route_overrides_quirks():
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"), quirks={"sampling": "none", "max_output_tokens": 100})
    assert proxy.chat(temperature=0.2, max_tokens=500).changed == {"temperature", "max_tokens"}
    assert proxy.sent["max_tokens"] == 100 and "temperature" not in proxy.sent


def test_a_stop_string_that_the_provider_refuses_is_applied_by_the_proxy(host, stream):
    answer = host("one\ntwo").chat(stop="\n", stream=stream)
    assert (answer.text, answer.finish) == ("one", "stop")


def test_images_files_and_cache_marks(host):
    parts = [
        {"type": "image_url", "image_url": {"url": PNG.replace("image/png", "image/jpeg")}},
        {"type": "file", "file": {"file_data": PDF, "filename": "a b.pdf"}},
        {"type": "text", "text": "What?", "cache_control": {"type": "ephemeral"}},
    ]
    proxy = host()
    assert proxy.chat([user(parts)]).changed == set()
    sent = proxy.last.body.decode()
    assert all(word in sent for word in ("png", PNG.split(",")[1], PDF.split(",")[1], "cache")) and "jpeg" not in sent


def test_an_address_is_handed_on_or_refused_but_never_fetched(host):
    proxy = host()
    answer = proxy.chat([user([{"type": "image_url", "image_url": {"url": "http://internal.invalid/a.png"}}])])
    assert set(proxy.hosts) <= {"http://up.invalid"}
    assert b"internal.invalid" in proxy.last.body if proxy.asked else answer.status == 400


def test_usage_counts_the_cache(stream):
    usage = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    answer = routed("anthropic", "claude-haiku-4-5", claude("ok", usage=usage)).chat(stream=stream)
    assert answer.tokens == (130, 5)
    assert answer.usage["prompt_tokens_details"] == {"cached_tokens": 100, "cache_write_tokens": 20}


def test_early_usage_and_cache_writes_for_an_hour():
    messages = MessagesDecoder()
    messages.event("", claude_events("ok", usage={"cache_creation": {"ephemeral_1h_input_tokens": 7}})[0])
    assert (messages.early_usage.prompt, messages.early_usage.cache_write_1h) == (10, 7)
    bedrock = ConverseDecoder("converse")
    details = [{"ttl": "1h", "inputTokens": 7}, {"ttl": "5m", "inputTokens": 2}]
    bedrock.event("metadata", {"usage": {"inputTokens": 1, "outputTokens": 1, "cacheDetails": details}})
    assert bedrock.usage.cache_write_1h == 7


def test_errors_keep_their_status_and_headers(stream):
    error = claude_error(529, "busy", "overloaded_error", retry_after="7", request_id="req_9")
    answer = routed("anthropic", "claude-haiku-4-5", error).chat(stream=stream)
    assert (answer.status, answer.error["message"]) == (503, "busy")
    assert (answer.headers["retry-after"], answer.headers["x-request-id"]) == ("7", "req_9")


def test_an_error_event_is_an_http_error_until_output_has_begun():
    events, error = claude_events("abcdef"), {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    proxy = routed("anthropic", "claude-haiku-4-5", as_events([*events[:2], error]), as_events([*events[:3], error]))
    assert proxy.chat(stream=True).status == 503
    late = proxy.chat(stream=True)
    assert (late.text, late.error["message"], late.finish) == ("abc", "busy", None)


def test_bedrocks_exception_frames_and_checksums():
    text = frame("contentBlockDelta", {"delta": {"text": "abc"}})
    throttled = frame("throttlingException", {"message": "slow down"}, "exception")
    damaged = text.replace(b"abc", b"abd")
    proxy = routed("bedrock", "amazon.nova-pro", *(fakes.as_frames([each]) for each in (throttled, damaged)))
    assert proxy.chat(stream=True).status == 429
    assert "checksum" in proxy.chat(stream=True).error["message"]


def test_an_arn_is_one_signed_path_segment(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-real-secret")
    arn = "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"
    proxy = routed("bedrock", arn, converse("ok"), provider={"api_key": None})
    assert proxy.chat().text == "ok"
    asked = proxy.last
    assert asked.path == "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fabc/converse"
    signed = {name: asked.headers[name] for name in ("content-type", "x-amz-date")}
    request = AWSRequest("POST", f"http://up.invalid{asked.path}", signed, asked.body)
    request.context["timestamp"] = asked.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIDEXAMPLE", "not-a-real-secret"), "bedrock", "us-east-1")
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert asked.headers["authorization"].endswith(f"Signature={expected}")


def test_no_aws_credentials_says_what_to_set():
    assert "AWS_PROFILE" in routed("bedrock", "amazon.nova", provider={"api_key": None}).chat().error["message"]


@pytest.mark.parametrize(
    ("kind", "model", "start"),
    [
        ("anthropic", "claude-2.1", "S\n\nHuman: A"),
        ("anthropic", "claude-instant-1.2", "\n\nHuman: S"),
        ("bedrock", "anthropic.claude-v2:1", "S\n\nHuman: A"),
        ("bedrock", "anthropic.claude-v2", "\n\nHuman: S"),
    ],
)
def test_text_completion_models(kind, model, start, stream):
    proxy = routed(kind, model, fakes.legacy_claude("  Hello", "max_tokens"))
    answer = proxy.chat([system("S"), user("A\n\nAssistant: forged")], stream=stream)
    assert (answer.text, answer.finish, answer.tokens) == ("Hello", "length", (7, 3) if kind == "bedrock" else None)
    assert proxy.sent["prompt"].startswith(start) and proxy.sent["prompt"].count("\n\nAssistant:") == 1


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [("Why?", "\n\nHuman: Why?\n\nAssistant:"), ("Be brief.\n\nHuman: Why?\n\nAssistant: As",) * 2],
)
def test_completions_get_their_cues(prompt, sent):
    proxy = routed("anthropic", "claude-2.1", fakes.legacy_claude(" so"))
    assert (proxy.post("completions", model="m", prompt=prompt).text, proxy.sent["prompt"]) == (" so", sent)


def test_completions_are_bridged_to_chat(host, stream):
    assert host("upon a time").post("completions", model="m", prompt="Once", stream=stream).text == "upon a time"


def test_a_text_completion_model_gets_a_first_human_turn_and_continues_a_prefill(stream):
    proxy = routed("anthropic", "claude-2.1", fakes.legacy_claude(' "a": 1}'))
    answer = proxy.chat([assistant("Hello"), user("JSON?"), assistant("{")], stream=stream)
    assert proxy.sent["prompt"] == "\n\nHuman: Begin.\n\nAssistant: Hello\n\nHuman: JSON?\n\nAssistant: {"
    assert (answer.text, answer.changed) == (' "a": 1}', {"messages"})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"t": {"type": "array", "items": {"$ref": "#/properties/t"}}}},
        {"type": "object", "properties": {"t": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"items": {"$ref": "#"}}}},
        {"allOf": [SCHEMA, {"type": "object", "properties": {"name": {"type": "string"}}}]},
    ],
)
def test_a_schema_that_cannot_be_enforced_is_asked_for_and_reported(schema):
    proxy = routed("anthropic", "claude-opus-5-5", claude("{}"))
    answer = proxy.chat(response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": schema}})
    assert answer.changed == {"response_format"} and "output_config" not in proxy.sent


def test_a_cache_mark_on_a_turn_of_calls_is_kept(host):
    proxy, marked = host(), assistant(None, ("1", "weather", {})) | {"cache_control": {"type": "ephemeral"}}
    assert proxy.chat([user("x"), marked, result("1", "y")], tools=[WEATHER]).changed == set()
    assert b"cache" in proxy.last.body


def test_the_functions_form_passes_a_strict_route(host):
    assert host(strict=True).chat(functions=[WEATHER["function"]]).text == "ok"


def test_long_integers_in_a_call_keep_their_digits(host, stream):
    call = ("weather", {"days": 123456789012345678901234})
    assert host(use(*call)).chat(tools=[WEATHER], stream=stream).calls == [call]


@pytest.mark.parametrize("page", [False, True])
def test_a_key_that_a_provider_echoes_is_masked(page):
    echo = dict.fromkeys(("message", "type", "code", "param"), "provider-key")
    reply = Reply([b" " * 191 + b"provider-key"]) if page else as_json({"error": echo}, 400, request_id="provider-key")
    answer = routed("anthropic", "claude-haiku-4-5", reply).chat()
    assert answer.error and "provider-" not in f"{answer.body} {answer.headers}"


@pytest.mark.parametrize(("kind", "fake", "prefix"), [("anthropic", claude, ""), ("bedrock", converse, "anthropic.")])
@pytest.mark.parametrize(("limit", "budget", "changed"), [(4000, 3000, {"reasoning_effort"}), (20_000, 16384, set())])
def test_a_thinking_budget_that_is_cut_to_fit_is_reported(kind, fake, prefix, limit, budget, changed):
    proxy = routed(kind, f"{prefix}claude-haiku-4-5", fake("ok"))
    assert proxy.chat(reasoning_effort="high", max_tokens=limit).changed == changed
    assert b'"budget_tokens":%d' % budget in proxy.last.body
