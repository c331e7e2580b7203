"""What OpenAI-compatible hosts need beyond OpenAI's own format: fitting, state, refusals and honest counts."""

import base64
import json
import random

import pytest
from dragoman.providers.apis.chat.think_tags import ThinkTags
from support.fakes import claude, claude_events, openai_host, text
from support.native_fakes import call_item, message_item, reasoning_item, responses_host
from support.offline import WEATHER, Offline, assistant, random_cuts, result, routed, system, user
from support.upstream import as_events, as_json

OK = openai_host("ok")
TOOL = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
LOOP = [user("Go"), assistant(None, ("call_1", "weather", {})), result("call_1", "rain")]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0=", "filename": "a.pdf"}}
COUNT_HEADER = "x-dragoman-token-count"


def refusal(message, status=400, **fields):
    return as_json({"error": {"message": message, **fields}}, status)


def refusing(word, message, answer=OK, status=400):
    return lambda asked: refusal(message, status) if word.encode() in asked.body else answer(asked)


def chat_reply(*deltas, finish="stop", **headers):
    """It gives no usage."""

    def answer(asked):
        if asked.json.get("stream"):
            chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
            return as_events([*chunks, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, "[DONE]"])
        message = {}
        for name, value in (pair for delta in deltas for pair in delta.items()):
            message[name] = message[name] + value if name in message else value
        return as_json({"choices": [{"index": 0, "message": message, "finish_reason": finish}]}, **headers)

    return answer


def calling(name="weather"):
    return {
        "tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": {"name": name, "arguments": "{}"}}]
    }


def message(proxy, messages=None, **fields):
    return proxy.post("messages", model="m", max_tokens=99, messages=messages or [user("Go")], **fields)


def function(parameters, **fields):
    return {"type": "function", "function": {"name": "f", "parameters": parameters, **fields}}


def with_fallback(kind, first, second, **provider):
    providers = {name: {"type": kind, "base_url": f"http://up.invalid/{name}", **provider} for name in ("a", "b")}
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "a/x", "fallback": ["b/x"]}]})
    proxy.play(lambda asked: second(asked) if asked.path.startswith("/b") else first)
    return proxy


def test_a_long_tool_name_is_shortened_and_restored():
    proxy = routed("groq", "x", lambda asked: chat_reply(calling(asked.json["tools"][0]["function"]["name"]))(asked))
    assert message(proxy, tools=[TOOL | {"name": "n" * 100}]).json["content"][0]["name"] == "n" * 100
    assert len(proxy.sent["tools"][0]["function"]["name"]) == 64


