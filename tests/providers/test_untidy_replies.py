"""Replies of OpenAI-compatible hosts come out as OpenAI would send them, or as errors, translated or not."""

import json
import random

import pytest
from support.offline import WEATHER, random_cuts, routed
from support.upstream import as_events, as_json

ONE = '{"n":1}'
TWO = '{"n":2}'


@pytest.fixture(params=["passed", "translated"])
def ask(request):
    def chat(reply, **fields):
        proxy = routed("openai", "x", reply, quirks={"stop_sequences": False})
        return proxy.chat(tools=[WEATHER], stop="END" if request.param == "translated" else None, **fields)

    return chat


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def streamed(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), *([{"finish_reason": finish}] if finish else [])]
    return as_events([*({"choices": [{"index": 0, "finish_reason": None, **each}]} for each in choices), "[DONE]"])


def joined_calls(answer):
    """As OpenAI's SDK joins them."""
    calls = {}
    for chunk in answer.events:
        for each in (call for choice in chunk.get("choices", ()) for call in choice["delta"].get("tool_calls", ())):
            call = calls.setdefault(each["index"], {"id": "", "name": "", "arguments": ""})
            for key, value in (each["function"] | {"id": each.get("id")}).items():
                call[key] += value or ""
    assert list(calls) == list(range(len(calls))) and len({call["id"] for call in calls.values()} - {""}) == len(calls)
    return [call["name"] + call["arguments"] for call in calls.values()]


FIRST = {"index": 0, "id": "a"}
UNTIDY = {
    "late name": ([piece('{"n"', "", **FIRST), piece(":1}", "f", index=0)], ["f" + ONE]),
    "name in pieces": ([piece("", "get_", **FIRST), piece(ONE, "n", index=0)], ["get_n" + ONE]),
    "name and id in each piece": ([piece('{"n"', "f", **FIRST), piece(":1}", "f", **FIRST)], ["f" + ONE]),
    "new id in each piece": ([piece('{"n"', "f", **FIRST), piece(":1}", index=0, id="b")], ["f" + ONE]),
    "new index in each piece": ([piece('{"n"', "f", **FIRST), piece(":1}", index=1)], ["f" + ONE]),
    "empty object first": ([piece("{}", "f", **FIRST), piece(ONE, index=0)], ["f" + ONE]),
    "empty object last": ([piece(ONE, "f", **FIRST), piece("{}", index=0)], ["f" + ONE]),
    "all again": ([piece('{"n"', "f", **FIRST), piece(":1}", index=0), piece('{"n": 1}', "f", **FIRST)], ["f" + ONE]),
    "growing": ([piece('{"n', "f", **FIRST), piece('{"n":', index=0), piece(ONE, index=0)], ["f" + ONE]),
    "nested alike": ([piece('{"n":', "f", **FIRST), piece('{"n":1}}', index=0)], ['f{"n":{"n":1}}']),
    "no arguments": ([piece("", "f", **FIRST), piece(None, "g", index=1, id="b")], ["f{}", "g{}"]),
    "an object": ([piece({"n": 1}, "f", **FIRST)], ["f" + ONE]),
    "no id or index": (
        [piece(ONE, "f"), piece(ONE, "f", id=""), piece("", "g"), piece(TWO)],
        ["f" + ONE, "f" + ONE, "g" + TWO],
    ),
    "one index": ([piece(ONE, "f", **FIRST), piece(TWO, "f", index=0, id="b")], ["f" + ONE, "f" + TWO]),
    "one id": ([piece(ONE, "f", **FIRST), piece(TWO, "f", index=1, id="a")], ["f" + ONE, "f" + TWO]),
    "from one": ([piece(ONE, "f", index=1, id="a")], ["f" + ONE]),
    "interleaved": (
        [piece("{", "f", id="a"), piece("{", "g", id="b"), piece('"n":1}', id="a"), piece('"n":2}', id="b")],
        ["f" + ONE, "g" + TWO],
    ),
    "reasoning inside": (
        [piece("{", "f", **FIRST), {"reasoning_content": "Hm."}, piece('"n":1}', index=0)],
        ["f" + ONE],
    ),
}


@pytest.mark.parametrize("finish", ["stop", None])
@pytest.mark.parametrize("case", UNTIDY)
def test_untidy_calls_come_out_tidy(ask, case, finish):
    deltas, calls = UNTIDY[case]
    answer = ask(streamed(*deltas, finish=finish), stream=True)
    assert (joined_calls(answer), answer.finish) == (calls, "tool_calls")


@pytest.mark.parametrize(
    "deltas",
    [
        [piece(ONE, "f", **FIRST), piece(TWO, index=0)],
        [piece('{"n":', "f", **FIRST), piece('{"n":1,', index=0)],
        [piece(ONE, "", **FIRST)],
    ],
)
def test_a_call_that_is_in_doubt_is_an_error(ask, deltas):
    answer = ask(streamed(*deltas), stream=True)
    assert answer.error["code"] == "upstream_bad_tool_call" and answer.finish is None


def test_a_cut_call_stays_cut(ask):
    answer = ask(streamed(piece("", "f", **FIRST), finish="length"), stream=True)
    assert (joined_calls(answer), answer.finish) == (["f"], "length")


def test_tidy_arguments_arrive_whole_however_they_are_cut(ask):
    for seed in range(100):
        chance = random.Random(seed)
        text = json.dumps({"a": {"a": chance.choices(['}{"', "\\", {}, {"a": {}}, "{}"], k=3)}})
        deltas = [piece(each, index=0) for each in random_cuts(text, chance)]
        assert joined_calls(ask(streamed(piece("", "f", **FIRST), *deltas), stream=True)) == ["f" + text]


def test_a_tidy_stream_passes_byte_for_byte():
    reply = streamed(piece("", "f", type="function", **FIRST), piece(ONE, index=0), {}, finish="tool_calls")
    reply.pieces[-2] = reply.pieces[-2].replace(b'"index"', b'"delta": {}, "index"')
    assert routed("openai", "x", reply).chat(stream=True).body == b"".join(reply.pieces)


def test_an_untidy_whole_reply(ask):
    calls = [{"id": "", "function": {"name": "f", "arguments": each}} for each in ({"n": 1}, "{}" + TWO, "")]
    answer = ask(as_json({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "stop"}]}))
    assert (answer.calls, answer.finish) == ([("f", {"n": 1}), ("f", {"n": 2}), ("f", {})], "tool_calls")
    assert len({call_id for call_id, _, _ in answer.tool_calls}) == 3


def test_a_filtered_choice_gets_a_message(ask):
    [choice] = ask(as_json({"choices": [{"index": 0, "finish_reason": "content_filter"}]})).json["choices"]
    assert (choice["message"]["role"], choice["finish_reason"]) == ("assistant", "content_filter")


def test_a_surrogate_pair_split_between_events(ask):
    reply = streamed({"content": "aHIGH"}, {"content": "LOWb"})
    reply.pieces = [each.replace(b"HIGH", rb"\ud83d").replace(b"LOW", rb"\ude00") for each in reply.pieces]
    assert ask(reply, stream=True).text == "a\U0001f600b"
