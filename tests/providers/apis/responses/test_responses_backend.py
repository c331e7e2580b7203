"""Chat, completions and Messages callers on a host's Responses API."""

import pytest
from support.fakes import openai_host
from support.native_fakes import (
    EVERY_ITEM,
    call_item,
    item_events,
    message_item,
    reasoning_item,
    response_of,
    responses_host,
)
from support.offline import WEATHER, assistant, result, routed, system, user
from support.upstream import as_events, as_json

OK = responses_host(message_item("ok"))


def via_responses(*replies, model="gpt-5.6"):
    return routed("openai", model, *replies, provider={"api": "responses"})


def test_text_reasoning_calls_and_usage(stream):
    proxy = via_responses(responses_host(*EVERY_ITEM))
    answer = proxy.chat([system("Be brief."), user("Hi")], tools=[WEATHER], reasoning_effort="low", stream=stream)
    assert (answer.reasoning, answer.text, answer.calls) == ("Hm", "words", [("weather", {"city": "Oslo"})])
    assert (answer.finish, answer.tokens, answer.changed) == ("tool_calls", (9, 4), set())
    assert answer.usage["prompt_tokens_details"] == {"cached_tokens": 5}
    assert (proxy.sent["store"], proxy.sent["tools"][0]["strict"]) == (False, False)


def test_reasoning_returns_before_its_call_and_is_left_out_if_refused(stream):
    proxy = via_responses(responses_host(reasoning_item(), call_item()), OK)
    proxy.chat(tools=[WEATHER], stream=stream)
    history = [user("Hi"), assistant(None, ("call_1", "weather", {})), result("call_1", "rain")]
    assert proxy.chat(history, tools=[WEATHER]).text == "ok"
    assert proxy.sent["input"][1] == reasoning_item()

    proxy.play(as_json({"error": {"message": "It cannot be verified.", "code": "invalid_encrypted_content"}}, 400), OK)
    answer = proxy.chat(history, tools=[WEATHER])
    assert (answer.text, answer.changed) == ("ok", {"reasoning_content"})
    assert b"c2VhbGVk" not in proxy.last.body


def test_the_phase_of_a_message_returns_with_its_call(stream):
    proxy = via_responses(responses_host(message_item("Let me look.") | {"phase": "commentary"}, call_item()), OK)
    proxy.chat(tools=[WEATHER], stream=stream)
    history = [user("Hi"), assistant("Let me look.", ("call_1", "weather", {})), result("call_1", "rain")]
    proxy.chat([*history, assistant("Rain."), user("Thanks")], tools=[WEATHER])
    assert [item.get("phase") for item in proxy.sent["input"]] == [None, "commentary", None, None, None, None]


def test_a_phase_does_not_follow_a_conversation_to_the_hosts_chat_api():
    first = responses_host(message_item("Let me look.") | {"phase": "commentary"}, call_item())
    quirks = {"takes_reasoning": ["reasoning_content"], "tools_in_chat": "at_effort_none"}
    proxy = routed("openai", "gpt-5.6", first, openai_host("ok"), quirks=quirks)
    assert proxy.chat(tools=[WEATHER], reasoning_effort="low").text == "Let me look."
    history = [user("Hi"), assistant("Let me look.", ("call_1", "weather", {})), result("call_1", "rain")]
    assert proxy.chat(history, tools=[WEATHER], reasoning_effort="none").text == "ok"
    assert proxy.sent["messages"] == history


def test_what_the_api_lacks_is_applied_or_reported(stream):
    proxy = via_responses(responses_host(message_item("one END two")))
    fields = {"stop": " END", "seed": 1, "temperature": 0.2, "max_tokens": 5, "reasoning_effort": "minimal"}
    long_id = "call_" + "x" * 80
    history = [user("Hi"), assistant(None, (long_id, "weather", {})), result(long_id, "rain")]
    answer = proxy.chat(history, stream=stream, **fields)
    assert (answer.text, answer.changed) == ("one", set(fields) - {"stop"})


def test_other_callers(stream):
    proxy = via_responses(OK)
    assert proxy.post("completions", model="m", prompt="Hi", stream=stream).text == "ok"
    assert proxy.post("messages", model="m", messages=[user("Hi")], max_tokens=99).json["content"][0]["text"] == "ok"


