"""Anthropic's Messages API as the caller's format."""

import base64
import json
import random

import pytest
from dragoman.providers.apis import guess_endpoint
from dragoman.providers.apis.messages.parse import parse_messages
from dragoman.providers.apis.messages.write import MessagesWriter, ReplyOptions
from dragoman.providers.core.changes import Changes
from dragoman.providers.core.events import CallArguments, CallEnd, CallStart, Finish, Reasoning, Signature, Text, Usage
from dragoman.providers.core.request import ProviderState
from support.fakes import (
    claude_error,
    claude_events,
    converse,
    openai_host,
    pieces_of,
    text,
    thought,
    use,
    vllm_on_triton,
)
from support.native_fakes import message_item, reasoning_item, responses_host
from support.offline import routed, user
from support.upstream import as_events, as_json

BEDROCK_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
TOOL = {"name": "f", "input_schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
MARK = {"cache_control": {"type": "ephemeral"}}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
DELTA_FIELDS = {"text": "text", "thinking": "thinking", "tool_use": "partial_json"}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def result(content, call_id="toolu_1", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def compatible(*replies, **route):
    return routed("openai", "qwen", *(replies or [openai_host("ok")]), provider={"responses": False}, **route)


def native(*replies, **route):
    return routed("anthropic", "claude-opus-5-6", *(replies or [as_json(WHOLE)]), **route)


WHOLE = {"content": [text("ok")], "stop_reason": "end_turn", "usage": {"input_tokens": 3, "output_tokens": 1}}


def ask(proxy, messages="Hi", headers=None, **fields):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return proxy.post("messages", headers, **{"model": "m", "max_tokens": 4000, "messages": messages} | fields)


def assembled(events):
    """The message of a stream, which must keep the order that the SDKs rely on."""
    start, *middle, delta, stop = [event for event in events if event["type"] != "ping"]
    assert (start["type"], delta["type"], stop["type"]) == ("message_start", "message_delta", "message_stop")
    blocks = []
    is_open = False
    for event in middle:
        assert is_open == (event["type"] != "content_block_start")
        is_open = event["type"] != "content_block_stop"
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
            pieces = []
        elif event["type"] == "content_block_stop":
            if blocks[-1]["type"] == "tool_use":
                blocks[-1]["input"] = json.loads("".join(pieces))
            elif pieces:
                blocks[-1][blocks[-1]["type"]] = "".join(pieces)
        elif event["delta"]["type"] == "signature_delta":
            blocks[-1]["signature"] = event["delta"]["signature"]
        else:
            pieces.append(event["delta"][DELTA_FIELDS[blocks[-1]["type"]]])
        assert event["index"] == len(blocks) - 1
    assert not is_open
    return start["message"] | delta["delta"] | {"content": blocks, "usage": delta["usage"]}


def message_of(answer):
    assert answer.status == 200, answer.body
    return assembled(answer.events) if "event-stream" in answer.headers["content-type"] else answer.json


def written(events, stream, earlier_ids=(), shows_thinking=True):
    writer = MessagesWriter("m", ReplyOptions(frozenset(earlier_ids), shows_thinking))
    try:
        next(writer.conclude(events, stream))
    except StopIteration as stop:
        body = stop.value
    if not stream:
        return json.loads(body)
    return assembled([json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: ")])


def call(call_id="c1", arguments="{}", state=None):
    return [CallStart(call_id, "f", state), CallArguments(call_id, arguments), CallEnd(call_id)]


def types_in(message):
    return [block["type"] for block in message["content"]]


def test_a_tool_loop_on_bedrock_keeps_signatures_marks_and_the_budget(stream):
    replies = converse(thought("Hm."), "Looking.", use("f", {"n": 2})), converse("Four.")
    proxy = routed("bedrock", BEDROCK_CLAUDE, *replies)
    fields = {"tools": [TOOL], "thinking": {"type": "enabled", "budget_tokens": 1500}, "stream": stream}
    first = message_of(ask(proxy, **fields))
    assert (types_in(first), first["stop_reason"]) == (["thinking", "text", "tool_use"], "tool_use")
    assert (first["content"][0]["thinking"], first["content"][2]["input"]) == ("Hm.", {"n": 2})

    failed = result([text("It broke."), IMAGE], is_error=True, **MARK)
    second = message_of(ask(proxy, [user("Hi"), said(*first["content"]), user([failed])], **fields))
    assert second["content"] == [text("Four.")] and second["id"] != first["id"]
    _, turn, results = proxy.sent["messages"]
    assert turn["content"][0] == {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig-1"}}}
    assert results["content"][0]["toolResult"]["status"] == "error" and "cachePoint" in results["content"][1]
    assert proxy.sent["additionalModelRequestFields"]["thinking"] == fields["thinking"]


def test_a_signature_goes_to_no_other_provider():
    of_bedrock = message_of(ask(routed("bedrock", "deepseek.r1-v1:0", converse(thought("Hm.", "sig-aws"), "Yes."))))
    of_triton = message_of(
        ask(routed("triton", "llm", vllm_on_triton("<think>Hm.</think>Yes."), tools="hermes"), tools=[TOOL])
    )
    assert types_in(of_bedrock) == types_in(of_triton) == ["thinking", "text"]
    claudes = said(thought("Hm.", "sig-own"), text("Yes."))
    history = [
        user("1"),
        said(*of_bedrock["content"]),
        user("2"),
        said(*of_triton["content"]),
        user("3"),
        claudes,
        user("4"),
    ]

    proxy = native()
    assert ask(proxy, history).changed == {"messages.thinking"}
    assert proxy.sent["messages"][1::2] == [said(text("Yes.")), said(text("Yes.")), claudes]
    proxy = compatible()
    assert ask(proxy, history).status == 200 and b"sig-" not in proxy.last.body and b"dgm1" not in proxy.last.body


def test_state_of_calls_and_of_reasoning_comes_back_where_it_was(stream):
    of_call = ProviderState("gemini", {"thoughtSignature": "abc"})
    of_reasoning = ProviderState("responses", {"encrypted_content": "xyz"})
    events = [Reasoning("Hm."), Signature(of_reasoning), Text("So."), *call(state=of_call), Finish("tool_calls")]
    reply = written(events, stream)
    body = {"messages": [user("Hi"), said(*reply["content"]), user([result("1", "c1")])]}
    turn = parse_messages(body, Changes()).request.messages[1]
    assert [thinking.state for thinking in turn.thinking] == [of_reasoning] and turn.calls[0].state == of_call


def test_no_thinking_block_follows_the_answer_and_no_text_block_is_blank(stream):
    late = Signature(ProviderState("gemini", {"thoughtSignature": "abc"}))
    assert types_in(written([Text("Yes."), late, Finish("stop")], stream)) == ["text"]
    assert types_in(written([Text("So."), late, *call(), Finish("tool_calls")], stream)) == [
        "text",
        "thinking",
        "tool_use",
    ]
    assert types_in(written([Reasoning("a"), Text("\n\n"), *call(), Finish("tool_calls")], stream)) == [
        "thinking",
        "tool_use",
    ]
    assert written([Text(" "), Text("a"), Finish("stop")], stream)["content"] == [text(" a")]
    assert types_in(written([Reasoning("a"), Text("b"), Finish("stop")], stream, shows_thinking=False)) == ["text"]


def test_claudes_own_blocks_come_as_they_are(stream):
    blocks = [thought("", "sig-1"), {"type": "redacted_thinking", "data": "abc"}]
    events = [Signature(ProviderState("messages", block)) for block in blocks]
    assert written([*events, Finish("stop")], stream)["content"] == blocks


def test_call_ids_are_new_to_the_conversation_and_legal(stream):
    events = [*call("call_0"), *call("functions.f:1"), *call("fine"), *call("fine"), Finish("tool_calls")]
    ids = [block["id"] for block in written(events, stream, earlier_ids=["call_0"])["content"]]
    assert len(set(ids)) == 4 and ids[2] == "fine" and all(ids[at].startswith("toolu_") for at in (0, 1, 3))


def test_usage_leaves_the_cache_out_and_a_stop_sequence_is_named(stream):
    usage = written([Finish("length", Usage(100, 5, cached=60, cache_write=30))], stream)["usage"]
    assert usage == {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
        "output_tokens": 5,
    }
    proxy = routed("triton", "llm", vllm_on_triton("one END two"), template="chatml")
    reply = message_of(ask(proxy, stop_sequences=["END"], stream=stream))
    assert (reply["content"], reply["stop_reason"], reply["stop_sequence"]) == ([text("one ")], "stop_sequence", "END")


def test_a_call_with_broken_input_is_a_failure(stream):
    broken = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"path": "/'}}
    choice = {"delta": {"tool_calls": [broken]}, "message": {"tool_calls": [broken]}, "finish_reason": "tool_calls"}
    reply = as_events([{"choices": [choice]}, "[DONE]"]) if stream else as_json({"choices": [choice]})
    last = ask(compatible(reply, retries=0), tools=[TOOL], stream=stream).events[-1]
    assert (last["type"], last["error"]["type"]) == ("error", "api_error")


@pytest.mark.parametrize("size", [1, 2, 5, 200])
def test_an_odd_value_in_a_calls_input_costs_only_that_value(stream, size):
    arguments = r'{"a": [-1, -Infinity, NaN], "b": "cut \ud83d, whole \ud83d\ude00", "c": "\" NaN \\ud83d"}'
    pieces = [CallArguments("c", piece) for piece in pieces_of(arguments, size)]
    [block] = written([CallStart("c", "f"), *pieces, CallEnd("c"), Finish("tool_calls")], stream)["content"]
    assert block["input"] == {"a": [-1, None, None], "b": "cut \ufffd, whole \U0001f600", "c": '" NaN \\ud83d'}


def test_a_calls_input_is_streamed_as_it_comes():
    writer = MessagesWriter("m", ReplyOptions())
    writer.stream([CallStart("c", "f"), CallArguments("c", '{"text": "N')])
    assert b'"partial_json":"No, I-beams"' in writer.stream([CallArguments("c", "o, I-beams")])


def test_a_plain_question_gets_no_block_of_thinking_without_text(stream):
    host = responses_host(reasoning_item(summary=""), message_item("Yes."))
    proxy = routed("openai", "gpt-5.5", host, provider={"api": "responses"})
    for fields in ({}, {"thinking": {"type": "disabled"}}):
        assert types_in(message_of(ask(proxy, stream=stream, **fields))) == ["text"]
    for fields in ({"tools": [TOOL]}, {"thinking": {"type": "adaptive"}}):
        assert types_in(message_of(ask(proxy, stream=stream, **fields))) == ["thinking", "text"]


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        {"output_config": {"effort": "high"}},
        {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
    ],
)
def test_a_change_is_reported_under_the_callers_name_for_the_field(fields):
    [name] = fields
    nova = ("bedrock", "us.amazon.nova-pro-v1:0", converse("{}"))
    assert ask(routed(*nova), **fields).changed == {name}
    assert ask(routed(*nova, strict=True), **fields).error["message"].startswith(f"{name}: ")


def test_a_whole_number_with_a_decimal_point_is_sent_as_an_integer():
    proxy = routed("bedrock", BEDROCK_CLAUDE, converse("ok"))
    ask(proxy, max_tokens=4000.0, thinking={"type": "enabled", "budget_tokens": 1500.0})
    assert b'"maxTokens":4000}' in proxy.last.body and b'"budget_tokens":1500}' in proxy.last.body
    ask(proxy, top_k=20.0)
    assert b'"top_k":20}' in proxy.last.body


def test_what_another_provider_gets():
    proxy = compatible()
    note = {
        "type": "document",
        "title": "Note",
        "source": {"type": "text", "media_type": "text/plain", "data": "Herons."},
    }
    history = [
        user([note, IMAGE]),
        {"role": "system", "content": "Gone.", "clear_at": "next_user_message"},
        said(use("f", {"n": 1})),
        user([text("Also"), result("It broke.", is_error=True)]),
        {"role": "system", "content": "Be brief.", "output_config": {"effort": "low"}},
    ]
    answer = ask(
        proxy,
        history,
        system=[text("x-anthropic-billing-header: cch=1"), text("Rules.")],
        tools=[TOOL],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "u" * 200},
        novelty=1,
    )
    sent = proxy.sent
    assert "novelty" in answer.changed and "context_management" not in answer.changed
    assert not {"novelty", "thinking", "output_config", "context_management", "metadata"} & set(sent)
    assert (sent["reasoning_effort"], sent["tool_choice"], sent["parallel_tool_calls"]) == ("low", "required", False)
    assert len(sent["user"]) == 64 and b"Gone." not in proxy.last.body
    assert [message["role"] for message in sent["messages"][:5]] == ["system", "user", "assistant", "tool", "user"]
    assert sent["messages"][0]["content"] == "Rules." and "Be brief." in str(sent["messages"][-1])
    assert "Herons." in str(sent["messages"][1]) and PNG in str(sent["messages"][1])


def test_a_prefill_is_continued_or_reported():
    history = [user("Hi"), said(text("It is"))]
    proxy = routed("triton", "llm", vllm_on_triton(" grey."), template="chatml")
    assert message_of(ask(proxy, history))["content"] == [text(" grey.")]
    assert proxy.sent["text_input"].endswith("assistant\nIt is")
    assert ask(compatible(), history).changed == {"messages"}


def offered(proxy):
    return [tool["function"]["name"] for tool in proxy.sent["tools"]]


def test_a_deferred_tool_is_offered_once_it_is_loaded():
    proxy = compatible()
    tools = [TOOL | {"name": name, "defer_loading": True} for name in "gh"] + [TOOL]
    ask(proxy, tools=tools)
    assert offered(proxy) == ["f"]
    history = [user("Hi"), said(use("f", {})), user([result([{"type": "tool_reference", "tool_name": "h"}])])]
    ask(proxy, history, tools=tools)
    assert offered(proxy) == ["f", "h"]
    changes = [
        {"type": f"tool_{verb}", "tool": {"type": "tool_reference", "name": name}}
        for verb, name in (("addition", "g"), ("removal", "f"))
    ]
    ask(proxy, [*history, {"role": "system", "content": changes}], tools=tools)
    assert offered(proxy) == ["h", "g"]
    ask(proxy, tools=[{"type": "tool_search_tool_regex_20251119", "name": "search"}, *tools])
    assert offered(proxy) == ["f", "g", "h"]


def test_a_server_tool_is_left_out_unless_the_request_depends_on_it():
    proxy = compatible()
    earlier = said(
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result"},
        text("Rain."),
    )
    answer = ask(proxy, [user("Hi"), earlier, user("More")], tools=[SEARCH, TOOL])
    assert answer.changed == {"tools.web_search_20250305", "messages"}
    assert offered(proxy) == ["f"]
    for refused in (
        ask(proxy, tools=[SEARCH]),
        ask(proxy, tools=[SEARCH, TOOL], tool_choice={"type": "tool", "name": "web_search"}),
        ask(compatible(strict=True), tools=[SEARCH, TOOL]),
    ):
        assert refused.status == 400 and "web_search" in refused.error["message"]


def test_a_compaction_stands_for_what_came_before_and_a_running_call_takes_more_results():
    proxy = compatible()
    summary = said({"type": "compaction", "content": "Of herons."}, use("f", {}))
    ask(
        proxy,
        [user("Old."), summary, user([result("1", status="running")]), said(text("Waiting.")), user([result("2")])],
    )
    assert [message["role"] for message in proxy.sent["messages"]] == ["user", "assistant", "tool", "assistant", "user"]
    assert b"Of herons." in proxy.last.body and b"Old." not in proxy.last.body


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [3]}, "messages[0]"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"messages": [user([{"type": "novelty"}])]}, "messages[0].content[0].type"),
        ({"messages": [user([use("f", {})])]}, "messages[0].content[0]"),
        ({"messages": [user([result("1")])]}, "messages[0].content[0].tool_use_id"),
        ({"messages": [user([{"type": "image", "source": {"type": "file"}}])]}, "messages[0].content[0].source"),
        ({"system": [1]}, "system[0]"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tools": [TOOL, TOOL]}, "tools[1].name"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "g"}}, "tool_choice.name"),
        ({"thinking": {"type": "enabled"}}, "thinking.budget_tokens"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"thread": {"type": "continue"}}, "thread"),
    ],
)
def test_bad_input_is_named_in_anthropics_shape(fields, named):
    answer = ask(compatible(), **fields)
    assert (answer.status, answer.json["type"], answer.error["type"]) == (400, "error", "invalid_request_error")
    assert answer.error["message"].startswith(f"{named}: ") and answer.headers["request-id"]


