"""The order of events that every decoder promises."""

import pytest
from dragoman.providers import Decoder
from dragoman.providers.core.events import CallArguments, CallEnd, CallStart, Finish, Text
from dragoman.providers.core.request import Message, TextPart, Thinking, ToolCall, ToolResult
from support import fakes
from support.offline import WEATHER, routed


class Scripted(Decoder):
    def whole(self, reply):
        raise NotImplementedError

    def event(self, name, payload):
        raise NotImplementedError


def ended(decoder, reason):
    decoder.reason = reason
    decoder.end()
    return decoder.events


def test_text_in_the_middle_of_a_call_follows_it():
    decoder = Scripted()
    decoder.call("a", "f")
    decoder.arguments('{"n":')
    decoder.text("One moment.")
    decoder.arguments("1}")
    pieces = [CallArguments("a", '{"n":'), CallArguments("a", "1}")]
    assert ended(decoder, "stop") == [
        CallStart("a", "f"),
        *pieces,
        CallEnd("a"),
        Text("One moment."),
        Finish("tool_calls"),
    ]


def test_a_call_that_the_limit_cut_has_no_end_though_its_block_was_closed():
    decoder = Scripted()
    decoder.call("a", "f")
    decoder.end_call()
    assert ended(decoder, "length") == [CallStart("a", "f"), Finish("length")]


@pytest.mark.parametrize(
    ("kind", "model", "fake"),
    [("anthropic", "claude-haiku-4-5", fakes.claude), ("bedrock", "amazon.nova-pro", fakes.converse)],
)
def test_a_call_without_arguments_keeps_its_braces_out_of_the_text(kind, model, fake, stream):
    proxy = routed(kind, model, fake(fakes.use("weather", {}), "Checking."))
    tools = [{"type": "function", **WEATHER["function"]}]
    last = proxy.post("responses", model="m", input="Hi", tools=tools, stream=stream).events[-1]
    call, message = last.get("response", last)["output"]
    assert (call["arguments"], message["content"][0]["text"]) == ("{}", "Checking.")


def test_a_message_still_has_the_attributes_that_plug_ins_read():
    call = ToolCall("a", "f", "{}")
    turn = Message("assistant", [Thinking("Hm."), TextPart("one"), call, TextPart("two")])
    assert (turn.parts, turn.calls, turn.text) == ([TextPart("one"), TextPart("two")], (call,), "one\ntwo")
    result = Message("tool", [ToolResult("a", [TextPart("rain")])])
    assert (result.parts, result.calls, result.text, result.call_id) == ([TextPart("rain")], (), "rain", "a")
