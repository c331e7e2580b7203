"""What is asked, and what the right answer is.

Each request carries an order for the stand-in in its last message. Text is the one thing that every gateway hands on
unchanged, whatever format it translates to.
"""

import base64
import os
import re
import struct
import zlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import orjson

type Json = dict[str, Any]

TOOL_NAME = "look_up"
TOOL: Json = {
    "name": TOOL_NAME,
    "description": "Looks a phrase up in the catalogue.",
    "parameters": {"type": "object", "properties": {"phrase": {"type": "string"}}, "required": ["phrase"]},
}

# The paths of the APIs that stream in their own ways.
GEMINI = "/v1beta/models/{model}:generateContent"
CONVERSE = "/model/{model}/converse"
OLLAMA = "/api/chat"
_STREAM_PATHS = {GEMINI: "/v1beta/models/{model}:streamGenerateContent?alt=sse", CONVERSE: f"{CONVERSE}-stream"}

_AGENT_TOOLS = 20
_BYTES_PER_CALL = 2000  # of history, so that 100 kB has 50 calls
_CALLS_OF_GROWTH = 21

_ORDER = re.compile(rb"@order (\w+) (\w+) (\d+) (\d+) (\d+) (\d+)@")
_SENTENCE = 'The interpreter said "good morning" in the café, and the envoy wrote it down.\n'


