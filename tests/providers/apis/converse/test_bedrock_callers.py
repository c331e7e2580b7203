"""Callers that speak Bedrock's API."""

import base64
import json
import random
from functools import partial

import pytest
from botocore.eventstream import EventStreamBuffer
from dragoman.providers.apis import find_recorded, guess_endpoint
from dragoman.providers.apis.recorded import Prompt, read_answer
from support import fuzzing
from support.fakes import as_frames, claude, claude_events, converse, frame, thought, use
from support.native_fakes import EVERY_PART, gemini
from support.offline import routed
from support.upstream import as_events, as_json

CLAUDE = "anthropic.claude-haiku-4-5"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": CITY}}}]}
HI = [{"role": "user", "content": [{"text": "Hi"}]}]
CACHE_POINT = {"cachePoint": {"type": "default"}}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 2048}}
RESULT = {"toolUseId": "1", "content": [{"json": {"sky": "grey"}}], "status": "error"}
FULL_REQUEST = {
    "system": [{"text": "Be brief."}, CACHE_POINT],
    "messages": [
        {
            "role": "user",
            "content": [
                {"image": {"format": "png", "source": {"bytes": "iVBORw0KGgoAAAANSUhEUg=="}}},
                {"document": {"format": "txt", "name": "notes", "source": {"bytes": "UmFpbg=="}}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "sig-1"}}},
                {"toolUse": {"toolUseId": "1", "name": "weather", "input": {"city": "Oslo"}}},
            ],
        },
        {"role": "user", "content": [{"toolResult": RESULT}, CACHE_POINT]},
    ],
    "toolConfig": TOOLS | {"toolChoice": {"auto": {}}},
    "inferenceConfig": {"maxTokens": 3000, "stopSequences": ["x"]},
    "additionalModelRequestFields": THINKING | {"unheard_of": 1},
    "requestMetadata": {"team": "a"},
}
CLAUDES_BODY = {
    "anthropic_version": "bedrock-2023-05-31",
    "anthropic_beta": ["a-beta"],
    "max_tokens": 9,
    "messages": [{"role": "user", "content": "Hi"}],
}


def on_claude(*replies, **route):
    return routed("anthropic", "claude-haiku-4-5", *replies, **route)


def ask(proxy, stream=False, messages=HI, **fields):
    return proxy.request("POST", f"/model/m/converse{'-stream' * stream}", {"messages": messages, **fields})


def events(answer):
    """As botocore reads them."""
    buffer = EventStreamBuffer()
    buffer.add_data(answer.body)
    return [
        (each.headers.get(":event-type") or each.headers[":exception-type"], json.loads(each.payload))
        for each in buffer
    ]


