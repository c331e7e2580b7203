"""Replies of OpenAI-compatible hosts come out as OpenAI would send them, or as errors, translated or not."""

import json
import random

import pytest
from support.fakes import as_frames, claude, frame, use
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


def test_null_for_no_arguments(ask):
    assert joined_calls(ask(streamed(piece("null", "f", **FIRST)), stream=True)) == ["f{}"]


def test_arguments_that_break_off_with_no_finish_reason_are_an_error(ask):
    answer = ask(streamed(piece('{"n":', "f", **FIRST), finish=None), stream=True)
    assert answer.error["code"] == "upstream_bad_tool_call"


@pytest.mark.parametrize(
    ("given", "finish"), [("eos", "stop"), ("MAX_TOKENS", "length"), ("content_filter: RECITATION", "content_filter")]
)
def test_a_hosts_own_finish_reasons(ask, given, finish):
    assert ask(streamed({"content": "a"}, finish=given), stream=True).finish == finish
    assert ask(as_json({"choices": [{"message": {"content": "a"}, "finish_reason": given}]})).finish == finish


def test_a_malformed_call_is_no_success(ask):
    assert ask(streamed(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), stream=True).error


def test_content_in_parts_becomes_text(ask):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "a"}]
    whole = as_json({"choices": [{"message": {"content": parts}, "finish_reason": "stop"}]})
    for answer in (ask(whole), ask(streamed({"content": parts}), stream=True)):
        assert (answer.reasoning, answer.text) == ("Hm", "a")


def claude_blocks(steps):
    events = []
    for kind, index, *given in steps:
        if kind == "start":
            block = {"type": "tool_use", "id": "same", "name": given[0], "input": given[1] if given[1:] else {}}
            events.append({"type": "content_block_start", "index": index, "content_block": block})
        elif kind == "stop":
            events.append({"type": "content_block_stop", "index": index})
        elif kind == "text":
            block = {"type": "text", "text": given[0]}
            events.append({"type": "content_block_start", "index": index, "content_block": block})
        else:
            delta = {"type": "input_json_delta", "partial_json": given[0]}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
    ending = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]
    return routed("anthropic", "claude-sonnet-4-5", as_events([*events, *ending]))


def converse_blocks(steps):
    frames = []
    for kind, index, *given in steps:
        at = {"contentBlockIndex": index}
        if kind == "start":
            use = {"toolUseId": "same", "name": given[0], "input": given[1] if given[1:] else None}
            frames.append(frame("contentBlockStart", at | {"start": {"toolUse": use}}))
        elif kind == "stop":
            frames.append(frame("contentBlockStop", at))
        else:
            delta = {"text": given[0]} if kind == "text" else {"toolUse": {"input": given[0]}}
            frames.append(frame("contentBlockDelta", at | {"delta": delta}))
    ending = [frame("messageStop", {"stopReason": "end_turn"}), frame("metadata", {})]
    return routed("bedrock", "acme.model", as_frames([*frames, *ending]))


@pytest.mark.parametrize("host", [claude_blocks, converse_blocks])
@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        ([("start", 0, "f"), ("text", 1, "Hm"), ("stop", 1), ("input", 0, ONE), ("stop", 0)], ["f" + ONE]),
        ([("start", 0, "f"), ("start", 1, "g"), ("input", 1, TWO), ("stop", 1), ("input", 0, ONE)],
         ["f" + ONE, "g" + TWO]),
        ([("start", 0, "f"), ("input", 0, ONE), ("start", 0, "g"), ("input", 0, TWO)], ["f" + ONE, "g" + TWO]),
        ([("start", 0, "f", {"n": 1}), ("input", 0, ONE), ("stop", 0)], ["f" + ONE]),
        ([("start", 0, "f", {"n": 1}), ("stop", 0)], ["f" + ONE]),
        ([("start", 0, "f"), ("stop", 0), ("input", 0, ONE)], None),
    ],
)  # fmt: skip
def test_blocks_that_overlap(host, steps, calls):
    answer = host(steps).chat(tools=[WEATHER], stream=True)
    if calls is None:
        assert answer.error
    else:
        assert (joined_calls(answer), answer.finish) == (calls, "tool_calls")


@pytest.mark.parametrize("agent", ["mistral-client-python/2.6.0", "OpenAI/Python"])
@pytest.mark.parametrize("kind", ["anthropic", "vllm"])
def test_only_mistrals_sdk_gets_a_name_in_every_piece_of_a_call(kind, agent):
    first = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"a":'}}
    deltas = [{"tool_calls": [first]}, {"tool_calls": [{"index": 0, "function": {"arguments": "1}"}}]}]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    from_vllm = as_events([*chunks, {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}, "[DONE]"])
    proxy = routed(kind, "claude-haiku-4-5", from_vllm if kind == "vllm" else claude(use("weather", {"a": 1})))
    answer = proxy.chat(stream=True, tools=[WEATHER], headers={"user-agent": agent})
    choices = [choice for chunk in answer.events for choice in chunk["choices"]]
    names = [call["function"].get("name") for choice in choices for call in choice["delta"].get("tool_calls", ())]
    assert answer.calls == [("weather", {"a": 1})]
    assert set(names[1:]) == ({""} if "mistral" in agent else {None})
