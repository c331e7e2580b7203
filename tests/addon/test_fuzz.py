"""Any input parses or gives our own error. Dialects and path templates have theirs beside their other tests."""

import contextlib
import copy
import json
import random
from pathlib import Path

import pytest
from dragoman.addon.config.document import ConfigError
from dragoman.addon.config.setup import ConfigSource, Setup
from dragoman.addon.observe.records import parse_record
from dragoman.addon.observe.render import render
from dragoman.providers.errors import ApiError
from dragoman.providers.framing import AwsEventStream, ServerSentEvents
from support import fakes
from support.offline import WEATHER, assistant, random_cuts, result, routed, user
from support.process import ROOT
from support.upstream import Reply, event

ODD = [None, True, 0, -1, 1.5, 2**63, "", "x", "\x1b[2J", [], [None], [[]], {}, {"type": []}, {"a": 1}, ["x"]]
BLOCKS = (fakes.thought("Hm"), "words", fakes.use("weather", {"city": "Oslo"}))
PROVIDERS = {
    "anthropic": ("anthropic", "claude-haiku-4-5", fakes.claude(*BLOCKS), {}),
    "bedrock": ("bedrock", "anthropic.claude-haiku-4-5", fakes.converse(*BLOCKS), {}),
    "legacy": ("anthropic", "claude-2.1", fakes.legacy_claude("words"), {}),
    "triton": ("triton", "llm", fakes.vllm_on_triton("words"), {"tools": "qwen3-coder"}),
    "functionary": ("together", "llm", fakes.openai_host("words"), {"tools": "functionary-v3"}),
    "native": ("together", "llm", fakes.openai_host("words"), {}),
}
FORMAT = {"type": "json_schema", "name": "n", "schema": WEATHER["function"]["parameters"]}
PARTS = [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}]
REQUESTS = {
    "chat/completions": {
        "messages": [user(PARTS), assistant("a", ("1", "weather", {"city": "x"})), result("1", "r")],
        "tools": [WEATHER | {"function": WEATHER["function"] | {"strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        **{
            "stop": ["x"],
            "seed": 1,
            "user": "u",
            "thinking": {"type": "disabled"},
            "stream_options": {"include_usage": True},
        },
    },
    "responses": {
        "input": [user("x"), {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"}],
        "tools": [{"type": "function", **WEATHER["function"]}],
        **{"text": {"format": FORMAT}, "reasoning": {"effort": "low"}, "store": True, "instructions": "i"},
    },
    "completions": {"prompt": ["x"], "echo": True, "max_tokens": 5},
}
REQUESTS["responses"]["input"].append({"type": "function_call_output", "call_id": "1", "output": "r"})


def mangled_json(value, chance):
    value = copy.deepcopy(value)
    places, waiting = [], [value]
    while waiting:
        parent = waiting.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            waiting += [parent[key]] if isinstance(parent[key], dict | list) else []
    parent, key = chance.choice(places)
    parent[key] = chance.choice(ODD)
    return value


def mangled_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + chance.randint(0, 4)] = chance.choice(
            [b"", b"\n", b"\r", b":", b"- ", b"{", b"\t", chance.randbytes(2)]
        )
    return bytes(data)


@pytest.mark.parametrize("framing", [ServerSentEvents, AwsEventStream])
def test_event_framing(framing):
    def frames(pieces):
        parser, found = framing(10_000), []
        try:
            for piece in pieces:
                found.extend(parser.feed(piece))
            found.extend(parser.end())
        except ApiError:
            found.append("error")
        return found

    write = event if framing is ServerSentEvents else lambda value: fakes.frame(value["type"], value)
    good = b"".join(map(write, fakes.claude_events("é😀")))
    for seed in range(600):
        data = mangled_bytes(good, chance := random.Random(seed))
        assert frames([data]) == frames(filter(None, random_cuts(data, chance))), seed


@pytest.mark.parametrize("endpoint", REQUESTS)
@pytest.mark.parametrize("name", PROVIDERS)
def test_no_request_is_an_internal_error(name, endpoint):
    kind, model, _, route = PROVIDERS[name]
    proxy = routed(kind, model, Reply([b"{}"], 418), **route)
    for seed in range(300):
        body = mangled_json(REQUESTS[endpoint] | {"model": "m", "stream": True}, random.Random(seed))
        assert proxy.post(endpoint, **body).status in (400, 404, 418), (seed, body)


@pytest.mark.parametrize("name", PROVIDERS)
def test_no_reply_is_an_internal_error(name, stream):
    kind, model, fake, route = PROVIDERS[name]
    chance = random.Random(1)

    def mangle(asked):
        reply = fake(asked)
        piece = reply.pieces[at := chance.randrange(len(reply.pieces))]
        start, end = piece.find(b"{"), piece.rfind(b"}") + 1
        with contextlib.suppress(ValueError, IndexError):
            changed = json.dumps(mangled_json(json.loads(piece[start:end]), chance)).encode()
            reply.pieces[at] = piece[:start] + changed + piece[end:]
        return reply

    proxy = routed(kind, model, mangle, **route)
    for _ in range(400):
        answer = proxy.chat(tools=[WEATHER], stream=stream)
        assert b"internal_error" not in answer.body


def test_records():
    lines = Path(__file__).with_name("record-v1.jsonl").read_bytes().splitlines()
    shown = 0
    for seed in range(1200):
        chance = random.Random(seed)
        line = chance.choice(lines)
        line = mangled_bytes(line, chance) if seed % 2 else json.dumps(mangled_json(json.loads(line), chance)).encode()
        try:
            record = parse_record(line)
        except ValueError:
            continue
        shown += 1
        assert "\x1b" not in render(record) + render(record, raw=True)
    assert shown > 200


def test_configurations(tmp_path):
    loaded, good = (
        0,
        b"\n".join(line for line in (ROOT / "mitm.conf").read_bytes().split(b"\n") if b"#" not in line[:5]),
    )
    for seed in range(250):
        (path := tmp_path / "mitm.conf").write_bytes(mangled_bytes(good, random.Random(seed)))
        with contextlib.suppress(ConfigError):
            loaded += bool(Setup(ConfigSource(path)))
    assert 0 < loaded < 250
