"""Gemini's own API, and Vertex."""

import json
from urllib.parse import parse_qs

import pytest
from support.fakes import claude, thought, use
from support.native_fakes import EVERY_PART, SIGNED_CALL, gemini
from support.offline import WEATHER, Offline, assistant, result, routed, system, user
from support.upstream import Reply, as_events, as_json, event

PIXEL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="}}
OK = gemini({"text": "ok"})


def google(*replies, model="gemini-3.5-flash", **route):
    return routed("google", model, *replies, **route)


def vertex(model, *replies, **settings):
    return routed("vertex", model, *replies, provider={"project": "p", **settings})


def test_text_thinking_calls_and_usage(stream):
    proxy = google(gemini(*EVERY_PART))
    answer = proxy.chat([system("Be brief."), user("Hi")], tools=[WEATHER], reasoning_effort="low", stream=stream)
    assert (answer.reasoning, answer.text, answer.calls) == ("Hm", "words", [("weather", {"city": "Oslo"})])
    assert (answer.finish, answer.tokens, answer.changed) == ("tool_calls", (9, 7), set())
    assert answer.usage["prompt_tokens_details"] == {"cached_tokens": 5}
    assert answer.usage["completion_tokens_details"] == {"reasoning_tokens": 3}
    assert proxy.sent["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    assert proxy.last.headers["x-goog-api-key"] == "provider-key"


def test_a_signature_returns_with_its_call_and_a_refused_one_gives_way_to_the_placeholder(stream):
    proxy = google(gemini(SIGNED_CALL), OK)
    [(call_id, _, _)] = proxy.chat(tools=[WEATHER], stream=stream).tool_calls
    history = [user("Hi"), assistant(None, (call_id, "weather", {})), result(call_id, "rain")]
    assert proxy.chat(history, tools=[WEATHER]).text == "ok"
    assert proxy.sent["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"

    proxy.play(as_json({"error": {"code": 400, "message": "Corrupted thought signature."}}, 400), OK)
    assert proxy.chat(history, tools=[WEATHER]).text == "ok"
    assert proxy.sent["contents"][1]["parts"][0]["thoughtSignature"] != "c2ln"


@pytest.mark.parametrize("model", ["gemini-2.0-flash", "gemini-2.5-pro", "gemini-3.5-flash", "gemini-4-argon"])
def test_an_untidy_request_is_accepted(model):
    odd_tool = {"type": "function", "function": {"name": "3d view", "parameters": {"$schema": "x"}, "strict": True}}
    history = [
        assistant("", ("a", "3d view", {}), ("b", "weather", {})),
        result("b", [PIXEL]),
        result("a", '{"$ref": "x"}'),
        system("It is evening."),
        user(""),
        assistant("So"),
    ]
    fields = {"stop": list("abcdefg"), "presence_penalty": 1, "seed": 2**40, "reasoning_effort": "max"}
    proxy = google(gemini({"functionCall": {"name": "weather"}}), model=model)
    answer = proxy.chat(history, tools=[odd_tool, WEATHER], response_format={"type": "json_object"}, **fields)
    assert answer.calls == [("weather", {})]
    assert {"messages", "presence_penalty", "reasoning_effort"} <= answer.changed
    assert b"iVBOR" in proxy.last.body
    assert b"It is evening." in json.dumps(proxy.sent["contents"]).encode()


def test_a_rewritten_name_is_restored():
    def call_the_tool(asked):
        return gemini({"functionCall": {"name": asked.json["tools"][0]["functionDeclarations"][0]["name"]}})(asked)

    assert google(call_the_tool).chat(tools=[{"function": {"name": "3d view"}}]).calls == [("3d view", {})]


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.5-pro", "none", {"includeThoughts": False, "thinkingBudget": 512}),
        ("gemini-2.5-flash-lite", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "medium", {"includeThoughts": True, "thinkingBudget": 8192}),
        ("gemini-3.5-flash", "none", {"includeThoughts": False, "thinkingLevel": "MINIMAL"}),
        ("gemini-3.1-pro-preview", "minimal", {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-4-neon", "max", {"includeThoughts": True, "thinkingLevel": "XHIGH"}),
    ],
)
def test_effort(model, effort, config):
    proxy = google(OK, model=model)
    assert proxy.chat(reasoning_effort=effort).text == "ok"
    assert proxy.sent["generationConfig"]["thinkingConfig"] == config


def test_a_schema_is_restated_and_what_is_not_enforced_is_reported():
    properties = {"a": {"const": "x"}, "b": {"$ref": "#/$defs/b", "description": "B"}, "pattern": {"pattern": "a+"}}
    schema = {"type": "object", "properties": properties, "$defs": {"b": {"type": "integer"}}}
    proxy = google(OK)
    answer = proxy.chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    sent = proxy.sent["generationConfig"]["responseJsonSchema"]["properties"]
    assert (sent["a"], sent["b"]) == ({"enum": ["x"]}, {"description": "B", "anyOf": [{"$ref": "#/$defs/b"}]})
    assert list(sent["pattern"]) == ["description"]
    assert answer.changed == {"response_format"}


@pytest.mark.parametrize(("reason", "finish"), [("MAX_TOKENS", "length"), ("SAFETY", "content_filter")])
def test_finish_reasons(reason, finish, stream):
    assert google(gemini({"text": "so"}, finish=reason)).chat(stream=stream).finish == finish


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "OTHER", "SOMETHING_NEW", None])
def test_a_failed_or_missing_finish_reason_is_an_error(reason, stream):
    assert google(gemini({"text": "so"}, finish=reason)).chat(stream=stream).error["type"] == "server_error"


