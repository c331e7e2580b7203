"""Records that real exchanges wrote, read as conversations."""

import io
import json
import random
import re

import pytest
from dragoman.addon.viewer.context import split_context
from dragoman.addon.viewer.index import RecordIndex
from dragoman.addon.viewer.listing import listing, render_turn
from dragoman.addon.viewer.page.document import document
from dragoman.addon.viewer.render import render
from support import fakes
from support.fakes import claude, claude_error, claude_events, thought, use
from support.offline import WEATHER, assistant, result, system, user
from support.recorded import recording
from support.upstream import as_events, as_json

ADDED_SINCE_THE_RELEASE = ("id", "conversation", "cached_tokens", "cache_write_tokens", "cost", "finish_reason")
RULES = "".join(f"Rule {number}: be careful.\n" for number in range(300))
WRITES = {"cache_creation_input_tokens": 2000}
READS = {"cache_read_input_tokens": 2000}


def index_of(records):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    index = RecordIndex(io.BytesIO(lines.encode()), lambda number, why: pytest.fail(why))
    list(index.read_on())
    return index


def as_the_release_wrote(record):
    return {name: value for name, value in record.items() if name not in (*ADDED_SINCE_THE_RELEASE, "warnings")}


@pytest.fixture(params=["today", "release"])
def read(request):
    def read(proxy):
        records = proxy.gateway.records
        return index_of(records if request.param == "today" else map(as_the_release_wrote, records))

    return read


def previous_calls(index):
    return [call.previous for call in index.calls]


def warnings(index):
    return [" ".join(call.warnings) for call in index.calls]


def test_interleaved_conversations_with_one_opening_are_told_apart_by_their_replies(read):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("red"), claude("blue"), claude("ok"))
    proxy.chat("Pick a colour")
    proxy.chat("Pick a colour")
    proxy.chat([user("Pick a colour"), assistant("red"), user("Why?")])
    proxy.chat([user("Pick a colour"), assistant("blue"), user("Why?")])
    proxy.chat([user("Pick a colour"), assistant("red"), user("Why?"), assistant("ok"), user("Thanks")])
    index = read(proxy)
    assert previous_calls(index) == [None, None, 1, 2, 3] and len(index.conversations) == 2


def test_shared_examples_make_no_conversation(read):
    proxy = recording()
    for question in ("2+2", "3+3"):
        proxy.chat([system("Add."), user("1+1"), assistant("2"), user(question)])
    assert previous_calls(read(proxy)) == [None, None]


def test_a_sliding_window_and_a_repeated_failure_stay_in_their_conversation(read):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude_error(400), claude("one"), claude("two"))
    proxy.chat("a")
    proxy.chat("a")
    proxy.chat([user("a"), assistant("one"), user("b")])
    proxy.chat([user("b"), assistant("two"), user("c")])
    assert previous_calls(read(proxy)) == [None, 1, 2, 3]


def test_a_session_holds_through_compaction_and_its_subagents_stand_apart(read):
    proxy = recording()

    def ask(instructions, question, **headers):
        headers = {"x-claude-code-session-id": "s"} | {name.replace("_", "-"): text for name, text in headers.items()}
        proxy.post("chat/completions", headers, model="m", messages=[system(instructions), user(question)])

    ask(RULES, "Fix it")
    ask("Write a title.", "Fix it")
    ask(RULES, "Look around", x_claude_code_agent_id="scout")
    ask(RULES + "Today is Friday.", "A summary of what went before")
    ask(RULES, "Fix it", x_claude_code_session_id="another")
    index = read(proxy)
    assert previous_calls(index) == [None, None, None, 1, None]
    assert [each.is_subagent for each in index.conversations.values()] == [False, False, True, False]


def test_responses_are_grouped_by_previous_response_id_and_by_cache_key(read, stream):
    proxy = recording()
    events = proxy.post("responses", model="m", input="one", stream=stream).events
    first = events[-1].get("response", events[-1])
    proxy.post("responses", model="m", input="other", prompt_cache_key="k")
    proxy.post("responses", model="m", input="two", previous_response_id=first["id"])
    proxy.post("responses", model="m", input="unrelated", prompt_cache_key="k")
    codex = {"session_id": "k", "thread_id": "t", "x-openai-subagent": "collab_spawn"}
    proxy.post("responses", model="m", input="other", prompt_cache_key="k", client_metadata=codex)
    assert previous_calls(read(proxy)) == [None, None, 1, 2, None]


