"""The small tasks that `dragoman check --live` sets a model, each with the test of its answer."""

import base64
import math
import re
import struct
import zlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...providers.core.jsonio import Json, load_object
from ..observe.records import Record

type Ask = Callable[[str, Json], Awaitable[Record]]  # takes a path and a body; raises `Wrong` if the call fails

_CHAT = "/v1/chat/completions"
_MAX_TOKENS = 2048  # room for some thinking, at a few cents
_CITY: Json = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER: Json = {"name": "get_weather", "description": "Gives the weather in a city now.", "parameters": _CITY}
_TIME: Json = {"name": "get_time", "description": "Gives the time in a city now.", "parameters": _CITY}
_CAPITAL: Json = {
    "type": "object",
    "properties": {"capital": {"type": "string"}, "letters": {"type": "integer"}},
    "required": ["capital", "letters"],
    "additionalProperties": False,
}


class Wrong(Exception):
    """Says what is amiss."""


def _user(content: object) -> Json:
    return {"role": "user", "content": content}


def _chat(ask: Ask, *messages: Json, **fields: object) -> Awaitable[Record]:
    return ask(_CHAT, {"messages": messages, "max_tokens": _MAX_TOKENS, **fields})


def _text(record: Record) -> str:
    return "".join(block.text for block in record.answer().blocks if block.kind == "text").strip()


def _wrong(record: Record, expected: str) -> Wrong:
    calls = [f"{block.name}({block.text})" for block in record.answer().blocks if block.kind == "call"]
    said = " ".join([_text(record), *calls]).strip()
    return Wrong(f"Expected {expected}, but the model said: {said[:200]!r}")


def _require_word(record: Record, word: str) -> None:
    if not re.search(rf"\b{word}\b", _text(record), re.IGNORECASE):
        raise _wrong(record, repr(word))


def _require_call(record: Record, name: str) -> Json:
    """Returns the message that holds it."""
    calls = [block for block in record.answer().blocks if block.kind == "call"]
    city = (load_object(calls[0].text) or {}).get("city") if calls else None
    if not (calls and calls[0].name == name and "oslo" in str(city).lower()):
        raise _wrong(record, f"a call of {name} for Oslo")
    assert record.reply
    return record.reply.payloads()[0]["choices"][0]["message"]


def _tools(*functions: Json) -> list[Json]:
    return [{"type": "function", "function": function} for function in functions]


async def _plain_chat(ask: Ask) -> None:
    _require_word(await _chat(ask, _user("What is the capital of France?")), "Paris")


async def _stream(ask: Ask) -> None:
    question = _user("What is the capital of Italy?")
    _require_word(await _chat(ask, question, stream=True, stream_options={"include_usage": True}), "Rome")


async def _tool_loop(ask: Ask) -> None:
    question = _user("Use the tool to find the temperature in Oslo now, and tell me in digits.")
    tools = _tools(_WEATHER)
    turn = _require_call(await _chat(ask, question, tools=tools), "get_weather")
    report = '{"city": "Oslo", "celsius": 17}'
    results = [{"role": "tool", "tool_call_id": call["id"], "content": report} for call in turn["tool_calls"]]
    # Like most apps, it returns only OpenAI's own fields. Any thinking is the proxy's to restore.
    turn = {name: turn.get(name) for name in ("role", "content", "tool_calls")}
    record = await _chat(ask, question, turn, *results, tools=tools)
    if "17" not in _text(record):
        raise _wrong(record, "the tool's result, 17")


async def _forced_call(ask: Ask) -> None:
    choice = {"type": "function", "function": {"name": "get_time"}}
    question = _user("I have just arrived in Oslo.")  # left alone, a model would only chat
    _require_call(await _chat(ask, question, tools=_tools(_WEATHER, _TIME), tool_choice=choice), "get_time")


async def _json_schema(ask: Ask) -> None:
    wanted = {"type": "json_schema", "json_schema": {"name": "capital", "schema": _CAPITAL, "strict": True}}
    question = _user("What is the capital of France, and how many letters has its name?")
    record = await _chat(ask, question, response_format=wanted)
    answer = load_object(_text(record)) or {}
    if {name: type(value) for name, value in answer.items()} != {"capital": str, "letters": int}:
        raise _wrong(record, "JSON that matches the schema")


def _green_square(side: int = 128) -> bytes:
    """A PNG."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\0\xa0\0" * side) * side)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


async def _image(ask: Ask) -> None:
    url = f"data:image/png;base64,{base64.b64encode(_green_square()).decode()}"
    question = {"type": "text", "text": "Which colour fills this image? Answer in one word."}
    _require_word(await _chat(ask, _user([{"type": "image_url", "image_url": {"url": url}}, question])), "green")


def _likeness(first: list[float], second: list[float]) -> float:
    return math.sumprod(first, second) / (math.hypot(*first) * math.hypot(*second) or 1)


async def _embeddings(ask: Ask) -> None:
    texts = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose again in March."]
    record = await ask("/v1/embeddings", {"input": texts})
    assert record.reply
    cat, kitten, rates = (entry["embedding"] for entry in record.reply.payloads()[0]["data"])
    if not len(cat) == len(kitten) == len(rates) or _likeness(cat, kitten) <= _likeness(cat, rates):
        raise Wrong("Two texts of the same meaning are no closer than two unrelated ones.")


class Probe(NamedTuple):
    name: str
    run: Callable[[Ask], Awaitable[None]]
    advice: str  # the setting that may mend a refusal or a wrong answer
    media: str = ""  # if the model takes none of this kind, it was not made for the task
    field: str = ""  # if the proxy could only ask for this in words, the model was not made for it either


CHAT = Probe("chat", _plain_chat, "Check the route's `to`, and for a text model its `template`.")
FURTHER_PROBES = (
    Probe("stream", _stream, "If the host refuses stream_options, set `quirks: {stream_options: false}` on the route."),
    Probe(
        "tool loop",
        _tool_loop,
        "If the model was trained to call tools, set `tools: auto` on the route, or name its dialect.",
    ),
    Probe(
        "forced call",
        _forced_call,
        "If the tool loop works, set `quirks: {forced_tools: false}` on the route, to ask for the call in words.",
        field="tool_choice",
    ),
    Probe(
        "JSON schema",
        _json_schema,
        "Set `quirks: {structured_output: false}` on the route, to ask for the JSON in words.",
        field="response_format",
    ),
    Probe(
        "image",
        _image,
        "If the model cannot see, its host hides that: send it no images.",
        media="image",
    ),
)
EMBEDDINGS = Probe("embeddings", _embeddings, "Check the route's `to`, and the provider's `pooling` if it has one.")