def test_a_request_becomes_claudes():
    proxy = on_claude(claude("ok"))
    answer = ask(proxy, **FULL_REQUEST)
    assert answer.changed == {"additionalModelRequestFields.unheard_of"}, answer.body
    question, turn, [result] = (message["content"] for message in proxy.sent["messages"])
    assert [block.get("text") for block in question] == [None, "[Document: notes]", "Rain"]
    assert (turn[0]["signature"], proxy.sent["thinking"]) == ("sig-1", THINKING["thinking"])
    assert (result["is_error"], result["content"][0]["text"]) == (True, '{"sky":"grey"}')
    assert result["cache_control"] == proxy.sent["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_another_providers_state_returns_to_it_and_never_reaches_bedrock():
    turn = ask(routed("google", "gemini-3.5-flash", gemini(*EVERY_PART)), toolConfig=TOOLS).json["output"]["message"]
    history = [*HI, turn, {"role": "user", "content": [{"toolResult": RESULT | {"toolUseId": "g1"}}]}]
    google = routed("google", "gemini-3.5-flash", gemini({"text": "ok"}))
    ask(google, messages=history, toolConfig=TOOLS)
    assert google.sent["contents"][1]["parts"][-1]["thoughtSignature"] == "c2ln"
    bedrock = routed("bedrock", CLAUDE, converse("ok"))
    assert ask(bedrock, messages=history, toolConfig=TOOLS).status == 200
    assert b"reasoningContent" not in bedrock.last.body


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"guardrailConfig": {"guardrailIdentifier": "g"}}, "guardrailConfig"),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, "toolConfig.tools: nova_grounding"),
        ({"inferenceConfig": {"maxTokens": "many"}}, "inferenceConfig.maxTokens"),
        ({"messages": [{"role": "user", "content": [{"picture": {}}]}]}, "messages[0].content[0].picture"),
        ({"messages": FULL_REQUEST["messages"][2:]}, "messages[0].content[0].toolResult.toolUseId"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(fields, named):
    answer = ask(on_claude(), **fields)
    assert answer.headers["x-amzn-errortype"] == "ValidationException" and answer.json["message"].startswith(named)


def test_an_overflow_has_the_words_of_bedrock_and_of_anthropic():
    refusal = as_json({"error": {"message": "This model's maximum context length is 8 tokens."}}, 400)
    message = ask(routed("mistral", "llm", refusal)).json["message"]
    assert message.startswith("Input is too long for requested model: prompt is too long")


@pytest.mark.parametrize("kind", ["anthropic", "bedrock"])
def test_a_broken_stream_ends_in_an_exception(kind):
    begun = [frame("messageStart", {"role": "assistant"}), frame("contentBlockDelta", {"delta": {"text": "A"}})]
    reply = as_frames(begun) if kind == "bedrock" else as_events(claude_events("A heron.")[:4])
    names = [name for name, _ in events(ask(routed(kind, CLAUDE, reply), stream=True))]
    assert (names[0], names[-1]) == ("messageStart", "internalServerException") and "messageStop" not in names


def test_the_body_passes_through_to_bedrock(stream):
    ending = {"stopReason": "guardrail_intervened", "trace": {"guardrail": {}}}
    proxy = routed("bedrock", CLAUDE, as_frames([frame("messageStop", ending)]) if stream else as_json(ending))
    body = FULL_REQUEST | {"guardrailConfig": {"guardrailIdentifier": "g"}}
    answer = ask(proxy, stream, **body)
    assert (proxy.sent, answer.changed, proxy.last.path) == (
        body,
        set(),
        f"/model/{CLAUDE}/converse{'-stream' * stream}",
    )
    assert (events(answer)[0][1] if stream else answer.json) == ending


def test_thinking_that_bedrock_refuses_is_left_out():
    refusal = as_json({"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}, 400)
    proxy = routed("bedrock", CLAUDE, refusal, as_json({"stopReason": "end_turn"}))
    assert ask(proxy, **FULL_REQUEST).status == 200
    assert [b"sig-1" in asked.body for asked in proxy.asked] == [True, False]


def test_a_body_for_claude_is_fitted_to_another_family():
    proxy = routed("bedrock", "meta.llama3-3-70b-instruct-v1:0", converse("ok"))
    answer = ask(proxy, system=FULL_REQUEST["system"], additionalModelRequestFields=THINKING)
    assert proxy.sent == {"system": [{"text": "Be brief."}], "messages": HI}
    assert answer.changed == {"additionalModelRequestFields", "cachePoint"}
    call = {"role": "assistant", "content": FULL_REQUEST["messages"][1]["content"][1:]}
    ask(proxy, messages=[*HI, call, {"role": "user", "content": [{"toolResult": RESULT}]}], toolConfig=TOOLS)
    assert b'"status"' not in proxy.last.body and b"The tool failed." in proxy.last.body


@pytest.mark.parametrize("kind", ["anthropic", "bedrock"])
def test_a_routes_fields_and_context_hold_on_both_ways(kind, tmp_path):
    (context := tmp_path / "context.txt").write_text("Ctx")
    reply = claude("ok") if kind == "anthropic" else converse("ok")
    proxy = routed(kind, CLAUDE, reply, defaults={"max_tokens": 77}, overrides={"stop": "END"}, context=str(context))
    assert ask(proxy, inferenceConfig={"stopSequences": ["x"]}).status == 200
    assert all(each in proxy.last.body for each in (b":77", b'["END"]', b'"Ctx"'))


def test_invoke_passes_through_only_to_a_claude():
    chunks = [{"bytes": base64.b64encode(json.dumps(each).encode()).decode()} for each in claude_events("A heron.")]
    proxy = routed("bedrock", CLAUDE, as_frames([frame("chunk", each) for each in chunks]))
    answer = proxy.request("POST", "/model/m/invoke-with-response-stream", CLAUDES_BODY)
    assert (proxy.sent, [payload for _, payload in events(answer)]) == (CLAUDES_BODY, chunks)
    nova = routed("bedrock", "amazon.nova-pro-v1:0", converse("ok"))
    assert nova.request("POST", "/model/m/invoke", CLAUDES_BODY).json["content"][0]["text"] == "ok"
    assert nova.last.path.endswith("/converse")


def test_another_models_own_body_goes_only_to_bedrock():
    body = {"prompt": "Hi", "max_gen_len": 9}
    proxy = routed("bedrock", "meta.llama3-3-70b-instruct-v1:0", as_json({"generation": "ok"}))
    assert (proxy.request("POST", "/model/m/invoke", body).json, proxy.sent) == ({"generation": "ok"}, body)
    assert "only Claude's" in on_claude().request("POST", "/model/m/invoke", body).json["message"]


@pytest.mark.parametrize(
    "given",
    [
        {"converse": {"messages": HI}},
        {"invokeModel": {"body": base64.b64encode(json.dumps(CLAUDES_BODY).encode()).decode()}},
    ],
)
def test_counting(given):
    proxy = on_claude(as_json({"input_tokens": 7}))
    assert proxy.request("POST", "/model/m/count-tokens", {"input": given}).json == {"inputTokens": 7}


def test_a_record_reads_as_a_conversation(stream):
    api = find_recorded("https://host.invalid/model/m/converse", {}).api
    prompt = Prompt(api, FULL_REQUEST)
    blocks = [block for at in range(len(prompt.items)) for block in prompt.blocks(at)]
    assert [block.kind for block in blocks] == ["text", "image", "other", "thinking", "call", "result"]
    assert (list(prompt.tools()), guess_endpoint(FULL_REQUEST).name) == (["weather"], "converse")
    reply = ask(on_claude(claude(thought("Hm"), "So.", use("weather", {"city": 1}))), stream, toolConfig=TOOLS)
    answer = read_answer(api, [payload for _, payload in events(reply)] if stream else [reply.json])
    assert [block.text.replace(" ", "") for block in answer.blocks] == ["Hm", "So.", '{"city":1}']
    assert answer.facts.finish_reason == "tool_calls"


JSON_FORMAT = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(CITY)}}}
FUZZED = {
    "converse-stream": FULL_REQUEST | {"outputConfig": {"textFormat": JSON_FORMAT, "effort": "low"}},
    "count-tokens": {"input": {"converse": FULL_REQUEST}},
    "invoke": fuzzing.REQUESTS["messages"] | {"anthropic_version": "bedrock-2023-05-31"},
}


def check_request(proxy, chance):
    action = chance.choice([*FUZZED, "converse-stream"])
    fuzzing.check_body(proxy, f"/model/m/{action}", FUZZED[action], chance)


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
    send = partial(ask, proxy, stream, toolConfig=TOOLS, inferenceConfig={"maxTokens": 9})
    for _ in range(25):
        fuzzing.check_mutated_reply(proxy, provider, send, chance)