@pytest.mark.parametrize("endpoint", ["chat/completions", "responses", "messages"])
def test_every_api_gives_the_same_turn(read, endpoint, stream):
    blocks = thought("Hm."), "Looking.", use("weather", {"city": "Oslo"})
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(*blocks, usage=READS))
    function = WEATHER["function"]
    body = {
        "chat/completions": {"messages": [user("Rain?")], "tools": [WEATHER]},
        "responses": {"input": "Rain?", "tools": [{"type": "function", **function}]},
        "messages": {
            "messages": [user([fakes.text("Rain?")])],
            "max_tokens": 2000,
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "tools": [{"name": "weather", "input_schema": function["parameters"]}],
        },
    }[endpoint]
    proxy.post(endpoint, model="m", stream=stream, **body)
    index = read(proxy)
    turn = index.turn(1, index.record(1))
    assert [(block.role, block.text) for block in turn.sent] == [("user", "Rain?")]
    assert [block.text for block in turn.reply[:2]] == ["Hm.", "Looking."]
    assert (turn.reply[2].name, json.loads(turn.reply[2].text)) == ("weather", {"city": "Oslo"})
    call = index.summary(1)
    assert (call.prompt_tokens, call.cached_tokens, call.finish_reason, call.warnings) == (2010, 2000, "tool_calls", [])
    assert call.cost == pytest.approx((10 * 3 + 2000 * 0.3 + 5 * 15) / 1e6)


def test_a_turn_has_only_what_is_new(read):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(use("weather", {"city": "Oslo"})), claude("Wet."))
    marked = {"type": "text", "text": "Rain?", "cache_control": {"type": "ephemeral"}}
    proxy.chat([system(RULES), user([marked])], tools=[WEATHER])
    called = assistant(None, ("toolu_1", "weather", {"city": "Oslo"}))
    edited = RULES.replace("Rule 150:", "Hurry.\nRule 150:")
    proxy.chat([system(edited), user("Rain?"), called, result("toolu_1", "drizzle \x1b[2J")], tools=[WEATHER])
    index = read(proxy)
    shown = render_turn(index.turn(2, index.record(2)), 1)
    assert all(words in shown for words in ("+ Hurry.", "result of weather", "drizzle \\x1b", "Wet."))
    assert not any(words in shown for words in ("Rain?", "Oslo", "Rule 7:"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rules": RULES.replace("Rule 150:", "It is 12:01. Rule 150:")}, r"messages\[0\]: `.*It is 12:01"),
        ({"tools": [WEATHER | {"function": {"name": "clock"}}, WEATHER]}, r"tools\[0\]: `.*clock"),
        ({"tools": [{"function": WEATHER["function"], "type": "function"}]}, r"tools\[0\]"),
        ({"question": "Snow?"}, r"messages\[1\]: `Snow\?`, where it had `Rain\?`"),
        ({}, "only adds to call 1"),
    ],
)
def test_a_broken_cache_is_traced_to_its_cause(read, change, expected):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("ok", usage=WRITES))
    headers = {"session-id": "s"}
    proxy.post("chat/completions", headers, model="m", messages=[system(RULES), user("Rain?")], tools=[WEATHER])
    history = [system(change.get("rules", RULES)), user(change.get("question", "Rain?")), assistant("ok"), user("So?")]
    proxy.post("chat/completions", headers, model="m", messages=history, tools=change.get("tools", [WEATHER]))
    first, second = warnings(read(proxy))
    assert not first and re.search(f"cache broke: 0 of 2,000 .*{expected}", second)


