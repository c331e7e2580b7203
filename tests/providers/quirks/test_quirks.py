"""What the tables of quirks do to requests for Claude, Bedrock's families and OpenAI-compatible hosts."""

import json
import re

import pytest
from dragoman.providers.apis.chat.encode import CHAT
from dragoman.providers.core.changes import Changes
from dragoman.providers.core.request import Request, text_message
from dragoman.providers.fitting.capabilities import Capabilities
from dragoman.providers.fitting.fit import fit
from support.fakes import claude, converse, openai_host, thought, use
from support.offline import WEATHER, assistant, result, routed, system, user
from support.upstream import as_events, as_json

LONG = "Be exact. " * 2000
MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="}}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0xLjQKJSVFT0Y="}}
LOOP = [user("go"), assistant(None, ("a", "weather", {})), result("a", "rain")]


@pytest.fixture(params=["anthropic", "bedrock"])
def host(request):
    fake, prefix = (claude, "") if request.param == "anthropic" else (converse, "us.anthropic.")
    return lambda *blocks, model="claude-sonnet-4-5", **route: routed(
        request.param, prefix + model, fake(*blocks or ["ok"]), **route
    )


def function(schema, name="f", **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


def object_of(required=True, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required else []}


def answer_in(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


def sent_tools(proxy):
    tools = proxy.sent.get("tools") or [each["toolSpec"] for each in proxy.sent["toolConfig"]["tools"]]
    return [tool | {"schema": tool.get("input_schema") or tool["inputSchema"]["json"]} for tool in tools]


def blocks_and_marks(body):
    """The blocks of a request in either format, and the places of those that are marked."""
    blocks, marks = [], []
    for block in [*body.get("system", ()), *(each for turn in body["messages"] for each in turn["content"])]:
        if "cachePoint" not in block:
            blocks.append({name: value for name, value in block.items() if name != "cache_control"})
        if "cachePoint" in block or "cache_control" in block:
            marks.append(len(blocks) - 1)
    return blocks, marks


def test_each_turn_begins_as_the_last_did_and_marks_where_that_ended(host):
    proxy = host()
    many = [(f"c{n}", "weather", {}) for n in range(30)]
    history = [system(LONG), *LOOP]
    assert proxy.chat(history, tools=[WEATHER]).changed == set()
    for more in (
        [assistant(None, *many), *(result(call[0], "x") for call in many), {"role": "developer", "content": "Hurry."}],
        [assistant("Done."), user([{"type": "text", "text": "And this?"}, PDF])],
        [assistant("Read."), user("Thanks")],
    ):
        earlier, earlier_marks = blocks_and_marks(proxy.sent)
        history += more
        assert proxy.chat(history, tools=[WEATHER]).text == "ok"
        blocks, marks = blocks_and_marks(proxy.sent)
        assert blocks[: len(earlier)] == earlier
        assert marks[:2] == [0, earlier_marks[-1]] and marks[2] >= len(blocks) - 2


@pytest.mark.parametrize(
    ("messages", "route", "count"),
    [
        ([system(LONG), user("One question")], {}, 0),
        (LOOP, {}, 0),
        ([system(LONG), *LOOP], {"prompt_cache": "none"}, 0),
        ([system(LONG) | MARK, *LOOP], {}, 1),
        ([system(LONG), *LOOP], {"strict": True}, 3),
        ([system(LONG[:5000]), *LOOP], {"model": "claude-haiku-4-5"}, 0),
    ],
)
def test_when_marks_are_added(host, messages, route, count):
    proxy = host(**route)
    assert proxy.chat(messages, tools=[WEATHER]).changed == set()
    assert len(blocks_and_marks(proxy.sent)[1]) == count


@pytest.mark.parametrize(
    ("model", "marks"),
    [
        ("anthropic.claude-3-haiku-20240307-v1:0", []),
        ("anthropic.claude-3-5-sonnet-20240620-v1:0", []),
        ("meta.llama3-3-70b-instruct-v1:0", []),
        ("anthropic.claude-3-5-haiku-20241022-v1:0", [0, 1, 3]),
        ("amazon.nova-pro-v1:0", [0, 1]),
    ],
)
def test_bedrock_gets_cache_points_only_where_it_takes_them(model, marks):
    proxy = routed("bedrock", model, converse("ok"))
    assert proxy.chat([system(LONG), *LOOP], tools=[WEATHER]).text == "ok"
    assert blocks_and_marks(proxy.sent)[1] == marks


@pytest.mark.parametrize(("order", "marks"), [("text PDF", [0]), ("PDF text", [1]), ("PDF", [1])])
def test_a_documents_cache_point_moves(order, marks):
    proxy = routed("bedrock", "anthropic.claude-sonnet-4-6", converse("ok"))
    parts = [PDF | MARK if kind == "PDF" else {"type": "text", "text": "Read."} for kind in order.split()]
    assert proxy.chat([user(parts)]).text == "ok"
    assert blocks_and_marks(proxy.sent)[1] == marks


@pytest.mark.parametrize(
    ("model", "effort", "limit"),
    [("claude-sonnet-4-5", None, 32_000), ("claude-sonnet-4-5", "medium", 40_192), ("claude-3-5-haiku", None, 8192)],
)
def test_room_for_an_answer(host, model, effort, limit):
    proxy = host(model=model)
    assert proxy.chat(reasoning_effort=effort).changed == set()
    assert (proxy.sent.get("max_tokens") or proxy.sent["inferenceConfig"]["maxTokens"]) == limit


@pytest.mark.parametrize(
    ("schema", "count", "strict"),
    [
        (object_of(a={"type": "string"}), 25, 20),
        (object_of(False, **{name: {"type": "string"} for name in "abcde"}), 6, 4),
        (object_of(**{name: {"type": ["string", "null"]} for name in "abcde"}), 6, 3),
    ],
)
def test_tools_stay_strict_as_far_as_claude_compiles_them(host, schema, count, strict):
    proxy = host()
    answer = proxy.chat(tools=[function(schema, f"f{n}", strict=True) for n in range(count)])
    assert (answer.text, answer.changed) == ("ok", {"tools.strict"})
    assert [bool(tool.get("strict")) for tool in sent_tools(proxy)] == [True] * strict + [False] * (count - strict)


@pytest.mark.parametrize(
    ("given", "described"),
    [
        ({"pattern": "^(?!x)"}, "(?!x)"),
        ({"format": "uri-reference"}, "uri-reference"),
        ({"not": {"const": "aft"}}, "aft"),
        ({"maxLength": 3, "anyOf": [{"const": "a"}, {"minLength": 2}]}, "maxLength"),
    ],
)
def test_what_cannot_be_enforced_moves_into_the_description(host, given, described):
    proxy = host()
    schema = object_of(pattern={"type": "array", "items": {"type": "string", **given}})
    answer = proxy.chat(tools=[function(schema, strict=True)])
    [tool] = sent_tools(proxy)
    assert (answer.text, answer.changed, tool["strict"]) == ("ok", {"tools"}, True)
    assert described in tool["schema"]["properties"]["pattern"]["items"]["description"]


def test_a_union_at_a_tools_root_becomes_one_object(host):
    by_id = object_of(kind={"const": "id"}, id={"type": "integer"})
    by_name = object_of(kind={"const": "name"}, name={"type": "string"})
    proxy = host()
    answer = proxy.chat(tools=[function({"oneOf": [{"$ref": "#/$defs/id"}, by_name], "$defs": {"id": by_id}})])
    schema = sent_tools(proxy)[0]["schema"]
    assert (answer.changed, list(schema["properties"]), schema["required"]) == (
        {"tools"},
        ["kind", "id", "name"],
        ["kind"],
    )
    assert schema["properties"]["kind"] == {"anyOf": [{"const": "id"}, {"const": "name"}]}


def test_refused_property_names_are_restored_and_match_the_history(host, stream):
    tools = [function(object_of(**{"filter[id]": {}, "größe": {}, "page": {}}))]
    first = host()
    first.chat(tools=tools)
    odd, accented, _ = sent_tools(first)[0]["schema"]["required"]
    proxy = host(use("f", {odd: 10**30, accented: f'"{odd}": ', "page": odd}))
    history = [user("go"), assistant(None, ("a", "f", {"größe": 1})), result("a", "x")]
    answer = proxy.chat(history, tools=tools, stream=stream)
    assert answer.calls == [("f", {"filter[id]": 10**30, "größe": f'"{odd}": ', "page": odd})]
    assert f'"{accented}": 1' in json.dumps(proxy.sent["messages"])


def test_a_repeated_tool_an_address_and_a_temperature_beside_thinking(host):
    proxy = host(model="claude-sonnet-4-6")
    answer = proxy.chat(tools=[WEATHER, WEATHER], user="a@example.invalid", temperature=0.2, reasoning_effort="low")
    assert (answer.text, answer.changed, len(sent_tools(proxy))) == ("ok", {"tools", "temperature"}, 1)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ('```json\n{"a": "}```"}\n```', '{"a": "}```"}'),
        ("\n```\n[1]\n```\nAnything else?", "[1]"),
        ('Here it is:\n```json\n{"a": 1}\n```\nDone.', '{"a": 1}'),
        ('Sure: {"a": 1}', '{"a": 1}'),
        ('{"a": "\\\\"}\n\nNote: none.', '{"a": "\\\\"}'),
        ('[{"a": 1}]', '[{"a": 1}]'),
        ("I can't help with {that}.", "I can't help with {that}."),
    ],
)
def test_json_mode_gives_json_alone(host, stream, written, text):
    assert host(written).chat(response_format={"type": "json_object"}, stream=stream).text == text