def test_an_error_without_framing_in_a_stream_keeps_its_words():
    start = event({"candidates": [{"content": {"parts": [{"text": "so"}]}}]})
    bare = json.dumps({"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}, indent=2).encode()
    reply = Reply([start, bare], headers={"content-type": "text/event-stream"})
    assert google(reply).chat(stream=True).error["message"] == "Overloaded."


def test_retry_delay_and_a_bad_key():
    def failing(status, **detail):
        return google(as_json([{"error": {"code": status, "message": "No.", "details": [detail]}}], status)).chat()

    assert failing(429, retryDelay="30.2s").headers["retry-after"] == "31"
    assert failing(400, reason="API_KEY_INVALID").status == 401


def test_a_blocked_prompt(stream):
    blocked = {"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {"promptTokenCount": 9}}
    answer = google(as_events([blocked]) if stream else as_json(blocked)).chat(stream=stream)
    assert (answer.finish, answer.tokens) == ("content_filter", (9, 0))


@pytest.mark.parametrize(
    ("kind", "model", "action", "reply"),
    [
        ("google", "gemini-embedding-001", "batchEmbedContents", {"embeddings": [{"values": [3, 4]}]}),
        ("vertex", "gemini-embedding-2", "embedContent", {"embedding": {"values": [3, 4]}}),
        ("vertex", "text-embedding-005", "predict", {"predictions": [{"embeddings": {"values": [3, 4]}}]}),
    ],
)
def test_shortened_embeddings_are_normalised(kind, model, action, reply):
    proxy = routed(kind, model, as_json(reply))
    answer = proxy.post("embeddings", model="m", input="tide", dimensions=2)
    assert answer.json["data"][0]["embedding"] == [0.6, 0.8]
    assert proxy.last.path.endswith(f"/models/{model}:{action}")
    assert b'"outputDimensionality":2' in proxy.last.body


@pytest.mark.parametrize(
    ("kind", "model", "action", "reply"),
    [
        ("google", "gemini-3.5-flash", "gemini-3.5-flash:countTokens", {"totalTokens": 7}),
        ("vertex", "gemini-3.5-flash", "gemini-3.5-flash:countTokens", {"totalTokens": 7}),
        ("vertex", "claude-haiku-4-5", "count-tokens:rawPredict", {"input_tokens": 7}),
    ],
)
def test_the_provider_counts_tokens(kind, model, action, reply):
    proxy = routed(kind, model, as_json(reply), provider={"project": "p"} if kind == "vertex" else None)
    answer = proxy.post("messages/count_tokens", model="m", messages=[user("Hi")])
    assert (answer.json, answer.headers["x-dragoman-token-count"]) == ({"input_tokens": 7}, "provider")
    assert proxy.last.path.endswith(action)


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-east5", "us-east5-aiplatform.googleapis.com"),
    ],
)
def test_vertex_addresses(location, host):
    proxy = vertex("gemini-3.5-flash", OK, base_url=None, location=location)
    assert proxy.chat().text == "ok"
    assert proxy.hosts == [f"https://{host}"]
    assert proxy.last.path.startswith(f"/v1beta1/projects/p/locations/{location}/publishers/google/models/")


def claude_on_vertex(*blocks):
    """The Messages stand-in, behind Vertex's differences."""

    def reply(asked):
        body = asked.json
        assert "model" not in body
        assert body.pop("anthropic_version") == "vertex-2023-10-16"
        assert asked.path.endswith("@20251001:streamRawPredict" if body.get("stream") else "@20251001:rawPredict")
        body["model"] = "claude-haiku-4-5"
        headers = asked.headers | {"x-api-key": "k", "anthropic-version": "2023-06-01"}
        return claude(*blocks)(type(asked)("POST", "/v1/messages", headers, json.dumps(body).encode()))

    return reply


def test_claude_on_vertex_keeps_its_signature(stream):
    first = claude_on_vertex(thought("Hm", "sig-9"), use("weather", {}))
    proxy = vertex("claude-haiku-4-5@20251001", first, claude_on_vertex("ok"))
    [(call_id, _, _)] = proxy.chat(tools=[WEATHER], reasoning_effort="low", stream=stream).tool_calls
    history = [user("Hi"), assistant(None, (call_id, "weather", {})), result(call_id, "rain")]
    assert proxy.chat(history, tools=[WEATHER], reasoning_effort="low", stream=stream).text == "ok"
    assert b"sig-9" in proxy.last.body


def test_a_service_accounts_token_is_fetched_once_and_masked(upstream, private_ca, tmp_path):
    with open(private_ca.server) as pem:
        private_key = "-----BEGIN PRIVATE" + pem.read().partition("-----BEGIN PRIVATE")[2]
    account = {"type": "service_account", "client_email": "a@p.invalid", "project_id": "p", "private_key": private_key}
    (tmp_path / "key.json").write_text(json.dumps(account | {"token_uri": f"{upstream.url}/token"}))
    upstream.play(as_json({"access_token": "token-0123456789", "expires_in": 3600}))
    proxy = vertex("gemini-3.5-flash", OK, api_key=None, credentials_file=str(tmp_path / "key.json"))
    assert proxy.chat().text == "ok"
    assert proxy.last.headers["authorization"] == "Bearer token-0123456789"

    proxy.play(as_json({"error": {"message": "token-0123456789 may not."}}, 403))
    assert proxy.chat().error["message"] == "[masked] may not."
    [asked] = upstream.asked
    assert parse_qs(asked.body.decode())["grant_type"] == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]


