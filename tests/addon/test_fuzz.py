"""Any input parses or gives our own error. Dialects and path templates have theirs beside their other tests."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from dragoman.addon.config.document import ConfigError
from dragoman.addon.config.source import ConfigSource
from dragoman.addon.exchange.setup import Setup
from dragoman.addon.observe.records import parse_record
from dragoman.addon.viewer.render import render
from dragoman.providers.core.errors import ApiError
from dragoman.providers.wire.framing import AwsEventStream, ServerSentEvents
from support import fakes, fuzzing
from support.fuzzing import mutated_bytes, mutated_json
from support.offline import random_cuts
from support.process import ROOT
from support.upstream import event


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
        data = mutated_bytes(good, chance := random.Random(seed))
        assert frames([data]) == frames(filter(None, random_cuts(data, chance))), seed


@pytest.mark.parametrize("provider", fuzzing.PROVIDERS)
def test_no_request_is_an_internal_error(provider):
    proxy = fuzzing.proxy_for(provider)
    chance = random.Random(provider)
    for endpoint in [*fuzzing.REQUESTS] * 100:
        fuzzing.check_request(proxy, endpoint, chance)


@pytest.mark.parametrize("provider", fuzzing.PROVIDERS)
def test_no_reply_is_an_internal_error(provider, stream):
    proxy = fuzzing.proxy_for(provider)
    chance = random.Random(provider)
    for endpoint in [*fuzzing.PLAIN_REQUESTS] * 120:
        fuzzing.check_reply(proxy, provider, endpoint, stream, chance)


def test_records():
    lines = Path(__file__).with_name("record-v1.jsonl").read_bytes().splitlines()
    shown = 0
    for seed in range(1200):
        chance = random.Random(seed)
        line = chance.choice(lines)
        line = mutated_bytes(line, chance) if seed % 2 else json.dumps(mutated_json(json.loads(line), chance)).encode()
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
        (path := tmp_path / "mitm.conf").write_bytes(mutated_bytes(good, random.Random(seed)))
        with contextlib.suppress(ConfigError):
            loaded += bool(Setup(ConfigSource(path)))
    assert 0 < loaded < 250