@pytest.mark.parametrize(("cached", "opening", "is_broken"), [(4864, "a", False), (0, "a", False), (0, "b", True)])
def test_a_cache_that_reports_no_writes(read, cached, opening, is_broken):
    def reply(cached):
        usage = {"prompt_tokens": 5000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": cached}}
        return as_json({"choices": [{"message": assistant("ok"), "finish_reason": "stop"}], "usage": usage})

    proxy = recording("openai", "gpt-4o", reply(0), reply(cached))
    proxy.chat([system("a"), user("Rain?")])
    proxy.chat([system(opening), user("Rain?"), assistant("ok"), user("So?")])
    assert bool(warnings(read(proxy))[1]) == is_broken


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("a one b two c three d", "^$"),
        ("a one B", "goes on from call 1, and not from call 3.$"),
        ("a one b two c", "request of call 3 was sent again"),
        ("a one b two c THREE d", "reply of call 3 was changed"),
        ("a one B two c three d", "edited.* call 3: 1 of its 5 messages.$"),
        ("summary", "replaced.* call 3: 5 of its 5 messages, and its reply"),
    ],
)
def test_a_history_that_does_not_simply_go_on_is_told_of(history, expected):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("one"), claude("two"), claude("three"))
    for position, words in enumerate(("a", "a one b", "a one b two c", history)):
        messages = [(assistant if index % 2 else user)(word) for index, word in enumerate(words.split())]
        messages.insert(0, system(f"{RULES}It is turn {position}."))
        proxy.post("chat/completions", {"session-id": "s"}, model="m", messages=messages)
    index = index_of(proxy.gateway.records)
    assert [index.departure(number) for number in (1, 2, 3)] == ["", "", ""]
    assert re.search(expected, index.departure(4))
    assert ("branches from call 1" in list(listing(index.calls, index.conversations))[-1]) == (history == "a one B")


@pytest.mark.parametrize(("ids", "order"), [("xyz", (2, 0, 1)), ("xxx", (0, 1, 2)), (("", "", ""), (0, 1, 2))])
def test_results_follow_their_calls_whatever_their_order_and_ids(ids, order):
    history = [user("Rain?")]
    for cities in ("abc", "def"):  # the second round has the same ids
        history.append(assistant(None, *((ids[at], "weather", city) for at, city in enumerate(cities))))
        history += [result(ids[at], cities[at].upper()) for at in order]
    proxy = recording()
    proxy.chat(history, tools=[WEATHER])
    index = index_of(proxy.gateway.records)
    assert "".join(block.text.strip('"') for block in index.turn(1, index.record(1)).sent[1:]) == "aAbBcCdDeEfF"


def test_results_without_ids_follow_the_calls_of_their_tools():
    calls = [{"functionCall": {"name": name, "args": {}}} for name in ("clock", "weather")]
    results = [
        {"functionResponse": {"name": name, "response": {"output": name.upper()}}} for name in ("weather", "clock")
    ]
    contents = [{"parts": [{"text": "Rain?"}]}, {"role": "model", "parts": calls}, {"role": "user", "parts": results}]
    proxy = recording()
    proxy.request("POST", "/v1beta/models/m:generateContent", {"contents": contents}, None)
    index = index_of(proxy.gateway.records)
    shown = [(block.name, block.text) for block in index.turn(1, index.record(1)).sent[1:]]
    assert shown == [("clock", "{}"), ("clock", "CLOCK"), ("weather", "{}"), ("weather", "WEATHER")]


