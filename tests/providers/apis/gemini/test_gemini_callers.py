"""Callers that speak Gemini's API."""

import base64
import json
import random

import pytest
from dragoman.providers.apis import find_recorded
from dragoman.providers.apis.gemini.schemas import json_schema
from dragoman.providers.apis.recorded import Prompt, read_answer
from support import fuzzing
from support.fakes import claude, claude_error, claude_events, openai_host, thought, use
from support.native_fakes import EVERY_PART, gemini
from support.offline import WEATHER, routed
from support.upstream import as_events, as_json

CITY = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}
TOOLS = [{"functionDeclarations": [{"name": "weather", "parametersJsonSchema": WEATHER["function"]["parameters"]}]}]
HI = [{"role": "user", "parts": [{"text": "Hi"}]}]
PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe\xfb\xff"
THINKING = {"thinkingConfig": {"includeThoughts": True, "thinkingBudget": 2048}}
FULL_REQUEST = {
    "system_instruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {"parts": [{"text": "Hi"}, {"inline_data": {"mime_type": "image/png", "data": "iVBORw0KGgr7__77_w"}}]},
        {
            "role": "model",
            "parts": [
                {"text": "Hm", "thought": True},
                {"functionCall": {"id": "1", "name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": "c2ln"},
            ],
        },
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"output": "Rain"}}}]},
    ],
    "tools": [{"function_declarations": [{"name": "weather", "parameters": CITY}]}, {"googleSearch": {}}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
    "generationConfig": {
        **{"maxOutputTokens": 3000, "temperature": 1, "topK": 5, "seed": 1, "stopSequences": ["x"]},
        "thinkingConfig": {"thinkingLevel": "LOW"},
        "responseSchema": CITY | {"nullable": True, "enum": ["1"], "propertyOrdering": ["city"], "min_items": "1"},
    },
}


def on_claude(*replies, **route):
    return routed("anthropic", "claude-haiku-4-5", *replies, **route)


def ask(proxy, stream=False, contents=HI, **fields):
    action = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return proxy.request("POST", f"/v1beta/models/m:{action}", {"contents": contents, **fields})


def parts(answer):
    assert answer.status == 200, answer.body
    return [part for chunk in answer.events for part in chunk["candidates"][0]["content"]["parts"]]


def turn(role, *its_parts):
    return {"role": role, "parts": list(its_parts)}


def result(text, **fields):
    return {"functionResponse": {"name": "weather", "response": {"output": text}, **fields}}


def test_signed_thinking_survives_a_client_that_drops_thoughts_and_rewrites_ids(stream):
    first = on_claude(claude(thought("Hm", "sig-1"), "So.", use("weather", {"city": "Oslo"})))
    kept = [part for part in parts(ask(first, stream, tools=TOOLS, generationConfig=THINKING)) if "thought" not in part]
    kept[-1]["functionCall"]["id"] = "theirs"
    another_proxy = on_claude(claude("Rain."))
    history = [*HI, *(turn("model", part) for part in kept), turn("user", result("Rain", id="theirs"))]
    assert parts(ask(another_proxy, stream, history, tools=TOOLS, generationConfig=THINKING))
    thinking, text, call = another_proxy.sent["messages"][1]["content"]
    assert (thinking["signature"], text["text"], call["id"]) == ("sig-1", "So.", "toolu_1")
    assert another_proxy.sent["thinking"]["budget_tokens"] == 2048

    google = routed("google", "gemini-3.5-flash", gemini({"text": "Rain."}))
    moved = ask(google, stream, [*HI, turn("model", *kept), history[-1]])
    signature = google.sent["contents"][1]["parts"][-1]["thoughtSignature"]
    assert base64.b64decode(signature) == b"skip_thought_signature_validator" and "contents" in moved.changed


def test_a_signature_that_google_refuses_is_replaced():
    refusal = as_json({"error": {"code": 400, "message": "Corrupted thought signature."}}, 400)
    proxy = routed("vertex", "gemini-3.5-flash", refusal, as_json({"candidates": [{"finishReason": "STOP"}]}))
    assert ask(proxy, **FULL_REQUEST).status == 200
    assert [b"c2ln" in asked.body for asked in proxy.asked] == [True, False]