def test_to_anthropic_the_body_its_betas_and_the_reply_pass():
    events = claude_events(thought("Hm."), use("f", {}))
    proxy = native(as_events(events))
    body = {"tools": [SEARCH], "novelty": 1, "stream": True}
    headers = {"anthropic-beta": "novelty-1", "anthropic-version": "2026-10-21"}
    answer = ask(proxy, headers=headers | {"x-api-key": "callers"}, **body)
    assert proxy.sent == body | {"model": "claude-opus-5-6", "max_tokens": 4000, "messages": [user("Hi")]}
    assert (headers | {"x-api-key": "provider-key"}).items() <= proxy.last.headers.items()
    assert answer.events == events and not answer.changed

    for cut in (events[:-1], [*events[:-2], events[-1]]):
        assert ask(native(as_events(cut)), stream=True).events[-1]["type"] == "error"


def test_anthropics_errors_keep_their_status_and_words():
    answer = ask(native(claude_error(529, "Overloaded", "overloaded_error", request_id="req_1"), retries=0))
    assert (answer.status, answer.error["type"], answer.json["request_id"]) == (529, "overloaded_error", "req_1")
    words = "prompt is too long: 201000 tokens > 200000 maximum"
    assert ask(native(claude_error(400, words, "invalid_request_error"))).error["message"] == words


