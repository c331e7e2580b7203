"""The tools and items that agents send to /v1/responses."""

import json
import random

import pytest
from openai.types.responses import CompactedResponse, Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support import fakes
from support.fakes import claude, claude_events, thought, use
from support.offline import routed, user
from support.upstream import as_events, as_json

EVENT = TypeAdapter(ResponseStreamEvent)
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /patch.+/"}
PATCH = {"type": "custom", "name": "patch", "format": GRAMMAR}
SEARCH = {"type": "tool_search", "execution": "client"}
WEB = {"type": "web_search"}
TRIGGER = {"type": "compaction_trigger"}


def function(name, **fields):
    return {"type": "function", "name": name, **fields}


def namespace(name, *tools, **fields):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools), **fields}


def on_claude(*replies, **route):
    return routed("anthropic", "claude-haiku-4-5", *(replies or [claude("ok")]), **route)


def respond(proxy, items="Hi", **fields):
    return proxy.post("responses", model="m", input=items, **fields)


def output_of(answer):
    """The SDK's types check every event on the way."""
    assert answer.status == 200, answer.body
    last = answer.events[-1]
    if "response" not in last:
        return Response.model_validate(last) and last["output"]
    assert EVENT.validate_python(last).type == "response.completed"
    for event in answer.events:
        if event["type"].startswith(("response.custom", "response.output_item.done")):
            EVENT.validate_python(event)
    return last["response"]["output"]


def offered(proxy):
    return [tool["name"] for tool in proxy.sent.get("tools", ())]


def blocks(proxy, kind):
    return [block for message in proxy.sent["messages"] for block in message["content"] if block["type"] == kind]


def test_a_custom_tool_takes_free_text_both_ways(stream):
    text = 'patch "a"\n\\b'
    proxy = on_claude(claude(use("patch", {"input": text})), claude("ok"))
    answer = respond(proxy, tools=[PATCH], stream=stream)
    [call] = output_of(answer)
    assert (call["type"], call["input"], answer.changed) == ("custom_tool_call", text, {"tools.format"})
    assert GRAMMAR["definition"].encode() in proxy.last.body
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "done"}
    respond(proxy, [user("Hi"), call, result], tools=[PATCH])
    assert blocks(proxy, "tool_use")[0]["input"] == {"input": text}


@pytest.mark.parametrize(
    "reply", [claude(use("patch", {"a": 1, "b": 2})), as_events(claude_events(use("patch", {}))[:3])]
)
def test_a_custom_call_without_its_input_is_never_done(reply):
    answer = respond(on_claude(reply), tools=[PATCH], stream=True)
    assert answer.status == 502 or answer.events[-1]["type"] == "response.failed"
    assert b"output_item.done" not in answer.body


def test_namespaces_give_distinct_legal_names_that_come_back_apart():
    callers_names = [(None, "a__b"), ("a", "b"), ("functions", "a__b"), ("mcp.x" * 20, "b"), ("functions", "c")]
    tools = [namespace(space, function(name)) if space else function(name) for space, name in callers_names]
    proxy = on_claude()
    respond(proxy, tools=tools)
    names = offered(proxy)
    assert len(set(names)) == 5 and (names[0], names[-1]) == ("a__b", "c") and max(map(len, names)) <= 64
    proxy.play(claude(*[use(name, {}) for name in names]), claude("ok"))
    calls = output_of(respond(proxy, tools=tools))
    assert [(call.get("namespace"), call["name"]) for call in calls] == callers_names
    results = [{"type": "function_call_output", "call_id": call["call_id"], "output": "1"} for call in calls]
    respond(proxy, [user("Hi"), *calls, *results], tools=tools)
    assert [block["name"] for block in blocks(proxy, "tool_use")] == names


def test_a_namespaces_description_is_sent_once():
    proxy = on_claude()
    respond(proxy, tools=[namespace("shelf", function("a"), function("b"), description="Lends books.")])
    assert proxy.last.body.count(b"Lends books.") == 1


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ({"type": "custom", "name": "patch"}, "patch"),
        (function("f", namespace="n"), "n__f"),
        (function("late"), "late"),
    ],
)
def test_tool_choice_names_any_kind_of_tool(choice, name):
    proxy = on_claude()
    respond(
        proxy,
        tools=[PATCH, SEARCH, namespace("n", function("f")), function("late", defer_loading=True)],
        tool_choice=choice,
    )
    assert proxy.sent["tool_choice"] == {"type": "tool", "name": name}