def test_json_mode_keeps_a_remark_before_a_call(host, stream):
    proxy = host("Looking.", use("weather", {}))
    answer = proxy.chat(response_format={"type": "json_object"}, tools=[WEATHER], stream=stream)
    assert (answer.text, answer.calls) == ("Looking.", [("weather", {})])


@pytest.mark.parametrize(
    ("model", "enforces"),
    [
        ("claude-opus-4-6-v1", True),
        ("claude-haiku-4-5-20251001-v1:0", True),
        ("claude-opus-4-7", False),
        ("claude-next", False),
    ],
)
def test_structured_output_on_bedrock(model, enforces):
    proxy = routed("bedrock", f"us.anthropic.{model}", converse("{}"))
    schema = object_of(a={"type": "string"})
    answer = proxy.chat(tools=[function(schema, strict=True)], response_format=answer_in(schema))
    assert (b'"strict"' in proxy.last.body, b"textFormat" in proxy.last.body, not answer.changed) == (enforces,) * 3


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("openai.gpt-oss-120b-1:0", {"reasoning_effort": "high"}),
        ("global.openai.gpt-5.6-sol", {"reasoning": {"effort": "xhigh"}}),
        ("us.amazon.nova-2-lite-v1:0", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}),
        ("qwen.qwen3-32b-v1:0", {"reasoning_config": "high"}),
        ("us.amazon.nova-pro-v1:0", None),
    ],
)
def test_how_bedrocks_families_spell_effort(model, fields):
    proxy = routed("bedrock", model, converse("ok"))
    proxy.chat(reasoning_effort="xhigh")
    assert proxy.sent.get("additionalModelRequestFields") == fields and "outputConfig" not in proxy.sent