def test_missing_credentials_say_what_to_set(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "none.json"))
    answer = vertex("gemini-3.5-flash", OK, api_key=None).chat()
    assert answer.status == 401
    assert "credentials_file" in answer.error["message"]


def test_googles_usual_key_goes_only_to_google(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "usual-key")
    proxy = Offline(
        {"providers": {"g": {"type": "google"}, "other": {"type": "google", "base_url": "http://up.invalid"}}}
    )
    proxy.play(OK)
    for name in ("g", "other"):
        proxy.chat(model=f"{name}/gemini-3.5-flash")
    assert [asked.headers.get("x-goog-api-key") for asked in proxy.asked] == ["usual-key", None]


def test_json_that_was_asked_for_in_words_loses_its_fence(stream):
    proxy = google(gemini({"text": "```json\n{"}, {"text": '"a": 1}\n```'}), model="gemini-2.5-pro")
    assert proxy.chat(tools=[WEATHER], response_format={"type": "json_object"}, stream=stream).text == '{"a": 1}'


def test_a_forced_call_goes_without_json_output():
    proxy = google(gemini(SIGNED_CALL))
    proxy.chat(tools=[WEATHER], tool_choice="required", response_format={"type": "json_object"})
    assert proxy.sent["toolConfig"] == {"functionCallingConfig": {"mode": "ANY"}}
    assert "generationConfig" not in proxy.sent


def test_a_long_integer_in_a_call_is_kept(stream):
    proxy = google(gemini({"functionCall": {"name": "weather", "args": {"days": 10**30 + 1}}}))
    assert proxy.chat(tools=[WEATHER], stream=stream).calls == [("weather", {"days": 10**30 + 1})]


def test_an_odd_count_costs_only_itself():
    candidate = {"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}
    counts = {"promptTokenCount": "9", "candidatesTokenCount": None, "thoughtsTokenCount": 2.0}
    answer = google(as_json({"candidates": [candidate], "usageMetadata": counts})).chat()
    assert (answer.text, answer.tokens) == ("ok", (9, 2))


@pytest.mark.parametrize(("url", "kind"), [("https://a.invalid/b.WEBP?c=d.e", "webp"), ("https://[a", "jpeg")])
def test_an_images_type_is_taken_from_its_address(url, kind):
    proxy = google(OK)
    proxy.chat([user([{"type": "image_url", "image_url": {"url": url}}])])
    assert proxy.sent["contents"][0]["parts"] == [{"fileData": {"mimeType": f"image/{kind}", "fileUri": url}}]


def test_a_prefill_is_reported():
    messages = [user("Hi"), {"role": "assistant", "content": "Well"}]
    assert google(OK).post("messages", model="m", max_tokens=99, messages=messages).changed == {"messages"}