def test_a_deferred_tool_waits_for_the_clients_search(stream):
    late = namespace("n", function("late", defer_loading=True))
    proxy = on_claude(claude(use("tool_search", {"query": "late"})), claude("ok"))
    [call] = output_of(respond(proxy, tools=[SEARCH, late], stream=stream))
    assert (call["type"], call["arguments"], offered(proxy)) == ("tool_search_call", {"query": "late"}, ["tool_search"])
    found = {"type": "tool_search_output", "call_id": call["call_id"], "execution": "client", "tools": [late]}
    assert respond(proxy, [user("Hi"), call, found], tools=[SEARCH, late]).changed == set()
    assert offered(proxy) == ["tool_search", "n__late"] and "n__late" in json.dumps(blocks(proxy, "tool_result"))


def test_without_a_clients_search_deferred_tools_are_offered_at_once():
    proxy = on_claude()
    answer = respond(proxy, tools=[{"type": "tool_search"}, function("late", defer_loading=True)])
    assert (offered(proxy), answer.changed) == (["late"], {"tools.tool_search"})


@pytest.mark.parametrize(
    ("kind", "arguments", "field", "result"),
    [
        ("shell", {"commands": ["ls"]}, "action", {"output": [{"stdout": "ferns", "stderr": ""}]}),
        ("local_shell", {"command": ["ls"]}, "action", {"output": "ferns"}),
        ("apply_patch", {"type": "delete_file", "path": "a"}, "operation", {"status": "failed", "output": "ferns"}),
    ],
)
def test_built_in_tools_that_the_client_runs(kind, arguments, field, result, stream):
    proxy = on_claude(claude(use(kind, arguments)), claude("ok"))
    [call] = output_of(respond(proxy, tools=[{"type": kind}], stream=stream))
    assert call["type"] == f"{kind}_call" and arguments.items() <= call[field].items()
    given = {"type": f"{kind}_call_output", "call_id": call["call_id"], **result}
    assert respond(proxy, [user("Hi"), call, given], tools=[{"type": kind}]).changed == set()
    [block] = blocks(proxy, "tool_result")
    assert "ferns" in json.dumps(block) and block.get("is_error", False) == (kind == "apply_patch")


def test_hosted_tools_and_their_earlier_calls_are_left_out_and_reported():
    proxy = on_claude()
    mcp = {"type": "mcp", "server_label": "x", "authorization": "hidden"}
    items = [user("a"), {"type": "web_search_call", "id": "ws_1"}, {"role": "assistant", "content": "b"}, user("c")]
    answer = respond(proxy, items, tools=[WEB, mcp, function("f")])
    assert answer.changed == {"tools.web_search", "tools.mcp", "input.web_search_call"}
    assert offered(proxy) == ["f"] and b"hidden" not in answer.body


@pytest.mark.parametrize(
    ("fields", "strict"),
    [
        ({"tools": [WEB]}, False),
        ({"tools": [WEB, function("f")], "tool_choice": WEB}, False),
        ({"tools": [WEB, function("f")], "tool_choice": {"type": "allowed_tools", "tools": [WEB]}}, False),
        ({"tools": [WEB, function("f")]}, True),
    ],
)
def test_a_guess_never_passes_for_a_search(fields, strict):
    answer = respond(on_claude(strict=strict), **fields)
    assert answer.status == 400 and "web_search" in answer.error["message"]


def test_configuration_updates_apply_in_their_order():
    def update(**fields):
        return {"type": "configuration_update", **fields}

    proxy = routed("together", "x", fakes.openai_host("ok"))
    items = [
        user("Hi"),
        update(reasoning={"effort": "high"}, tools={"replace": [{"definition": function("c")}]}),
        update(tools={"add": [{"reference": function("a")}, {"definition": function("d")}], "remove": [function("c")]}),
    ]
    respond(proxy, items, tools=[function("a"), function("b")], reasoning={"effort": "low"})
    assert [tool["function"]["name"] for tool in proxy.sent["tools"]] == ["a", "d"]
    assert proxy.sent["reasoning_effort"] == "high"


def test_an_agents_message_and_an_output_without_a_call_are_the_users_turn():
    proxy = on_claude()
    content = [{"type": "encrypted_content", "encrypted_content": "Count."}]
    message = {"type": "agent_message", "author": "/a", "recipient": "/b", "content": content}
    respond(proxy, [message, {"type": "function_call_output", "name": "timer", "output": "Rang."}])
    texts = [block["text"] for block in blocks(proxy, "text")]
    assert texts == ["[Message from /a to /b]", "Count.", "[Output of the tool timer]", "Rang."]