def test_a_result_finds_its_call_in_a_history_that_the_proxy_keeps():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(use("weather", {"city": "Oslo"})), claude("Wet."))
    tools = [{"type": "function", **WEATHER["function"]}]
    first = proxy.post("responses", model="m", input="Rain?", tools=tools).json
    output = {"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "wet"}
    proxy.post("responses", model="m", input=[output], tools=tools, previous_response_id=first["id"])
    index = index_of(proxy.gateway.records)
    assert "Oslo" in index.turn(2, index.record(2)).calls[0].text


@pytest.mark.parametrize(
    ("context", "own_words"),
    [
        ("", "<task>Fix it</task>"),
        ("", "# AGENTS.md is wrong. Fix it."),
        ("<system-reminder>a</system-reminder>\n", "Fix it <system-reminder>b</system-reminder>"),
        (
            "# AGENTS.md instructions for /a\n<INSTRUCTIONS>b</INSTRUCTIONS><skill>c</skill>",
            "",
        ),
    ],
)
def test_a_users_words_are_told_from_an_agents_context(context, own_words):
    assert split_context(context + own_words) == (context, own_words)


def test_a_thread_that_the_provider_keeps_is_one_conversation():
    reply = {"id": "msg_1", "type": "message", "content": [fakes.text("ok")], "stop_reason": "end_turn", "usage": {}}
    proxy = recording("anthropic", "claude-sonnet-4-5", as_json(reply))
    for thread in ({"type": "create"}, {"type": "continue", "previous_message_id": "msg_1"}):
        proxy.post("messages", model="m", max_tokens=9, messages=[user(thread["type"])], thread=thread)
    assert previous_calls(index_of(proxy.gateway.records)) == [None, 1]


def test_an_integer_beyond_64_bits_keeps_its_digits():
    call = use("weather", {"station": 10**25 + 1})
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("ok"))
    proxy.post("messages", model="m", max_tokens=9, messages=[user("Rain?")])
    [record] = proxy.gateway.records
    record["request"]["body"] = json.dumps({"messages": [user("Rain?"), {"role": "assistant", "content": [call]}]})
    record["reply"]["body"] = json.dumps({"content": [call]})
    index = index_of([record])
    turn = index.turn(1, index.record(1))
    assert turn.sent[1].text == turn.reply[0].text == '{"station":10000000000000000000000001}'


def test_an_expired_cache_is_named():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("ok", usage=WRITES))
    proxy.chat("Rain?")
    proxy.chat([user("Rain?"), assistant("ok"), user("So?")])
    for record, time in zip(proxy.gateway.records, ("10:00", "10:12"), strict=True):
        record["time"] = f"2026-12-25T{time}:00+00:00"
    assert "12 minutes earlier" in warnings(index_of(proxy.gateway.records))[1]


def openai_call(name, arguments):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return as_json({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (openai_call("weather", '{"city": "Oslo"}'), "^$"),
        (openai_call("weather", '{"city": "Os'), '`weather` is malformed.*`{"city": "Os`'),
        (openai_call("weather", '{"days": 2}'), "lacks the required argument `city`"),
        (openai_call("wether", "{}"), "`wether`, which is not among"),
        (fakes.openai_host('Sure. <tool_call>{"name": "weather"'), "no dialect read: `<tool_call>"),
        (fakes.openai_host('```json\n{"name": "weather", "arguments": {}}'), "no dialect read"),
        (fakes.openai_host('[weather(city="Oslo")]'), "no dialect read"),
        (fakes.openai_host('Hermes writes `<tool_call>`, and {"name": "Ann", "args": 1} is JSON.'), "^$"),
        (fakes.openai_host("It will", finish="length"), "cut at the token limit"),
    ],
)
def test_what_a_model_wrote_is_checked(read, reply, expected):
    proxy = recording("openai", "gpt-4o", reply)
    proxy.chat(tools=[WEATHER])
    assert re.search(expected, warnings(read(proxy))[0])


def test_retries_and_dropped_fields_are_warned_of(read):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude_error(529), claude("ok"), retries=1)
    proxy.chat()
    proxy.chat(logit_bias={"1": 5})
    proxy.chat(metadata={"team": "blue"}, store=True)
    retried, dropped, harmless = warnings(read(proxy))
    assert re.search("retried, after up at up.invalid (was overloaded|failed with 529)", retried)
    assert "logit_bias" in dropped and not harmless


@pytest.mark.parametrize("is_live", [False, True])
def test_a_search_that_codex_offers_unasked_is_not_warned_of(is_live):
    proxy = recording()
    tools = [{"type": "function", **WEATHER["function"]}, {"type": "web_search", "external_web_access": is_live}]
    answer = proxy.post("responses", model="m", input="Hi", tools=tools, client_metadata={"session_id": "s"})
    assert "tools.web_search" in answer.changed
    assert bool(proxy.gateway.records[0]["warnings"]) == is_live