@pytest.mark.parametrize(
    ("kind", "required", "strict"), [("azure", ["a"], True), ("azure", [], False), ("vllm", [], True)]
)
def test_strict_stays_where_the_host_can_enforce_it(kind, required, strict):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": required}
    proxy = routed(kind, "x", OK)
    answer = message(
        proxy,
        tools=[{"name": "f", "input_schema": schema, "strict": True}],
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    assert proxy.sent["tools"][0]["function"].get("strict", False) is strict
    assert proxy.sent["response_format"]["json_schema"]["strict"] is strict
    assert answer.changed == (set() if strict else {"tools.strict", "output_config"})


def test_a_schema_that_openai_refuses_is_restated():
    words = "Invalid schema for function 'f': In context=('properties', 'a'), array schema missing items."
    proxy = routed("openai", "x", refusal(words), OK)
    assert proxy.chat(tools=[function({"anyOf": [{"properties": {"a": {"type": "array"}}}]})]).text == "ok"
    sent = proxy.sent["tools"][0]["function"]["parameters"]
    assert (sent["type"], sent["properties"], "anyOf" in sent) == (
        "object",
        {"a": {"type": "array", "items": {}}},
        False,
    )


def test_json_mode_is_also_asked_for_in_words():
    proxy = routed("openai", "x", responses_host(message_item("{}")), provider={"api": "responses"})
    proxy.chat(response_format={"type": "json_object"})
    assert "JSON" in proxy.sent["input"][0]["content"]


@pytest.mark.parametrize("quirks", [{}, {"several_choices": False}], ids=["passed", "translated"])
@pytest.mark.parametrize(
    ("messages", "sent"),
    [([system("A")], ["A", "Begin."]), ([user("A"), assistant(""), user("")], ["A", "(empty)"])],
)
def test_turns_are_never_empty_and_one_is_the_users(quirks, messages, sent):
    proxy = routed("zai", "x", OK, quirks=quirks)
    proxy.chat(messages, n=2)
    assert [each["content"] for each in proxy.sent["messages"]] == sent


def test_files_take_the_hosts_form():
    proxy = routed("mistral", "x", OK)
    proxy.chat([user([PDF])])
    assert proxy.sent["messages"][0]["content"][0]["document_url"] == PDF["file"]["file_data"]
    proxy = routed("groq", "x", OK)
    assert (proxy.chat([user([PDF])]).status, proxy.asked) == (400, [])
    proxy.chat(
        [
            user(
                [
                    {
                        "type": "file",
                        "file": {"file_data": f"data:text/plain;base64,{base64.b64encode(b'Tides').decode()}"},
                    }
                ]
            )
        ]
    )
    assert proxy.sent["messages"][0]["content"] == [{"type": "text", "text": "Tides"}]


def test_a_value_that_the_host_lacks_is_dropped():
    proxy = routed("groq", "x", OK)
    assert proxy.chat(service_tier="priority").changed == {"service_tier"}
    assert proxy.chat(service_tier="flex").changed == set()
    assert proxy.sent["service_tier"] == "flex"


@pytest.mark.parametrize(("model", "marks"), [("anthropic/claude-sonnet-4.6", 2), ("meta-llama/x", 0)])
def test_cache_marks_reach_claude_on_openrouter(model, marks):
    mark = {"cache_control": {"type": "ephemeral"}}
    proxy = routed("openrouter", model, OK)
    message(proxy, [user([text("Go") | mark])], tools=[TOOL | mark])
    assert proxy.last.body.count(b"cache_control") == marks


DETAILS = [
    {"type": "reasoning.text", "index": 0, "text": "Hm"},
    {"type": "reasoning.text", "index": 0, "signature": "s"},
]


@pytest.mark.parametrize(
    ("kind", "model", "said", "wanted"),
    [
        ("groq", "openai/gpt-oss-120b", [{"reasoning": "Hm"}], {"reasoning": "Hm"}),
        ("zai", "glm-5", [{"reasoning_content": "Hm"}], {"reasoning_content": "Hm"}),
        ("minimax", "x", [{"content": "<thi"}, {"content": "nk>Hm</think>"}], {"content": "<think>Hm</think>\n\n"}),
        (
            "mistral",
            "magistral-small",
            [{"content": [{"type": "thinking", "thinking": [text("Hm")]}]}],
            {"content": [{"type": "thinking", "thinking": [text("Hm")]}]},
        ),
        (
            "openrouter",
            "x",
            [{"reasoning_details": [each]} for each in DETAILS],
            {"reasoning_details": [DETAILS[0] | DETAILS[1]]},
        ),
    ],
)
def test_reasoning_goes_back_in_the_hosts_form(kind, model, said, wanted, stream):
    proxy = routed(kind, model, chat_reply(*said, calling()))
    assert proxy.chat("Go", tools=[WEATHER], stream=stream).text == ""
    proxy.chat(LOOP, tools=[WEATHER])  # this caller has dropped it
    assert wanted.items() <= proxy.sent["messages"][1].items()

    proxy = routed(kind, model, chat_reply(*said, calling()))
    content = message(proxy, tools=[TOOL]).json["content"]
    answer = {"type": "tool_result", "tool_use_id": "call_1", "content": "rain"}
    message(proxy, [user("Go"), assistant(content), user([answer])], tools=[TOOL])
    assert wanted.items() <= proxy.sent["messages"][1].items()


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("\n<think>a < b</thin</think>\n\nc </think>", ("a < b</thin", "c </think>")),
        ("<think>cut </th", ("cut </th", "")),
        (" <thing> <think>", ("", " <thing> <think>")),
        ("<th", ("", "<th")),
    ],
)
def test_think_tags_are_read_however_they_are_cut(written, wanted):
    for seed in range(30):
        tags = ThinkTags()
        pairs = [*map(tags.feed, random_cuts(written, random.Random(seed))), tags.end()]
        assert tuple(map("".join, zip(*pairs, strict=True))) == wanted


def test_kimi_reads_ids_in_its_own_form():
    proxy = routed("openai", "moonshotai/Kimi-K2.6", OK)
    proxy.chat([*LOOP, *LOOP[1:]], tools=[WEATHER])
    ids = [each.get("tool_call_id") or each["tool_calls"][0]["id"] for each in proxy.sent["messages"][1:]]
    assert ids == ["functions.weather:0"] * 2 + ["functions.weather:1"] * 2


def test_a_route_names_the_field_for_reasoning(stream):
    for quirks in ({}, {"stop_sequences": False}):  # passed through, and translated
        proxy = routed("vllm", "x", chat_reply({"reasoning_content": "Hm"}), reasoning_field="reasoning", quirks=quirks)
        body = proxy.chat(stream=stream, stop="END").body
        assert b'"reasoning":"Hm"' in body and b"reasoning_content" not in body