@pytest.mark.parametrize(
    ("model", "limit"), [("meta.llama3-1-8b-instruct-v1:0", 8192), ("amazon.nova-pro-v1:0", 10_000)]
)
def test_bedrocks_highest_limits(model, limit):
    proxy = routed("bedrock", model, converse("ok"))
    assert proxy.chat(max_tokens=32_000).changed == {"max_tokens"}
    assert proxy.sent["inferenceConfig"]["maxTokens"] == limit


@pytest.mark.parametrize(
    ("model", "turns"),
    [
        ("anthropic.claude-sonnet-4-6", ["toolResult toolResult", "text", "document text"]),
        ("openai.gpt-5.6-sol", ["toolResult toolResult image document text"]),
        ("mistral.pixtral-large-2502-v1:0", ["toolResult toolResult", "text", "image document text"]),
    ],
)
def test_what_shares_a_turn_with_results_on_bedrock(model, turns):
    proxy = routed("bedrock", model, converse("ok"), prompt_cache="none")
    calls = assistant(None, ("a", "weather", {}), ("b", "weather", {}))
    assert (
        proxy.chat([user("go"), calls, result("a", [IMAGE]), result("b", "x"), user([PDF])], tools=[WEATHER]).text
        == "ok"
    )
    assert [
        " ".join(kind for block in turn["content"] for kind in block) for turn in proxy.sent["messages"][2:]
    ] == turns
    assert proxy.last.body.count(b"iVBOR") == 1