def test_signed_reasoning_travels_in_its_item_without_a_store(stream):
    items = output_of(
        respond(on_claude(claude(thought("Hm.", "sig-7"), use("f", {}))), tools=[function("f")], stream=stream)
    )
    result = {"type": "function_call_output", "call_id": items[-1]["call_id"], "output": "1"}
    other_process = on_claude()
    respond(other_process, [user("Hi"), *items, result], tools=[function("f")], reasoning={"effort": "low"})
    assert blocks(other_process, "thinking") == [{"type": "thinking", "thinking": "Hm.", "signature": "sig-7"}]


def test_raw_reasoning_is_the_items_content():
    proxy = routed("triton", "llm", fakes.vllm_on_triton("<think>Hm.</think>ok"))
    reasoning, _ = output_of(respond(proxy))
    assert (reasoning["content"][0]["text"], reasoning["summary"][0]["text"]) == ("Hm.", "Hm.")


def test_inner_fields_are_reported_but_bookkeeping_is_not():
    proxy = on_claude(strict=True)
    part = {"type": "input_text", "text": "Hi", "weight": 2, "annotations": [{}]}
    item = {"role": "user", "content": [part], "name": "ann", "id": "msg_1", "status": "completed", "note": None}
    tool = function("f", output_schema={"type": "string"})
    answer = respond(proxy, [item], tools=[tool], client_metadata={"a": "b"}, prompt_cache_key="k")
    assert (answer.status, answer.changed) == (200, {"input.name", "input.content.weight", "tools.output_schema"})


TALK = [{"role": "developer", "content": "Be brief."}, user("A bird?"), {"role": "assistant", "content": "Long talk."}]


def test_a_triggered_compaction_replaces_the_stored_conversation(stream):
    proxy = on_claude(claude(thought("Hm."), "Herons."), claude("ok"))
    answer = respond(proxy, [*TALK, TRIGGER], tools=[function("f")], stream=stream)
    assert [item["type"] for item in output_of(answer)] == ["compaction"]
    assert proxy.sent["tool_choice"] == {"type": "none"}
    respond(proxy, previous_response_id=answer.events[-1].get("response", answer.events[-1])["id"])
    assert [word in proxy.last.body for word in (b"Be brief.", b"Herons.", b"Long talk.")] == [True, True, False]


def test_the_compact_endpoints_output_is_the_next_input_on_any_provider():
    compacted = on_claude(claude("Herons.")).post("responses/compact", model="m", input=TALK).json
    assert CompactedResponse.construct(**compacted).output[-1].type == "compaction"
    native = routed("openai", "x", as_json({"id": "resp_1", "output": []}))
    for proxy in (on_claude(), native):
        assert respond(proxy, compacted["output"]).status == 200
        assert [word in proxy.last.body for word in (b"Be brief.", b"Herons.", b"dgm")] == [True, True, False]


@pytest.mark.parametrize("reply", [claude("Her", stop="max_tokens"), claude(" "), claude("Let me.", use("f", {}))])
def test_a_summary_that_is_not_whole_is_a_failure(reply, stream):
    answer = respond(on_claude(reply), [*TALK, TRIGGER], tools=[function("f")], stream=stream)
    assert (answer.status, answer.error["code"]) == (502, "compaction_failed")


def test_another_services_compaction_is_named():
    answer = respond(on_claude(), [user("Hi"), {"type": "compaction", "id": "cmp_9", "encrypted_content": "gAAAAAB"}])
    assert (answer.status, answer.error["param"]) == (400, "input[1]") and "cmp_9" in answer.error["message"]


def test_input_tokens_counts_the_stored_history_too():
    proxy = routed("together", "x", fakes.openai_host("ok"))
    first = respond(proxy, "word " * 400).json["id"]
    alone, after = (
        proxy.post("responses/input_tokens", model="m", input="Hi", previous_response_id=previous).json
        for previous in (None, first)
    )
    assert alone["object"] == "response.input_tokens" and after["input_tokens"] > alone["input_tokens"] + 400
    assert len(proxy.asked) == 1


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (
            {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
            "context_length_exceeded",
        ),
        ({"type": "rate_limit_error", "message": "Slow down."}, "rate_limit_exceeded"),
        ({"code": "insufficient_quota", "message": "Pay."}, "insufficient_quota"),
    ],
)
def test_an_error_inside_a_stream_keeps_its_code(error, code):
    proxy = on_claude(as_events([*claude_events("abcdef")[:3], {"type": "error", "error": error}]))
    assert respond(proxy, stream=True).events[-1]["response"]["error"]["code"] == code