def test_refused_state_is_left_out_of_a_body_that_passes_through():
    host = refusing("c2VhbGVk", "The encrypted content could not be verified.", responses_host(message_item("ok")))
    proxy = routed("openai", "x", host, provider={"responses": True})
    output = {"type": "function_call_output", "call_id": "call_1", "output": "rain"}
    answer = proxy.post("responses", model="m", store=False, input=[user("Go"), reasoning_item(), call_item(), output])
    assert (answer.status, len(proxy.sent["input"]), "id" in proxy.sent["input"][1]) == (200, 3, False)

    proxy = routed("anthropic", "x", refusing("sig", "Invalid `signature` in `thinking` block", claude("ok")))
    thought = {"type": "thinking", "thinking": "Hm", "signature": "sig"}
    answer = message(proxy, [user("Go"), assistant([thought, text("So")]), user("On")])
    assert answer.status == 200 and answer.changed


@pytest.mark.parametrize("words", ["Image input is not enabled for this model", "Could not process image"])
def test_an_agent_goes_on_without_a_refused_image(words):
    proxy = routed("vllm", "x", refusing("image_url", words))
    answer = proxy.chat([*LOOP, user([IMAGE])], tools=[WEATHER])
    assert (answer.text, answer.changed) == ("ok", {"messages"})
    assert "image that was here is left out" in proxy.sent["messages"][-1]["content"]
    asked = proxy.chat([user([IMAGE])], tools=[WEATHER])
    assert (asked.status, asked.error["message"]) == (400, words)


def test_an_agent_goes_on_without_media_that_a_text_model_cannot_take():
    proxy = routed("vllm", "x", OK, template="chatml", tools="hermes")
    assert proxy.chat([*LOOP, user([IMAGE, PDF])], tools=[WEATHER]).text == "ok"
    assert proxy.sent["prompt"].count("is left out") == 2


def test_a_field_that_was_refused_beside_another_stays_in_other_requests():
    def host(asked):
        return refusal("Unknown parameter: 'seed'.") if {"seed", "tools"} <= asked.json.keys() else OK(asked)

    proxy = routed("openai", "x", host)
    assert proxy.chat(seed=1, tools=[WEATHER]).changed == {"seed"}
    assert proxy.chat(seed=1).changed == set()


def test_a_misplaced_field_teaches_nothing():
    def host(asked):
        is_misplaced = any("name" in each for each in asked.json["messages"] if each["role"] == "tool")
        return refusal("messages.2.tool.name: Extra inputs are not permitted") if is_misplaced else OK(asked)

    proxy = routed("openai", "x", host)
    assert proxy.chat([*LOOP[:2], LOOP[2] | {"name": "weather"}]).text == "ok"
    proxy.chat([user("Hi") | {"name": "Ada"}])
    assert proxy.sent["messages"][0]["name"] == "Ada"


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
CREATED = {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
FAILED = {"type": "response.failed", "response": {"id": "resp_1", "error": {"code": "server_error", "message": "No"}}}
ROLE = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
GAVE_UP = {"choices": [{"index": 0, "delta": {}, "finish_reason": "network_error"}]}


@pytest.mark.parametrize(
    ("kind", "endpoint", "first", "second"),
    [
        ("anthropic", "messages", as_events([next(iter(claude_events("no"))), OVERLOADED]), claude("ok")),
        ("openai", "responses", as_events([CREATED, FAILED]), responses_host(message_item("ok"))),
        ("zai", "chat/completions", as_events([ROLE, GAVE_UP]), OK),
        ("groq", "chat/completions", refusal("Request too large", 413, code="rate_limit_exceeded"), OK),
    ],
)
def test_trouble_before_any_output_falls_back(kind, endpoint, first, second):
    proxy = with_fallback(kind, first, second)
    fields = (
        {"input": [user("Go")], "store": False}
        if endpoint == "responses"
        else {"messages": [user("Go")], "max_tokens": 9}
    )
    answer = proxy.post(endpoint, model="m", stream=True, **fields)
    assert answer.headers["x-dragoman-fallback"] == "b/x"
    assert b'"ok"' in answer.body and b"Busy" not in answer.body


@pytest.mark.parametrize(
    ("words", "status"),
    [("Failed to parse messages: Missing 'role' in message", 400), ("Failed to parse input at pos 7", 500)],
)
def test_llama_servers_500_for_a_callers_mistake_is_a_400(words, status):
    assert routed("openai", "x", refusal(words, 500)).chat().status == status


def test_a_llama_server_is_known_by_its_reply():
    proxy = routed("openai", "x", chat_reply({"content": "ok"}, server="llama.cpp"))
    choice = {"type": "function", "function": {"name": "f"}}
    assert proxy.chat(tools=[WEATHER, function({})], tool_choice=choice).status == 200
    assert (proxy.sent["tools"], proxy.sent["tool_choice"]) == ([function({})], "required")
    proxy.post("responses", model="m", input="Hi")
    assert [asked.path for asked in proxy.asked] == ["/chat/completions"] * 3


def anthropic_without_usage(asked):
    if not asked.json.get("stream"):
        return as_json({"type": "message", "content": [text("ok")], "stop_reason": "end_turn"})
    start = {"type": "message_start", "message": {"content": []}}
    return as_events([start, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}])


