"""Mutates requests and replies, and checks the one rule: the result is an answer, or an error of our own.

test_fuzz.py drives these with seeds. They take any source of randomness, so a coverage-guided fuzzer can too.
"""

import contextlib
import copy
import json
from functools import partial

from . import fakes, native_fakes
from .offline import WEATHER, assistant, result, routed, system, user
from .upstream import Reply

ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2.0, 2**63, 2**70, "", " ", "x", "\x1b[2J", "\ud83d", "#", "data:,", "http://["),
    *([], [None], [[]], ["x"], [{}], {}, {"type": []}, {"a": 1}, {"$ref": "#"}, {"type": "text"}),
]
BLOCKS = (fakes.thought("Hm"), "words", fakes.use("weather", {"city": "Oslo"}))
HERMES_CALL = '<think>Hm</think>So <tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
PROVIDERS = {
    "anthropic": ("anthropic", "claude-haiku-4-5", fakes.claude(*BLOCKS), {}),
    "bedrock": ("bedrock", "anthropic.claude-haiku-4-5", fakes.converse(*BLOCKS), {}),
    "legacy": ("anthropic", "claude-2.1", fakes.legacy_claude("words"), {}),
    "triton": ("triton", "llm", fakes.vllm_on_triton(HERMES_CALL), {"tools": "qwen3-coder"}),
    "functionary": ("together", "llm", fakes.openai_host("words"), {"tools": "functionary-v3"}),
    "compatible": ("mistral", "llm", fakes.openai_host("words"), {}),
    "google": ("google", "gemini-3.5-flash", native_fakes.gemini(*native_fakes.EVERY_PART), {}),
    "responses": ("openai", "gpt-6", native_fakes.responses_host(*native_fakes.EVERY_ITEM), {}),
}

_PIXEL = "iVBORw0KGgoAAAANSUhEUg=="
_MARKED_TEXT = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}
_SCHEMA = WEATHER["function"]["parameters"] | {
    "$defs": {"a": {"anyOf": [{"type": "string", "pattern": "a+"}, {"const": 1}]}},
    "properties": {"city": {"$ref": "#/$defs/a"}, "days[]": {"type": "array", "items": {"type": "integer"}}},
}
_FUNCTION = {"name": "weather", "description": "d", "parameters": _SCHEMA, "strict": True}
_FORMAT = {"type": "json_schema", "name": "n", "schema": _SCHEMA}
_GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
REQUESTS = {
    "chat/completions": {
        "messages": [
            system("s"),
            user([_MARKED_TEXT]),
            assistant("a", ("1", "weather", {"city": "x"})) | {"reasoning_content": "r"},
            result("1", "r"),
        ],
        "tools": [{"type": "function", "function": _FUNCTION}, {"type": "custom", "custom": {"name": "c"}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": _FORMAT},
        "stream_options": {"include_usage": True},
        **{"stop": ["x"], "seed": 1, "n": 1, "user": "u", "thinking": {"type": "disabled"}, "logprobs": False},
    },
    "completions": {"prompt": ["x"], "echo": True, "max_tokens": 5, "logprobs": 1},
    "embeddings": {"input": ["x"], "dimensions": 2, "encoding_format": "float"},
    "responses": {
        "input": [
            {"type": "additional_tools", "tools": [{"type": "custom", "name": "c", "format": _GRAMMAR}]},
            user([{"type": "input_text", "text": "x"}]),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "r"}], "encrypted_content": "dgm1_"},
            {"type": "function_call", "call_id": "1", "name": "weather", "namespace": "n", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "2", "name": "c", "input": "i"},
            {"type": "function_call_output", "call_id": "1", "output": "r"},
            {"type": "custom_tool_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "r"}]},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", **_FUNCTION}]},
            {"type": "web_search"},
        ],
        **{"text": {"format": _FORMAT}, "reasoning": {"effort": "low"}, "store": True, "instructions": "i"},
    },
    "messages": {
        "system": [_MARKED_TEXT],
        "messages": [
            user([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}]),
            assistant(
                [
                    {"type": "thinking", "thinking": "t", "signature": "s"},
                    {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "x"}},
                ]
            ),
            user([{"type": "tool_result", "tool_use_id": "1", "content": [_MARKED_TEXT], "is_error": True}]),
        ],
        "tools": [{"name": "weather", "input_schema": _SCHEMA, "defer_loading": False}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": _SCHEMA}},
        **{"max_tokens": 2000, "stop_sequences": ["x"], "tool_choice": {"type": "auto"}, "metadata": {"user_id": "u"}},
    },
}
REQUESTS["responses/compact"] = REQUESTS["responses/input_tokens"] = REQUESTS["responses"]
REQUESTS["messages/count_tokens"] = REQUESTS["messages"]
PLAIN_REQUESTS = {
    "chat/completions": {"messages": [user("x")], "tools": [WEATHER]},
    "responses": {"input": "x", "tools": [{"type": "function", **WEATHER["function"]}]},
    "messages": {"messages": [user("x")], "max_tokens": 9, "tools": [{"name": "weather", "input_schema": {}}]},
}


def mutated_json(value, chance):
    """A copy in which one value, at any depth, is odd or missing."""
    value = copy.deepcopy(value)
    places = []
    waiting = [value]
    while waiting:
        parent = waiting.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                waiting.append(parent[key])
    if places:
        parent, key = chance.choice(places)
        if chance.randrange(8):
            parent[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        else:
            del parent[key]
    return value


def mutated_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        inserted = chance.choice([b"", b"\n", b"\r", b":", b"- ", b"{", b"\t", chance.randbytes(2)])
        data[at : at + chance.randint(0, 4)] = inserted
    return bytes(data)


def proxy_for(provider):
    kind, model, _, route = PROVIDERS[provider]
    return routed(kind, model, **route)


def check_request(proxy, endpoint, chance):
    check_body(proxy, f"/v1/{endpoint}", REQUESTS[endpoint] | {"model": "m", "stream": True}, chance)


def check_body(proxy, path, body, chance):
    for _ in range(chance.randint(1, 2)):
        body = mutated_json(body, chance)
    proxy.play(Reply([b"{}"], 418))
    answer = proxy.request("POST", path, body)
    assert answer.status in (200, 400, 404, 418), (answer.body, body)


def check_reply(proxy, provider, endpoint, stream, chance):
    send = partial(proxy.post, endpoint, model="m", stream=stream, **PLAIN_REQUESTS[endpoint])
    check_mutated_reply(proxy, provider, send, chance)


def check_mutated_reply(proxy, provider, send, chance):
    def reply_with_a_mutation(asked):
        reply = PROVIDERS[provider][2](asked)
        at = chance.randrange(len(reply.pieces))
        piece = reply.pieces[at]
        start, end = piece.find(b"{"), piece.rfind(b"}") + 1
        reply.pieces[at] = mutated_bytes(piece, chance)
        if chance.randrange(4):
            with contextlib.suppress(ValueError):
                changed = json.dumps(mutated_json(json.loads(piece[start:end]), chance)).encode()
                reply.pieces[at] = piece[:start] + changed + piece[end:]
        sent.append(reply.pieces[at])
        return reply

    sent = []
    proxy.play(reply_with_a_mutation)
    answer = send()
    assert sent, answer.body
    assert b"Dragoman failed" not in answer.body, sent