@pytest.mark.parametrize(
    ("counts", "start"),
    [
        (
            "42000 tokens (10000 in the messages, 32000 in the completion)",
            "input length and `max_tokens` exceed context limit: 10000 + 32000 > 32768",
        ),
        (
            "32000 output tokens and your prompt contains 9000 input tokens",
            "input length and `max_tokens` exceed context limit: 9000 + 32000 > 32768",
        ),
        ("64000 tokens (32000 in the messages, 32000 in the completion)", "prompt is too long: "),
        ("more", "prompt is too long: "),
    ],
)
def test_an_overflow_is_worded_for_claude_code(counts, start):
    words = f"This model's maximum context length is 32768 tokens. However, you requested {counts}."
    message = ask(compatible(as_json({"error": {"message": words}}, 400))).error["message"]
    assert message.startswith(start) and words in message


@pytest.mark.parametrize(
    ("status", "words", "block"),
    [
        (400, "qwen is not a multimodal model", "image"),
        (500, "image input is not supported - hint: you may need to provide the mmproj", "image"),
        (404, "No endpoints found that support image input", "image"),
        (400, "This model doesn't support documents.", "document"),
    ],
)
def test_a_refusal_of_media_is_marked_for_claude_code(status, words, block):
    answer = ask(compatible(as_json({"error": {"message": words}}, status), retries=0), [user([IMAGE])])
    assert (answer.status, answer.error["message"]) == (400, f"{words} (capability_rejected: {block}_block)")