def test_naming_a_large_namespace_over_and_over_is_refused():
    tools = [namespace("n", *[function(f"f{number}") for number in range(300)])]
    choice = {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}] * 300}
    assert "at most" in respond(on_claude(), tools=tools, tool_choice=choice).error["message"]


def test_a_sound_reaches_a_chat_host():
    proxy = routed("together", "x", fakes.openai_host("ok"))
    respond(proxy, [user([{"type": "input_audio", "audio_url": "data:audio/mpeg;base64,SUQzBA=="}])])
    assert proxy.sent["messages"][0]["content"][0]["input_audio"] == {"data": "SUQzBA==", "format": "mp3"}


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def test_a_damaged_request_is_answered_or_refused():
    tools = [PATCH, SEARCH, WEB, {"type": "shell"}, namespace("n", function("f", defer_loading=True))]
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "configuration_update", "tools": {"add": [{"reference": PATCH}], "remove": [namespace("n")]}},
        {"type": "reasoning", "summary": [{"text": "b"}], "encrypted_content": "c"},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "tool_search_call", "call_id": "2", "arguments": {}},
        {"type": "function_call_output", "call_id": "1", "output": "d"},
        {"type": "tool_search_output", "call_id": "2", "tools": tools},
    ]
    choice = {"type": "allowed_tools", "tools": [PATCH]}
    intact = json.dumps({"input": items, "tools": tools, "tool_choice": choice, "text": {"format": {"type": "text"}}})
    proxy = on_claude(as_events(claude_events("ok")))
    chance = random.Random(1)
    statuses = set()
    for _ in range(400):
        body = json.loads(intact)
        container, key = chance.choice(list(places_in(body)))
        container[key] = chance.choice([None, 1, "", "namespace", "item_reference", [], [[]], [{}], {}, {"type": []}])
        statuses.add(proxy.post("responses", model="m", **body).status)
    assert statuses == {200, 400}


def test_an_earlier_call_may_spell_out_the_default_namespace():
    proxy = on_claude()
    call = {"type": "function_call", "call_id": "c", "name": "look", "namespace": "functions", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "x"}
    respond(proxy, [user("Hi"), call, output], tools=[function("look")])
    assert proxy.sent["messages"][1]["content"][0]["name"] == proxy.sent["tools"][0]["name"] == "look"


def test_a_sound_in_openais_form_is_translated():
    proxy = routed("vllm", "qwen", fakes.openai_host("ok"))
    sound = {"type": "input_audio", "input_audio": {"data": "UklGRiQAAABXQVZF", "format": "wav"}}
    assert respond(proxy, [user([sound])]).status == 200
    assert proxy.sent["messages"][0]["content"] == [sound]


@pytest.mark.parametrize("fields", [{"content": "Hm"}, {"summary": ["Hm"]}, {"summary": [{"text": "Hm"}]}])
def test_reasoning_may_be_a_bare_text(fields):
    proxy = routed("deepseek", "deepseek-v4-pro", fakes.openai_host("ok"), strict=True)
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "x"}
    respond(proxy, [user("Hi"), {"type": "reasoning", **fields}, call, output], tools=[function("look")])
    assert proxy.sent["messages"][1]["reasoning_content"] == "Hm"


@pytest.mark.parametrize(
    ("item", "changed"),
    [
        (
            user([{"type": "input_text", "text": "a", "id": "x"}]) | {"phase": "commentary", "status": "completed"},
            set(),
        ),
        (user([{"type": "input_text", "text": "a", "colour": "red"}]), {"input.content.colour"}),
        (user([{"type": "input_text", "text": "a"}]) | {"name": "Ann"}, {"input.name"}),
    ],
)
def test_a_field_inside_an_item_is_reported_unless_it_is_bookkeeping(item, changed):
    assert respond(on_claude(), [item]).changed == changed


def test_a_part_that_is_no_object_is_named():
    assert respond(on_claude(), [user(["a"])]).error["param"] == "input[0].content[0]"


def test_a_trigger_that_is_not_last_is_reported():
    answer = respond(on_claude(), [user("Hi"), TRIGGER, user("More")])
    assert answer.changed == {"input.compaction_trigger"}
    assert [item["type"] for item in output_of(answer)] == ["message"]
