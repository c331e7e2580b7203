"""Chat's custom tools, what is reported from inside messages, and the limits on counts."""

import pytest
from support.fakes import claude, use
from support.offline import WEATHER, assistant, result, routed, user

GRAMMAR = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "SELECT .+"}}
SQL = {"type": "custom", "custom": {"name": "sql", "description": "Runs a query.", "format": GRAMMAR}}


@pytest.fixture
def proxy():
    return routed("anthropic", "claude-haiku-4-5", claude("ok"))


def test_a_custom_tool_goes_through_a_loop(proxy, stream):
    proxy.play(claude(use("sql", {"input": 'SELECT "a"'})), claude("ok"))
    forced = {"type": "custom", "custom": {"name": "sql"}}
    answer = proxy.chat(tools=[WEATHER, SQL], tool_choice=forced, stream=stream)
    said = [choice.get("message") or choice["delta"] for event in answer.events for choice in event["choices"]]
    [call] = [call for each in said for call in each.get("tool_calls", ())]
    assert (call["type"], call["custom"]) == ("custom", {"name": "sql", "input": 'SELECT "a"'})
    assert b"SELECT .+" in proxy.last.body
    assert proxy.sent["tool_choice"]["name"] == "sql"

    history = [user("Hi"), {"role": "assistant", "tool_calls": [call]}, result(call["id"], "1")]
    assert proxy.chat(history, tools=[SQL]).text == "ok"
    assert proxy.sent["messages"][1]["content"][0]["input"] == {"input": 'SELECT "a"'}


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({"messages": [user("Hi") | {"weight": 3}]}, {"messages.weight"}),
        ({"messages": [user([{"type": "text", "text": "Hi", "lang": "en"}])]}, {"messages.lang"}),
        ({"messages": [user("Hi"), assistant("Yes") | {"audio": {"id": "a"}}, user("Go")]}, {"messages.audio"}),
        ({"tools": [WEATHER | {"defer_loading": True}]}, {"tools.defer_loading"}),
        ({"tools": [{"function": WEATHER["function"] | {"examples": ["x"]}}]}, {"tools.examples"}),
        ({"messages": [user("Hi"), assistant("Yes") | {"annotations": [{}], "audio": None}, user("Go")]}, set()),
        ({"prompt_cache_key": "a", "metadata": {"a": "b"}, "client_metadata": {"a": "b"}}, set()),
    ],
)
def test_inner_fields_are_reported_but_bookkeeping_is_not_and_strict_passes_both(fields, changed):
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"), strict=True)
    answer = proxy.chat(**fields)
    assert (answer.status, answer.changed) == (200, changed)


def test_a_whole_float_is_an_integer(proxy):
    assert proxy.chat(max_tokens=20.0, top_k=5.0, n=1.0).status == 200
    assert b'"max_tokens":20,' in proxy.last.body
    assert b'"top_k":5,' in proxy.last.body
    assert proxy.chat(max_tokens=20.5).error["param"] == "max_tokens"


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"function": {"name": f"t{number}"}} for number in range(2049)]},
        {"stop": [f"s{number}" for number in range(257)]},
        {"stop": "s" * 1025},
    ],
    ids=["tools", "stops", "long stop"],
)
def test_a_count_beyond_its_limit_is_refused(proxy, fields):
    assert proxy.chat(**fields).error["param"] in fields
    assert not proxy.asked