def test_a_text_models_refusal_of_media_is_marked_too():
    proxy = routed("triton", "llm", template="chatml")
    pdf = {"type": "document", "source": {"type": "url", "url": "https://files.invalid/a.pdf"}}
    for block in (IMAGE, pdf):
        assert ask(proxy, [user([block])]).error["message"].endswith(f"(capability_rejected: {block['type']}_block)")


def test_a_routes_fields_and_context_apply_on_both_ways(tmp_path):
    (tmp_path / "context.txt").write_text("Ours.")
    route = {
        "context": str(tmp_path / "context.txt"),
        "defaults": {"seed": 7, "stop": "END"},
        "overrides": {"max_completion_tokens": 50, "reasoning_effort": "low"},
    }
    history = [user("Hi"), {"role": "system", "output_config": {"effort": "max"}}]
    proxy = compatible(**route)
    ask(proxy, history, system="Theirs.", output_config={"effort": "high"})
    assert {"seed": 7, "stop": ["END"], "max_tokens": 50, "reasoning_effort": "low"}.items() <= proxy.sent.items()
    assert proxy.last.body.index(b"Ours.") < proxy.last.body.index(b"Theirs.")

    proxy = native(**route)
    attribution = text("x-anthropic-billing-header: cch=1")
    answer = ask(proxy, system=[attribution, text("Theirs.")], output_config={"effort": "high"})
    assert {
        "stop_sequences": ["END"],
        "max_tokens": 50,
        "output_config": {"effort": "low"},
    }.items() <= proxy.sent.items()
    assert proxy.sent["system"] == [attribution, text("Ours."), text("Theirs.")]
    assert "seed" in answer.changed and b"seed" not in proxy.last.body