def test_thoughts_are_shown_only_on_request(stream):
    proxy = on_claude(claude(thought("Hm"), "So."))
    assert "".join(part["text"] for part in parts(ask(proxy, stream))) == "So."


def test_results_without_ids_answer_calls_in_order():
    proxy = on_claude(claude("ok"))
    calls = [{"functionCall": {"name": "weather", "args": {"city": city}}} for city in ("Oslo", "Rome")]
    ask(proxy, contents=[*HI, turn("model", *calls), turn("user", result("Rain"), result("Sun"))], tools=TOOLS)
    _, uses, results = (message["content"] for message in proxy.sent["messages"])
    said = {each["tool_use_id"]: each["content"][0]["text"] for each in results}
    assert [(each["input"]["city"], said[each["id"]]) for each in uses] == [("Oslo", "Rain"), ("Rome", "Sun")]


def test_names_in_snake_case_and_url_safe_bytes():
    proxy = on_claude(claude("ok"))
    answer = ask(proxy, **FULL_REQUEST | {"generationConfig": {"max_output_tokens": 7, "media_resolution": "LOW"}})
    assert proxy.sent["messages"][0]["content"][1]["source"]["data"] == base64.b64encode(PNG).decode()
    assert (proxy.sent["max_tokens"], proxy.sent["tool_choice"]["name"]) == (7, "weather")
    assert answer.changed == {"tools.googleSearch", "generationConfig.mediaResolution"}


def test_googles_schemas_become_json_schema():
    inner = {
        "type": {"type": "STRING", "enum": ["OBJECT"], "format": "enum", "nullable": True},
        "sizes": {"type": "ARRAY", "max_items": "3", "items": {"type": "INTEGER", "enum": ["1"]}},
    }
    schema = json_schema({"type": "OBJECT", "properties": inner, "property_ordering": ["sizes", "type"]})
    assert list(schema["properties"].items()) == [
        ("sizes", {"type": "array", "maxItems": 3, "items": {"type": "integer", "enum": [1]}}),
        ("type", {"type": ["string", "null"], "enum": ["OBJECT", None]}),
    ]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"googleSearch": {}}]}, "tools: googleSearch"),
        ({"cachedContent": "cachedContents/1"}, "cachedContent"),
        ({"contents": [turn("user", {"text": 1})]}, "contents[0].parts[0].text"),
        ({"contents": [turn("user", result("x"))]}, "contents[0].parts[0].functionResponse"),
        ({"contents": [turn("user", {"fileData": {"fileUri": "files/1"}})]}, "contents[0].parts[0].fileData.fileUri"),
        ({"generationConfig": {"responseModalities": ["IMAGE"]}}, "generationConfig.responseModalities"),
        ({"generationConfig": {"candidateCount": 2}}, "generationConfig.candidateCount"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(fields, named):
    error = ask(on_claude(), **fields).error
    assert (error["code"], error["status"]) == (400, "INVALID_ARGUMENT") and error["message"].startswith(named)


def test_a_call_that_was_cut_short_never_goes_out(stream):
    call = {"index": 0, "id": "1", "function": {"name": "weather", "arguments": '{"city": "Os'}}
    choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "length"}
    answer = ask(routed("mistral", "llm", as_events([{"choices": [choice]}, "[DONE]"])), stream, tools=TOOLS)
    assert (parts(answer), answer.events[-1]["candidates"][0]["finishReason"]) == ([{"text": ""}], "MAX_TOKENS")


def test_overflows_and_waits_are_in_googles_words():
    too_long = claude_error(400, "prompt is too long: 9 tokens > 8 maximum", "invalid_request_error")
    assert ask(on_claude(too_long)).error["message"].startswith("The input token count exceeds the maximum")
    assert ask(on_claude(claude_error(429, retry_after="600"))).error["details"][0]["retryDelay"] == "600s"