@pytest.mark.parametrize(
    ("model", "fields", "path"),
    [
        ("gpt-6-astra", {"tools": [WEATHER], "reasoning_effort": "none"}, "/responses"),
        ("gpt-5.6", {"tools": [WEATHER]}, "/responses"),
        ("gpt-5.4", {"tools": [WEATHER], "reasoning_effort": "low"}, "/responses"),
        ("gpt-5.2-pro", {}, "/responses"),
        ("gpt-5.6", {"tools": [WEATHER], "reasoning_effort": "none"}, "/chat/completions"),
        ("gpt-5.4", {"tools": [WEATHER]}, "/chat/completions"),
        ("gpt-6-astra", {}, "/chat/completions"),
        ("gpt-4o", {"tools": [WEATHER]}, "/chat/completions"),
    ],
)
def test_responses_is_chosen_for_the_models_that_need_it(model, fields, path):
    proxy = routed("openai", model, OK if path == "/responses" else openai_host("ok"))
    assert proxy.chat(**fields).text == "ok"
    assert proxy.last.path == path


def test_a_gateway_without_responses_still_gets_chat():
    def chat_only(asked):
        return as_json({"detail": "Not Found"}, 404) if asked.path == "/responses" else openai_host("ok")(asked)

    assert routed("openai", "gpt-5.6", chat_only).chat(tools=[WEATHER]).text == "ok"


def test_incomplete_and_failed(stream):
    cut = responses_host(message_item("so"), status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    assert via_responses(cut).chat(stream=stream).finish == "length"
    failed = responses_host(status="failed", error={"code": "context_length_exceeded", "message": "Too much."})
    assert via_responses(failed).chat(stream=stream).error["code"] == "context_length_exceeded"


def streamed(*events, items=()):
    last = {"type": "response.completed", "response": response_of(items)}
    return via_responses(as_events([*events, last])).chat(tools=[WEATHER], stream=True)


def test_untidy_streams_give_whole_calls():
    oslo, bergen = call_item(city="Oslo"), call_item(call_id="call_2", city="Bergen")
    first, second = item_events(0, oslo), item_events(1, bergen)
    expected = [("weather", {"city": "Oslo"}), ("weather", {"city": "Bergen"})]
    assert streamed(first[0], *second, *first[1:], items=[oslo, bergen]).calls == expected  # interleaved
    assert streamed(first[0], first[-1], second[-1]).calls == expected  # arguments only at the end
    assert streamed(items=[oslo, bergen]).calls == expected  # only in the last event
    assert streamed(*first[:-1], first[-1] | {"item": bergen}).error  # two versions of one call


def test_a_stream_without_its_last_event_is_an_error():
    assert via_responses(as_events(item_events(0, message_item("so")))).chat(stream=True).error


def stream_of(events, items):
    completed = {"type": "response.completed", "response": response_of(items)}
    return routed("openai", "x", as_events([*events, completed]), provider={"api": "responses"})


def test_items_are_told_apart_by_id_on_a_host_that_sends_no_indices():
    items = [*EVERY_ITEM, call_item(call_id="call_2", city="Rome")]
    opening, closing = [], []
    for item in items:
        events = [each | {"output_index": None, "item_id": item["id"]} for each in item_events(0, item)]
        opening += events[:-1]
        closing.append(events[-1])
    answer = stream_of([*opening, *closing], items).chat(tools=[WEATHER], stream=True)
    assert (answer.reasoning, answer.text) == ("Hm", "words")
    assert answer.calls == [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]


def test_arguments_that_come_only_in_their_own_closing_event():
    bare = call_item() | {"arguments": ""}
    added, done = item_events(0, bare)[0], item_events(0, bare)[-1]
    closing = {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": '{"city":"Oslo"}'}
    answer = stream_of([added, closing, done], []).chat(tools=[WEATHER], stream=True)
    assert answer.calls == [("weather", {"city": "Oslo"})]


def test_a_call_that_never_finishes_is_an_error():
    events = item_events(0, call_item(city="Oslo"))[:3]
    assert stream_of(events, []).chat(tools=[WEATHER], stream=True).error


def test_a_prefill_is_reported_and_tokens_are_counted():
    proxy = routed("openai", "x", responses_host(message_item("ok")), provider={"api": "responses"})
    messages = [user("Hi"), {"role": "assistant", "content": "Well"}]
    assert proxy.post("messages", model="m", max_tokens=99, messages=messages).changed == {"messages"}
    proxy.play(as_json({"input_tokens": 41}))
    assert proxy.post("messages/count_tokens", model="m", messages=messages).json == {"input_tokens": 41}
    assert proxy.last.path == "/responses/input_tokens"


@pytest.mark.parametrize(("limit", "finish"), [(16, "length"), (17, "stop")])
def test_a_completed_response_that_used_up_its_limit_was_cut(stream, limit, finish):
    host = responses_host(message_item("so far"), usage={"input_tokens": 9, "output_tokens": 16})
    proxy = routed("openai", "x", host, provider={"api": "responses"})
    assert proxy.chat(max_tokens=limit, stream=stream).finish == finish