@dataclass(frozen=True)
class Workload:
    title: str
    tokens: int = 20
    stream: bool = False
    pace_ms: int = 0
    jitter_ms: int = 0  # each gap is longer or shorter by up to so much, at random
    history_bytes: int = 0  # about so much of an agent's instructions, tools, calls and results
    grows: bool = False  # from call to call, around that size

    def at_call(self, number: int) -> "Workload":
        """A conversation gains a call and its result each time, and then begins anew."""
        if not self.grows:
            return self
        growth = (number + _CALLS_OF_GROWTH // 2) % _CALLS_OF_GROWTH - _CALLS_OF_GROWTH // 2
        return replace(self, history_bytes=self.history_bytes + growth * _BYTES_PER_CALL)


WORKLOADS = {
    "small": Workload("small"),
    "history": Workload("an agent's history", history_bytes=100_000, grows=True),
    "burst": Workload("200 tokens at once", tokens=200, stream=True),
    "paced": Workload("200 tokens 5 ms apart", tokens=200, stream=True, pace_ms=5),
    "jittered": Workload("60 tokens 10 to 30 ms apart", tokens=60, stream=True, pace_ms=20, jitter_ms=10),
}


@dataclass(frozen=True)
class Order:
    """`act` is text, tool, drop, stall, mute, or an HTTP status to fail with."""

    nonce: str
    act: str
    tokens: int
    pace_ms: int
    jitter_ms: int
    least_bytes: int  # the stand-in refuses a smaller body, so that losing the history is no way to be fast

    @classmethod
    def new(cls, workload: Workload, act: str = "text") -> "Order":
        least_bytes = workload.history_bytes * 8 // 10  # as a prompt, a history is shorter than as JSON
        return cls("n" + os.urandom(8).hex(), act, workload.tokens, workload.pace_ms, workload.jitter_ms, least_bytes)

    @classmethod
    def find(cls, body: bytes) -> "Order | None":
        match = _ORDER.match(body, max(body.rfind(b"@order "), 0))
        return match and cls(match[1].decode(), match[2].decode(), *map(int, match.groups()[2:]))

    def prompt(self) -> str:
        return f"@order {self.nonce} {self.act} {self.tokens} {self.pace_ms} {self.jitter_ms} {self.least_bytes}@"

    def pieces(self) -> list[str]:
        """The answer's tokens. They all differ, since a gateway may take repetition for an error."""
        words = [self.nonce, *_words(self.tokens - 1)]
        return ['{"phrase": "', *words, '"}'] if self.act == "tool" else words

    def answer(self) -> str:
        return "".join(self.pieces())


@cache
def _words(count: int) -> list[str]:
    return [f" word{number}" for number in range(count)]


class _Turn(NamedTuple):
    """One call of an agent, and its result."""

    id: str
    remark: str
    tool: str
    arguments: Json
    result: str


_INSTRUCTIONS = _SENTENCE * 40
_TASK = {"role": "user", "content": "Find out why the envoy's notes differ."}
_PAUSE = {"role": "assistant", "content": "I have read them all."}


def _agent_tool(number: int) -> Json:
    properties = {
        "path": {"type": "string", "description": "The file, from the project's root."},
        "lines": {"type": "array", "items": {"type": "integer"}, "description": "The first and the last line."},
        "mode": {"type": "string", "enum": ["brief", "full"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": f"tool_{number}", "description": _SENTENCE * 5, "parameters": parameters}


def _turns(size: int) -> list[_Turn]:
    return [
        _Turn(
            id=f"call_{number:024}",
            remark=f"Next I will read note {number}.",
            tool=f"tool_{number % _AGENT_TOOLS}",
            arguments={"path": f"notes/{number}.txt", "lines": [1, 40], "mode": "full"},
            result=f"{_SENTENCE * 17}That was note {number}.",
        )
        for number in range(size // _BYTES_PER_CALL)
    ]


@cache
def _tools(is_agent: bool, with_tool: bool) -> list[Json]:
    tools = [_agent_tool(number) for number in range(_AGENT_TOOLS)] if is_agent else []
    return [*tools, TOOL] if with_tool else tools


@cache
def _chat_history(size: int) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": _INSTRUCTIONS}, _TASK]
    for turn in _turns(size):
        function = {"name": turn.tool, "arguments": orjson.dumps(turn.arguments).decode()}
        call = {"id": turn.id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": turn.remark, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": turn.id, "content": turn.result})
    return [*messages, _PAUSE] if size else []


@cache
def _responses_history(size: int) -> list[Json]:
    items: list[Json] = [{"role": "developer", "content": _INSTRUCTIONS}, _TASK]
    for turn in _turns(size):
        arguments = orjson.dumps(turn.arguments).decode()
        items.append({"role": "assistant", "content": turn.remark})
        items.append({"type": "function_call", "call_id": turn.id, "name": turn.tool, "arguments": arguments})
        items.append({"type": "function_call_output", "call_id": turn.id, "output": turn.result})
    return [*items, _PAUSE] if size else []


@cache
def _messages_history(size: int) -> list[Json]:
    messages: list[Json] = [_TASK]
    for turn in _turns(size):
        call = {"type": "tool_use", "id": turn.id, "name": turn.tool, "input": turn.arguments}
        result = {"type": "tool_result", "tool_use_id": turn.id, "content": turn.result}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": turn.remark}, call]})
        messages.append({"role": "user", "content": [result]})
    return [*messages, _PAUSE] if size else []


def chat_request(model: str, workload: Workload, order: Order, *, tool: bool = False, image: str = "") -> Json:
    content: str | list[Json] = order.prompt()
    if image:
        content = [{"type": "image_url", "image_url": {"url": image}}, {"type": "text", "text": content}]
    messages = [*_chat_history(workload.history_bytes), {"role": "user", "content": content}]
    body: Json = {"model": model, "messages": messages, "max_tokens": 4096, "stream": workload.stream}
    tools = _tools(workload.history_bytes > 0, tool)
    if tools:
        body["tools"] = [{"type": "function", "function": each} for each in tools]
    return body


def responses_request(model: str, workload: Workload, order: Order, *, tool: bool = False) -> Json:
    items = [*_responses_history(workload.history_bytes), {"role": "user", "content": order.prompt()}]
    body: Json = {"model": model, "input": items, "store": False, "stream": workload.stream}
    tools = _tools(workload.history_bytes > 0, tool)
    if tools:
        body["tools"] = [{"type": "function", **each} for each in tools]
    return body


def messages_request(model: str, workload: Workload, order: Order, *, tool: bool = False) -> Json:
    messages = [*_messages_history(workload.history_bytes), {"role": "user", "content": order.prompt()}]
    body: Json = {"model": model, "messages": messages, "max_tokens": 4096, "stream": workload.stream}
    if workload.history_bytes:
        body["system"] = _INSTRUCTIONS
    tools = _tools(workload.history_bytes > 0, tool)
    if tools:
        body["tools"] = [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in tools
        ]
    return body


@cache
def _gemini_history(size: int) -> list[Json]:
    contents: list[Json] = [{"role": "user", "parts": [{"text": _TASK["content"]}]}]
    for turn in _turns(size):
        call = {"functionCall": {"name": turn.tool, "args": turn.arguments}}
        result = {"functionResponse": {"name": turn.tool, "response": {"output": turn.result}}}
        contents.append({"role": "model", "parts": [{"text": turn.remark}, call]})
        contents.append({"role": "user", "parts": [result]})
    return [*contents, {"role": "model", "parts": [{"text": _PAUSE["content"]}]}] if size else []


def gemini_request(model: str, workload: Workload, order: Order, *, tool: bool = False) -> Json:
    body: Json = {
        "contents": [*_gemini_history(workload.history_bytes), {"role": "user", "parts": [{"text": order.prompt()}]}]
    }
    if workload.history_bytes:
        body["systemInstruction"] = {"parts": [{"text": _INSTRUCTIONS}]}
    if tools := _tools(workload.history_bytes > 0, tool):
        body["tools"] = [{"functionDeclarations": tools}]
    return body


@cache
def _converse_history(size: int) -> list[Json]:
    messages: list[Json] = [{"role": "user", "content": [{"text": _TASK["content"]}]}]
    for turn in _turns(size):
        call = {"toolUse": {"toolUseId": turn.id, "name": turn.tool, "input": turn.arguments}}
        result = {"toolResult": {"toolUseId": turn.id, "content": [{"text": turn.result}]}}
        messages.append({"role": "assistant", "content": [{"text": turn.remark}, call]})
        messages.append({"role": "user", "content": [result]})
    return [*messages, {"role": "assistant", "content": [{"text": _PAUSE["content"]}]}] if size else []


def converse_request(model: str, workload: Workload, order: Order, *, tool: bool = False) -> Json:
    last = {"role": "user", "content": [{"text": order.prompt()}]}
    body: Json = {"messages": [*_converse_history(workload.history_bytes), last]}
    if workload.history_bytes:
        body["system"] = [{"text": _INSTRUCTIONS}]
    specs = [
        {"name": each["name"], "description": each["description"], "inputSchema": {"json": each["parameters"]}}
        for each in _tools(workload.history_bytes > 0, tool)
    ]
    if specs:
        body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
    return body


@cache
def _ollama_history(size: int) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": _INSTRUCTIONS}, _TASK]
    for turn in _turns(size):
        call = {"function": {"name": turn.tool, "arguments": turn.arguments}}
        messages.append({"role": "assistant", "content": turn.remark, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_name": turn.tool, "content": turn.result})
    return [*messages, _PAUSE] if size else []


def ollama_request(model: str, workload: Workload, order: Order, *, tool: bool = False) -> Json:
    body = chat_request(model, workload, order, tool=tool)
    del body["max_tokens"]
    return body | {"messages": [*_ollama_history(workload.history_bytes), body["messages"][-1]]}


_BUILDERS = {
    "/v1/responses": responses_request,
    "/v1/messages": messages_request,
    GEMINI: gemini_request,
    CONVERSE: converse_request,
    OLLAMA: ollama_request,
}


def request_for(path: str, model: str, workload: Workload, order: Order, *, tool: bool = False) -> tuple[str, Json]:
    """The full path and the body, in the API that `path` names."""
    body = _BUILDERS.get(path, chat_request)(model, workload, order, tool=tool)
    if workload.stream:
        path = _STREAM_PATHS.get(path, path)
    return path.format(model=model), body


def png_data_url(size: int) -> str:
    """A valid PNG of grey noise, whose data URL is a little longer than `size` bytes."""
    width = 4000
    height = size * 3 // 4 // width + 1
    rows = b"".join(b"\0" + os.urandom(width) for _ in range(height))
    chunks = {
        b"IHDR": struct.pack(">II5B", width, height, 8, 0, 0, 0, 0),
        b"IDAT": zlib.compress(rows, 0),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
    return "data:image/png;base64," + base64.b64encode(png).decode()
