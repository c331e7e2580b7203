"""Calls and results are shown and compared truly in each API, in the forms that its apps and hosts use."""

import io
import json

import pytest
from dragoman.addon.viewer.comparison import verdict
from dragoman.addon.viewer.index import RecordIndex
from dragoman.addon.viewer.render import render
from support.fakes import claude, use
from support.offline import WEATHER, user
from support.recorded import recording
from support.upstream import as_events

GEMINI_TOOLS = [{"functionDeclarations": [{"name": "weather"}]}]
CITIES = [use("weather", {"city": city}, f"toolu_{city}") for city in ("Oslo", "Rome")]


def index_of(proxy):
    lines = "".join(json.dumps(record) + "\n" for record in proxy.gateway.records)
    index = RecordIndex(io.BytesIO(lines.encode()), lambda number, why: pytest.fail(why))
    list(index.read_on())
    return index


def answered(index, number):
    """Each new result's text, with its call's."""
    turn = index.turn(number, index.record(number))
    assert not turn.departure
    return [(turn.calls[position].text, block.text) for position, block in enumerate(turn.sent)]


@pytest.mark.parametrize("keeps_ids", [True, False])
def test_ollamas_results_go_by_their_ids_if_the_app_keeps_those(keeps_ids):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(*CITIES), claude("ok"))
    body = {"model": "m", "stream": False, "tools": [WEATHER], "messages": [user("Rain?")]}
    message = proxy.request("POST", "/api/chat", body).json["message"]
    results = [{"role": "tool", "tool_name": "weather", "content": words} for words in ("wet", "dry")]
    for call, result in zip(message["tool_calls"], results, strict=True):
        result["tool_call_id"] = call["id"]
        if not keeps_ids:
            del call["id"], result["tool_call_id"]
    body["messages"] += [message, *(results[::-1] if keeps_ids else results)]
    proxy.request("POST", "/api/chat", body)
    assert answered(index_of(proxy), 2) == [('{"city":"Oslo"}', "wet"), ('{"city":"Rome"}', "dry")]


@pytest.mark.parametrize("call_id", [{}, {"id": "weather__1"}])
def test_a_gemini_app_may_make_up_ids_and_keep_a_reply_in_pieces(call_id):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("Let me look.", CITIES[0]), claude("ok"))
    body = {"tools": GEMINI_TOOLS, "contents": [{"role": "user", "parts": [{"text": "Rain?"}]}]}
    proxy.request("POST", "/v1beta/models/m:generateContent", body)
    call = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}, **call_id}}
    result = {"functionResponse": {"id": "weather__1", "name": "weather", "response": {"millimetres": 3}}}
    body["contents"] += [{"role": "model", "parts": [part]} for part in ({"text": "Let m"}, {"text": "e look."}, call)]
    body["contents"].append({"role": "user", "parts": [result]})
    proxy.request("POST", "/v1beta/models/m:generateContent", body)
    assert answered(index_of(proxy), 2) == [('{"city":"Oslo"}', '{"millimetres":3}')]


def test_calls_of_the_built_in_shell_are_paired_compared_and_shown(stream):
    replies = [claude(use("shell", {"commands": [words]})) for words in ("ls", "rm a")]
    proxy = recording("anthropic", "claude-sonnet-4-5", *replies)
    body = {"model": "m", "tools": [{"type": "shell"}], "stream": stream}
    last = proxy.post("responses", input=[user("Tidy")], **body).events[-1]
    [call] = last.get("response", last)["output"]
    output = {"type": "shell_call_output", "call_id": call["call_id"], "output": [{"stdout": "a"}]}
    proxy.post("responses", input=[user("Tidy"), call, output], **body)
    index = index_of(proxy)
    assert answered(index, 2) == [('{"commands":["ls"]}', '[{"stdout":"a"}]')] and not index.summary(1).warnings
    assert verdict(index.record(1), index.record(2)) == "other arguments"
    assert "rm a" in render(index.record(2)).partition("== To the client")[2]


@pytest.mark.parametrize(("value", "expected"), [(True, "other arguments"), (1.0, "same calls")])
def test_true_is_not_one(value, expected):
    proxy = recording("anthropic", "claude-sonnet-4-5", *(claude(use("weather", {"days": [v]})) for v in (1, value)))
    for _ in range(2):
        proxy.chat(tools=[WEATHER])
    index = index_of(proxy)
    assert verdict(index.record(1), index.record(2)) == expected


def test_calls_that_a_host_streams_under_one_index_stay_apart():
    def event(city):
        call = {"index": 0, "id": city, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        return {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}

    ending = {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}
    proxy = recording("openai", "gpt-4o", as_events([event("Oslo"), event("Rome"), ending, "[DONE]"]))
    proxy.chat(stream=True, tools=[WEATHER])
    blocks = index_of(proxy).record(1).answering_call.answer().blocks
    assert [block.text for block in blocks] == ['{"city": "Oslo"}', '{"city": "Rome"}']


def test_ollamas_streams_are_put_together():
    written = use("weather", {"name": "a.txt", "content": "wet", "days": 2})
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(written), claude("A heron."))
    proxy.request("POST", "/api/chat", {"model": "m", "tools": [WEATHER], "messages": [user("Rain?")]})
    proxy.request("POST", "/api/generate", {"model": "m", "prompt": "Which bird?"})
    index = index_of(proxy)
    called, said = (render(index.record(number)).partition("== To the client")[2] for number in (1, 2))
    assert 'call weather (JSON text): {"name": "a.txt", "content": "wet", "days": 2}' in called
    assert 'text: "A heron."' in said and 'done_reason: "stop"' in said


def test_each_change_of_a_gemini_request_is_told_once():
    proxy = recording()
    contents = [{"role": role, "parts": [{"text": "ok"}]} for role in ("user", "model", "user")]
    for length, name in ((1, "weather"), (3, "clock")):
        body = {"systemInstruction": {"parts": [{"text": f"Use {name}."}]}, "contents": contents[:length]}
        body |= {"tools": [{"functionDeclarations": [{"name": name}]}], "toolConfig": {}}
        proxy.request("POST", "/v1beta/models/m:generateContent", body)
    index = index_of(proxy)
    assert [each.place for each in index.differences(2, index.record(2))] == ["tools[0]", "systemInstruction"]
