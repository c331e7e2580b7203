"""The usage of replies that are only watched."""

import gzip
import json
import random

import pytest
from dragoman.addon.observe.meter import ReplyMeter
from dragoman.providers.apis import find_endpoint
from dragoman.providers.apis.chat.facts import ChatFacts
from dragoman.providers.core.events import Usage
from dragoman.providers.core.outcome import Outcome
from support.fakes import claude_events
from support.offline import random_cuts
from support.upstream import event


def metered(path, body, content_type, seed):
    facts = find_endpoint(path, {}, direct=True).api.facts(Outcome())
    meter = ReplyMeter(facts, {"content-type": content_type, "content-encoding": "gzip"}, stream_wanted=False)
    for piece in random_cuts(gzip.compress(body), random.Random(seed)):
        meter.feed(piece)
    meter.end()
    return facts.outcome


RESPONSE = {
    "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": {"input_tokens": 110, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 100}},
}
CHAT_USAGE = {"prompt_tokens": 110, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 100}}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("path", "events"),
    [
        ("/v1/messages", claude_events("Hello", stop="max_tokens", usage={"cache_read_input_tokens": 100})),
        ("/v1/responses", [{"type": "response.incomplete", "response": RESPONSE}]),
        (
            "/v1/completions",
            [{"choices": [{"finish_reason": "length"}], "usage": None}, {"usage": CHAT_USAGE}, "[DONE]"],
        ),
    ],
)
def test_a_stream_is_metered_however_it_is_cut(path, events, seed):
    facts = metered(path, b"".join(map(event, events)), "text/event-stream", seed)
    assert (facts.usage, facts.finish_reason, facts.relayed_error) == (Usage(110, 5, cached=100), "length", None)


def test_a_reply_too_large_to_keep_is_metered_by_its_end():
    body = json.dumps({"data": [0.25] * 200_000, "usage": {"prompt_tokens": 7}}, indent=1).encode()
    assert metered("/v1/embeddings", body, "application/json", 1).usage == Usage(7, 0)


def test_an_unreadable_reply_has_no_usage():
    facts = ChatFacts(Outcome())
    meter = ReplyMeter(facts, {"content-encoding": "gzip"}, stream_wanted=True)
    meter.feed(b"not gzip")
    meter.end()
    assert facts.outcome.usage is None


def test_a_stream_that_is_one_json_list_is_metered():
    events = [{"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": count}} for count in (1, 5)]
    usage = metered("/v1beta/models/m:streamGenerateContent", json.dumps(events).encode(), "application/json", 1).usage
    assert (usage.prompt, usage.completion) == (7, 5)