def test_counting_asks_anthropic_and_estimates_elsewhere():
    body = {"model": "m", "messages": [user([text("word " * 100), IMAGE])]}
    proxy = native(as_json({"input_tokens": 42}))
    answer = proxy.post("messages/count_tokens", **body)
    assert (answer.json, answer.headers["x-dragoman-token-count"]) == ({"input_tokens": 42}, "provider")
    assert proxy.last.path == "/v1/messages/count_tokens"

    proxy = compatible()
    bare = proxy.post("messages/count_tokens", **body)
    full = proxy.post(
        "messages/count_tokens", **body, system="Rules. " * 40, tools=[TOOL | {"description": "Does. " * 40}]
    )
    assert full.json["input_tokens"] > bare.json["input_tokens"] + 120
    assert bare.headers["x-dragoman-token-count"] == "estimate" and not proxy.asked


def test_a_host_that_lacks_the_path_for_counting_gives_an_estimate():
    proxy = native(claude_error(404, "Not found", "not_found_error"))
    answer = proxy.post("messages/count_tokens", model="m", messages=[user("Hi")])
    assert answer.json["input_tokens"] > 0 and answer.headers["x-dragoman-token-count"] == "estimate"


def test_models_take_the_callers_shape():
    proxy = compatible()
    version = {"anthropic-version": "2023-06-01"}
    listing = proxy.request("GET", "/v1/models", headers=version).json
    assert (listing["data"][0]["type"], listing["first_id"], listing["has_more"]) == ("model", "m", False)
    assert proxy.request("GET", "/v1/models/other", headers=version).error["type"] == "not_found_error"
    assert proxy.request("GET", "/v1/models").json["object"] == "list"