def test_requests_that_the_record_has_cut_stay_in_their_conversation():
    proxy = recording()
    history = [user("a"), assistant("ok"), user("b"), assistant("ok"), user("c"), assistant("ok"), user("d")]
    side_call = [system("Write a title."), user("e")]
    for messages in (history[:1], history[:3], side_call, history[:5], history):
        proxy.post("chat/completions", {"session-id": "s"}, model="m", messages=messages)
    records = proxy.gateway.records
    for record in records[3:]:
        record["request"] |= {"body": record["request"]["body"][:30], "omitted_bytes": 100}
    assert previous_calls(index_of(records)) == [None, 1, None, 2, 4]


def test_a_list_tells_of_a_dropped_field_once_in_a_conversation():
    proxy = recording()
    proxy.chat("a", logit_bias={"1": 5})
    proxy.chat([user("a"), assistant("ok"), user("b")], logit_bias={"1": 5})
    index = index_of(proxy.gateway.records)
    assert [len(call.warnings) for call in index.calls + index.listed] == [1, 1, 1, 0]


def test_the_proxy_itself_quotes_nothing():
    proxy = recording("openai", "gpt-4o", openai_call("private_tool", "private words"))
    proxy.chat(tools=[WEATHER])
    assert proxy.gateway.records[0]["warnings"] == []


def test_a_growing_file_is_read_a_whole_line_at_a_time():
    proxy = recording()
    proxy.chat()
    line = json.dumps(proxy.gateway.records[0]).encode()
    file = io.BytesIO()
    index = RecordIndex(file, lambda number, why: pytest.fail(why))
    numbers = []
    for piece in (line[:50], line[50:], b"\n", line + b"\r\n"):
        file.seek(0, io.SEEK_END)
        file.write(piece)
        numbers.append([call.number for call in index.read_on(is_growing=True)])
    assert numbers == [[], [1], [], [2]]


def test_the_page_stores_a_history_once():
    proxy = recording()
    history = [system(RULES)]
    for turn in range(60):
        history += [user(f"Question {turn}. " * 100)]
        proxy.chat(history)
        history += [assistant("ok")]
    page = "".join(document(index_of(proxy.gateway.records)))
    assert len(page) - len("".join(document())) < len(json.dumps(proxy.gateway.records)) / 8


def mutated(value, chance):
    if chance.random() < 0.06:
        return chance.choice([None, 1, True, "", "\ud83d", [], {}, [[]], [None], {"type": []}, 10**30])
    if isinstance(value, dict):
        return {name: mutated(each, chance) for name, each in value.items()}
    return [mutated(each, chance) for each in value] if isinstance(value, list) else value


def test_bodies_of_any_shape_can_be_listed_and_shown():
    blocks = thought("Hm."), "Looking.", use("weather", {"city": "Oslo"})
    proxy = recording("anthropic", "claude-sonnet-4-5", as_events(claude_events(*blocks, usage=WRITES)))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    history = [system("Hi"), user([image]), assistant("So", ("c", "weather", {})), result("c", "wet")]
    proxy.chat(history, stream=True, tools=[WEATHER], prompt_cache_key="k")
    items = [user("Hi"), {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}]
    items += [{"type": "function_call_output", "call_id": "c", "output": "wet"}]
    proxy.post("responses", model="m", stream=True, instructions="Hi", input=items, prompt_cache_key="k")
    proxy.post("messages", model="m", stream=True, max_tokens=9, system="Hi", messages=[user([fakes.text("Hi")])])
    chance = random.Random(1)

    def damaged(message):
        return message | {"body": re.sub(r"\{.*", damaged_line, message["body"])}

    def damaged_line(found):
        return json.dumps(mutated(json.loads(found[0]), chance))

    records = [
        as_the_release_wrote(record) | {"request": damaged(record["request"]), "reply": damaged(record["reply"])}
        for record in proxy.gateway.records * 60
    ]
    index = index_of(records)
    assert len(list(listing(index.calls, index.conversations))) > len(records)
    assert "".join(document(index)).count('id="turn-') == len(records)
    for call in index.calls:
        record = index.record(call.number)
        (render(record) + render_turn(index.turn(call.number, record), call.previous)).encode()