@pytest.mark.parametrize("kind", ["anthropic", "google"])
def test_a_stream_without_alt_sse_is_one_json_array(kind):
    reply = claude("A heron.") if kind == "anthropic" else gemini({"text": "A "}, {"text": "heron."})
    chunks = routed(kind, "any", reply).request("POST", "/v1/models/m:streamGenerateContent", {"contents": HI}).json
    assert "".join(part["text"] for each in chunks for part in each["candidates"][0]["content"]["parts"]) == "A heron."


@pytest.mark.parametrize("kind", ["anthropic", "google"])
def test_a_broken_stream_ends_in_a_bare_error(kind):
    events = claude_events("A heron.")[:4] if kind == "anthropic" else [{"candidates": [{"content": HI[0]}]}]
    answer = ask(routed(kind, "any", as_events(events)), stream=True)
    assert json.loads(answer.body.splitlines()[-1])["error"]["code"] == 502


@pytest.mark.parametrize("kind", ["google", "vertex"])
def test_the_body_passes_through_to_google(kind, stream):
    grounded = {"candidates": [{"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["q"]}}]}
    proxy = routed(kind, "gemini-3.5-flash", as_events([grounded]) if stream else as_json(grounded))
    answer = ask(proxy, stream, **FULL_REQUEST)
    assert (proxy.sent, answer.events, answer.changed) == (FULL_REQUEST, [grounded], set())
    assert "/models/gemini-3.5-flash:" in proxy.last.path and proxy.last.headers["x-goog-api-key"] == "provider-key"


@pytest.mark.parametrize(
    ("model", "given", "sent"),
    [
        ("gemini-2.5-pro", {"thinkingLevel": "HIGH"}, {"thinkingBudget": 24576}),
        ("gemini-2.5-pro", {"thinkingBudget": 0}, {"thinkingBudget": 512}),
        ("gemini-3.1-pro", {"thinking_budget": 100}, {"thinking_budget": 100}),
        ("gemini-4-neon", {"thinking_budget": 100}, {"thinkingLevel": "LOW"}),
        ("gemini-2.0-flash", {"thinkingLevel": "HIGH"}, None),
    ],
)
def test_thinking_is_fitted_to_another_generation(model, given, sent):
    proxy = routed("google", model, as_json({"candidates": [{"finishReason": "STOP"}]}))
    answer = ask(proxy, generationConfig={"thinkingConfig": given})
    assert proxy.sent.get("generationConfig", {}).get("thinkingConfig") == sent
    assert bool(answer.changed) == (given != sent)


def test_json_beside_tools_is_translated_for_a_gemini_that_refuses_it():
    proxy = routed("google", "gemini-2.5-pro", gemini({"text": "{}"}))
    answer = ask(proxy, tools=TOOLS, generationConfig={"responseMimeType": "application/json"})
    assert (parts(answer), answer.changed) == ([{"text": "{}"}], {"generationConfig.responseSchema"})


def test_a_routes_fields_and_context_hold_on_both_ways(tmp_path):
    (context := tmp_path / "context.txt").write_text("Ctx")
    route = {
        "defaults": {"max_tokens": 9, "top_k": 3},
        "overrides": {"reasoning_effort": "low"},
        "context": str(context),
    }
    config = {"top_k": 5, "thinkingConfig": {"thinkingBudget": 30000}}
    google = routed("google", "gemini-3.5-flash", gemini({"text": "ok"}), **route)
    ask(google, generation_config=config)
    assert google.sent["systemInstruction"] == {"parts": [{"text": "Ctx"}]}
    assert google.sent["generation_config"] == {
        "top_k": 5,
        "maxOutputTokens": 9,
        "thinkingConfig": {"thinkingLevel": "low"},
    }
    other = routed("llamacpp", "llm", openai_host("ok"), **route)
    ask(other, generation_config=config)
    assert other.sent.items() >= {"max_tokens": 9, "top_k": 5, "reasoning_effort": "low"}.items()


def test_counting_takes_the_form_of_each_host():
    counted = {"contents": HI, "tools": TOOLS}
    google = routed("google", "gemini-3.5-flash", as_json({"totalTokens": 7}))
    assert google.request("POST", "/v1/publishers/google/models/m:countTokens", counted).json == {"totalTokens": 7}
    assert google.sent == {"generateContentRequest": counted | {"model": "models/gemini-3.5-flash"}}
    vertex = routed("vertex", "gemini-3.5-flash", as_json({"totalTokens": 7}))
    vertex.request("POST", "/v1beta/models/m:countTokens", google.sent)
    assert vertex.sent == counted


def test_only_a_host_that_knows_the_task_of_an_embedding_is_told_it():
    body = {"content": HI[0], "taskType": "RETRIEVAL_QUERY"}
    other = routed("openai", "e", as_json({"data": [{"embedding": [1.0]}]}))
    answer = other.request("POST", "/v1beta/models/m:embedContent", body)
    assert answer.json["embedding"] == {"values": [1.0]} and "task_type" not in other.sent
    assert answer.changed == {"task_type"}
    google = routed("google", "e", as_json({"embeddings": [{"values": [1.0]}]}))
    google.request("POST", "/v1beta/models/m:batchEmbedContents", {"requests": [body]})
    assert google.sent["requests"][0]["taskType"] == "RETRIEVAL_QUERY"


def test_a_record_reads_as_a_conversation(stream):
    api = find_recorded("https://host.invalid/v1beta/models/m:generateContent", {}).api
    prompt = Prompt(api, FULL_REQUEST)
    blocks = [block for at in range(len(prompt.items)) for block in prompt.blocks(at)]
    assert [block.kind for block in blocks] == ["text", "text", "image", "thinking", "call", "result"]
    assert (blocks[0].role, blocks[-1].name, list(prompt.tools())) == ("system", "weather", ["weather", "googleSearch"])
    answer = read_answer(api, ask(routed("google", "gemini-3.5-flash", gemini(*EVERY_PART)), stream).events)
    assert [block.text for block in answer.blocks] == ["Hm", "words", '{"city":"Oslo"}']
    assert (answer.facts.finish_reason, answer.facts.usage.completion) == ("tool_calls", 7)


@pytest.mark.parametrize("kind", ["anthropic", "google"])
def test_code_assist_wraps_requests_and_replies(kind, stream):
    proxy = routed(kind, "any", claude("A heron.") if kind == "anthropic" else gemini({"text": "A heron."}))
    path = "/v1internal:streamGenerateContent?alt=sse" if stream else "/v1internal:generateContent"
    body = {"model": "m", "project": "their-project", "request": {"contents": HI, "session_id": "their-session"}}
    answer = proxy.request("POST", path, body)
    api = find_recorded(path, {}).api
    assert all(each.keys() == {"response"} for each in answer.events) and b"their-" not in proxy.last.body
    read = read_answer(api, answer.events)
    assert (read.blocks[0].text, read.facts.finish_reason) == ("A heron.", "stop")
    assert Prompt(api, body).blocks(0)[0].text == "Hi"


FUZZED = {
    "streamGenerateContent?alt=sse": FULL_REQUEST,
    "countTokens": {"generateContentRequest": FULL_REQUEST},
    "batchEmbedContents": {"requests": [{"content": HI[0], "taskType": "CLUSTERING", "outputDimensionality": 2}]},
}


def check_request(proxy, chance):
    action = chance.choice([*FUZZED, "streamGenerateContent?alt=sse"])
    fuzzing.check_body(proxy, f"/v1beta/models/m:{action}", FUZZED[action], chance)


@pytest.mark.parametrize("provider", fuzzing.PROVIDERS)
def test_no_request_is_an_internal_error(provider):
    proxy = fuzzing.proxy_for(provider)
    chance = random.Random(provider)
    for _ in range(100):
        check_request(proxy, chance)


@pytest.mark.parametrize("provider", fuzzing.PROVIDERS)
def test_no_reply_is_an_internal_error(provider, stream):
    proxy = fuzzing.proxy_for(provider)
    chance = random.Random(provider)
    for _ in range(25):
        fuzzing.check_mutated_reply(proxy, provider, lambda: ask(proxy, stream, tools=TOOLS), chance)