def test_an_unknown_path_gets_an_error_in_the_callers_shape():
    proxy = compatible()
    for_anthropic = proxy.request("GET", "/v1/messages/batches", headers={"anthropic-version": "2023-06-01"})
    assert (for_anthropic.json["type"], for_anthropic.error["type"]) == ("error", "not_found_error")
    assert proxy.request("GET", "/v1/batches").error["code"] == "unknown_url"


def test_paths():
    proxy = compatible()
    body = {"model": "m", "max_tokens": 1, "messages": [user("Hi")]}
    for path in ("/v1/messages?beta=true", "/v1/v1/messages", "/anthropic/v1/messages/"):
        assert proxy.request("POST", path, body).json["type"] == "message"
    assert proxy.request("POST", "/v1/threads/t/messages", body, host="api.openai.com").passed
    assert proxy.request("POST", "/v1/messages", body, host="api.anthropic.com").passed
    assert guess_endpoint(body | {"tools": [TOOL]}).name == "messages"
    assert guess_endpoint(body).name == "chat/completions"


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def test_no_damaged_body_crashes_the_proxy():
    reference = {"type": "tool_reference", "name": "f"}
    document = {"type": "document", "title": "T", "source": {"type": "content", "content": [text("a"), IMAGE]}}
    found = {"type": "search_result", "source": "s", "title": "t", "content": [text("a")]}
    definition = {"type": "tool_definition", "definition": TOOL | {"name": "g"}}
    changes = [{"type": "tool_removal", "tool": reference}, {"type": "tool_addition", "tool": definition}]
    sample = {
        "model": "m",
        "max_tokens": 4000,
        "system": [text("Rules.") | MARK],
        "tools": [TOOL | {"input_examples": [{}]}, SEARCH],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 2000, "display": "omitted"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"type": "object"}}},
        "context_management": {"edits": [{"keep": "all"}]},
        "provider_options": {"seed": 1, "reasoning_effort": "low"},
        "messages": [
            user([document, found]),
            said({"type": "compaction", "content": "C", "tool_changes": changes}, thought("Hm."), use("f", {})),
            user([result([IMAGE, {"type": "tool_reference", "tool_name": "f"}], **MARK)]),
            {"role": "system", "content": changes},
        ],
    }
    proxies = [compatible(), native(), routed("bedrock", BEDROCK_CLAUDE, as_json({"message": "No."}, 400))]
    chance = random.Random(1)
    for _ in range(600):
        body = json.loads(json.dumps(sample))
        holder, key = chance.choice(list(places_in(body)))
        holder[key] = chance.choice([None, 0, -1.5, True, "", "x", [], [[]], {}, {"type": []}])
        answer = chance.choice(proxies).post(chance.choice(["messages", "messages", "messages/count_tokens"]), **body)
        assert answer.status != 500, (key, body)


def test_a_providers_ping_before_its_message_leaves_room_for_a_retry():
    proxy = routed("anthropic", "claude-x", as_events([{"type": "ping"}]), as_events(claude_events("Hi")), retries=1)
    answer = proxy.post("messages", model="m", max_tokens=9, messages=[user("x")], stream=True)
    assert len(proxy.asked) == 2
    assert [answer.events[0]["type"], answer.events[-1]["type"]] == ["message_start", "message_stop"]