def test_a_signature_goes_only_to_the_family_that_made_it():
    maker = routed("bedrock", "anthropic.claude-sonnet-4-6", converse(thought("Hm.", "sig-7"), "Hi"))
    said = maker.post("messages", model="m", messages=[user("go")], max_tokens=9).json["content"]
    history = [user("go"), {"role": "assistant", "content": said}, user("more")]
    for proxy in (maker, routed("bedrock", "amazon.nova-pro-v1:0", converse("ok"))):
        assert proxy.post("messages", model="m", messages=history, max_tokens=9).status == 200
        assert (b"sig-7" in proxy.last.body) == (proxy is maker)


def test_a_profiles_region_counts(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile work]\nregion = eu-north-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    settings = {"profile": "work", "region": None, "base_url": None}
    for region in ("eu-north-1", "ap-south-1"):
        proxy = routed("bedrock", "amazon.nova-pro-v1:0", converse("ok"), provider=settings)
        proxy.chat()
        assert proxy.hosts == [f"https://bedrock-runtime.{region}.amazonaws.com"]
        monkeypatch.setenv("AWS_REGION", "ap-south-1")


def test_mistral_gets_its_own_fields_ids_and_turns():
    proxy = routed("mistral", "mistral-small-latest", openai_host("ok"))
    called = assistant(None, ("toolu_01", "weather", {})) | {"refusal": None, "reasoning_content": "Hm."}
    history = [
        {"role": "developer", "content": "A"},
        system("B"),
        user("go"),
        called,
        result("toolu_01", "x"),
        system("C"),
    ]
    answer = proxy.chat(history, stream=True, seed=7, max_completion_tokens=5, user="u", store=False)
    sent = proxy.sent
    assert (answer.text, answer.tokens, answer.changed) == ("ok", (10, 5), {"messages"})
    assert sent | {"messages": None} == {
        "model": "mistral-small-latest",
        "stream": True,
        "random_seed": 7,
        "max_tokens": 5,
        "messages": None,
    }
    assert [each["role"] for each in sent["messages"]] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert sent["messages"][0]["content"] == "A\n\nB" and set(sent["messages"][2]) == {"role", "content", "tool_calls"}
    assert re.fullmatch(r"\w{9}", sent["messages"][3]["tool_call_id"])[0] == sent["messages"][2]["tool_calls"][0]["id"]


@pytest.mark.parametrize(
    ("kind", "quirks", "fields"),
    [
        ("openai", None, {"seed", "user"}),
        ("openai", {"like": "mistral"}, {"random_seed"}),
        ("openai", {"drop_fields": "user"}, {"seed"}),
        ("mistral", {"drop_fields": [], "rename_fields": {}}, {"seed", "user"}),
    ],
)
def test_a_route_overrides_a_hosts_row(kind, quirks, fields):
    proxy = routed(kind, "x", openai_host("ok"), quirks=quirks)
    proxy.chat(seed=1, user="u")
    assert set(proxy.sent) - {"model", "messages"} == fields


def test_a_strict_route_leaves_it_to_the_host_to_refuse_a_field():
    proxy = routed("gemini", "x", openai_host("ok"), strict=True)
    assert (proxy.chat(seed=1).changed, proxy.sent["seed"]) == (set(), 1)


def test_a_prefill_that_a_chat_host_may_not_continue_is_reported():
    changes = Changes()
    fit(Request([text_message("assistant", "{")], is_prefilled=True), Capabilities(CHAT), changes)
    assert set(changes.reasons) == {"messages"}


def test_what_a_host_lacks_is_done_by_the_proxy(stream):
    grok = routed("xai", "grok-4", openai_host("one END two"))
    assert grok.chat(stop=" END", stream=stream).text == "one" and "stop" not in grok.sent
    groq = routed("groq", "x", openai_host("a"))
    assert groq.chat(n=2, stream=stream).text == "aa" and len(groq.asked) == 2 and "n" not in groq.sent


def test_a_list_of_token_ids_is_one_prompt():
    host = routed("openai", "x", as_json({"choices": [{"text": "a"}]}), quirks={"several_choices": False})
    assert host.post("completions", model="m", prompt=[1, 2, 3]).status == 200
    assert host.sent["prompt"] == [1, 2, 3]


def test_deepseek_gets_a_schema_in_words_and_no_thinking_before_a_forced_call():
    proxy = routed("deepseek", "deepseek-v4-pro", openai_host("{}"))
    answer = proxy.chat(response_format=answer_in(object_of(age={})), tools=[WEATHER], tool_choice="required")
    assert answer.changed == {"response_format", "reasoning_effort"} and "age" in proxy.sent["messages"][0]["content"]
    assert (proxy.sent["response_format"], proxy.sent["thinking"]) == ({"type": "json_object"}, {"type": "disabled"})