@pytest.mark.parametrize(
    ("kind", "host"), [("vllm", chat_reply({"content": "ok"})), ("anthropic", anthropic_without_usage)]
)
def test_a_messages_caller_gets_an_estimate_that_is_called_one(kind, host, stream):
    answer = message(routed(kind, "x", host), [user("word " * 800)], stream=stream)
    assert 900 < answer.events[-2 if stream else 0]["usage"]["input_tokens"] < 1100
    assert answer.headers.get(COUNT_HEADER) == "estimate" or f": {COUNT_HEADER}: estimate".encode() in answer.body


@pytest.mark.parametrize(("scores", "status"), [([None, -1.5, -0.5], 200), ([-0.5], 400), (None, 400)])
def test_a_prompt_that_the_host_did_not_score_is_a_400(scores, status):
    choice = {"index": 0, "text": "A b c", "logprobs": {"token_logprobs": scores}, "finish_reason": "length"}
    proxy = routed("vllm", "x", as_json({"choices": [choice]}))
    assert proxy.post("completions", model="m", prompt="A b", echo=True, logprobs=1, max_tokens=1).status == status


def test_token_ids_become_text_where_the_route_has_a_tokenizer(tmp_path):
    model = {"type": "WordLevel", "vocab": {"ebb": 0, "flow": 1}, "unk_token": "ebb"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    proxy = routed("vllm", "x", OK, tokenizer=str(tmp_path / "tokenizer.json"))
    assert proxy.post("completions", model="m", prompt=[[0, 1], [1]]).text == "okok"
    assert [asked.json["prompt"] for asked in proxy.asked] == ["ebb flow", "flow"]
    assert [proxy.post("completions", model="m", prompt=ids).status for ids in ([0], [7], [[0], "a"])] == [
        200,
        400,
        400,
    ]
    assert "tokenizer" in routed("bedrock", "x").post("completions", model="m", prompt=[0]).error["message"]


@pytest.mark.parametrize(("shared", "status"), [([], 404), (["vs_*"], 200)])
def test_a_vector_store_is_its_first_users(shared, status):
    provider = {"type": "openai", "base_url": "http://up.invalid", "responses": True, "shared_ids": shared}
    proxy = Offline(
        {"providers": {"up": provider}, "client_keys": [{"key": f"key-of-{each}", "name": each} for each in "ab"]}
    )
    proxy.play(as_json({"id": "resp_1", "status": "completed", "output": []}))
    tools = [{"type": "file_search", "vector_store_ids": ["vs_1"]}]
    statuses = [
        proxy.post(
            "responses", {"authorization": f"Bearer key-of-{each}"}, model="up/x", input="Hi", tools=tools
        ).status
        for each in "aba"
    ]
    assert statuses == [200, status, 200]


def test_an_unknown_host_is_not_trusted_with_a_conversation():
    first = as_json({"id": "resp_1", "status": "completed", "output": [message_item("Six")]})
    proxy = routed("openai", "x", first, OK)
    proxy.post("responses", model="m", input="High water?")
    proxy.post("responses", model="m", input="And low?", previous_response_id="resp_1")
    assert [each["content"] for each in proxy.sent["messages"]] == ["High water?", "Six", "And low?"]


@pytest.mark.parametrize("quirks", [{}, {"stop_sequences": False}], ids=["passed", "translated"])
def test_reasoning_under_a_counted_id_goes_back_to_its_own_conversation(quirks, stream):
    call = {"index": 0, "id": "functions.weather:0", "function": {"name": "weather", "arguments": "{}"}}
    replies = [chat_reply({"reasoning_content": city, "tool_calls": [call]}) for city in ("Oslo", "Rome")]
    proxy = routed("moonshot", "kimi-k2.6", *replies, OK, quirks=quirks)
    fields = {"stream": stream, "tools": [WEATHER], "stop": "END"}
    for city in ("Oslo", "Rome"):
        proxy.chat(city, **fields)
    for city, reasoning in (("Oslo", "Oslo"), ("Rome", "Rome"), ("Bern", " ")):
        proxy.chat([user(city), assistant(None, (call["id"], "weather", {})), result(call["id"], "rain")], **fields)
        assert proxy.sent["messages"][1]["reasoning_content"] == reasoning