def calling(beside, **in_call):
    call = {"id": "call_a", "type": "function", "function": {"name": "weather", "arguments": "{}"}, **in_call}
    message = {"role": "assistant", **beside, "tool_calls": [call]}

    def answer(asked):
        if asked.json.get("stream"):
            return as_events([{"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]}, "[DONE]"])
        return as_json({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    return answer


@pytest.mark.parametrize("translated", [False, True])
@pytest.mark.parametrize(
    ("kind", "reply", "placeholder"),
    [
        ("gemini", calling({}, extra_content={"google": {"thought_signature": "kept"}}), "skip_thought_signature"),
        ("deepseek", calling({"reasoning_content": "kept"}), "reasoning_content"),
    ],
)
def test_thinking_goes_back_through_a_client_that_drops_it(kind, reply, placeholder, translated, stream):
    proxy = routed(kind, "x", reply, quirks={"stop_sequences": False})
    options = {"tools": [WEATHER], "stream": stream, "stop": "END" if translated else None}
    assert proxy.chat(**options).finish == "tool_calls"
    turns = [[assistant(None, (call_id, "weather", {})), result(call_id, "x")] for call_id in ("call_a", "unknown")]
    proxy.chat([user("Hi"), *turns[0], *turns[1]], **options)
    assert '"kept"' in json.dumps(proxy.sent["messages"][1]) and placeholder in json.dumps(proxy.sent["messages"][3])


def test_a_stream_is_asked_for_usage_that_its_caller_does_not_see():
    proxy = routed("openai", "x", openai_host("ok"))
    answer = proxy.post("chat/completions", model="m", messages=[user("Hi")], stream=True)
    assert proxy.sent["stream_options"] == {"include_usage": True} and all(each["choices"] for each in answer.events)


def test_tokens_are_counted_by_claudes_hosts():
    direct = routed("anthropic", "claude-haiku-4-5", as_json({"input_tokens": 7}))
    aws = routed(
        "bedrock", "us.anthropic.claude-sonnet-4-6", as_json({"inputTokens": 7}), as_json({"message": "no"}, 403)
    )
    for proxy in (direct, aws):
        assert proxy.post("responses/input_tokens", model="m", input="Hi").json["input_tokens"] == 7
    assert set(direct.sent) == {"model", "messages"}
    assert aws.last.path == "/model/anthropic.claude-sonnet-4-6/count-tokens"
    assert aws.post("responses/input_tokens", model="m", input="Hi").headers["x-dragoman-token-count"] == "estimate"


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"type": ["string", "null"], "enum": ["a", None]}, {"enum": ["a", None]}),
        ({"allOf": [{"$ref": "#/$defs/A"}], "description": "d"}, {"$ref": "#/$defs/A", "description": "d"}),
        ({}, None),
        ({"type": "array", "prefixItems": [{"type": "string"}]}, None),
    ],
)
def test_shapes_that_claude_cannot_compile_are_restated_or_not_enforced(given, sent):
    schema = {"type": "object", "properties": {"a": given}, "required": ["a"], "$defs": {"A": {"type": "string"}}}
    proxy = routed("anthropic", "claude-sonnet-4-5", claude("ok"))
    answer = proxy.chat(tools=[{"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}])
    [tool] = proxy.sent["tools"]
    assert tool["input_schema"]["properties"]["a"] == (sent or given)
    assert ("strict" in tool, answer.changed) == ((True, set()) if sent else (False, {"tools.strict"}))


@pytest.mark.parametrize(("model", "kind"), [("claude-sonnet-4-6", "enabled"), ("claude-opus-4-7", "adaptive")])
def test_a_callers_budget_is_kept_where_the_model_takes_one(model, kind):
    proxy = routed("bedrock", f"us.anthropic.{model}", converse("ok"))
    thinking = {"type": "enabled", "budget_tokens": 2000}
    answer = proxy.post("messages", model="m", max_tokens=4000, messages=[user("Hi")], thinking=thinking)
    assert proxy.sent["additionalModelRequestFields"]["thinking"]["type"] == kind
    assert bool(answer.changed) == (kind == "adaptive")
